"""Continuing from earlier vectors: whether they fit, where they go, and how long to train."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Bools
from listing2vec.core.catalogue import rows_by_arrow
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.vocabulary import Vocabulary

# At the full rate, a listing's cosine with itself from night to night falls under 0.95 on a small,
# busy catalogue. Lower rates than this lose hits where most clicks go to new listings.
_RATE_SHARE = 0.8
# Every other setting changes where the vectors converge, which a few epochs would not reach.
_FREE_TO_CHANGE = {
    *("device", "backend", "threads", "seed", "min_count", "epochs", "learning_rate"),
    *("warm_start", "warm_epochs", "warm_learning_rate"),
}


def objective_settings(settings: TrainSettings) -> dict[str, Any]:
    """The settings that two trainings must share for one to continue from the other."""
    return settings.model_dump(mode="json", exclude=_FREE_TO_CHANGE)


def reason_not_to_continue(start: Embeddings | None, settings: TrainSettings) -> str | None:
    """A clause that ends "Training from scratch: ...", or None if `start` can be used."""
    if not settings.warm_start:
        return "train.warm_start is false"
    if settings.loss == "hierarchical":
        return "hierarchical softmax builds a new tree from each training's counts"
    if start is None:
        return "there are no earlier vectors to continue from"
    before, now = start.summary.objective, objective_settings(settings)
    if not before:
        return "the earlier vectors do not record the settings that they were trained with"
    changed = [name for name in now if before.get(name) != now[name]]
    if not changed:
        return None
    named = ["preset"] if "preset" in changed else changed
    return ", and ".join(f"train.{n} was {before.get(n)} and is now {now[n]}" for n in named)


@dataclass(frozen=True)
class WarmStart:
    """What a training does differently once its weights hold earlier vectors."""

    settings: TrainSettings
    """With the epochs and the learning rate of this training."""
    is_new: Bools
    """For each table row, whether the earlier vectors lack it."""
    new_copies: int
    """How often an epoch repeats a session with a new listing. That listing is then trained as
    often in all as it would be from scratch."""

    @classmethod
    def fill(
        cls,
        weights: NDArray[np.float32],
        start: Embeddings,
        sessions: Sessions,
        vocabulary: Vocabulary,
        settings: TrainSettings,
    ) -> Self | None:
        """Copy `start` into `weights`. None if it has none of the listings."""
        earlier = rows_by_arrow(sessions.listing_ids, start.listing_ids)
        shared = (earlier >= 0) & (vocabulary.row_of >= 0)
        if not shared.any():
            return None
        rows, earlier = vocabulary.row_of[shared], earlier[shared]
        weights[rows, : settings.dim] = start.vectors[earlier]
        if start.contexts is not None:
            weights[len(vocabulary) + rows, : settings.dim] = start.contexts[earlier]
        is_new = np.ones(len(vocabulary), bool)
        is_new[rows] = False

        # Vectors trained on far fewer clicks need more epochs to catch up.
        unseen_share = 1 - start.summary.clicks / max(vocabulary.clicks, 1)
        epochs = max(settings.warm_epochs, round(settings.epochs * unseen_share))
        rate = settings.warm_learning_rate or _RATE_SHARE * settings.learning_rate
        schedule = settings.model_copy(update={"epochs": epochs, "learning_rate": rate})
        return cls(schedule, is_new, math.ceil(settings.epochs / epochs))

    @property
    def continued_listings(self) -> int:
        return int(np.count_nonzero(~self.is_new))
