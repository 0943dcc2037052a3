"""The Triton back end: the steps of millions of centres in one launch.

A lane steps through its own run of centres, as a CPU thread does. For each step it reads the rows
of up to eight positives and of their shared negatives at once, and adds their changes atomically.
"""

# Triton reads a kernel's annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl

from listing2vec.core.errors import SettingsError
from listing2vec.training.kernels.base import KernelJob, Loss, Sweep
from listing2vec.training.kernels.tensors import DeviceCentres, damping
from listing2vec.training.kernels.torch import TorchKernel
from listing2vec.training.kernels.torch_terms import rejection_terms
from listing2vec.training.kernels.triton_draws import draw, negative_slots
from listing2vec.training.objective import PAIRS_PER_STEP, Objective

_MOST_FLOATS_PER_WARP = 1024
_MOST_WARPS = 8
_MOST_REGISTERS = 255  # of a thread
_REGISTERS_PER_SCHEDULER = 1 << 14  # Each of a multiprocessor's schedulers has its own.
_SCHEDULERS = 4
_MOST_PROGRAMS = 16
"""Every supported GPU runs at least so many programs on a multiprocessor, if registers allow."""
_CENTRES_PER_LISTING, _MOST_CENTRES = 128, 1 << 23  # in one launch, far outlasting its overhead

_PAIRS_PER_STEP = tl.constexpr(PAIRS_PER_STEP)


@triton.jit
def _read(weights, rows, columns, mask, WIDTH: tl.constexpr):
    # Past the first-level cache, which atomics do not update.
    pointers = weights + tl.expand_dims(rows.to(tl.int64) * WIDTH, -1) + columns
    inside = tl.expand_dims(mask, -1) & (columns < WIDTH)
    return tl.load(pointers, inside, other=0.0, cache_modifier=".cg")


@triton.jit
def _add(weights, rows, columns, mask, change, scale, WIDTH: tl.constexpr):
    pointers = weights + tl.expand_dims(rows.to(tl.int64) * WIDTH, -1) + columns
    inside = tl.expand_dims(mask, -1) & (columns < WIDTH)
    tl.atomic_add(pointers, change * tl.expand_dims(scale, -1), inside, sem="relaxed")


@triton.jit
def _softplus(x):
    return tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x)))


@triton.jit(do_not_specialize=["count", "run", "context_start"])
def skipgram(
    weights,
    scales,
    rows,
    positions,
    bookings_starts,
    bookings_stops,
    window_starts,
    window_stops,
    drawn_negatives,
    bookings,
    market_span,
    market_correction,
    losses,
    pairs,
    count,
    run,
    context_start,
    first_rate,
    slope,
    decay,
    offset,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    lanes = tl.program_id(0) * LANES + tl.arange(0, LANES)
    slots, columns = tl.arange(0, SLOTS)[:, None], tl.arange(0, COLUMNS)
    loss, paired = tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.int64)

    for turn in range(run):
        centre = lanes * run + turn
        live = centre < count
        row = tl.load(rows + centre, live, other=0).to(tl.int32)
        rate = first_rate + slope * tl.load(positions + centre, live, other=0).to(tl.float32)
        negative = tl.load(drawn_negatives + centre.to(tl.int64) * SLOTS + slots, live, other=-1)
        drawn = negative >= 0
        low = tl.load(window_starts + centre, live, other=0)
        neighbours = tl.load(window_stops + centre, live, other=1) - low - 1
        booked = tl.load(bookings_starts + centre, live, other=0)
        booked_stop = tl.load(bookings_stops + centre, live, other=0)
        candidates = neighbours + (booked_stop - booked).to(tl.int32)

        market_start = tl.load(market_span + 2 * row)
        market_stop = market_start + tl.load(market_span + 2 * row + 1)
        corrected = offset - tl.load(market_correction + row)
        source = _read(weights, row, columns, live, WIDTH)
        scale = tl.load(scales + row)
        for first_pair in range(0, tl.max(candidates), _PAIRS_PER_STEP):
            pair = first_pair + tl.arange(0, _PAIRS_PER_STEP)[:, None]
            in_window, listed = pair < neighbours, pair < candidates
            other = low + pair + (low + pair >= centre).to(tl.int32)
            positive = tl.load(rows + other, in_window, other=0).to(tl.int32)
            positive += tl.load(bookings + booked + pair - neighbours, listed & ~in_window, other=0)
            # No booking pairs with itself, nor does a neighbour where the table is shared.
            active = listed & (tl.where(in_window, context_start + positive, positive) != row)
            applies = active[None, :, :] & (negative[:, None, :] != positive[None, :, :])
            repeats = tl.where(drawn, tl.sum(applies.to(tl.float32), 1), 0.0)

            # Everything is read before anything is written, so that the reads overlap.
            contexts = _read(weights, context_start + positive, columns, active, WIDTH)
            negatives = _read(weights, context_start + negative, columns, drawn, WIDTH)
            positive_scales = tl.load(scales + positive)
            negative_scales = tl.load(scales + negative, drawn, other=0.0)
            at_home = (market_start <= positive) & (positive < market_stop)
            positive_logits = tl.sum(contexts * source, 2) + tl.where(at_home, corrected, offset)
            nearby = (market_start <= negative) & (negative < market_stop)
            negative_logits = tl.sum(negatives * source, 2) + tl.where(nearby, corrected, offset)
            pull = tl.where(active, rate * tl.sigmoid(-positive_logits), 0.0)[:, :, None]
            push = (rate * repeats * tl.sigmoid(negative_logits))[:, :, None]
            shrink = tl.where(active, rate * decay, 0.0)[:, :, None]

            pulled, pushed = pull * source - shrink * contexts, -push * source
            move = tl.sum(pull * contexts - shrink * source, 0) - tl.sum(push * negatives, 0)
            _add(weights, context_start + positive, columns, active, pulled, positive_scales, WIDTH)
            _add(weights, context_start + negative, columns, drawn, pushed, negative_scales, WIDTH)
            _add(weights, row, columns, live, move, scale, WIDTH)
            source += move

            terms = tl.sum(tl.where(active, _softplus(-positive_logits), 0.0), 0)
            loss += (terms + tl.sum(repeats * _softplus(negative_logits), 0)).to(tl.float64)
            paired += tl.sum(active.to(tl.int32), 0)

    tl.store(losses + lanes, loss)
    tl.store(pairs + lanes, paired)


def tile_sizes(goal: Objective, width: int) -> dict[str, int]:
    """Return the kernel's compile-time sizes. On a GPU, each lane is a program."""
    columns = triton.next_power_of_2(width)
    return {"WIDTH": width, "SLOTS": negative_slots(goal), "LANES": 1, "COLUMNS": columns}


def launch_options(sizes: dict[str, int]) -> dict[str, Any]:
    """Return the compiler's options: one warp, unless a single lane's tile needs more."""
    warps = sizes["SLOTS"] * sizes["COLUMNS"] // _MOST_FLOATS_PER_WARP
    return {"num_warps": min(max(warps, 1), _MOST_WARPS), "enable_fp_fusion": True}


def resident_lanes(sizes: dict[str, int], registers: int, multiprocessors: int) -> int:
    """Return how many lanes a GPU runs at once, if each thread takes so many registers."""
    of_a_warp = 32 * 8 * triton.cdiv(registers, 8)  # A thread gets them in eights.
    warps = _SCHEDULERS * (_REGISTERS_PER_SCHEDULER // of_a_warp)
    return multiprocessors * min(warps // launch_options(sizes)["num_warps"], _MOST_PROGRAMS)


class TritonKernel(TorchKernel):
    """Subsampling and the few rejections stay with torch."""

    def __init__(self, job: KernelJob) -> None:
        if job.device != "cuda" and not triton.knobs.runtime.interpret:
            raise SettingsError(
                'train.backend = "triton" needs a CUDA GPU, and none is in use. '
                'Set train.backend = "auto".'
            )
        super().__init__(job)
        self._listings = len(job.samplers.keep)
        self.stride = min(self._listings * _CENTRES_PER_LISTING, _MOST_CENTRES)
        self._registers = _MOST_REGISTERS
        """The registers that a thread uses. The true number is known after the first launch."""
        self._sizes = tile_sizes(job.objective, job.weights.shape[1])
        if job.device != "cuda":
            # The interpreter runs programs in turn. One program makes its lanes collide too.
            self._sizes["LANES"] = triton.next_power_of_2(self._lanes())

    def _lanes(self) -> int:
        """No more are launched than run at once, since damping assumes that all of them collide."""
        lanes = self._listings // 2 + 1
        if self._device.type != "cuda":
            return lanes
        multiprocessors = torch.cuda.get_device_properties(self._device).multi_processor_count
        return min(lanes, resident_lanes(self._sizes, self._registers, multiprocessors))

    def train(self, shard: Any, sessions: range, sweep: Sweep) -> Loss:
        centres = self._centres(shard, sessions, sweep)
        loss = self._train_centres(shard, centres, sweep) if len(centres.rows) else Loss()
        if rejections := rejection_terms(shard, sessions, self._goal):
            loss += self._descend(rejections, shard, sessions, sweep)
        return loss

    def _train_centres(self, shard: Any, centres: DeviceCentres, sweep: Sweep) -> Loss:
        goal, samplers, count = self._goal, self._samplers, len(centres.rows)
        run = triton.cdiv(count, self._lanes())
        programs = triton.cdiv(count, run * self._sizes["LANES"])
        losses = self._weights.new_empty(programs * self._sizes["LANES"], dtype=torch.float64)
        pairs = torch.empty_like(losses, dtype=torch.int64)
        compiled = skipgram[(programs,)](
            self._weights,
            self._scales(centres, run, sweep),
            centres.rows,
            centres.positions,
            centres.bookings_start,
            centres.bookings_stop,
            *draw(centres, goal, samplers, sweep.key),
            shard.bookings,
            samplers.market_span,
            samplers.market_correction,
            losses,
            pairs,
            count,
            run,
            goal.context_start,
            sweep.rate,
            sweep.slope,
            goal.weight_decay,
            goal.logit_offset,
            **self._sizes,
            **launch_options(self._sizes),
        )
        if self._device.type == "cuda":
            self._registers = compiled.n_regs
        return Loss(float(losses.sum()), int(pairs.sum()))

    def _scales(self, centres: DeviceCentres, run: int, sweep: Sweep) -> torch.Tensor:
        """Slow down the listings that so many lanes hold at once that their sum would overshoot."""
        pairs = (centres.stop - centres.start).clamp(max=self._goal.window + 1)
        rates = sweep.rate + sweep.slope * centres.positions
        demand = self._weights.new_zeros(self._listings)
        demand.index_add_(0, centres.rows, pairs * rates / run)
        return damping(demand, sweep)
