"""The Triton back end's random draws: each centre's window and its negatives.

They do not depend on the weights, so a launch of their own makes them all at once, with a thread
for each. The steps, which must run in order, then wait for no sampling table.
"""

# Triton reads a kernel's annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from listing2vec.training import draws
from listing2vec.training.kernels.tensors import DeviceCentres
from listing2vec.training.objective import Objective

_DRAWS_PER_PROGRAM = 1024

_RADIUS = tl.constexpr(draws.RADIUS)
_BLOCK, _COIN_STEP = tl.constexpr(draws.BLOCK), tl.constexpr(draws.COIN_STEP)
_FIRST_NEGATIVE = tl.constexpr(draws.FIRST_NEGATIVE)


class DeviceDraws(NamedTuple):
    window_start: Tensor
    """With `window_stop`, the range of centres that is a centre's window. It includes itself."""
    window_stop: Tensor
    negatives: Tensor
    """A line of rows for each centre, with -1 for padding and for a draw of the centre itself."""


def negative_slots(goal: Objective) -> int:
    """Return the length of a line of negatives. Triton's tiles come in powers of two."""
    return int(triton.next_power_of_2(goal.negatives + goal.market_negatives))


def draw(centres: DeviceCentres, goal: Objective, samplers: Any, key: int) -> DeviceDraws:
    count, slots = len(centres.rows), negative_slots(goal)
    start = torch.empty_like(centres.rows, dtype=torch.int32)
    drawn = DeviceDraws(start, torch.empty_like(start), start.new_empty((count, slots)))
    per_program = max(1, _DRAWS_PER_PROGRAM // slots)
    draw_for_centres[(triton.cdiv(count, per_program),)](
        centres.rows,
        centres.positions,
        centres.start,
        centres.stop,
        samplers.catalogue,
        samplers.market,
        samplers.market_span,
        *drawn,
        count,
        key,
        len(samplers.catalogue),
        goal.window,
        NEGATIVES=goal.negatives,
        MARKET_NEGATIVES=goal.market_negatives,
        SLOTS=slots,
        CENTRES=per_program,
    )
    return drawn


@triton.jit
def _random_bits(key, position, stream):
    """`draws.random_bits`, which Triton cannot compile from there. `position` must be int64."""
    bits = (key ^ (position | (stream << 40))).to(tl.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@triton.jit
def _below(bits, size):
    return tl.umulhi((bits >> 32).to(tl.uint32), size.to(tl.uint32)).to(tl.int32)


@triton.jit
def _slot_and_coin(key, position, stream, size):
    bits = _random_bits(key, position // _BLOCK, stream.to(tl.int64))
    turn = position % _BLOCK
    coin = (bits + (turn * _COIN_STEP).to(tl.uint64)) & 0x3FFFFFFF
    return (_below(bits, size) + turn.to(tl.int32)) % size, coin.to(tl.int32)


@triton.jit(do_not_specialize=["count", "key", "listings", "window"])
def draw_for_centres(
    rows,
    positions,
    starts,
    stops,
    catalogue,
    market,
    market_span,
    window_starts,
    window_stops,
    negatives,
    count,
    key,
    listings,
    window,
    NEGATIVES: tl.constexpr,
    MARKET_NEGATIVES: tl.constexpr,
    SLOTS: tl.constexpr,
    CENTRES: tl.constexpr,
):
    centre = tl.program_id(0).to(tl.int64) * CENTRES + tl.arange(0, CENTRES)[:, None]
    live, slots = centre < count, tl.arange(0, SLOTS)[None, :]
    row, position = tl.load(rows + centre, live, 0), tl.load(positions + centre, live, 0)

    radius = 1 + _below(_random_bits(key, position, tl.full([1], _RADIUS, tl.int64)), window)
    start = tl.maximum(tl.load(starts + centre, live, 0), centre - radius)
    stop = tl.minimum(tl.load(stops + centre, live, 0), centre + radius + 1)
    tl.store(window_starts + centre, start, live)
    tl.store(window_stops + centre, stop, live)

    nearby = slots >= NEGATIVES
    first = tl.where(nearby, tl.load(market_span + 2 * row), 0)
    size = tl.where(nearby, tl.load(market_span + 2 * row + 1), listings)
    slot, coin = _slot_and_coin(key, position, slots + _FIRST_NEGATIVE, size)
    slot += first
    drawn = live & (slots < NEGATIVES + MARKET_NEGATIVES)
    probability = tl.load(catalogue + 2 * slot, drawn & ~nearby, 0)
    probability += tl.load(market + 2 * slot, drawn & nearby, 0)
    alias = tl.load(catalogue + 2 * slot + 1, drawn & ~nearby, 0)
    alias += tl.load(market + 2 * slot + 1, drawn & nearby, 0)
    negative = tl.where(coin < probability, slot, alias)
    negative = tl.where(drawn & (negative != row), negative, -1)
    tl.store(negatives + centre * SLOTS + slots, negative, live)
