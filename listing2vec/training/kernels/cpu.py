"""The Numba back end. Threads share the weights without locks, each on its own run of sessions."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints
from listing2vec.training.jit import compiled
from listing2vec.training.kernels import cpu_pairs as pairs
from listing2vec.training.kernels import cpu_paths, simd, vector_code
from listing2vec.training.kernels.base import HOST_CAPACITY, KernelJob, Loss, Sweep, session_runs
from listing2vec.training.kernels.cpu_copies import NodeCopies, Redirection
from listing2vec.training.kernels.cpu_draws import Centres, draw_centres
from listing2vec.training.kernels.cpu_pairs import address, start_of
from listing2vec.training.kernels.simd import RowList, TableLayout, Terms
from listing2vec.training.objective import LANES, PAIRS_PER_STEP, Objective, aligned_zeros
from listing2vec.training.shards import Shard

_PRODUCTS_PER_RUN = 1 << 25
"""A run is some milliseconds of work. Ctrl-C waits for at most one, and so does an idle thread."""
_RUNS_PER_THREAD = 32
_BYTES_AHEAD = 384
"""Negatives are prefetched for the centre that lies this many bytes of rows ahead. Its turn comes
in about the time that memory takes to answer."""
_PREFETCHED_NODES = 10
"""How many nodes of a path are prefetched, from the leaf up. Those above stay in the cache."""
_NO_DECAY = np.float32(0)


class _Scratch(NamedTuple):
    """One thread's working arrays. From `rows` on, they are those of `simd.Terms`."""

    coming: Ints
    """The rows to prefetch during the current step."""
    window: Ints
    mean: Floats
    """For CBOW: the window's rows, and twice their mean vector."""
    path: Ints
    """For hierarchical softmax: the current pair's nodes."""
    rows: Ints
    offsets: Floats
    counts: Floats
    products: Floats
    sizes: Floats


@compiled(simd, vector_code, pairs, cpu_paths, Centres, Redirection, Shard, Sweep, Objective)
def _train_centres(
    weights: Floats,
    shard: Shard,
    first_session: int,
    sweep: Sweep,
    goal: Objective,
    centres: Centres,
    scratch: _Scratch,
    paths: Ints,
    redirection: Redirection,
) -> tuple[float, int]:
    """Take the steps of each of `centres` in turn. Return the loss and the number of pairs."""
    rows, coming = scratch.rows, start_of(scratch.coming)
    window, mean = start_of(scratch.window), start_of(scratch.mean)
    terms = Terms(
        start_of(rows),
        start_of(scratch.offsets),
        start_of(scratch.counts),
        start_of(scratch.products),
        start_of(scratch.sizes),
    )
    path = Terms(start_of(scratch.path), terms.offsets, terms.counts, terms.products, terms.sizes)
    sources = TableLayout(start_of(weights), weights.strides[0])
    contexts = TableLayout(address(sources, goal.context_start), weights.strides[0])
    negatives, last = centres.negatives.shape[1], centres.offsets[-1] - 1
    ahead, nothing = max(1, min(3, _BYTES_AHEAD // sources.row_bytes)), RowList(coming, np.int64(0))
    prefetched_nodes = min(_PREFETCHED_NODES, paths.shape[1] - cpu_paths.FIRST_NODE)
    loss, stepped = 0.0, 0

    for number in range(len(centres.offsets) - 1):
        session = first_session + number
        for centre in range(centres.offsets[number], centres.offsets[number + 1]):
            # Later centres' rows are prefetched: half during the dot products, half afterwards.
            entering = pairs.row_at(centres, min(centre + goal.window + 1, last))
            if goal.hierarchical:
                farthest = pairs.row_at(centres, min(centre + goal.window + 1 + ahead, last))
                simd.prefetch(start_of(paths) + farthest * paths.strides[0], paths.strides[0])
                simd.prefetch(address(sources, entering), sources.row_bytes)
                leaf = pairs.row_at(centres, min(centre + ahead, last)) if goal.cbow else entering
                nodes = cpu_paths.nodes_address(paths, leaf)
                simd.copy_path(nodes, coming, prefetched_nodes, redirection)
                early, late = pairs.halves(coming, prefetched_nodes)
            else:
                scratch.coming[0], scratch.coming[1] = entering, entering - goal.context_start
                drawn = pairs.negatives_address(centres, min(centre + ahead, last))
                simd.copy_rows(drawn, coming + 8, negatives)
                early, late = pairs.halves(coming, 2 + negatives)

            # `rows` gets the centre's negatives, and then its positives up to `end`.
            simd.copy_rows(pairs.negatives_address(centres, centre), terms.rows, negatives)
            row, members = pairs.row_at(centres, centre), 0
            if goal.cbow:
                members = pairs.list_window(centres, number, centre, goal, scratch.window, 0)
                if not members:
                    continue
                simd.average(sources, window, members, mean)
                rows[np.uint64(negatives)] = row
                source, end = mean, negatives + 1
            else:
                source = address(sources, row)
                end = pairs.list_window(centres, number, centre, goal, rows, negatives)
            end = pairs.list_bookings(shard, session, row, rows, end)

            rate = np.float32(sweep.rate + sweep.slope * centres.positions[np.uint64(centre)])
            if goal.hierarchical:
                for pair in range(end):
                    positive = rows[np.uint64(pair)]
                    nodes = cpu_paths.nodes_address(paths, positive)
                    count, sides = cpu_paths.depth_and_sides(paths, positive)
                    simd.copy_path(nodes, path.rows, count, redirection)
                    simd.label_path(path, count, sides)
                    simd.dot_products(source, sources, path, count, early)
                    loss += simd.descend(source, sources, path, count, late, 0, rate, _NO_DECAY)
                    early = late = nothing
            else:
                decay = np.float32(rate * goal.weight_decay)
                market = pairs.market_of(centres, centre, goal)
                for first in range(negatives, end, PAIRS_PER_STEP):
                    taken = min(PAIRS_PER_STEP, end - first)
                    if first > negatives:
                        simd.copy_rows(terms.rows + 4 * first, terms.rows + 4 * negatives, taken)
                    count = negatives + taken
                    simd.dot_products(source, contexts, terms, count, early)
                    simd.label_pairs(terms, negatives, count, row, market)
                    loss += simd.descend(source, contexts, terms, count, late, taken, rate, decay)
                    early = late = nothing
            stepped += end - negatives
            if goal.cbow:
                simd.move_with_mean(sources, window, members, mean)

        rate = np.float32(sweep.rate + sweep.slope * shard.offsets[session])
        for n in range(shard.rejection_offsets[session], shard.rejection_offsets[session + 1]):
            source, rows[0] = address(sources, shard.rejections[n]), shard.rejections[n ^ 1]
            scratch.offsets[0], scratch.counts[0] = goal.logit_offset, -1
            simd.dot_products(source, contexts, terms, 1, nothing)
            loss += simd.descend(source, contexts, terms, 1, nothing, 0, rate, _NO_DECAY)
    return loss, stepped


class CpuKernel:
    capacity = HOST_CAPACITY

    def __init__(self, job: KernelJob) -> None:
        self._job, self._paths = job, cpu_paths.path_table(job.samplers.tree)
        self._negatives = job.objective.negatives + job.objective.market_negatives
        products = job.weights.shape[1] * job.objective.window * max(LANES, self._negatives)
        self._run = max(1, _PRODUCTS_PER_RUN // products)
        self.stride = self._run * _RUNS_PER_THREAD * job.threads
        copied = job.objective.hierarchical and job.threads > 1
        self._copies = NodeCopies(job.weights, job.threads) if copied else None
        self._weights = self._copies.weights if self._copies else job.weights

        # Compile now, on the caller's thread where Ctrl-C reaches it, and outside the timing.
        nothing = np.empty(0, np.int32), np.zeros(1, np.int64)
        self._train_run(Shard(*nothing, *nothing, *nothing), Sweep(0, 0.0, 0.0), 1, range(0))

    def load(self, shard: Shard) -> Shard:
        return shard

    def train(self, shard: Shard, sessions: range, sweep: Sweep) -> Loss:
        runs = session_runs(shard.offsets, sessions, self._run)
        # On Ctrl-C, `map` cancels the runs that have not started.
        threads = min(self._job.threads, len(runs))
        with ThreadPoolExecutor(self._job.threads) as pool:
            return sum(pool.map(partial(self._train_run, shard, sweep, threads), runs), Loss())

    def weights(self) -> NDArray[np.float32]:
        return self._weights[: len(self._job.weights)]

    def _train_run(self, shard: Shard, sweep: Sweep, threads: int, run: range) -> Loss:
        weights, goal = self._weights, self._job.objective
        centres = draw_centres(self._job, shard, run, sweep.key)
        bookings = shard.booking_offsets[run.stop] - shard.booking_offsets[run.start]
        window = min(2 * goal.window + 1, len(centres.rows))
        most_terms = self._paths.shape[1] + self._negatives + 2 * LANES
        scratch = _Scratch(
            coming=np.zeros(most_terms, np.int32),
            window=np.empty(window, np.int32),
            mean=aligned_zeros(2, weights.shape[1]),
            path=np.zeros(most_terms, np.int32),
            rows=np.zeros(most_terms + window + bookings, np.int32),
            offsets=np.zeros(most_terms, np.float32),
            counts=np.zeros(most_terms, np.float32),
            products=aligned_zeros(most_terms, LANES),
            sizes=np.zeros(most_terms, np.float32),
        )
        arguments = weights, shard, run.start, sweep, goal, centres, scratch, self._paths
        if not self._copies:
            return Loss(*_train_centres(*arguments, Redirection()))
        rate = sweep.rate + sweep.slope * int(shard.offsets[run.start])
        estimated_pairs = int(centres.offsets[-1]) * (1 if goal.cbow else goal.window)
        with self._copies.lent(rate * estimated_pairs, threads) as redirection:
            return Loss(*_train_centres(*arguments, redirection))
