"""Runs beside rollbacks, refreshes, experiments and an alias's own runs."""

import json
import os
from unittest.mock import Mock

import pytest

import listing2vec
from benchmarks.servers import republish
from listing2vec.core.errors import InputError, StoreError
from listing2vec.store.store import PointerMoved
from listing2vec.workflow.outcome import RefusedRun
from listing2vec.workflow.run import run
from tests.cli.commands import cli
from tests.store.bucket import serving_bucket
from tests.workflow.nights import IMPOSSIBLE_GATE, Recorder, after, interrupt_at

pytestmark = pytest.mark.usefixtures("without_report")


def test_a_rollback_during_a_run_stands_until_new_input(site):
    first = run(site.job()).version.name
    republish(site.store.location, site.store.fetch())
    with pytest.raises(PointerMoved):
        run(site.job("train.seed=1"), after("read", site.store.rollback))
    repeated = run(site.job("train.seed=1"))
    assert (repeated.unchanged, repeated.version.status) == (True, "unserved")
    assert site.store.current() == first
    assert run(site.job("train.seed=2")).version.status == "served"


def test_a_cut_working_file_makes_its_stage_run_again(site):
    with pytest.raises(KeyboardInterrupt):
        run(site.job(), interrupt_at("evaluate"))
    os.truncate(next((site.store.home / ".run/sessions").glob("*.npy")), 10)
    assert run(site.job(), stages := Recorder()).version.status == "served"
    assert stages[:2] == ["sessions", "trial"]


def test_a_mistyped_bucket_fails_before_any_stage(site, tmp_path):
    with serving_bucket(tmp_path / "cache"), pytest.raises(StoreError, match="bucket"):
        run(site.job().model_copy(update={"store": "s3://typo/store"}), interrupt_at("read"))


def test_an_experiment_disturbs_nothing_and_can_be_given_an_alias_or_served(site):
    store = ["--store", site.store.location]
    served = run(site.job()).version.name
    result = cli("run", "--direct", "--no-serve", *site.arguments("train.seed=1"))
    assert result.out.endswith("is kept and not served.\n")
    tried = site.store.versions()[-1]
    assert not tried.trusted, "the feature export must not use it"
    assert site.store.pointer.runs().latest.version == site.store.current() == served
    assert run(site.job()).unchanged

    assert cli("alias", "set", "b", tried.name, *store).status == 0
    assert json.loads(cli("alias", "list", "--json", *store).out) == {
        "alias": "b",
        "version": tried.name,
    }
    assert listing2vec.load(site.store.location, version="b").version == tried.name
    assert tried.name in cli("similar", "L000001", "--version", "b", "--json", *store).out
    assert "aliased" in cli("versions", *store).out
    assert cli("alias", "remove", "b", *store).status == 0
    for command in [
        "alias remove b",
        "rollback --alias b",
        "alias set b gone",
        "alias set B served",
    ]:
        assert cli(*command.split(), *store).status == 2
    assert "no aliases" in cli("alias", "list", *store).out

    promoted = run(site.job("train.seed=1"))
    assert (promoted.unchanged, site.store.current()) == (True, tried.name)
    history = cli("versions", "--history", "--json", *store).out.splitlines()
    assert [json.loads(line)["version"] for line in history] == [served, tried.name]


def test_an_alias_has_runs_of_its_own(site):
    main, b = site.job(), site.job("train.dim=16", alias="b")
    with pytest.raises(KeyboardInterrupt):
        run(b, interrupt_at("train"))
    stages = Recorder()
    served = run(main, after("read", lambda: run(b, stages))).version.name
    assert stages[0] == "train", "it resumed, while the other run held its own lock"
    first = site.store.manifest("b")
    assert (run(main).unchanged, run(b).unchanged) == (True, True)

    second = run(site.job("train.dim=16", "train.seed=1", alias="b")).version.manifest
    assert second.compared_with == first.version
    assert listing2vec.load(main.store, "b").version == second.version
    assert [(v.name, v.status) for v in site.store.versions()] == [(served, "served")]
    assert site.store.pointer.runs().latest.version == served
    assert first.version in cli("rollback", "--alias", "b", "--store", main.store).out


def test_the_store_notes_how_the_latest_run_ended(site):
    runs = site.store.pointer.runs
    during = []
    served = run(site.job(), after("read", lambda: during.append(runs().started))).version.name
    assert (bool(during[0]), runs().started, runs().latest.version) == (True, None, served)

    with pytest.raises(RefusedRun, match=r"The limit is HR over .* \(gate\.min_lift_over_chance\)"):
        run(site.job(*IMPOSSIBLE_GATE))
    assert runs().latest.refused
    with pytest.raises(InputError):
        run(site.job("train.min_count=1000000"))
    assert "min_count" in runs().latest.error
    with pytest.raises(RuntimeError):
        run(site.job("train.seed=1"), after("read", Mock(side_effect=RuntimeError("password=x"))))
    assert "RuntimeError" in runs().latest.error
    assert "password" not in runs().latest.error
    assert cli("run", "absent.csv", "--store", site.store.location).status == 2
    assert "absent.csv" in runs().latest.error
