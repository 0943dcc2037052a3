"""`listing2vec.run` and `Model.save`."""

import gc
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest

import listing2vec
from listing2vec.core.errors import InputError
from listing2vec.core.progress import progress
from listing2vec.store.store import Store
from listing2vec.workflow.status_line import status_line
from tests.cli.commands import cli
from tests.stores import marketplace, publish

ROOT = Path(__file__).parents[2]
EVENTS, LISTINGS = ROOT / "data/events.csv", ROOT / "data/listings.csv"
CONFIG = {"train": {"dim": 16, "epochs": 2, "threads": 1}, "run": {"stale_hours": 1e9}}

pytestmark = pytest.mark.usefixtures("without_report")


def answers(model):
    return [model.similar(one, k=5) for one in sorted(model.listing_ids)]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder."""
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    return Path(tempfile.tempdir)


@pytest.mark.slow
def test_tables_give_the_model_that_the_command_gives(tmp_path):
    sets = [f"--set=train.{key}={value}" for key, value in CONFIG["train"].items()]
    done = cli("run", EVENTS, "--listings", LISTINGS, "--store", tmp_path, "--direct", *sets)
    assert done.status == 0, done.err
    expected = listing2vec.load(tmp_path)

    for read in (pd.read_csv, pl.read_csv, pyarrow.csv.read_csv):
        model = listing2vec.run(read(EVENTS), read(LISTINGS), config=CONFIG)
        assert model.manifest.funnel == expected.manifest.funnel
        assert model.manifest.timings.keys() == expected.manifest.timings.keys()
        assert np.array_equal(model.vectors, expected.vectors)
        assert answers(model) == answers(expected)


def test_a_model_lives_in_a_temporary_store_until_it_is_saved(tmp_path, scratch, capsys):
    events = pd.read_csv(EVENTS).rename(columns={"listing_id": "item"})
    booked = events.event == "book"
    config = CONFIG | {"events": {"columns": {"listing_id": "item"}}}
    bookings = events[booked].rename(columns={"item": "listing_id"}).drop(columns="event")
    model = listing2vec.run(events[~booked], bookings=bookings, config=config, until="2026-02-28")
    assert f"Version {model.version} has" in capsys.readouterr().err
    assert model.manifest.training.bookings > 0
    assert model.manifest.cutoff.day == 27

    model.save(tmp_path / "store")
    model.save(tmp_path / "store")
    expected = answers(model)
    assert list(scratch.iterdir())
    del model
    gc.collect()
    assert not list(scratch.iterdir())
    assert answers(listing2vec.load(tmp_path / "store")) == expected
    assert [version.status for version in Store(tmp_path / "store").versions()] == ["served"]


def test_a_refusal_names_the_checks_and_force_overrides_it(tmp_path, capsys):
    config = CONFIG | {"gate": {"min_cases": 1, "min_lift_over_chance": 1000}}
    arguments = {"events": [EVENTS], "store": tmp_path, "config": config, "progress": False}
    with pytest.raises(listing2vec.GateRefused, match="force=True") as refusal:
        listing2vec.run(**arguments)
    (version,) = Store(tmp_path).versions()
    assert version.status == "refused"
    assert all(check.name in str(refusal.value) for check in version.manifest.verdict.failures)
    assert listing2vec.run(**arguments, force=True).version == Store(tmp_path).current()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"events": [["a", "b"], ["b", "c"]]}, "listing2vec.fit"),
        ({"events": 7}, "the int given as events"),
        ({"events": pl.scan_csv(EVENTS)}, "LazyFrame"),
        ({"events": "nowhere.csv"}, "No file found"),
        (
            {"events": pd.DataFrame({"item": ["a"], "at": [1]})},
            "the table of events: There is no column",
        ),
        ({"events": EVENTS, "config": {"train": {"dims": 8}}}, "Did you mean dim"),
        ({"events": EVENTS, "config": ["train.dim=8"]}, "`config` is a list"),
        ({"events": EVENTS, "config": "nowhere.toml"}, "Cannot read the settings"),
        ({"events": EVENTS, "until": "soon"}, "soon"),
    ],
)
def test_bad_input_gets_its_remedy_and_leaves_nothing(arguments, message, scratch):
    with pytest.raises(InputError, match=message):
        listing2vec.run(**arguments)
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv])
def test_a_table_given_to_fit_is_pointed_to_run(read):
    with pytest.raises(InputError, match=r"listing2vec\.run\(events\)"):
        listing2vec.fit(read(EVENTS))


def test_saving_serves_unless_told_not_to_or_held(tmp_path):
    names = [publish(tmp_path / n, **marketplace(20)).version for n in "abc"]
    store = Store(tmp_path / "a")
    listing2vec.load(tmp_path / "b").save(store.location, serve=False)
    store.rollback(names[0], hold=True)
    listing2vec.load(tmp_path / "c").save(store.location)
    assert [version.status for version in store.versions()] == ["served", "unserved", "unserved"]
    store.release()
    listing2vec.load(tmp_path / "c").save(store.location)
    assert store.current() == names[2]
    assert store.rollback().version == names[0]


def test_a_released_version_can_be_saved(tmp_path):
    old = listing2vec.load(ROOT / "tests/store/format1")
    old.save(tmp_path)
    assert answers(listing2vec.load(tmp_path)) == answers(old)


def test_progress_stays_out_of_the_callers_log_and_warnings_do_not(caplog):
    with caplog.at_level(logging.DEBUG), status_line(shown=True), progress("Training"):
        logging.getLogger("listing2vec.test").warning("Look out")
    assert caplog.messages == ["Look out"]


@pytest.mark.slow
def test_a_script_sees_warnings_and_imports_neither_prefect_nor_the_run_too_early():
    script = f"""
import sys, listing2vec
assert not {{"numpy", "pyarrow", "duckdb"}} & sys.modules.keys()
try:
    listing2vec.run({str(EVENTS)!r}, config={{"sessions": {{"min_dwell_seconds": 1e9}}}})
except listing2vec.Listing2VecError:
    assert "prefect" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Warning: The input is stale") == 1
