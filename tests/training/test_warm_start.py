import logging

import numpy as np
import pytest

from listing2vec.core.embeddings import Embeddings
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.loop import train
from listing2vec.training.warm_start import reason_not_to_continue
from tests.stores import sessions_of
from tests.training.planted import cliques, purity

LINES = cliques(groups=40, sessions=2000)


def trained(lines=LINES, start=None, **given):
    settings = TrainSettings(**{"threads": 1, "device": "cpu", "subsample": 0, **given})
    return train(sessions_of(lines), None, settings, start=start)


def cosines_with_itself(before, after):
    rows = [after.listing_ids.index(listing) for listing in before.listing_ids]
    a, b = before.vectors, after.vectors[rows]
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("preset", ["tuned", "paper"])
def test_listings_keep_their_direction_though_their_rows_change(tmp_path, preset):
    trained(preset=preset).save(tmp_path, "raw_")
    start, tonight = Embeddings.open(tmp_path, "raw_"), LINES[:100:-1]
    warm = trained(tonight, start, preset=preset, seed=1)
    assert cosines_with_itself(start, warm).min() > 0.95
    assert cosines_with_itself(start, trained(tonight, preset=preset, seed=1)).mean() < 0.3
    assert (warm.summary.warm_start, warm.summary.continued_listings) == (True, 320)
    assert len(warm.summary.losses) == 2
    # With its contexts lost, the paper preset would begin at the loss of an untrained model.
    assert warm.summary.losses[0] < 1.2 * start.summary.losses[-1]


def test_new_listings_are_learnt_as_well_as_from_scratch():
    new = [[f"new{listing}" for listing in line] for line in cliques(groups=30, sessions=150)]

    def purity_of_new(model):
        rows = [n for n, listing in enumerate(model.listing_ids) if listing.startswith("new")]
        ids = [model.listing_ids[n] for n in rows]
        return purity(Embeddings(ids, model.vectors[rows], model.summary))

    scratch = purity_of_new(trained(LINES + new))
    assert purity_of_new(trained(LINES + new, trained())) > scratch - 0.02
    assert purity_of_new(trained(LINES + new, epochs=2)) < scratch - 0.05


def test_a_start_from_a_much_smaller_log_gets_more_epochs():
    assert len(trained(start=trained(LINES[:500])).summary.losses) == 9


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"dim": 16}, "train.dim was 64 and is now 16"),
        ({"preset": "paper"}, "train.preset was tuned and is now paper"),
        ({"shared_table": False}, "train.shared_table was True"),
        ({"loss": "hierarchical"}, "new tree"),
        ({"warm_start": False}, "train.warm_start is false"),
        ({"lines": [["x", "y"]]}, "none of these listings"),
    ],
)
def test_a_start_that_does_not_fit_is_named_and_left_unused(caplog, given, reason):
    given = {"lines": LINES[:200], **given}
    with caplog.at_level(logging.INFO):
        result = trained(start=trained(LINES[:200]), **given)
    assert reason in caplog.text
    assert not result.summary.warm_start
    assert np.array_equal(result.vectors, trained(**given).vectors)


def test_the_schedule_and_the_hardware_may_change():
    settings = TrainSettings(epochs=3, learning_rate=0.01, seed=4, threads=9, min_count=2)
    assert reason_not_to_continue(trained(LINES[:200]), settings) is None
    assert "no earlier vectors" in reason_not_to_continue(None, settings)
