"""The CPU kernel's innermost step, written as LLVM vector code.

Vectors of eight floats are generic: LLVM lowers them to AVX, to pairs of SSE or NEON registers,
or to scalars, whichever the processor has.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from listing2vec.training.objective import LANES

_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_FUSE = ("contract",)

# The odds of eight terms at this logit, multiplied, still fit a float32.
_LARGEST_LOGIT = 11.0


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start loading the cache line at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.void(types.int64), generate


@intrinsic
def step(
    _: Any,
    source: Any,
    targets: Any,
    offsets: Any,
    count: Any,
    labels: Any,
    width: Any,
    rate: Any,
    shrink: Any,
) -> Any:
    """One logistic step of a vector against up to `LANES` others, all dots before any update.

    `source` is the address of `width` floats, and `targets` that of `count` such addresses. Target
    `n` has float `n` at `offsets` added to its logit, and bit `n` of `labels` for its label. The
    source and the first target are also multiplied by `shrink`. Returns the exponential of the
    loss, to spare a logarithm per pair.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_F32, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, "listing2vec_step")
        if function.is_declaration:
            function.linkage = "internal"
            _define_step(function)
        return builder.call(function, arguments)

    return types.float32(*[types.int64] * 6, *[types.float32] * 2), generate


def _define_step(function: ir.Function) -> None:
    """A body for each number of targets, so that their sums and steps stay in registers."""
    source, targets, offsets, count, labels, width, *scalars = function.args
    b = _Builder(function.append_basic_block())
    rate, shrink = map(b.splat, scalars)
    signs = b.signs(labels)
    blocks = b.udiv(width, _I64(LANES))
    addresses = b.inttoptr(targets, _I64.as_pointer())
    bodies = [function.append_basic_block() for _ in range(LANES)]
    switch = b.switch(count, bodies[-1])
    for size, body in enumerate(bodies, start=1):
        switch.add_case(_I64(size), body)
        b.position_at_end(body)
        rows = [b.load(b.gep(addresses, [_I64(n)])) for n in range(size)]
        logits = b.plus(_dots(b, source, rows, blocks), b.read(offsets, _I64(0)))
        odds_against = b.exp(b.fneg(b.times(logits, signs)))
        inverse_chance = b.plus(odds_against, _all(1))
        steps = b.fdiv(b.times(odds_against, b.times(signs, rate)), inverse_chance)
        _update(b, source, rows, blocks, steps, shrink)
        b.ret(b.product(inverse_chance, size))


def _dots(b: "_Builder", source: ir.Value, rows: list[ir.Value], blocks: ir.Value) -> ir.Value:
    sums = [cgutils.alloca_once_value(b, _all(0)) for _ in rows]
    with b.each(blocks) as block:
        vector = b.read(source, block)
        for row, total in zip(rows, sums, strict=True):
            b.store(b.plus(b.times(b.read(row, block), vector), b.load(total)), total)
    return b.totals([b.load(total) for total in sums])


def _update(
    b: "_Builder",
    source: ir.Value,
    rows: list[ir.Value],
    blocks: ir.Value,
    steps: ir.Value,
    shrink: ir.Value,
) -> None:
    sizes = [b.pick(steps, steps, [n] * LANES) for n in range(len(rows))]
    with b.each(blocks) as block:
        vector = b.read(source, block)
        moved = b.times(vector, shrink)
        for row, size in zip(rows, sizes, strict=True):
            target = b.read(row, block)
            moved = b.plus(b.times(size, target), moved)
            kept = b.times(target, shrink) if row is rows[0] else target
            b.write(b.plus(b.times(size, vector), kept), row, block)
        b.write(moved, source, block)


def _all(value: float) -> ir.Constant:
    return _FLOATS([float(value)] * LANES)


class _Builder(ir.IRBuilder):
    """Adds operations on vectors of `LANES` floats."""

    def plus(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.fadd(left, right, flags=_FUSE)

    def times(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.fmul(left, right, flags=_FUSE)

    def pick(self, left: ir.Value, right: ir.Value, lanes: list[int]) -> ir.Value:
        return self.shuffle_vector(left, right, _INTS(lanes))

    def splat(self, scalar: ir.Value) -> ir.Value:
        vector = self.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _I32(0))
        return self.pick(vector, vector, [0] * LANES)

    def read(self, address: ir.Value, block: ir.Value) -> ir.Value:
        return self.load(self._pointer(address, block), align=4)

    def write(self, vector: ir.Value, address: ir.Value, block: ir.Value) -> None:
        self.store(vector, self._pointer(address, block), align=4)

    def _pointer(self, address: ir.Value, block: ir.Value) -> ir.Value:
        return self.gep(self.inttoptr(address, _FLOATS.as_pointer()), [block])

    @contextmanager
    def each(self, count: ir.Value) -> Iterator[ir.Value]:
        """A loop that runs at least once. Unrolling it would only lengthen compilation."""
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(_I64)
        index.add_incoming(_I64(0), before)
        yield index
        following = self.add(index, _I64(1))
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_unsigned("<", following, count), body, after)
        self.position_at_end(after)

    def signs(self, labels: ir.Value) -> ir.Value:
        """1 in the lanes whose bit is set, and -1 in the others."""
        masks = _INTS([1 << lane for lane in range(LANES)])
        bits = self.and_(self.splat(self.trunc(labels, _I32)), masks)
        return self.select(self.icmp_unsigned("==", bits, masks), _all(1), _all(-1))

    def totals(self, vectors: list[ir.Value]) -> ir.Value:
        """The sum of vector `n` in lane `n`. Only the last round crosses the register's halves."""
        neighbours = ([0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15])
        halves = ([0, 1, 2, 3, 12, 13, 14, 15], [4, 5, 6, 7, 8, 9, 10, 11])
        for first, second in (neighbours, neighbours, halves):
            vectors = [
                self.fadd(self.pick(left, right, first), self.pick(left, right, second))
                for left, right in zip_longest(vectors[::2], vectors[1::2], fillvalue=_all(0))
            ]
        return vectors[0]

    def product(self, vector: ir.Value, lanes: int) -> ir.Value:
        """The product of the first `lanes` lanes."""
        vector = self.pick(vector, _all(1), [n if n < lanes else LANES for n in range(LANES)])
        for distance in (4, 2, 1):
            swapped = self.pick(vector, vector, [n ^ distance for n in range(LANES)])
            vector = self.times(vector, swapped)
        return self.extract_element(vector, _I32(0))

    def exp(self, x: ir.Value) -> ir.Value:
        """`2^whole * 2^rest`, to 1 part in 10,000, with `x` clipped to the largest logit."""
        high, low = _all(_LARGEST_LOGIT), _all(-_LARGEST_LOGIT)
        x = self.select(self.fcmp_ordered("<", x, high), x, high)
        x = self.select(self.fcmp_ordered(">", x, low), x, low)
        # Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
        log2_e, rounder = _all(math.log2(math.e)), _all(1.5 * 2**23)
        rounded = self.plus(self.times(x, log2_e), rounder)
        rest = self.plus(self.times(x, log2_e), self.fsub(rounder, rounded))
        series = _all(math.log(2) ** 4 / 24)
        for power in (3, 2, 1, 0):
            term = _all(math.log(2) ** power / math.factorial(power))
            series = self.plus(self.times(series, rest), term)
        exponent = self.shl(self.bitcast(rounded, _INTS), _INTS([23] * LANES))
        return self.bitcast(self.add(self.bitcast(series, _INTS), exponent), _FLOATS)
