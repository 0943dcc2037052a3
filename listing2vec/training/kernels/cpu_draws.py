"""The CPU back end's draws, made for a whole run of sessions before any of its steps."""

from typing import NamedTuple

import numpy as np

from listing2vec.core.arrays import Ints
from listing2vec.training import draws
from listing2vec.training.draws import BLOCK, CERTAIN, COIN_STEP, FIRST_NEGATIVE, KEEP, RADIUS
from listing2vec.training.jit import compiled, inlined
from listing2vec.training.kernels import simd, vector_code
from listing2vec.training.kernels.base import Job
from listing2vec.training.objective import Objective
from listing2vec.training.shards import Shard

_random_bits = inlined(draws.random_bits)
_below = inlined(draws.below)
_happens = inlined(draws.happens)


class Centres(NamedTuple):
    """The tokens of a run that subsampling keeps, with their draws."""

    offsets: Ints
    """Where each session's centres start. The arrays below are unset past the last one."""
    rows: Ints
    positions: Ints
    radii: Ints
    negatives: Ints
    """The first centre's, then the second's, and so on, and two spare for the prefetch to read."""


def draw_centres(job: Job, shard: Shard, run: range, key: int) -> Centres:
    goal, samplers = job.objective, job.samplers
    offsets = shard.offsets[run.start : run.stop + 1]
    tokens = offsets[-1] - offsets[0]
    centres = Centres(
        offsets=np.zeros_like(offsets),
        rows=np.empty(tokens, np.int32),
        positions=np.empty(tokens, np.int64),
        radii=np.empty(tokens, np.int64),
        negatives=np.empty(tokens * (goal.negatives + goal.market_negatives) + 2, np.int32),
    )
    _draw_windows(shard.tokens, offsets, samplers.keep, goal, key, centres)
    tables = samplers.catalogue, samplers.market
    _draw_negatives(tables, samplers.market_span, goal, key, centres)
    return centres


@compiled(draws, Objective)
def _draw_windows(
    tokens: Ints, offsets: Ints, keep: Ints, goal: Objective, key: int, out: Centres
) -> None:
    kept = np.uint64(0)
    for session in range(len(offsets) - 1):
        for position in range(offsets[session], offsets[session + 1]):
            row = tokens[position]
            out.rows[kept], out.positions[kept] = row, position
            out.radii[kept] = 1 + _below(_random_bits(key, position, np.int64(RADIUS)), goal.window)
            stays = True
            if goal.subsampled:
                stays = _happens(_random_bits(key, position, np.int64(KEEP)), keep[row])
            kept += np.uint64(stays)
        out.offsets[session + 1] = kept


@compiled(draws, simd, vector_code, Objective)
def _draw_negatives(
    tables: tuple[Ints, Ints], market_span: Ints, goal: Objective, key: int, out: Centres
) -> None:
    """`draws.slot_and_coin` and its look-up, with one hash a block and seldom a division."""
    drawn = goal.negatives + goal.market_negatives
    for n in range(drawn):
        nearby, stream = n >= goal.negatives, FIRST_NEGATIVE + n
        table = tables[np.int64(nearby)]
        first, size, block, bits = 0, 0 if nearby else len(table), -1, 0
        for centre in range(out.offsets[-1]):
            row, position = out.rows[centre], out.positions[centre]
            if not first <= row < first + size:
                first, size = market_span[row, 0], market_span[row, 1]
            if position // BLOCK != block:
                block = position // BLOCK
                bits = _random_bits(key, block, stream)
                coming = first + _below(_random_bits(key, block + 2, stream), size)
                simd.prefetch(np.int64(table.ctypes.data) + 8 * coming, 8 * BLOCK)
            turn = position % BLOCK
            place = _below(bits, size) + turn
            slot = np.uint64(first + (place if place < size else place % size))
            # `happens` as a mask: a branch on it would be mispredicted half of the time.
            taken = (((bits + turn * COIN_STEP) & (CERTAIN - 1)) - table[slot, 0]) >> 63
            alias = table[slot, 1]
            out.negatives[np.uint64(centre * drawn + n)] = alias + (
                (np.int64(slot) - alias) & taken
            )
