"""The CPU kernel's innermost step and its prefetch, as intrinsics for Numba."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from listing2vec.training.kernels.vector_code import F32, I64, VectorBuilder, filled, prefetch_line
from listing2vec.training.objective import CACHE_LINE, LANES

# Numba's stubs have callers pass the first parameter, which Numba itself supplies.
_intrinsic: Any = extending.intrinsic


@_intrinsic
def prefetch(_: Any, address: Any, size: Any) -> Any:
    """Start loading `size` bytes at `address` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, stop = builder.and_(arguments[0], I64(-CACHE_LINE)), builder.add(*arguments)
        with cgutils.for_range_slice(builder, start, stop, I64(CACHE_LINE)) as (line, _):
            prefetch_line(builder, line)

    return types.void(types.int64, types.int64), generate


@_intrinsic
def step(
    _: Any,
    source: Any,
    targets: Any,
    offsets: Any,
    count: Any,
    labels: Any,
    width: Any,
    coming: Any,
    rate: Any,
    shrink: Any,
) -> Any:
    """One logistic step of a vector against up to `LANES` others, all dots before any update.

    `source` is the address of `width` floats, and `targets` that of `count` such addresses. Target
    `n` has float `n` at `offsets` added to its logit, and bit `n` of `labels` for its label. The
    source and the first target are also multiplied by `shrink`. The two rows at `coming` are
    prefetched in between the arithmetic, since a burst of prefetches stalls.

    Returns the exponential of the loss, to spare a logarithm per pair.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(F32, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, "listing2vec_step")
        if function.is_declaration:
            function.linkage = "internal"
            # Inlining and unrolling would only lengthen compilation.
            function.attributes.add("noinline")
            function.attributes.add("optsize")
            _define_step(function)
        return builder.call(function, arguments)

    two_addresses = types.UniTuple(types.int64, 2)
    return types.float32(*[types.int64] * 6, two_addresses, *[types.float32] * 2), generate


def _define_step(function: ir.Function) -> None:
    """A body for each number of targets, so that their sums and steps stay in registers."""
    source, targets, offsets, count, labels, width, coming, *scalars = function.args
    b = VectorBuilder(function.append_basic_block())
    rate, shrink = map(b.splat, scalars)
    signs = b.signs(labels)
    blocks = b.udiv(width, I64(LANES))
    addresses = b.inttoptr(targets, I64.as_pointer())
    bodies = [function.append_basic_block() for _ in range(LANES)]
    switch = b.switch(count, bodies[-1])
    for size, body in enumerate(bodies, start=1):
        switch.add_case(I64(size), body)
        b.position_at_end(body)
        rows = [b.load(b.gep(addresses, [I64(n)])) for n in range(size)]

        sums = [cgutils.alloca_once_value(b, filled(0)) for _ in rows]
        with b.each(blocks) as block:
            b.prefetch(b.extract_value(coming, 0), block)
            _add_products(b, source, rows, block, sums)

        logits = b.plus(b.totals([b.load(total) for total in sums]), b.read(offsets, I64(0)))
        odds_against = b.exp(b.fneg(b.times(logits, signs)))
        inverse_chance = b.plus(odds_against, filled(1))
        lanes = b.fdiv(b.times(odds_against, b.times(signs, rate)), inverse_chance)
        steps = [b.pick(lanes, lanes, [n] * LANES) for n in range(size)]

        with b.each(blocks) as block:
            b.prefetch(b.extract_value(coming, 1), block)
            _update(b, source, rows, block, steps, shrink)
        b.ret(b.product(inverse_chance, size))


def _add_products(
    b: VectorBuilder, source: ir.Value, rows: list[ir.Value], block: ir.Value, sums: list[ir.Value]
) -> None:
    vector = b.read(source, block)
    for row, total in zip(rows, sums, strict=True):
        b.store(b.plus(b.times(b.read(row, block), vector), b.load(total)), total)


def _update(
    b: VectorBuilder,
    source: ir.Value,
    rows: list[ir.Value],
    block: ir.Value,
    steps: list[ir.Value],
    shrink: ir.Value,
) -> None:
    vector = b.read(source, block)
    moved = b.times(vector, shrink)
    for row, size in zip(rows, steps, strict=True):
        target = b.read(row, block)
        moved = b.plus(b.times(size, target), moved)
        kept = b.times(target, shrink) if row is rows[0] else target
        b.write(b.plus(b.times(size, vector), kept), row, block)
    b.write(moved, source, block)
