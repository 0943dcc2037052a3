"""Compiled helpers of the CPU back end that list a centre's pairs.

Indices are cast to unsigned in the hot loops, where Numba would otherwise test for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.training.jit import inlined
from listing2vec.training.kernels.cpu_draws import Centres
from listing2vec.training.objective import PAIRS_PER_STEP, Objective
from listing2vec.training.shards import Shard


class Table(NamedTuple):
    """Where rows of the weights lie in memory."""

    start: Any
    row_bytes: int


class Market(NamedTuple):
    """A centre's market as a range of rows, and the logit offsets within it and elsewhere."""

    start: np.int32
    stop: np.int32
    inside: np.float32
    outside: np.float32


@inlined
def start_of(array: Any) -> Any:
    return np.int64(array.ctypes.data)


@inlined
def address(table: Table, row: int) -> int:
    return table.start + row * table.row_bytes


@inlined
def market_of(centres: Centres, centre: int, goal: Objective) -> Market:
    start, size = centres.markets[np.uint64(centre), 0], centres.markets[np.uint64(centre), 1]
    inside = goal.logit_offset - centres.corrections[np.uint64(centre)]
    return Market(start, np.int32(start + size), np.float32(inside), np.float32(goal.logit_offset))


@inlined
def list_window(centres: Centres, session: int, centre: int, goal: Objective, out: Ints) -> int:
    """Fill `out` with the centre's window, and return its size."""
    start = max(centres.offsets[session], centre - centres.radii[centre])
    stop = min(centres.offsets[session + 1], centre + centres.radii[centre] + 1)
    row, count = centres.rows[centre], 0
    for other in range(start, stop):
        out[np.uint64(count)] = member = centres.rows[np.uint64(other)]
        count += (other != centre) & (goal.context_start + member != row)
    return count


@inlined
def list_bookings(shard: Shard, session: int, row: int, out: Ints, count: int) -> int:
    """Add the session's bookings other than `row` to the `count` in `out`."""
    for booking in range(shard.booking_offsets[session], shard.booking_offsets[session + 1]):
        out[count] = shard.bookings[booking]
        count += shard.bookings[booking] != row
    return count


@inlined
def list_terms(
    positives: Ints, first: int, taken: int, centres: Centres, centre: int, out: Ints
) -> int:
    """Fill `out` with `taken` positives from `first` on, then the centre's negatives."""
    for n in range(PAIRS_PER_STEP):  # a fixed length makes this one vector move
        out[np.uint64(n)] = positives[np.uint64(first + n)]
    own, drawn = np.uint64(centres.positions[centre] - centres.origin), centres.negatives.shape[1]
    for n in range(drawn):
        out[np.uint64(taken + n)] = centres.negatives[own, np.uint64(n)]
    return taken + drawn


@inlined
def negatives_address(centres: Centres, centre: int) -> Any:
    own = centres.positions[centre] - centres.origin
    return start_of(centres.negatives) + own * centres.negatives.strides[0]


@inlined
def list_path(tree: Ints, row: int, nodes: Ints, counts: Floats) -> int:
    """List the nodes above `row`, with 1 or -1 for the side that it is on. Returns their number."""
    depth, link = 0, tree[row]
    while link >= 0:
        nodes[np.uint64(depth)], counts[np.uint64(depth)] = link >> 1, 2 * (link & 1) - 1
        depth, link = depth + 1, tree[np.uint64(link >> 1)]
    return depth


@inlined
def average(weights: Floats, window: Ints, members: int, mean: Floats) -> None:
    """Put the mean of the window's rows in both rows of `mean`."""
    share = np.float32(1 / members)
    for d in range(weights.shape[1]):
        mean[0, d] = 0
    for member in range(members):
        row = window[member]
        for d in range(weights.shape[1]):
            mean[0, d] += share * weights[row, d]
    for d in range(weights.shape[1]):
        mean[1, d] = mean[0, d]


@inlined
def spread(weights: Floats, window: Ints, members: int, mean: Floats) -> None:
    """Move each row of the window as far as the first row of `mean` has moved."""
    for member in range(members):
        row = window[member]
        for d in range(weights.shape[1]):
            weights[row, d] += mean[0, d] - mean[1, d]
