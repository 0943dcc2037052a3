"""One suite of planted answers for every back end. Each idea is tested on and off."""

import numpy as np
import pytest

from listing2vec import fit
from listing2vec.core.arrays import Ragged
from listing2vec.core.errors import TrainingError
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.loop import train
from tests.stores import sessions_of
from tests.training.backends import (
    EVERY_BACKEND,
    REFERENCE,
    SLOW_REFERENCE,
    SLOW_TRITON,
    WHOLE_FAMILY,
)
from tests.training.planted import cliques, cosines, purity, same

QUICK = {"dim": 16, "window": 2, "epochs": 3, "subsample": 0, "learning_rate": 0.15}
every_backend = pytest.mark.parametrize("on", EVERY_BACKEND)
both_presets = pytest.mark.parametrize("preset", ["paper", "tuned"])


@every_backend
@both_presets
def test_listings_clicked_together_become_neighbours(on, preset):
    trained = fit(cliques(), preset=preset, **QUICK, **on)
    assert purity(trained) > 0.95
    assert trained.summary.losses[-1] < trained.summary.losses[0]
    assert (trained.summary.backend, trained.summary.device) == (on["backend"], on["device"])


@pytest.mark.parametrize("on", SLOW_REFERENCE + WHOLE_FAMILY)
@pytest.mark.parametrize(
    "variation",
    [
        {"architecture": "cbow"},
        {"architecture": "cbow", "preset": "tuned"},
        {"loss": "hierarchical"},
        {"architecture": "cbow", "loss": "hierarchical"},
    ],
    ids=lambda variation: "-".join(variation.values()),
)
def test_the_rest_of_the_family_finds_them_too(on, variation):
    assert purity(fit(cliques(), **{**QUICK, "epochs": 5}, **variation, **on)) > 0.95


@every_backend
@both_presets
def test_only_the_booked_context_links_early_clicks_that_lead_to_one_booking(on, preset):
    random = np.random.default_rng(0)
    groups = np.arange(600) % 10
    sessions = [
        [f"{group}:{random.integers(4)}", *(f"filler{n}" for n in random.integers(60, size=2))]
        for group in groups
    ]
    booked = [f"booked{group}" for group in groups]
    settings = {**QUICK, "window": 1, "booked_oversample": 1, "preset": preset, **on}
    assert purity(fit(sessions, booked, **settings)) > 0.8
    assert purity(fit(sessions, booked, **settings, booked_context=False)) < 0.4


@every_backend
@both_presets
def test_only_market_negatives_separate_the_tastes_within_a_market(on, preset):
    random = np.random.default_rng(0)
    ids = np.array([f"L{n}" for n in range(120)])
    market, taste = np.arange(120) // 8, np.arange(120) // 4
    sessions = []
    for session in range(600):
        tastes = (session % 30) ^ (random.random(4) < 0.15)
        sessions.append(ids[4 * tastes + random.permutation(4)].tolist())

    def separation(**negatives):
        markets = dict(zip(ids, market, strict=True))
        trained = fit(sessions, None, markets, preset=preset, **negatives, **QUICK, **on)
        cosine = cosines(trained, ids)
        alike = same(taste) & ~np.eye(120, dtype=bool)
        return cosine[alike].mean() - cosine[same(market) & ~same(taste)].mean()

    with_them = separation(negatives=3, market_negatives=3)
    without = separation(negatives=6, market_negatives=0)
    assert with_them > 0.15 > without


@every_backend
def test_a_rejection_pushes_two_listings_apart(on):
    sessions = sessions_of(cliques())
    pair = [sessions.listing_ids.index(listing) for listing in ("0:0", "0:1")]
    rejecting = np.arange(len(sessions)) % 12 == 0
    rejections = Ragged.of(np.tile(pair, rejecting.sum()), 2 * rejecting)
    settings = TrainSettings(**QUICK, **on)
    before = cosines(train(sessions, None, settings), ["0:0", "0:1"])[0, 1]
    after = cosines(train(sessions, None, settings, rejections=rejections), ["0:0", "0:1"])[0, 1]
    assert after < before - 0.2


@every_backend
def test_a_market_of_two_listings_in_one_session_ends(on):
    trained = fit([["a", "b"]], markets={"a": "tiny", "b": "tiny"}, epochs=2, **on)
    assert trained.listing_ids == ["a", "b"]
    assert np.isfinite(trained.vectors).all()


@every_backend
@both_presets
def test_a_learning_rate_of_a_million_fails(on, preset):
    with pytest.raises(TrainingError, match=r"train\.learning_rate"):
        fit(cliques(sessions=60), preset=preset, **{**QUICK, "learning_rate": 1e6}, **on)


@pytest.mark.parametrize("on", WHOLE_FAMILY + SLOW_TRITON)
@both_presets
def test_one_listing_in_half_of_all_sessions_survives_large_batches(on, preset):
    sessions = cliques(groups=250, sessions=10_000)
    for session in sessions[::2]:
        session.insert(2, "everywhere")
    settings = {**QUICK, "preset": preset}
    one_thread = purity(fit(sessions, **settings, backend="cpu", threads=1))
    crowded = fit(sessions, **settings, **{**on, "threads": 4 if on["backend"] == "cpu" else 1})
    assert np.isfinite(crowded.vectors).all()
    assert purity(crowded) > one_thread - 0.03 > 0.9


@pytest.mark.parametrize("on", REFERENCE + WHOLE_FAMILY[:2])
def test_one_thread_and_one_seed_repeat_exactly(on):
    first, again, other = (
        fit(cliques(sessions=50), epochs=2, subsample=0.005, seed=seed, **on).vectors
        for seed in (7, 7, 8)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
