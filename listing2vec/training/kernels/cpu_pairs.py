"""Compiled helpers of the CPU back end that list a centre's pairs and a pair's targets.

Indices are cast to unsigned in the hot loops, where Numba would otherwise test for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.training.jit import inlined
from listing2vec.training.kernels.cpu_draws import Centres
from listing2vec.training.objective import Objective
from listing2vec.training.shards import Shard


class Table(NamedTuple):
    """Where rows of the weights lie in memory."""

    start: Any
    row_bytes: int


class Market(NamedTuple):
    """A centre's market as a range of rows, and the logit offsets within it and elsewhere."""

    start: int
    stop: int
    inside: float
    outside: float


class Targets(NamedTuple):
    """What a pair's step is taken against."""

    addresses: Ints
    offsets: Floats


@inlined
def address(table: Table, row: int) -> int:
    return table.start + row * table.row_bytes


@inlined
def market_of(row: int, spans: Ints, corrections: Floats, goal: Objective) -> Market:
    start, size, correction = 0, len(spans), 0.0
    if goal.market_negatives:
        start, size, correction = spans[row, 0], spans[row, 1], corrections[row]
    return Market(start, start + size, goal.logit_offset - correction, goal.logit_offset)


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
def contains(rows: Ints, start: int, stop: int, row: int) -> bool:
    found = False
    for n in range(start, stop):
        found |= rows[np.uint64(n)] == row
    return found


@inlined
def put_target(out: Targets, place: int, table: Table, market: Market, row: int) -> None:
    nearby = (market.start <= row) & (row < market.stop)
    out.addresses[np.uint64(place)] = address(table, row)
    out.offsets[np.uint64(place)] = market.inside if nearby else market.outside


@inlined
def list_path(table: Table, tree: Ints, row: int, out: Targets) -> tuple[int, int]:
    """Fill `out` with the nodes above `row`. Returns their number, and their sides as bits."""
    count, sides, link = 0, 0, tree[row]
    while link >= 0:
        out.addresses[np.uint64(count)] = address(table, link >> 1)
        sides |= (link & 1) << count
        count, link = count + 1, tree[np.uint64(link >> 1)]
    return count, sides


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
