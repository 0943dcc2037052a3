"""LLVM code on vectors of eight floats.

The vectors are generic: LLVM lowers them to AVX, to pairs of SSE or NEON registers, or to
scalars, whichever the processor has.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.polynomial import Chebyshev, Polynomial

from listing2vec.training.objective import LANES

F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
_ZERO, _NOTHING = I64(0), ir.VoidType()
_FUSE = ("contract",)

_MANTISSA_BITS = _INTS([23] * LANES)
_LARGEST_LOGIT = 11.0
"""The sigmoid is within 0.00002 of its limit here, and the exponential is far from overflowing."""
_EXP2_SERIES = [math.log(2) ** power / math.factorial(power) for power in range(5)]
_LOG_FIT = Chebyshev.interpolate(lambda x: np.log1p(x) / x, 5, domain=[0, 1])
_LOG_SERIES = _LOG_FIT.convert(kind=Polynomial).coef.astype(np.float64).tolist()
"""The coefficients of a polynomial that approximates `log(1 + x) / x` between 0 and 1."""


def call(
    builder: ir.IRBuilder, write: Any, arguments: Sequence[ir.Value], result: ir.Type = _NOTHING
) -> ir.Value:
    """Call the function whose body `write` writes, given a `VectorBuilder` and the arguments.

    The function is optimised for size and never inlined. LLVM would otherwise unroll loops that
    run only a few times, and move more constants out of them than the registers can hold.
    """
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"listing2vec_{write.__name__}")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        function.attributes.add("optsize")
        body = VectorBuilder(function.append_basic_block())
        value = write(body, *function.args)
        body.ret_void() if value is None else body.ret(value)
    return builder.call(function, arguments)


def filled(value: float) -> ir.Constant:
    return _FLOATS([float(value)] * LANES)


class VectorBuilder(ir.IRBuilder):
    """Adds operations on vectors of `LANES` floats."""

    def plus(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.fadd(left, right, flags=_FUSE)

    def times(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.fmul(left, right, flags=_FUSE)

    def times_sign(self, vector: ir.Value, signed: ir.Value) -> ir.Value:
        """Negate the lanes of `vector` in which `signed` is negative."""
        signs = self.and_(self.bitcast(signed, _INTS), self.bitcast(filled(-0.0), _INTS))
        return self.bitcast(self.xor(self.bitcast(vector, _INTS), signs), _FLOATS)

    def ints(self, lanes: list[int]) -> ir.Constant:
        return _INTS(lanes)

    def pairings(self, vector: ir.Value) -> list[ir.Value]:
        """Return `LANES` shuffles of `vector`, which between them put every value in every lane."""
        return [
            self.pick(vector, vector, [lane ^ flipped for lane in range(LANES)])
            for flipped in range(LANES)
        ]

    def pick(self, left: ir.Value, right: ir.Value, lanes: list[int]) -> ir.Value:
        return self.shuffle_vector(left, right, _INTS(lanes))

    def splat(self, scalar: ir.Value) -> ir.Value:
        vector = self.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
        return self.pick(vector, vector, [0] * LANES)

    def read(self, address: ir.Value, block: ir.Value) -> ir.Value:
        return self.load(self._pointer(address, block), align=4)

    def write(self, vector: ir.Value, address: ir.Value, block: ir.Value) -> None:
        self.store(vector, self._pointer(address, block), align=4)

    def read_ints(self, address: ir.Value, block: ir.Value) -> ir.Value:
        return self.bitcast(self.read(address, block), _INTS)

    def element(self, address: ir.Value, kind: ir.Type, index: ir.Value) -> ir.Value:
        return self.load(self.gep(self.inttoptr(address, kind.as_pointer()), [index]))

    def prefetch(self, address: ir.Value) -> None:
        """Prefetch for writing, which also takes the line from any other core that holds it."""
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.module, kind, "llvm.prefetch.p0")
        self.call(function, [self.inttoptr(address, cgutils.voidptr_t), I32(1), I32(3), I32(1)])

    def _pointer(self, address: ir.Value, block: ir.Value) -> ir.Value:
        return self.gep(self.inttoptr(address, _FLOATS.as_pointer()), [block])

    @contextmanager
    def each(self, stop: ir.Value, start: ir.Value = _ZERO, step: int = 1) -> Iterator[ir.Value]:
        """Write a loop over `range(start, stop, step)`, and yield its index."""
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed("<", start, stop), body, after)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(start, before)
        yield index
        following = self.add(index, I64(step), flags=("nsw",))
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, stop), body, after)
        self.position_at_end(after)

    def vectors_for(self, count: ir.Value) -> ir.Value:
        return self.udiv(self.add(count, I64(LANES - 1)), I64(LANES))

    def lanes_below(self, count: ir.Value) -> ir.Value:
        return self.icmp_signed("<", _INTS(list(range(LANES))), self.splat(self.trunc(count, I32)))

    def total(self, vector: ir.Value) -> ir.Value:
        """Return the sum of the lanes."""
        for flipped in (4, 2, 1):
            swapped = self.pick(vector, vector, [lane ^ flipped for lane in range(LANES)])
            vector = self.fadd(vector, swapped)
        return self.extract_element(vector, I32(0))

    def totals(self, vectors: list[ir.Value]) -> ir.Value:
        """Sum each of `LANES` vectors, and return the sum of vector `n` in lane `n`."""
        neighbours = ([0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15])
        halves = ([0, 1, 2, 3, 12, 13, 14, 15], [4, 5, 6, 7, 8, 9, 10, 11])
        for first, second in (neighbours, neighbours, halves):
            vectors = [
                self.fadd(self.pick(left, right, first), self.pick(left, right, second))
                for left, right in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    def log(self, x: ir.Value) -> ir.Value:
        """Return the logarithm of an `x` of 1 or more, to within 0.00002."""
        bits = self.sub(self.bitcast(x, _INTS), self.bitcast(filled(1), _INTS))
        whole = self.lshr(bits, _MANTISSA_BITS)
        mantissa = self.sub(self.bitcast(x, _INTS), self.shl(whole, _MANTISSA_BITS))
        rest = self.fsub(self.bitcast(mantissa, _FLOATS), filled(1))
        of_whole = self.times(self.sitofp(whole, _FLOATS), filled(math.log(2)))
        return self.plus(self.times(self.polynomial(_LOG_SERIES, rest), rest), of_whole)

    def polynomial(self, coefficients: Sequence[float], x: ir.Value) -> ir.Value:
        """Evaluate a polynomial whose constant term comes first.

        Estrin's scheme pairs the terms, so that fewer operations wait on each other.
        """
        terms = [filled(coefficient) for coefficient in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            unpaired = terms[len(terms) // 2 * 2 :]
            terms = [self.plus(self.times(high, x), low) for low, high in pairs] + unpaired
            x = self.times(x, x)
        return terms[0]

    def exp(self, x: ir.Value) -> ir.Value:
        """Return the exponential to 1 part in 10,000, with `x` clipped to the largest logit."""
        high, low = filled(_LARGEST_LOGIT), filled(-_LARGEST_LOGIT)
        x = self.select(self.fcmp_ordered("<", x, high), x, high)
        x = self.select(self.fcmp_ordered(">", x, low), x, low)
        # Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
        log2_e, rounder = filled(math.log2(math.e)), filled(1.5 * 2**23)
        rounded = self.plus(self.times(x, log2_e), rounder)
        rest = self.plus(self.times(x, log2_e), self.fsub(rounder, rounded))
        series = self.polynomial(_EXP2_SERIES, rest)
        exponent = self.shl(self.bitcast(rounded, _INTS), _MANTISSA_BITS)
        return self.bitcast(self.add(self.bitcast(series, _INTS), exponent), _FLOATS)
