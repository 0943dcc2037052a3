"""The Numba back end: lock-free threads, each stepping through its own run of sessions."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints
from listing2vec.training.jit import compiled, inlined
from listing2vec.training.kernels import cpu_pairs as pairs
from listing2vec.training.kernels import simd, vector_code
from listing2vec.training.kernels.base import HOST_CAPACITY, Job, Loss, Sweep, session_runs
from listing2vec.training.kernels.cpu_draws import Centres, draw_centres
from listing2vec.training.kernels.cpu_pairs import Market, Table, Targets, address
from listing2vec.training.objective import LANES, Objective
from listing2vec.training.samplers import Samplers
from listing2vec.training.shards import Shard

_PRODUCTS_PER_RUN = 1 << 25
_RUNS_PER_THREAD = 32
_CENTRES_AHEAD = 4
_LARGEST_ODDS = 1e250
_DEEPEST_PATH = 63  # a deeper Huffman tree needs over 10^13 tokens


class _Scratch(NamedTuple):
    positives: Ints
    targets: Targets
    mean: Floats


class _Tally(NamedTuple):
    """A loss of `logged + log(odds)`."""

    logged: float
    odds: float


@compiled(simd, vector_code, pairs, Centres, Shard, Sweep, Samplers, Objective)
def _descend(
    weights: Floats,
    shard: Shard,
    first_session: int,
    sweep: Sweep,
    samplers: Samplers,
    goal: Objective,
    centres: Centres,
    scratch: _Scratch,
) -> tuple[float, int]:
    """Step for every pair of `centres`, in turn. Returns the loss and the number of pairs."""
    positives, targets, mean = scratch
    width, negatives = weights.shape[1], centres.negatives
    sources = Table(np.int64(weights.ctypes.data), 4 * width)
    contexts = Table(address(sources, goal.context_start), 4 * width)
    drawn, last = goal.negatives + goal.market_negatives, centres.offsets[-1] - 1
    tally, stepped, fetched, market = _Tally(0.0, 1.0), 0, 0, Market(0, 0, 0.0, 0.0)

    for number in range(len(centres.offsets) - 1):
        session = first_session + number
        for centre in range(centres.offsets[number], centres.offsets[number + 1]):
            entering = centres.rows[min(centre + goal.window + 1, last)]
            simd.prefetch(address(sources, entering), sources.row_bytes)
            simd.prefetch(address(contexts, entering), contexts.row_bytes)
            # The steps prefetch negatives as they go, and fall behind only in short sessions.
            while fetched < min(centre + 2, last) * drawn:
                simd.prefetch(address(contexts, negatives[fetched]), contexts.row_bytes)
                fetched += 1
            horizon = min(centre + _CENTRES_AHEAD, last) * drawn

            row = centres.rows[centre]
            members = pairs.list_window(centres, number, centre, goal, positives)
            source, begin, end = address(sources, row), 0, members
            if goal.cbow:
                if not members:
                    continue
                pairs.average(weights, positives, members, mean)
                positives[members] = row
                source, begin, end = np.int64(mean.ctypes.data), members, members + 1
            end = pairs.list_bookings(shard, session, row, positives, end)
            if not market.start <= row < market.stop:
                market = pairs.market_of(
                    row, samplers.market_span, samplers.market_correction, goal
                )

            rate = sweep.rate + sweep.slope * centres.positions[centre]
            shrink = 1 - rate * goal.weight_decay
            count, labels, reusable = 0, 1, False
            for pair in range(begin, end):
                positive = positives[np.uint64(pair)]
                if goal.hierarchical:
                    count, labels = pairs.list_path(sources, samplers.tree, positive, targets)
                else:
                    clash = pairs.contains(
                        negatives, centre * drawn, (centre + 1) * drawn, positive
                    )
                    if clash or not reusable:
                        count, reusable = 1, not clash
                        for n in range(centre * drawn, (centre + 1) * drawn):
                            negative = negatives[np.uint64(n)]
                            pairs.put_target(targets, count, contexts, market, negative)
                            count += (negative != row) & (negative != positive)
                    pairs.put_target(targets, 0, contexts, market, positive)
                coming = (
                    address(contexts, negatives[fetched]),
                    address(contexts, negatives[fetched + 1]),
                )
                fetched = min(fetched + 2, horizon)
                tally = _step(source, targets, count, labels, width, coming, rate, shrink, tally)
            stepped += end - begin
            if goal.cbow:
                pairs.spread(weights, positives, members, mean)

        rate = sweep.rate + sweep.slope * shard.offsets[session]
        for n in range(shard.rejection_offsets[session], shard.rejection_offsets[session + 1]):
            source = address(sources, shard.rejections[n])
            targets.addresses[0] = address(contexts, shard.rejections[n ^ 1])
            targets.offsets[0] = goal.logit_offset
            count, labels, shrink = 1, 0, 1.0
            tally = _step(
                source, targets, count, labels, width, (source, source), rate, shrink, tally
            )
    return tally.logged + math.log(tally.odds), stepped


@inlined
def _step(
    source: int,
    targets: Targets,
    count: int,
    labels: int,
    width: int,
    coming: tuple[int, int],
    rate: float,
    shrink: float,
    tally: _Tally,
) -> _Tally:
    """`simd.step` for any number of targets."""
    logged, odds = tally
    addresses = np.int64(targets.addresses.ctypes.data)
    offsets = np.int64(targets.offsets.ctypes.data)
    while count > 0:
        odds *= simd.step(source, addresses, offsets, count, labels, width, coming, rate, shrink)
        if odds > _LARGEST_ODDS:
            logged, odds = logged + math.log(odds), 1.0
        addresses, offsets = addresses + 8 * LANES, offsets + 4 * LANES
        count, labels, shrink = count - LANES, labels >> LANES, 1.0
    return _Tally(logged, odds)


class CpuKernel:
    capacity = HOST_CAPACITY

    def __init__(self, job: Job) -> None:
        self._job = job
        self._negatives = job.objective.negatives + job.objective.market_negatives
        products = job.weights.shape[1] * job.objective.window * max(LANES, self._negatives)
        self._run = max(1, _PRODUCTS_PER_RUN // products)
        self.stride = self._run * _RUNS_PER_THREAD * job.threads

        # Compile now: on the caller's thread, where Ctrl-C reaches it, and outside the timing.
        nothing = np.empty(0, np.int32), np.zeros(1, np.int64)
        self._train_run(Shard(*nothing, *nothing, *nothing), Sweep(0, 0.0, 0.0), range(0))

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
        centres = draw_centres(self._job, shard, run, sweep.key)
        bookings = shard.booking_offsets[run.stop] - shard.booking_offsets[run.start]
        most_targets = _DEEPEST_PATH + self._negatives + LANES
        scratch = _Scratch(
            positives=np.empty(len(centres.rows) + bookings + 1, np.int32),
            targets=Targets(np.empty(most_targets, np.int64), np.zeros(most_targets, np.float32)),
            mean=np.empty((2, weights.shape[1]), np.float32),
        )
        return Loss(*_descend(weights, shard, run.start, sweep, samplers, goal, centres, scratch))
