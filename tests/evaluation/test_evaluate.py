from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import listing2vec
from listing2vec.core.arrays import Ragged
from listing2vec.core.catalogue import catalogue_of
from listing2vec.core.settings import load_settings
from listing2vec.evaluation.evaluate import evaluate
from listing2vec.evaluation.holdout import HeldOut, training_part
from listing2vec.evaluation.metrics import Answers, estimate
from listing2vec.retrieval.blend import PLAIN_COSINE
from listing2vec.retrieval.exact import Found
from tests.evaluation.worlds import CATALOGUE, SETTINGS, grouped_lines, timed, trained, vectors
from tests.stores import publish, sessions_of

PAPER = SETTINGS.model_copy(update={"train": load_settings(None, ["train.preset=paper"]).train})


def test_ties_count_against_the_model_and_not_a_baseline():
    found = Found(np.array([[4, 5, 6, 7]] * 4), np.array([[3.0, 2, 2, 1]] * 3 + [[1.0] * 4]))
    targets = np.array([5, 7, -1, 4])
    model = Answers.within(found, targets, 3)
    assert model.ranks.tolist() == [3, np.inf, np.inf, np.inf]
    assert (model.hr[0], model.mrr[0], model.ndcg[0]) == pytest.approx((1, 1 / 3, 0.5))
    assert Answers.within(found, targets, 3, baseline=True).ranks.tolist() == [2, np.inf, np.inf, 1]


def test_repeating_a_visitors_cases_does_not_narrow_the_interval():
    values = (np.arange(100) < 50).astype(float)
    once = estimate(values, np.arange(100))
    assert (once.low, once.high) == pytest.approx((0.402, 0.598))
    assert estimate(values.repeat(9), np.arange(100).repeat(9)).low == pytest.approx(once.low)


def test_cases_come_from_the_latest_sessions_and_one_half_of_the_visitors():
    lines = [["x", "y"]] * 90 + [["a", "b", "b", "a", "c"]] * 10
    sessions = sessions_of(lines, visitors=np.array([0] * 90 + [-3] + [8] * 9))
    held = HeldOut.after(training_part(sessions, load_settings().evaluation), sessions)

    def spelled(task):
        cases, ids = held.half("reporting").cases(task, 99), sessions.listing_ids
        rows = ([*cases.histories[n], cases.targets[n]] for n in range(len(cases)))
        return sorted("".join(ids[row] for row in case) for case in rows)

    assert spelled("similar") == ["ab", "ac", "ba"]
    assert spelled("history") == ["ab", "abbac"]
    assert spelled("revisit") == ["ab", "abb", "abba", "abbac"]
    assert set(held.half("choosing").cases("similar", 99).visitors) == {8}


def test_vectors_that_know_the_groups_beat_chance_and_popularity():
    metrics = evaluate(timed(grouped_lines()), trained("knowing"), CATALOGUE, SETTINGS).metrics
    for task in ("similar", "history"):
        assert metrics.score("model", task).hr.value > 0.99
        assert metrics.score("cosine", task, "any_market").hr.value > 0.99
        assert metrics.score("popularity", task).hr.value < 0.1
    assert metrics.chance_hr == pytest.approx(10 / 599)
    assert metrics.score("model").coverage > 0.9 > 0.1 > metrics.score("popularity").coverage
    assert metrics.score("popularity").popularity_bias > 0.9
    assert metrics.score("cosine").popularity_bias == pytest.approx(0.5, abs=0.05)
    groups = [metrics.score(group=group).cases for group in ("popular", "rare", "all")]
    assert groups[0] + groups[1] == groups[2] == 1200
    assert metrics.cold_start.hr.value > 0.9 > 0.1 > metrics.cold_start.popularity_hr.value


def test_cold_start_listings_take_places_and_are_never_hits(caplog):
    unclicked = CATALOGUE.set_column(0, "listing_id", [[f"N{n}" for n in range(600)]])
    catalogue = pa.concat_tables([CATALOGUE, unclicked])
    crowded = evaluate(timed(grouped_lines()), trained("knowing"), catalogue, PAPER).metrics
    assert crowded.score().hr.value < 0.5
    blended = evaluate(timed(grouped_lines()), trained("knowing"), catalogue, SETTINGS).metrics
    assert blended.score().hr.value > 0.95

    lines = grouped_lines()
    lines[3200:] = [[one.replace("L", "N") for one in line] for line in lines[3200:]]
    assert (
        evaluate(timed(lines), trained("knowing"), catalogue, PAPER).metrics.score().hr.value == 0
    )
    assert "100% of the latest clicks are on listings that no earlier session has" in caplog.text


def test_counts_rescue_useless_vectors():
    metrics = evaluate(timed(grouped_lines()), trained("random"), CATALOGUE, SETTINGS).metrics
    assert metrics.score("model").hr.value > 0.97


def test_the_blend_learns_that_moves_run_forward_and_that_visitors_click_back(tmp_path):
    rng = np.random.default_rng(0)
    lines = [[f"L{n}", f"L{n + 1}", f"L{n + 2}"] for n in rng.integers(598, size=4000)]
    lines = [[*line, line[0]] if n % 2 else line for n, line in enumerate(lines)]
    found = evaluate(timed(lines), trained("random"), CATALOGUE, SETTINGS)
    gain = next(g for g in found.metrics.gains if (g.task, g.group) == ("similar", "all"))
    assert gain.mrr.low > 0.05
    publish(tmp_path, vectors("random"), CATALOGUE, lines=lines, blend=found.blend)
    model = listing2vec.load(tmp_path)
    assert model.recommend(["L10", "L11", "L12"], exclude_seen=False)[0].listing_id != "L12"
    assert "L10" in [
        one.listing_id for one in model.recommend(["L10", "L11", "L12"], 3, True, False)
    ]


def test_the_paper_preset_keeps_plain_cosine():
    found = evaluate(timed(grouped_lines()), trained("random"), CATALOGUE, PAPER)
    assert found.blend == PLAIN_COSINE
    assert found.metrics.score("model").hr.value < 0.1


def test_pairs_of_the_held_out_period_reach_no_ranker(caplog):
    late = [[f"L{n}", f"L{n + 300}"] for n in range(80)] * 10
    lines = [*grouped_lines(3200), *sorted(late)]
    metrics = evaluate(timed(lines), trained("knowing"), CATALOGUE, SETTINGS).metrics
    for ranker in ("model", "cosine", "covisits"):
        assert metrics.score(ranker, scope="any_market").hr.value < 0.05
    assert metrics.cross_market_share == 1
    assert "100% of moves" in caplog.text


def test_the_reporting_half_has_no_say_in_the_blend():
    lines, other = grouped_lines(), grouped_lines(seed=1)
    changed = [other[n][::-1] if n >= 3200 and n % 2 else lines[n] for n in range(4000)]
    first, second = (
        evaluate(timed(x), trained("random"), CATALOGUE, SETTINGS) for x in (lines, changed)
    )
    assert first.blend == second.blend
    assert first.metrics != second.metrics


def test_booked_rank_among_the_market_or_the_search_results():
    lines = grouped_lines(2500)
    sessions = timed([[line[0], line[3], line[1]] for line in lines], [line[3:] for line in lines])

    def ranks(sessions):
        found = evaluate(sessions, trained("knowing"), CATALOGUE, PAPER).metrics.booked_ranks
        return {one.ranker: one for one in found}

    market = ranks(sessions)
    assert (market["cosine"].candidates, market["cosine"].clicks_left) == ("market", [3, 1])
    assert max(market["cosine"].mean_rank) < 9 < 50 < min(market["popularity"].mean_rank)

    strangers = [sessions.listing_ids.index(f"L{(int(line[0][1:]) + 50) % 600}") for line in lines]
    search = ranks(replace(sessions, shown=Ragged.singles(np.array(strangers))))["cosine"]
    assert (search.candidates, search.mean_rank) == ("search", [1, 1])


def test_a_log_with_no_next_clicks_gives_no_scores():
    sessions = timed([["L1"]] * 100, [["L2"]] * 100)
    assert evaluate(sessions, trained("random"), catalogue_of(), SETTINGS).metrics.scores == []
