"""From sessions to vectors: sets a training up, runs its epochs, and collects the result."""

import logging
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Ints, Ragged
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.embeddings import Embeddings, TrainingSummary
from listing2vec.core.errors import SettingsError
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.checkpoints import Checkpoint
from listing2vec.training.epochs import Epochs
from listing2vec.training.kernels.base import KernelJob
from listing2vec.training.objective import Objective, initial_weights
from listing2vec.training.samplers import Samplers
from listing2vec.training.shards import Shards
from listing2vec.training.vocabulary import Vocabulary
from listing2vec.training.warm_start import WarmStart, objective_settings, reason_not_to_continue

logger = logging.getLogger(__name__)


def train(
    sessions: Sessions,
    markets: Ints | None,
    settings: TrainSettings,
    *,
    checkpoint: Path | None = None,
    rejections: Ragged | None = None,
    start: Embeddings | None = None,
) -> Embeddings:
    """Train a vector for each listing that occurs `min_count` times, in the order of their rows.

    `markets` has a code for each row, or -1. `rejections[n]` holds rows, two by two, that are
    negatives of each other whenever session `n` is trained. The file `checkpoint` is written
    between epochs, resumed from if it is of this same training, and removed at the end.

    The listings that `start` has begin at its vectors. A `start` that does not fit the settings
    is left unused, with a line in the log that says why.
    """
    if rejections is not None and settings.loss == "hierarchical":
        raise SettingsError('Rejections are negatives, so they need train.loss = "negative".')
    vocabulary = Vocabulary.of(sessions, markets, settings.min_count)
    weights = initial_weights(settings, len(vocabulary))
    warm = _continue_from(start, weights, sessions, vocabulary, settings) if start else None
    saved = None
    if checkpoint:
        saved = Checkpoint.of(checkpoint, sessions, rejections, vocabulary, settings, weights)
    settings = warm.settings if warm else settings
    threads = 1 if settings.backend == "reference" else settings.threads or usable_cpus()
    objective = Objective.of(settings, len(vocabulary))
    job = KernelJob(weights, objective, Samplers.of(vocabulary, settings), "cpu", threads)
    shards = Shards(sessions, rejections, vocabulary, settings, warm)
    result = Epochs(job, shards, settings, vocabulary.clicks, saved).run()

    trained = vocabulary.row_of >= 0
    rows, weights = vocabulary.row_of[trained], result.weights
    vectors, contexts = weights[rows, : settings.dim], None
    if not settings.shared_table and settings.loss == "negative":
        contexts = weights[objective.context_start + rows, : settings.dim]
    summary = TrainingSummary(
        backend=result.backend.name,
        device=result.backend.device,
        threads=threads,
        sessions=vocabulary.sessions,
        listings=len(vocabulary),
        clicks=vocabulary.clicks,
        bookings=vocabulary.bookings,
        losses=result.losses,
        clicks_per_second=result.clicks_per_second,
        warm_start=warm is not None,
        continued_listings=warm.continued_listings if warm else 0,
        objective=objective_settings(settings),
    )
    listing_ids = list(compress(sessions.listing_ids, trained.tolist()))
    return Embeddings(listing_ids, vectors, summary, contexts)


def _continue_from(
    start: Embeddings,
    weights: NDArray[np.float32],
    sessions: Sessions,
    vocabulary: Vocabulary,
    settings: TrainSettings,
) -> WarmStart | None:
    reason = reason_not_to_continue(start, settings)
    warm = None if reason else WarmStart.fill(weights, start, sessions, vocabulary, settings)
    if not warm:
        reason = reason or "the earlier vectors have none of these listings"
        logger.info("Training from scratch: %s.", reason)
    return warm
