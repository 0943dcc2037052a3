"""LLVM code on vectors of eight floats.

The vectors are generic: LLVM lowers them to AVX, to pairs of SSE or NEON registers, or to
scalars, whichever the processor has.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest

from llvmlite import ir
from numba.core import cgutils

from listing2vec.training.objective import LANES

F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
_FUSE = ("contract",)

# The odds of eight terms at this logit, multiplied, still fit a float32.
_LARGEST_LOGIT = 11.0


def prefetch_line(builder: ir.IRBuilder, address: ir.Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), I32(0), I32(3), I32(1)])


def filled(value: float) -> ir.Constant:
    return _FLOATS([float(value)] * LANES)


class VectorBuilder(ir.IRBuilder):
    """Adds operations on vectors of `LANES` floats."""

    def plus(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.fadd(left, right, flags=_FUSE)

    def times(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.fmul(left, right, flags=_FUSE)

    def pick(self, left: ir.Value, right: ir.Value, lanes: list[int]) -> ir.Value:
        return self.shuffle_vector(left, right, _INTS(lanes))

    def splat(self, scalar: ir.Value) -> ir.Value:
        vector = self.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
        return self.pick(vector, vector, [0] * LANES)

    def read(self, address: ir.Value, block: ir.Value) -> ir.Value:
        return self.load(self._pointer(address, block), align=4)

    def write(self, vector: ir.Value, address: ir.Value, block: ir.Value) -> None:
        self.store(vector, self._pointer(address, block), align=4)

    def prefetch(self, address: ir.Value, block: ir.Value) -> None:
        prefetch_line(self, self.ptrtoint(self._pointer(address, block), I64))

    def _pointer(self, address: ir.Value, block: ir.Value) -> ir.Value:
        return self.gep(self.inttoptr(address, _FLOATS.as_pointer()), [block])

    @contextmanager
    def each(self, count: ir.Value) -> Iterator[ir.Value]:
        """A loop that runs at least once."""
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(I64(0), before)
        yield index
        following = self.add(index, I64(1))
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_unsigned("<", following, count), body, after)
        self.position_at_end(after)

    def signs(self, labels: ir.Value) -> ir.Value:
        """1 in the lanes whose bit is set, and -1 in the others."""
        masks = _INTS([1 << lane for lane in range(LANES)])
        bits = self.and_(self.splat(self.trunc(labels, I32)), masks)
        return self.select(self.icmp_unsigned("==", bits, masks), filled(1), filled(-1))

    def totals(self, vectors: list[ir.Value]) -> ir.Value:
        """The sum of vector `n` in lane `n`. Only the last round crosses the register's halves."""
        neighbours = ([0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15])
        halves = ([0, 1, 2, 3, 12, 13, 14, 15], [4, 5, 6, 7, 8, 9, 10, 11])
        for first, second in (neighbours, neighbours, halves):
            vectors = [
                self.fadd(self.pick(left, right, first), self.pick(left, right, second))
                for left, right in zip_longest(vectors[::2], vectors[1::2], fillvalue=filled(0))
            ]
        return vectors[0]

    def product(self, vector: ir.Value, lanes: int) -> ir.Value:
        """The product of the first `lanes` lanes."""
        vector = self.pick(vector, filled(1), [n if n < lanes else LANES for n in range(LANES)])
        for distance in (4, 2, 1):
            swapped = self.pick(vector, vector, [n ^ distance for n in range(LANES)])
            vector = self.times(vector, swapped)
        return self.extract_element(vector, I32(0))

    def exp(self, x: ir.Value) -> ir.Value:
        """`2^whole * 2^rest`, to 1 part in 10,000, with `x` clipped to the largest logit."""
        high, low = filled(_LARGEST_LOGIT), filled(-_LARGEST_LOGIT)
        x = self.select(self.fcmp_ordered("<", x, high), x, high)
        x = self.select(self.fcmp_ordered(">", x, low), x, low)
        # Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
        log2_e, rounder = filled(math.log2(math.e)), filled(1.5 * 2**23)
        rounded = self.plus(self.times(x, log2_e), rounder)
        rest = self.plus(self.times(x, log2_e), self.fsub(rounder, rounded))
        series = filled(math.log(2) ** 4 / 24)
        for power in (3, 2, 1, 0):
            term = filled(math.log(2) ** power / math.factorial(power))
            series = self.plus(self.times(series, rest), term)
        exponent = self.shl(self.bitcast(rounded, _INTS), _INTS([23] * LANES))
        return self.bitcast(self.add(self.bitcast(series, _INTS), exponent), _FLOATS)
