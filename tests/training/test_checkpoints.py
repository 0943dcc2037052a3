import logging

import numpy as np
import pytest

from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.checkpoints import Checkpoint
from listing2vec.training.loop import train
from tests.stores import sessions_of
from tests.training.planted import cliques

SESSIONS = sessions_of(cliques(sessions=100))


def trained(checkpoint=None, sessions=SESSIONS, start=None, **given):
    settings = TrainSettings(**{"epochs": 4, "threads": 1, "device": "cpu", **given})
    return train(sessions, None, settings, checkpoint=checkpoint, start=start)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """Makes the checkpoint of a training that was stopped after its second epoch."""
    path, save = tmp_path / "work" / "checkpoint", Checkpoint.save

    def save_and_stop(self, weights, losses):
        save(self, weights, losses)
        if len(losses) == 2:
            raise KeyboardInterrupt

    def interrupt(**given):
        with monkeypatch.context() as patch:
            patch.setattr(Checkpoint, "save", save_and_stop)
            with pytest.raises(KeyboardInterrupt):
                trained(path, **given)
        return path

    return interrupt


@pytest.mark.parametrize("given", [{}, {"preset": "paper"}, {"backend": "torch"}], ids=str)
def test_a_resumed_training_ends_where_an_unbroken_one_does(interrupted, caplog, given):
    path = interrupted(**given)
    with caplog.at_level(logging.INFO):
        resumed = trained(path, **given)
    assert "after epoch 2" in caplog.text
    assert np.array_equal(resumed.vectors, trained(**given).vectors)
    assert resumed.summary.losses == trained(**given).summary.losses
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("other", [{"seed": 1}, {"dim": 8}, {"sessions": SESSIONS.between(0, 99)}])
def test_a_checkpoint_of_another_training_is_ignored(interrupted, other):
    assert np.array_equal(trained(interrupted(), **other).vectors, trained(**other).vectors)


def test_a_checkpoint_is_resumed_only_from_the_same_start(interrupted, caplog):
    one, other = ({"start": trained(seed=seed), "warm_epochs": 3} for seed in (1, 2))
    with caplog.at_level(logging.INFO):
        assert np.array_equal(
            trained(interrupted(**one), **other).vectors, trained(**other).vectors
        )
        assert "after epoch 2" not in caplog.text
        assert np.array_equal(trained(interrupted(**one), **one).vectors, trained(**one).vectors)
        assert "after epoch 2" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda whole: whole[:5000],
        lambda whole: whole[:5000] + b"torn" + whole[5004:],
    ],
    ids=["empty", "cut", "altered"],
)
def test_a_damaged_checkpoint_is_named_and_training_starts_over(interrupted, caplog, damage):
    path = interrupted()
    path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(trained(path).vectors, trained().vectors)
    assert "damaged" in caplog.text


def test_weights_that_take_longer_to_write_than_to_train_are_not_saved(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(Checkpoint, "save", lambda _, weights, losses: saved.append(len(losses)))
    trained(tmp_path / "checkpoint")
    assert saved == [1, 2, 3]
    monkeypatch.setattr("listing2vec.training.epochs._SAVED_PER_SECOND", 1)
    trained(tmp_path / "checkpoint")
    assert saved == [1, 2, 3]


def test_training_finishes_where_no_checkpoint_can_be_written(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert np.array_equal(trained(tmp_path / "file" / "checkpoint").vectors, trained().vectors)
    assert "Cannot write the checkpoint" in caplog.text
