from datetime import UTC, datetime

import pytest

import listing2vec
from listing2vec.core.settings.quality import GateSettings
from listing2vec.evaluation.drift import neighbours_kept
from listing2vec.evaluation.evaluate import evaluate
from listing2vec.evaluation.gate import judge
from listing2vec.retrieval.blend import PLAIN_COSINE
from tests.evaluation.test_evaluate import PAPER
from tests.evaluation.worlds import CATALOGUE, grouped_lines, timed, trained, vectors
from tests.stores import funnel_of, publish

LINES = grouped_lines()


def version(store, kind, cutoff_seconds=0, catalogue=CATALOGUE):
    cutoff, funnel = datetime.fromtimestamp(cutoff_seconds, UTC), funnel_of(16_000, 1000)
    publish(
        store,
        vectors(kind),
        catalogue,
        lines=LINES,
        blend=PLAIN_COSINE,
        cutoff=cutoff,
        funnel=funnel,
    )
    return listing2vec.load(store)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    kinds = ("knowing", "random", "equal")
    return {kind: version(tmp_path_factory.mktemp(kind), kind) for kind in kinds}


def outcomes(evaluated, final, served=None, funnel=None, lines=LINES, **thresholds):
    assessment = evaluate(timed(lines), trained(evaluated, 1), CATALOGUE, PAPER, served=served)
    funnel = funnel or funnel_of(16_000, 1000)
    manifest = served and served.manifest
    verdict = judge(final.folder, assessment, funnel, manifest, GateSettings(**thresholds))
    return {check.name: check.outcome for check in verdict.checks}


def failed(checks):
    return {name for name, outcome in checks.items() if outcome == "failed"}


def test_a_sound_version_passes_all_eight_checks(versions):
    checks = outcomes("knowing", versions["knowing"], served=versions["knowing"])
    assert list(checks.values()) == ["passed"] * 8


def test_equal_vectors_are_refused(versions):
    expected = {"better than chance", "no worse than popularity", "not collapsed"}
    assert failed(outcomes("equal", versions["equal"])) >= expected


def test_random_vectors_lose_to_chance_and_to_the_served_version(versions):
    checks = outcomes("random", versions["random"], served=versions["knowing"])
    assert failed(checks) >= {"better than chance", "as good as the served version"}
    assert checks["not collapsed"] == "passed"


def test_final_vectors_must_resemble_the_evaluated_ones(versions):
    assert failed(outcomes("knowing", versions["random"])) == {"like the evaluated vectors"}
    assert not failed(outcomes("knowing", versions["random"], min_neighbour_overlap=0))


@pytest.mark.parametrize(
    ("clicks", "bookings", "expected"),
    [(7999, 1000, {"enough clicks"}), (16_000, 499, {"enough bookings"}), (8000, 500, set())],
)
def test_volume_may_fall_by_half_at_most(versions, clicks, bookings, expected):
    good = versions["knowing"]
    assert failed(outcomes("knowing", good, good, funnel_of(clicks, bookings))) == expected


@pytest.mark.parametrize(("rows", "expected"), [(299, {"enough of a catalogue"}), (300, set())])
def test_the_catalogue_may_lose_half_at_most(versions, tmp_path, rows, expected):
    cut = version(tmp_path, "knowing", catalogue=CATALOGUE[:rows])
    assert failed(outcomes("knowing", cut, versions["knowing"])) == expected


def test_sessions_that_the_served_version_saw_are_not_compared(versions, tmp_path, caplog):
    served = version(tmp_path, "knowing", cutoff_seconds=3900)
    checks = outcomes("random", versions["random"], served=served)
    assert checks["as good as the served version"] == "skipped"
    assert "as good as the served version (69 cases, under 500)" in caplog.text


def test_a_disabled_gate_refuses_nothing(versions):
    assert outcomes("equal", versions["equal"], enabled=False) == {}


def test_change_of_neighbours_between_versions(versions):
    knowing, random = versions["knowing"].retriever, versions["random"].retriever
    assert neighbours_kept(knowing, knowing) == 1
    assert neighbours_kept(random, knowing) < 0.1
