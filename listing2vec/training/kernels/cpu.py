"""The Numba back end: lock-free threads, each stepping through its own run of sessions."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints
from listing2vec.training import draws
from listing2vec.training.draws import FIRST_NEGATIVE, KEEP, RADIUS
from listing2vec.training.jit import compiled
from listing2vec.training.kernels import simd
from listing2vec.training.kernels.base import HOST_CAPACITY, Job, Loss, Sweep, session_runs
from listing2vec.training.objective import LANES, Objective
from listing2vec.training.samplers import Samplers
from listing2vec.training.shards import Shard

_PRODUCTS_PER_RUN = 1 << 25
_RUNS_PER_THREAD = 32
_CENTRES_AHEAD = 2
_CACHE_LINE = 64
_LARGEST_PRODUCT = 1e250
_DEEPEST_PATH = 63  # a deeper Huffman tree needs over 10^13 tokens

_random_bits, _below, _happens = map(njit, (draws.random_bits, draws.below, draws.happens))


class _Centres(NamedTuple):
    """The tokens of a run that subsampling keeps, with their draws."""

    rows: Ints
    positions: Ints
    offsets: Ints
    negatives: Ints


class _Scratch(NamedTuple):
    positives: Ints
    targets: Ints
    logit_offsets: Floats
    mean: Floats
    """CBOW's window mean, after and before its steps."""


@compiled(draws, Shard, Sweep, Samplers, Objective)
def _draw(
    shard: Shard, start: int, sweep: Sweep, samplers: Samplers, goal: Objective, out: _Centres
) -> None:
    """Draw ahead for a whole run, in loops whose cache misses overlap."""
    kept = 0
    for session in range(len(out.offsets) - 1):
        for position in range(shard.offsets[start + session], shard.offsets[start + session + 1]):
            row = shard.tokens[position]
            out.rows[kept], out.positions[kept] = row, position
            kept += not goal.subsampled or _happens(
                _random_bits(sweep.key, position, np.int64(KEEP)), samplers.keep[row]
            )
        out.offsets[session + 1] = kept

    for n in range(len(out.negatives)):
        own_market = n >= goal.negatives
        table = samplers.market if own_market else samplers.catalogue
        first, size = 0, len(table)
        for centre in range(kept):
            if own_market:
                row = out.rows[centre]
                first, size = samplers.market_span[row, 0], samplers.market_span[row, 1]
            bits = _random_bits(sweep.key, out.positions[centre], FIRST_NEGATIVE + n)
            slot = first + _below(bits, size)
            alias = table[slot, 1]
            out.negatives[n, centre] = alias + (slot - alias) * _happens(bits, table[slot, 0])


@compiled(draws, simd, Shard, Sweep, Samplers, Objective)
def _descend(
    weights: Floats,
    shard: Shard,
    start: int,
    sweep: Sweep,
    samplers: Samplers,
    goal: Objective,
    centres: _Centres,
    scratch: _Scratch,
) -> tuple[float, int]:
    rows, positions, offsets, negatives = centres
    positives, targets, logit_offsets, mean = scratch
    width = weights.shape[1]
    row_bytes = 4 * width
    first_centre = np.int64(weights.ctypes.data)
    first_context = first_centre + goal.context_start * row_bytes
    target_list, offset_list = np.int64(targets.ctypes.data), np.int64(logit_offsets.ctypes.data)
    tree, market_span = samplers.tree, samplers.market_span
    shared = goal.context_start == 0
    last = offsets[-1] - 1
    loss, product, pairs = 0.0, 1.0, 0

    for session in range(len(offsets) - 1):
        bookings = (
            shard.booking_offsets[start + session],
            shard.booking_offsets[start + session + 1],
        )
        for centre in range(offsets[session], offsets[session + 1]):
            ahead, far = min(centre + _CENTRES_AHEAD, last), min(centre + goal.window + 1, last)
            for line in range(0, row_bytes, _CACHE_LINE):
                simd.prefetch(first_centre + rows[far] * row_bytes + line)
                simd.prefetch(first_context + rows[far] * row_bytes + line)
                for n in range(len(negatives)):
                    simd.prefetch(first_context + negatives[n, ahead] * row_bytes + line)

            row, position = rows[centre], positions[centre]
            rate = sweep.rate + sweep.slope * position
            radius = 1 + _below(_random_bits(sweep.key, position, np.int64(RADIUS)), goal.window)
            source = first_centre + row * row_bytes
            members = 0
            low = max(offsets[session], centre - radius)
            for other in range(low, min(offsets[session + 1], centre + radius + 1)):
                positives[members] = rows[other]
                members += (other != centre) & (not shared or rows[other] != row)
            begin, end = 0, members
            if goal.cbow:
                if not members:
                    continue
                _average(weights, positives, members, mean)
                source = np.int64(mean.ctypes.data)
                positives[members] = row
                begin, end = members, members + 1
            for booking in range(bookings[0], bookings[1]):
                positives[end] = shard.bookings[booking]
                end += shard.bookings[booking] != row

            first = stop = 0
            nearby_offset = goal.logit_offset
            if goal.market_negatives:
                first, stop = market_span[row, 0], market_span[row, 0] + market_span[row, 1]
                nearby_offset -= samplers.market_correction[row]
            for pair in range(begin, end):
                positive = positives[pair]
                if goal.hierarchical:
                    count, labels, link = 0, 0, tree[positive]
                    while link >= 0:
                        targets[count] = first_centre + (link >> 1) * row_bytes
                        labels |= (link & 1) << count
                        count, link = count + 1, tree[link >> 1]
                else:
                    targets[0] = first_context + positive * row_bytes
                    nearby = (first <= positive) & (positive < stop)
                    logit_offsets[0] = nearby_offset if nearby else goal.logit_offset
                    count, labels = 1, 1
                    for n in range(len(negatives)):
                        negative = negatives[n, centre]
                        targets[count] = first_context + negative * row_bytes
                        nearby = (first <= negative) & (negative < stop)
                        logit_offsets[count] = nearby_offset if nearby else goal.logit_offset
                        count += (negative != row) & (negative != positive)
                shrink, done = 1 - rate * goal.weight_decay, 0
                while done < count:
                    product *= simd.step(
                        source,
                        target_list + 8 * done,
                        offset_list + 4 * done,
                        count - done,
                        labels,
                        width,
                        rate,
                        shrink,
                    )
                    if product > _LARGEST_PRODUCT:
                        loss, product = loss + math.log(product), 1.0
                    shrink, done, labels = 1.0, done + LANES, labels >> LANES
            pairs += end - begin
            if goal.cbow:
                _spread(weights, positives, members, mean)

        rate = sweep.rate + sweep.slope * shard.offsets[start + session]
        rejections = shard.rejection_offsets[start + session]
        for n in range(rejections, shard.rejection_offsets[start + session + 1]):
            source = first_centre + shard.rejections[n] * row_bytes
            targets[0] = first_context + shard.rejections[n ^ 1] * row_bytes
            logit_offsets[0] = goal.logit_offset
            loss += math.log(simd.step(source, target_list, offset_list, 1, 0, width, rate, 1))
    return loss + math.log(product), pairs


@njit(error_model="numpy")
def _average(weights: Floats, window: Ints, members: int, mean: Floats) -> None:
    share = np.float32(1 / members)
    for d in range(weights.shape[1]):
        mean[0, d] = 0
    for member in range(members):
        row = window[member]
        for d in range(weights.shape[1]):
            mean[0, d] += share * weights[row, d]
    for d in range(weights.shape[1]):
        mean[1, d] = mean[0, d]


@njit(error_model="numpy")
def _spread(weights: Floats, window: Ints, members: int, mean: Floats) -> None:
    for member in range(members):
        row = window[member]
        for d in range(weights.shape[1]):
            weights[row, d] += mean[0, d] - mean[1, d]


class CpuKernel:
    capacity = HOST_CAPACITY

    def __init__(self, job: Job) -> None:
        self._job = job
        self._negatives = job.objective.negatives + job.objective.market_negatives
        products = job.weights.shape[1] * job.objective.window * max(LANES, self._negatives)
        self._run = max(1, _PRODUCTS_PER_RUN // products)
        self.stride = self._run * _RUNS_PER_THREAD * job.threads

    def load(self, shard: Shard) -> Shard:
        return shard

    def train(self, shard: Shard, sessions: range, sweep: Sweep) -> Loss:
        runs = session_runs(shard.offsets, sessions, self._run)
        # On Ctrl-C, `map` cancels the runs that have not started; one run takes milliseconds.
        with ThreadPoolExecutor(self._job.threads) as pool:
            return sum(pool.map(partial(self._train_run, shard, sweep), runs), Loss())

    def weights(self) -> NDArray[np.float32]:
        return self._job.weights

    def _train_run(self, shard: Shard, sweep: Sweep, run: range) -> Loss:
        weights, samplers, goal = self._job.weights, self._job.samplers, self._job.objective
        tokens = shard.offsets[run.stop] - shard.offsets[run.start]
        bookings = shard.booking_offsets[run.stop] - shard.booking_offsets[run.start]
        centres = _Centres(
            rows=np.empty(tokens, np.int32),
            positions=np.empty(tokens, np.int64),
            offsets=np.zeros(len(run) + 1, np.int64),
            negatives=np.empty((self._negatives, tokens), np.int32),
        )
        scratch = _Scratch(
            positives=np.empty(tokens + bookings + 1, np.int32),
            targets=np.empty(_DEEPEST_PATH + self._negatives, np.int64),
            logit_offsets=np.zeros(_DEEPEST_PATH + self._negatives + LANES, np.float32),
            mean=np.empty((2, weights.shape[1]), np.float32),
        )
        _draw(shard, run.start, sweep, samplers, goal, centres)
        return Loss(*_descend(weights, shard, run.start, sweep, samplers, goal, centres, scratch))
