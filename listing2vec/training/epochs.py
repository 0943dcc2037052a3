"""The epochs of a training, on any back end: shards, the learning rate and checkpoints."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats
from listing2vec.core.errors import Listing2VecError, TrainingError
from listing2vec.core.progress import progress
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.checkpoints import Checkpoint
from listing2vec.training.choice import rank_backends
from listing2vec.training.device import first_line
from listing2vec.training.kernels import Backend
from listing2vec.training.kernels.base import Kernel, KernelJob, Loss, Sweep, session_runs
from listing2vec.training.shards import Shards

logger = logging.getLogger(__name__)

_LAST_RATE = 1e-4
"""The share of the learning rate that is left at the end."""
_LARGEST_WEIGHT = 1e3
"""Trained weights are of the order of 1, so one past this has diverged."""
_SAVED_PER_SECOND = 100_000_000
"""A checkpoint waits for a second of training for each so many bytes of weights. On a GPU, writing
one after every epoch would take longer than the training."""
_MOST_LOADERS = 12
"""A GPU trains on a shard ten times sooner than a core builds one, so several cores build them."""


@dataclass(frozen=True)
class TrainingResult:
    backend: Backend
    weights: NDArray[np.float32]
    losses: list[float]
    clicks_per_second: float


@dataclass(frozen=True)
class Epochs:
    job: KernelJob
    shards: Shards
    settings: TrainSettings
    clicks: int
    checkpoint: Checkpoint | None

    def run(self) -> TrainingResult:
        """Train on the best back end. If a GPU fails, the next goes on from the last checkpoint."""
        backend, *fallbacks = rank_backends(self.settings, self.job, self.shards, self.clicks)
        while backend.device != "cpu":
            try:
                return self._run_on(backend)
            except Exception as error:  # a driver or the device's memory can fail in any way
                if not fallbacks and isinstance(error, Listing2VecError):
                    raise
                if not fallbacks:
                    raise _gpu_failure(error, backend) from error
                failed, backend = backend, fallbacks.pop(0)
                logger.warning(
                    "Going on with %s, as %s failed: %s.", backend, failed, first_line(error)
                )
        return self._run_on(backend)

    def _run_on(self, backend: Backend) -> TrainingResult:
        settings, checkpoint = self.settings, self.checkpoint
        losses = checkpoint.restore(self.job.weights) if checkpoint else []
        kernel = backend.open(self.job)
        loaders = 1 if backend.device == "cpu" else min(self.job.threads, _MOST_LOADERS)
        feed = _Feed(self.shards, kernel, loaders)

        resumed, started = len(losses), time.perf_counter()
        saved = started
        with progress("Training", total=settings.epochs) as step:
            step.advance(resumed)
            for epoch in range(resumed, settings.epochs):
                for share, loss in _epoch(kernel, feed, settings, epoch):
                    clicks = self.clicks * (step.done + share - resumed)
                    speed = clicks / (time.perf_counter() - started)
                    note = f"epoch {epoch + 1}/{settings.epochs}, loss {loss.mean:.3f}"
                    step.advance(share, f"{note}, {speed:,.0f} clicks/s")
                losses.append(loss.mean)
                due = time.perf_counter() - saved >= self.job.weights.nbytes // _SAVED_PER_SECOND
                if checkpoint and due and len(losses) < settings.epochs:
                    checkpoint.save(kernel.weights(), losses)
                    saved = time.perf_counter()
        weights = kernel.weights()
        if checkpoint:
            checkpoint.remove()
        if not _bounded(weights):
            raise _diverged(settings)
        return TrainingResult(backend, weights, losses, speed)


@dataclass(frozen=True)
class _Loaded:
    shard: Any
    offsets: NDArray[np.int64]


class _Feed:
    """Loads shards ahead of their use, and keeps as many as the kernel has room for."""

    def __init__(self, shards: Shards, kernel: Kernel, loaders: int) -> None:
        self._shards, self._kernel, self._loaders = shards, kernel, loaders
        self._kept: dict[int, _Loaded] = {}
        self._room = kernel.capacity

    def __len__(self) -> int:
        return len(self._shards)

    def in_order(self, numbers: list[int]) -> Iterator[_Loaded]:
        with ThreadPoolExecutor(self._loaders) as pool:
            started = (pool.submit(self._load, number) for number in numbers)
            coming = deque(islice(started, self._loaders))
            for number in numbers:
                coming.extend(islice(started, 1))
                loaded = coming.popleft().result()
                if number not in self._kept and loaded.offsets[-1] <= self._room:
                    self._room -= int(loaded.offsets[-1])
                    self._kept[number] = loaded
                yield loaded

    def _load(self, number: int) -> _Loaded:
        if number in self._kept:
            return self._kept[number]
        shard = self._shards[number]
        return _Loaded(self._kernel.load(shard), shard.offsets)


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


def _gpu_failure(error: Exception, backend: Backend) -> TrainingError:
    return TrainingError(
        f"Training with {backend} failed: {first_line(error)}. If memory ran out, lower train.dim "
        'or raise train.min_count. With train.device = "auto", the CPU takes over.'
    )
