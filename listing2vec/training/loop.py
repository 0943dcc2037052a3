"""The one training loop: epochs, shards, the learning rate and checkpoints."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints, Ragged
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.embeddings import Embeddings, TrainingSummary
from listing2vec.core.errors import SettingsError, TrainingError
from listing2vec.core.progress import progress
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.checkpoints import Checkpoint
from listing2vec.training.device import choose_backend, choose_device
from listing2vec.training.kernels import open_kernel
from listing2vec.training.kernels.base import Job, Kernel, Loss, Sweep, session_runs
from listing2vec.training.objective import Objective, initial_weights
from listing2vec.training.samplers import Samplers
from listing2vec.training.shards import Shards
from listing2vec.training.vocabulary import Vocabulary
from listing2vec.training.warm_start import WarmStart, objective_settings, reason_not_to_continue

logger = logging.getLogger(__name__)

_LAST_RATE = 1e-4
"""The share of the learning rate that is left at the end."""
_LARGEST_WEIGHT = 1e3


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
    after each epoch, resumed from if it is of this same training, and removed at the end.

    The listings that `start` has begin at its vectors. A `start` that does not fit the settings
    is left unused, with a line in the log that says why.
    """
    if rejections is not None and settings.loss == "hierarchical":
        raise SettingsError('Rejections are negatives, so they need train.loss = "negative".')
    device = choose_device(settings)
    backend = choose_backend(settings, device)
    threads = 1 if backend == "reference" else settings.threads or usable_cpus()
    vocabulary = Vocabulary.of(sessions, markets, settings.min_count)
    weights = initial_weights(settings, len(vocabulary))
    warm = _continue_from(start, weights, sessions, vocabulary, settings) if start else None
    saved = checkpoint and Checkpoint.of(
        checkpoint, sessions, rejections, vocabulary, settings, weights
    )
    settings = warm.settings if warm else settings
    losses = saved.restore(weights) if saved else []
    objective = Objective.of(settings, len(vocabulary))
    job = Job(weights, objective, Samplers.of(vocabulary, settings), device, threads)
    kernel = open_kernel(backend, job)
    feed = _Feed(Shards(sessions, rejections, vocabulary, settings, warm), kernel)

    resumed, started = len(losses), time.perf_counter()
    with progress("Training", total=settings.epochs) as step:
        step.advance(resumed)
        for epoch in range(resumed, settings.epochs):
            for share, loss in _epoch(kernel, feed, settings, epoch):
                clicks = vocabulary.clicks * (step.done + share - resumed)
                speed = clicks / (time.perf_counter() - started)
                note = f"epoch {epoch + 1}/{settings.epochs}, loss {loss.mean:.3f}"
                step.advance(share, f"{note}, {speed:,.0f} clicks/s")
            losses.append(loss.mean)
            if saved and len(losses) < settings.epochs:
                saved.save(kernel.weights(), losses)
    if saved:
        saved.remove()

    trained = vocabulary.row_of >= 0
    rows, weights = vocabulary.row_of[trained], kernel.weights()
    vectors, contexts = weights[rows, : settings.dim], None
    if not settings.shared_table and settings.loss == "negative":
        contexts = weights[objective.context_start + rows, : settings.dim]
    if not _bounded(vectors):
        raise _diverged(settings)
    summary = TrainingSummary(
        backend=backend,
        device=device,
        threads=threads,
        sessions=vocabulary.sessions,
        listings=len(vocabulary),
        clicks=vocabulary.clicks,
        bookings=vocabulary.bookings,
        losses=losses,
        clicks_per_second=speed,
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


@dataclass(frozen=True)
class _Loaded:
    shard: Any
    offsets: NDArray[np.int64]


class _Feed:
    """Loads shards one ahead of their use, and keeps as many as the kernel has room for."""

    def __init__(self, shards: Shards, kernel: Kernel) -> None:
        self._shards, self._kernel = shards, kernel
        self._kept: dict[int, _Loaded] = {}
        self._room = kernel.capacity

    def __len__(self) -> int:
        return len(self._shards)

    def in_order(self, numbers: list[int]) -> Iterator[_Loaded]:
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self._load, numbers[0])
            for number in numbers[1:]:
                current, coming = coming, pool.submit(self._load, number)
                yield current.result()
            yield coming.result()

    def _load(self, number: int) -> _Loaded:
        if number in self._kept:
            return self._kept[number]
        shard = self._shards[number]
        loaded = _Loaded(self._kernel.load(shard), shard.offsets)
        if len(shard.tokens) <= self._room:
            self._room -= len(shard.tokens)
            self._kept[number] = loaded
        return loaded


def _epoch(
    kernel: Kernel, feed: _Feed, settings: TrainSettings, epoch: int
) -> Iterator[tuple[float, Loss]]:
    """Train on every shard. Yields each stride's share of the epoch, and the loss so far."""
    random = np.random.default_rng([settings.seed, epoch])
    fall = settings.learning_rate * (1 - _LAST_RATE) / (settings.epochs * len(feed))
    loss = Loss()
    for done, loaded in enumerate(feed.in_order(random.permutation(len(feed)).tolist())):
        offsets = loaded.offsets
        sweep = Sweep(
            key=int(random.integers(1 << 62, 1 << 63)),
            rate=settings.learning_rate - fall * (epoch * len(feed) + done),
            slope=-fall / max(int(offsets[-1]), 1),
        )
        sessions = range(len(offsets) - 1)
        for run in session_runs(offsets, sessions, kernel.stride):
            loss += kernel.train(loaded.shard, run, sweep)
            if not np.isfinite(loss.total):
                raise _diverged(settings)
            yield len(run) / len(sessions) / len(feed), loss


def _bounded(vectors: Floats) -> bool:
    return bool(max(-vectors.min(), vectors.max()) < _LARGEST_WEIGHT)


def _diverged(settings: TrainSettings) -> TrainingError:
    return TrainingError(
        "Training diverged: the vectors are not finite, or grow without bound. "
        f"Lower train.learning_rate (or train.warm_learning_rate) from {settings.learning_rate:g}."
    )
