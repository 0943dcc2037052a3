"""The CPU kernel's innermost loops, as intrinsics for Numba.

They take the addresses of arrays, as integers, and read and write whole vectors: an array of terms
needs room up to the next multiple of `LANES`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from listing2vec.training.kernels.vector_code import (
    F32,
    I32,
    I64,
    VectorBuilder,
    filled,
    prefetch_line,
)
from listing2vec.training.objective import CACHE_LINE, LANES

# Numba's stubs have callers pass the first parameter, which Numba itself supplies.
_intrinsic: Any = extending.intrinsic


class Terms(NamedTuple):
    """Addresses of the arrays that describe a step's logistic terms, and of its working space."""

    rows: Any
    offsets: Any
    """What is added to each dot product."""
    counts: Any
    """How many pairs apply each term: positive for the label 1, and negative for the label 0."""
    sizes: Any
    """Working space for a float a term."""
    moved: Any
    """Working space for one row of the weights."""


@_intrinsic
def prefetch(_: Any, address: Any, size: Any) -> Any:
    """Start loading `size` bytes at `address` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, stop = builder.and_(arguments[0], I64(-CACHE_LINE)), builder.add(*arguments)
        with cgutils.for_range_slice(builder, start, stop, I64(CACHE_LINE)) as (line, _):
            prefetch_line(builder, line)

    return types.void(types.int64, types.int64), generate


@_intrinsic
def contrast(_: Any, terms: Any, positives: Any, count: Any, centre: Any, market: Any) -> Any:
    """Set the offsets and counts of `count` rows, the first of which are `positives`.

    There are at most `LANES` of those. The rest are negatives: one counts once for each positive
    that it differs from, and not at all if it is the centre.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        with VectorBuilder.continuing(builder) as b:
            _contrast(b, *arguments)

    return types.void(terms, types.int64, types.int64, types.int32, market), generate


def _contrast(
    b: VectorBuilder, terms: Any, positives: Any, count: Any, centre: Any, market: Any
) -> None:
    terms = _unpacked(b, terms)
    start, stop, inside, outside = map(b.splat, cgutils.unpack_tuple(b, market, 4))
    no_row = b.splat(I32(-1))
    first = b.select(b.lanes_below(positives), b.read_ints(terms.rows, I64(0)), no_row)
    with b.each(b.vectors_for(count)) as chunk:
        rows = b.read_ints(terms.rows, chunk)
        nearby = b.and_(b.icmp_signed(">=", rows, start), b.icmp_signed("<", rows, stop))
        b.write(b.select(nearby, inside, outside), terms.offsets, chunk)

        against = b.splat(b.trunc(b.neg(positives), I32))
        for lane in range(LANES):
            same = b.icmp_signed("==", rows, b.pick(first, first, [lane] * LANES))
            against = b.add(against, b.zext(same, rows.type))
        counts = b.sitofp(against, filled(0).type)
        counts = b.select(b.icmp_signed("==", rows, b.splat(centre)), filled(0), counts)
        is_positive = b.lanes_below(b.sub(positives, b.mul(chunk, I64(LANES))))
        b.write(b.select(is_positive, filled(1), counts), terms.counts, chunk)


@_intrinsic
def step(
    _: Any,
    source: Any,
    table: Any,
    terms: Any,
    count: Any,
    decayed: Any,
    rate: Any,
    decay: Any,
    coming: Any,
) -> Any:
    """One logistic step of the row at `source` against `count` rows of a `cpu_pairs.Table`.

    All dots come before any update. Each of the first `decayed` terms also shrinks the source and
    its own row by the share `decay`. The `count` rows listed at `coming` are prefetched meanwhile.
    Returns the loss.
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

    whole, real = types.int64, types.float32
    return real(whole, table, terms, whole, whole, real, real, whole), generate


def _define_step(function: ir.Function) -> None:
    b = VectorBuilder(function.append_basic_block())
    source, table, terms, count, decayed, rate, decay, coming = function.args
    table_start, row_bytes = cgutils.unpack_tuple(b, table, 2)
    code = _Step(b, source, table_start, row_bytes, _unpacked(b, terms), count, coming)
    loss = code.find_sizes(rate)
    code.update(decayed, decay)
    b.ret(loss)


def _unpacked(builder: ir.IRBuilder, terms: ir.Value) -> Terms:
    return Terms(*cgutils.unpack_tuple(builder, terms, len(Terms._fields)))


@dataclass(frozen=True)
class _Step:
    """Writes the two passes of `step`. Each takes the terms in chunks of `LANES`.

    A chunk has a body for each number of terms, so that their sums and sizes stay in registers.
    A block is `LANES` floats of a row. The passes take turns at prefetching the coming rows, a
    block at a time, since a burst of prefetches would stall the processor.
    """

    b: VectorBuilder
    source: ir.Value
    table: ir.Value
    row_bytes: ir.Value
    terms: Terms
    count: ir.Value
    coming: ir.Value

    def find_sizes(self, rate: ir.Value) -> ir.Value:
        """Store how far each term moves its two vectors, and return the loss."""
        b, terms = self.b, self.terms
        dots, loss = (cgutils.alloca_once_value(b, filled(0)) for _ in range(2))
        with b.each(b.vectors_for(self.count)) as chunk:
            first = b.mul(chunk, I64(LANES))
            left = b.sub(self.count, first)
            for size in b.cases(left, LANES):
                b.store(self._dots(first, size), dots)
            logits = b.plus(b.load(dots), b.read(terms.offsets, chunk))
            counts = b.select(b.lanes_below(left), b.read(terms.counts, chunk), filled(0))
            signs = b.select(b.fcmp_ordered(">", counts, filled(0)), filled(1), filled(-1))
            odds_against = b.exp(b.fneg(b.times(logits, signs)))
            inverse_chance = b.plus(odds_against, filled(1))
            sizes = b.fdiv(b.times(odds_against, b.times(counts, b.splat(rate))), inverse_chance)
            b.write(sizes, terms.sizes, chunk)
            losses = b.times(b.times(counts, signs), b.log(inverse_chance))
            b.store(b.plus(losses, b.load(loss)), loss)
        return b.extract_element(b.totals([b.load(loss)]), I32(0))

    def update(self, decayed: ir.Value, decay: ir.Value) -> None:
        b, source, chunks = self.b, self.source, self.b.vectors_for(self.count)
        source_kept = b.fsub(F32(1), b.fmul(decay, b.sitofp(decayed, F32)))
        row_kept = b.splat(b.fsub(F32(1), decay))
        with b.each(chunks) as chunk:
            first = b.mul(chunk, I64(LANES))
            # The source must stay as it was until the last chunk, so its sum is kept aside.
            is_first = b.icmp_signed("==", chunk, I64(0))
            is_last = b.icmp_signed("==", chunk, b.sub(chunks, I64(1)))
            so_far, out = (b.select(end, source, self.terms.moved) for end in (is_first, is_last))
            so_far_kept = b.splat(b.select(is_first, source_kept, F32(1)))
            kept = b.select(b.lanes_below(b.sub(decayed, first)), row_kept, filled(1))
            for size in b.cases(b.sub(self.count, first), LANES):
                lanes = range(size)
                rows = self._addresses(self.terms.rows, first, lanes)
                sizes = [b.element(self.terms.sizes, F32, b.add(first, I64(n))) for n in lanes]
                factors = [(b.splat(sizes[n]), b.pick(kept, kept, [n] * LANES)) for n in lanes]
                with self._blocks(self._addresses(self.coming, first, lanes[1::2])) as block:
                    vector = b.read(source, block)
                    moved = b.times(b.read(so_far, block), so_far_kept)
                    for row, (step_size, share) in zip(rows, factors, strict=True):
                        target = b.read(row, block)
                        moved = b.plus(b.times(step_size, target), moved)
                        pulled = b.plus(b.times(step_size, vector), b.times(target, share))
                        b.write(pulled, row, block)
                    b.write(moved, out, block)

    def _dots(self, first: ir.Value, size: int) -> ir.Value:
        """The dot product of the source and the row of term `first + n`, in lane `n`."""
        b, lanes = self.b, range(size)
        rows = self._addresses(self.terms.rows, first, lanes)
        sums = [cgutils.alloca_once_value(b, filled(0)) for _ in rows]
        with self._blocks(self._addresses(self.coming, first, lanes[::2])) as block:
            vector = b.read(self.source, block)
            for row, total in zip(rows, sums, strict=True):
                b.store(b.plus(b.times(b.read(row, block), vector), b.load(total)), total)
        return b.totals([b.load(total) for total in sums])

    def _addresses(self, rows: ir.Value, first: ir.Value, lanes: range) -> list[ir.Value]:
        b = self.b
        numbers = [b.element(rows, I32, b.add(first, I64(n))) for n in lanes]
        return [b.add(self.table, b.mul(b.sext(row, I64), self.row_bytes)) for row in numbers]

    @contextmanager
    def _blocks(self, prefetched: list[ir.Value]) -> Iterator[ir.Value]:
        with self.b.each(self.b.udiv(self.row_bytes, I64(4 * LANES))) as block:
            for row in prefetched:
                self.b.prefetch(row, block)
            yield block
