"""The torch back end: batches of centres, with draws, gathers and sparse updates on the device.

A batch's steps are all computed from the same weights, so a row that many of them touch is damped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from listing2vec.training.draws import (
    FIRST_NEGATIVE,
    RADIUS,
    below,
    happens,
    random_bits,
    slot_and_coin,
)
from listing2vec.training.kernels.base import Job, Loss, Sweep
from listing2vec.training.kernels.tensors import Centres, OnDevice, damping, expand

_SMALLEST_BATCH = 32
_FLOATS_PER_BATCH = {"cpu": 1 << 22, "mps": 1 << 25, "cuda": 1 << 27}


class _Rows(NamedTuple):
    """Rows, each with the number of the source vector that it belongs to."""

    owners: Tensor
    rows: Tensor

    def where(self, wanted: Tensor) -> "_Rows":
        places = wanted.nonzero()[:, 0]
        return _Rows(self.owners[places], self.rows[places])

    def join(self, other: "_Rows") -> "_Rows":
        return _Rows(torch.cat((self.owners, other.owners)), torch.cat((self.rows, other.rows)))


class _Terms(NamedTuple):
    """Logistic terms between a source vector and a row of the weights."""

    targets: _Rows
    labels: Tensor
    repeats: Tensor
    """How many pairs apply the term."""
    offsets: Tensor | float


class TorchKernel(OnDevice):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._threads = job.threads
        self._demand = torch.zeros(len(job.weights), device=self._device)
        goal, listings = job.objective, len(job.samplers.keep)
        terms = goal.window + 1 + goal.negatives + goal.market_negatives
        terms *= listings.bit_length() if goal.hierarchical else 1
        room = _FLOATS_PER_BATCH[job.device] // (terms * job.weights.shape[1])
        # With more centres than listings in a batch, most rows would be scaled down.
        self.stride = max(_SMALLEST_BATCH, min(room, listings // 2))

    def train(self, shard: Any, sessions: range, sweep: Sweep) -> Loss:
        with _using(self._threads):
            centres = self._centres(shard, sessions, sweep)
            loss = self._train_centres(shard, centres, sweep) if len(centres.rows) else Loss()
            return loss + self._reject(shard, sessions, sweep)

    def _train_centres(self, shard: Any, centres: Centres, sweep: Sweep) -> Loss:
        numbers = torch.arange(len(centres.rows), device=self._device)
        # A single long session can exceed the stride.
        batches = numbers.chunk(max(1, round(len(numbers) / self.stride)))
        return sum((self._train_batch(shard, centres, batch, sweep) for batch in batches), Loss())

    def _train_batch(self, shard: Any, centres: Centres, batch: Tensor, sweep: Sweep) -> Loss:
        goal = self._goal
        rows, positions = centres.rows[batch], centres.positions[batch]
        radii = 1 + below(random_bits(sweep.key, positions, RADIUS), goal.window)
        owners, others = expand(
            torch.maximum(centres.start[batch], batch - radii),
            torch.minimum(centres.stop[batch], batch + radii + 1),
        )
        window = _Rows(owners, centres.rows[others])
        shared = goal.context_start == 0
        window = window.where(window.rows != rows[owners] if shared else others != batch[owners])
        itself = _Rows(torch.arange(len(rows), device=self._device), rows)
        sources, positives = (window, itself) if goal.cbow else (itself, window)

        owners, places = expand(centres.bookings_start[batch], centres.bookings_stop[batch])
        bookings = _Rows(owners, shard.bookings[places].long())
        positives = positives.join(bookings.where(bookings.rows != rows[owners]))
        if goal.cbow:
            positives = positives.where(_count(window.owners, len(rows))[positives.owners] > 0)
        if goal.hierarchical:
            terms = self._paths(positives)
        else:
            terms = self._contrasts(rows, positives, self._negatives(rows, positions, sweep.key))
        loss = self._step(sources, terms, positions, sweep)
        return Loss(loss, len(positives.rows))

    def _negatives(self, rows: Tensor, positions: Tensor, key: int) -> Tensor:
        goal, samplers = self._goal, self._samplers
        drawn = goal.negatives + goal.market_negatives
        streams = FIRST_NEGATIVE + torch.arange(drawn, device=self._device)

        def draw(table: Tensor, streams: Tensor, first: Any, size: Any) -> Tensor:
            slots, coins = slot_and_coin(key, positions[:, None], streams, size)
            chances, aliases = table[first + slots].unbind(-1)
            return torch.where(happens(coins, chances), first + slots, aliases)

        first, size = samplers.market_span[rows].split(1, dim=1)
        anywhere = draw(samplers.catalogue, streams[: goal.negatives], 0, len(samplers.catalogue))
        nearby = draw(samplers.market, streams[goal.negatives :], first, size)
        return torch.cat((anywhere, nearby), dim=1)

    def _contrasts(self, centres: Tensor, positives: _Rows, negatives: Tensor) -> _Terms:
        applies = negatives[positives.owners] != positives.rows[:, None]
        repeats = torch.zeros(negatives.shape, device=self._device)
        repeats.index_add_(0, positives.owners, applies.float())
        repeats *= negatives != centres[:, None]
        owners = torch.arange(len(centres), device=self._device)[:, None].expand_as(negatives)
        owners, rows = positives.join(_Rows(owners.flatten(), negatives.flatten()))
        ones = torch.ones(len(positives.rows), device=self._device)
        first, size = self._samplers.market_span[centres][owners].unbind(1)
        nearby = (first <= rows) & (rows < first + size)
        corrections = self._samplers.market_correction[centres][owners] * nearby
        return _Terms(
            targets=_Rows(owners, self._goal.context_start + rows),
            labels=torch.cat((ones, torch.zeros_like(repeats).flatten())),
            repeats=torch.cat((ones, repeats.flatten())),
            offsets=self._goal.logit_offset - corrections,
        )

    def _paths(self, positives: _Rows) -> _Terms:
        tree = self._samplers.tree
        links = positives.where(positives.rows < 0)
        level = _Rows(positives.owners, tree[positives.rows].long())
        while len((level := level.where(level.rows >= 0)).rows):
            links = links.join(level)
            level = _Rows(level.owners, tree[level.rows >> 1].long())
        labels = (links.rows & 1).float()
        return _Terms(_Rows(links.owners, links.rows >> 1), labels, torch.ones_like(labels), 0.0)

    def _step(self, sources: _Rows, terms: _Terms, positions: Tensor, sweep: Sweep) -> float:
        rates = sweep.rate + sweep.slope * positions
        weights, (owners, rows) = self._weights, terms.targets
        vectors = weights.new_zeros(len(rates), weights.shape[1])
        vectors.index_add_(0, sources.owners, weights.index_select(0, sources.rows))
        vectors /= _count(sources.owners, len(rates)).clamp(min=1)[:, None]
        source, target = vectors.index_select(0, owners), weights.index_select(0, rows)
        logits = torch.linalg.vecdot(source, target) + terms.offsets
        sizes = rates[owners] * terms.repeats
        errors = sizes * (terms.labels - logits.sigmoid())
        shrinks = sizes * terms.labels * self._goal.weight_decay

        pulls = errors.abs() + shrinks
        touched = torch.cat((sources.rows, rows))
        source_pulls = torch.zeros_like(rates).index_add_(0, owners, pulls)[sources.owners]
        self._demand.index_add_(0, touched, torch.cat((source_pulls, pulls)))
        scales = damping(self._demand[touched], sweep)[:, None]
        self._demand[touched] = 0
        source_scales, scales = scales.split((len(sources.rows), len(rows)))

        errors, shrinks = errors[:, None], shrinks[:, None]
        moves = torch.zeros_like(vectors).index_add_(0, owners, target * errors)
        moves -= vectors * rates.new_zeros(len(rates), 1).index_add_(0, owners, shrinks)
        weights.index_add_(0, sources.rows, moves[sources.owners] * source_scales)
        source *= errors * scales
        if self._goal.weight_decay:
            source.addcmul_(target, shrinks * scales, value=-1)
        weights.index_add_(0, rows, source)
        return float(terms.repeats @ softplus(logits * (1 - 2 * terms.labels)))

    def _reject(self, shard: Any, sessions: range, sweep: Sweep) -> Loss:
        if not len(shard.rejections):
            return Loss()
        offsets = shard.rejection_offsets[sessions.start : sessions.stop + 1]
        session, places = expand(offsets[:-1], offsets[1:])
        owners = torch.arange(len(places), device=self._device)
        rows, others = shard.rejections[places].long(), shard.rejections[places ^ 1].long()
        ones = torch.ones(len(places), device=self._device)
        targets = _Rows(owners, self._goal.context_start + others)
        terms = _Terms(targets, torch.zeros_like(ones), ones, self._goal.logit_offset)
        positions = shard.offsets[sessions.start + session]
        return Loss(self._step(_Rows(owners, rows), terms, positions, sweep))


def _count(owners: Tensor, size: int) -> Tensor:
    return torch.bincount(owners, minlength=size)


@contextmanager
def _using(threads: int) -> Iterator[None]:
    """torch has one thread count for the whole process, which the caller gets back."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
