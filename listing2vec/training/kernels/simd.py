"""The CPU kernel's innermost loops, written in LLVM's vector instructions and called from Numba.

A step trains one source vector against a list of rows of the weights. Each row with its label is
a logistic term. The kernel labels the terms with `label_pairs` or `label_path`, takes their
`dot_products`, and then calls `descend`.

Arrays are passed by their addresses, as integers. They are read and written a whole vector at a
time, so an array with a value for each term needs room up to the next multiple of `LANES`.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from listing2vec.training.kernels.vector_code import F32, I32, I64, VectorBuilder, call, filled
from listing2vec.training.objective import CACHE_LINE, LANES

_VECTOR_BYTES = 4 * LANES
_TILE = 4
"""The vectors of a row that are kept in registers while a loop runs over the terms."""


class TableLayout(NamedTuple):
    """Where the rows of a matrix lie in memory."""

    start: Any
    row_bytes: Any


class Terms(NamedTuple):
    """The addresses of the arrays that describe a step's terms, and of its working space."""

    rows: Any
    offsets: Any
    """What is added to each term's dot product."""
    counts: Any
    """How many pairs apply each term: positive for the label 1, and negative for the label 0."""
    products: Any
    """A vector for each term, whose lanes add up to its dot product."""
    sizes: Any
    """Working space for each term's step size."""


class RowList(NamedTuple):
    """The address of some row numbers, and how many they are."""

    start: Any
    length: Any


def _intrinsic(result: Any = types.void) -> Callable[[Any], Any]:
    """Make a function that writes code with a `VectorBuilder` callable from Numba."""

    def decorate(write: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if result == types.void:
                call(builder, write, arguments)
                return None
            return call(builder, write, arguments, context.get_value_type(result))

        def typed(_context: Any, *arguments: Any) -> Any:
            return result(*map(types.unliteral, arguments)), generate

        typed.__signature__ = inspect.signature(write)  # type: ignore[attr-defined]
        intrinsic: Any = extending.intrinsic(typed)
        intrinsic.write = write
        return intrinsic

    return decorate


@_intrinsic()
def dot_products(
    b: VectorBuilder, source: Any, table: Any, terms: Any, count: Any, coming: Any
) -> None:
    """Multiply the vector at `source` with the rows of `count` terms.

    The `RowList` of `coming` rows is prefetched meanwhile, a tile at a time, because a long burst
    of prefetches would stall the processor.
    """
    table, terms = _fields(b, table, TableLayout), _fields(b, terms, Terms)
    for offset, vectors in _tiles(b, table.row_bytes):
        own = [b.read(b.add(source, offset), I64(n)) for n in vectors]
        start = b.add(table.start, offset)
        _prefetch_tile(b, start, table, coming, vectors)
        with b.if_else(b.icmp_signed("==", offset, I64(0))) as branches:
            for is_first, branch in zip((True, False), branches, strict=True):
                with branch, b.each(count) as term:
                    row = _row(b, start, table, terms.rows, term)
                    total = None if is_first else b.read(terms.products, term)
                    for n in vectors:
                        product = b.times(b.read(row, I64(n)), own[n])
                        total = product if total is None else b.plus(product, total)
                    b.write(total, terms.products, term)


@_intrinsic()
def label_pairs(
    b: VectorBuilder, terms: Any, negatives: Any, count: Any, centre: Any, market: Any
) -> None:
    """Set the offsets and counts of `count` terms: first `negatives`, then up to `LANES` positives.

    A negative counts once for each positive that it differs from, and not at all if it is the
    `centre`. `market` is a `cpu_pairs.Market`.
    """
    terms = _fields(b, terms, Terms)
    start, stop, inside, outside = map(b.splat, cgutils.unpack_tuple(b, market, 4))
    with b.each(b.vectors_for(count)) as chunk:
        rows = b.read_ints(terms.rows, chunk)
        nearby = b.and_(b.icmp_signed(">=", rows, start), b.icmp_signed("<", rows, stop))
        b.write(b.select(nearby, inside, outside), terms.offsets, chunk)
        b.write(filled(1), terms.counts, chunk)

    pairs = b.sub(count, negatives)
    positives = b.read_ints(b.add(terms.rows, b.mul(negatives, I64(4))), I64(0))
    positives = b.select(b.lanes_below(pairs), positives, b.splat(I32(-1)))
    with b.each(b.vectors_for(negatives)) as chunk:
        rows, against = b.read_ints(terms.rows, chunk), b.splat(b.trunc(b.neg(pairs), I32))
        for shuffled in b.pairings(positives):
            against = b.add(against, b.zext(b.icmp_signed("==", rows, shuffled), rows.type))
        counts = b.sitofp(against, filled(0).type)
        counts = b.select(b.icmp_signed("==", rows, b.splat(centre)), filled(0), counts)
        is_negative = b.lanes_below(b.sub(negatives, b.mul(chunk, I64(LANES))))
        b.write(b.select(is_negative, counts, filled(1)), terms.counts, chunk)


@_intrinsic()
def label_path(b: VectorBuilder, terms: Any, count: Any, sides: Any) -> None:
    """Give each of `count` terms the label that its bit of `sides` has."""
    terms, bits = _fields(b, terms, Terms), b.ints([1 << lane for lane in range(LANES)])
    with b.each(b.vectors_for(count)) as chunk:
        own = b.splat(b.trunc(b.lshr(sides, b.mul(chunk, I64(LANES))), I32))
        is_one = b.icmp_signed("==", b.and_(own, bits), bits)
        b.write(b.select(is_one, filled(1), filled(-1)), terms.counts, chunk)


@_intrinsic(types.float32)
def descend(
    b: VectorBuilder,
    source: Any,
    table: Any,
    terms: Any,
    count: Any,
    coming: Any,
    decayed: Any,
    rate: Any,
    decay: Any,
) -> Any:
    """Move the vector at `source` and the rows of `count` terms down the gradient. Return the loss.

    Each of the last `decayed` terms also shrinks the source and its own row by the share `decay`.
    """
    table, terms = _fields(b, table, TableLayout), _fields(b, terms, Terms)
    with b.each(b.vectors_for(count)) as chunk:
        call(b, _find_step_sizes, [*terms[1:], count, chunk, rate])
    undecayed = b.select(b.fcmp_ordered("==", decay, F32(0)), count, b.sub(count, decayed))
    source_kept = b.splat(b.fsub(F32(1), b.fmul(decay, b.sitofp(decayed, F32))))
    row_kept = b.splat(b.fsub(F32(1), decay))
    for offset, vectors in _tiles(b, table.row_bytes):
        start, tile = b.add(table.start, offset), b.add(source, offset)
        own = [b.read(tile, I64(n)) for n in vectors]
        moved = [cgutils.alloca_once_value(b, b.times(vector, source_kept)) for vector in own]
        _prefetch_tile(b, start, table, coming, vectors)
        for first, stop, shrinks in ((I64(0), undecayed, False), (undecayed, count, True)):
            with b.each(stop, first) as term:
                row = _row(b, start, table, terms.rows, term)
                size = b.splat(b.element(terms.sizes, F32, term))
                for n in vectors:
                    target = b.read(row, I64(n))
                    b.store(b.plus(b.times(size, target), b.load(moved[n])), moved[n])
                    kept = b.times(target, row_kept) if shrinks else target
                    b.write(b.plus(b.times(size, own[n]), kept), row, I64(n))
        for n in vectors:
            b.write(b.load(moved[n]), tile, I64(n))

    # No update waits for the loss, so it comes last.
    loss = cgutils.alloca_once_value(b, filled(0))
    with b.each(b.vectors_for(count)) as chunk:
        first = b.mul(chunk, I64(LANES))
        weights, inverses = (b.read(terms.products, b.add(first, I64(n))) for n in range(2))
        b.store(b.plus(b.times(weights, b.log(inverses)), b.load(loss)), loss)
    return b.total(b.load(loss))


def _find_step_sizes(
    b: VectorBuilder,
    offsets: Any,
    counts: Any,
    products: Any,
    sizes: Any,
    count: Any,
    chunk: Any,
    rate: Any,
) -> None:
    """Store how far each of a chunk of `LANES` terms moves its two vectors.

    The chunk's first two `products` are replaced by what the loss needs: each term's weight, and
    one over the probability of its label.
    """
    first = b.mul(chunk, I64(LANES))
    dots = b.totals([b.read(products, b.add(first, I64(n))) for n in range(LANES)])
    logits = b.plus(dots, b.read(offsets, chunk))
    counts = b.select(b.lanes_below(b.sub(count, first)), b.read(counts, chunk), filled(0))
    odds_against = b.exp(b.times_sign(logits, b.fneg(counts)))
    inverses = b.plus(odds_against, filled(1))
    b.write(b.fdiv(b.times(odds_against, b.times(counts, b.splat(rate))), inverses), sizes, chunk)
    b.write(b.times_sign(counts, counts), products, first)
    b.write(inverses, products, b.add(first, I64(1)))


@_intrinsic()
def average(b: VectorBuilder, table: Any, rows: Any, count: Any, mean: Any) -> None:
    """Write the mean of the `count` rows listed at `rows` to `mean`, and a copy after it."""
    table, share = _fields(b, table, TableLayout), b.splat(b.fdiv(F32(1), b.sitofp(count, F32)))
    for offset, vectors in _tiles(b, table.row_bytes):
        sums = [cgutils.alloca_once_value(b, filled(0)) for _ in vectors]
        with b.each(count) as member:
            row = _row(b, b.add(table.start, offset), table, rows, member)
            for n in vectors:
                b.store(b.plus(b.load(sums[n]), b.read(row, I64(n))), sums[n])
        for n in vectors:
            for copy in (mean, b.add(mean, table.row_bytes)):
                b.write(b.times(b.load(sums[n]), share), b.add(copy, offset), I64(n))


@_intrinsic()
def move_with_mean(b: VectorBuilder, table: Any, rows: Any, count: Any, mean: Any) -> None:
    """Move each of the rows that `average` took as far as `mean` has since moved from its copy."""
    table = _fields(b, table, TableLayout)
    for offset, vectors in _tiles(b, table.row_bytes):
        now, before = b.add(mean, offset), b.add(b.add(mean, table.row_bytes), offset)
        moves = [b.fsub(b.read(now, I64(n)), b.read(before, I64(n))) for n in vectors]
        with b.each(count) as member:
            row = _row(b, b.add(table.start, offset), table, rows, member)
            for n in vectors:
                b.write(b.plus(b.read(row, I64(n)), moves[n]), row, I64(n))


@_intrinsic()
def prefetch(b: VectorBuilder, address: Any, size: Any) -> None:
    """Start loading `size` bytes at `address` into the cache."""
    start, stop = b.and_(address, I64(-CACHE_LINE)), b.add(address, size)
    with b.each(stop, start, CACHE_LINE) as line:
        b.prefetch(line)


@_intrinsic()
def copy_rows(b: VectorBuilder, source: Any, target: Any, count: Any) -> None:
    """Copy `count` row numbers, and whatever follows them up to a multiple of `LANES`."""
    with b.each(b.vectors_for(count)) as chunk:
        b.write(b.read(source, chunk), target, chunk)


@_intrinsic()
def copy_path(b: VectorBuilder, source: Any, target: Any, count: Any, redirection: Any) -> None:
    """Do as `copy_rows`, and apply a `cpu_copies.Redirection` to the copy."""
    first, shift = (b.splat(b.trunc(n, I32)) for n in cgutils.unpack_tuple(b, redirection, 2))
    with b.each(b.vectors_for(count)) as chunk:
        rows = b.read_ints(source, chunk)
        rows = b.select(b.icmp_signed(">=", rows, first), b.add(rows, shift), rows)
        b.write(b.bitcast(rows, filled(0).type), target, chunk)


def _tiles(b: VectorBuilder, row_bytes: ir.Value) -> Iterator[tuple[ir.Value, range]]:
    """Loop over a row by whole tiles, and then over its rest by single vectors.

    Yields each part's offset in bytes and the numbers of its vectors. The caller's loop body is
    therefore written twice.
    """
    whole = b.and_(row_bytes, I64(-_TILE * _VECTOR_BYTES))
    for start, stop, vectors in ((I64(0), whole, _TILE), (whole, row_bytes, 1)):
        with b.each(stop, start, vectors * _VECTOR_BYTES) as offset:
            yield offset, range(vectors)


def _prefetch_tile(
    b: VectorBuilder, start: ir.Value, table: TableLayout, rows: ir.Value, vectors: range
) -> None:
    listed = _fields(b, rows, RowList)
    with b.each(listed.length) as n:
        row = _row(b, start, table, listed.start, n)
        for line in range(0, len(vectors) * _VECTOR_BYTES, CACHE_LINE):
            b.prefetch(b.add(row, I64(line)))


def _row(
    b: VectorBuilder, start: ir.Value, table: TableLayout, rows: ir.Value, n: ir.Value
) -> ir.Value:
    """Return the address, counted from `start`, of the row that is listed `n`th at `rows`."""
    return b.add(start, b.mul(b.sext(b.element(rows, I32, n), I64), table.row_bytes))


def _fields(b: VectorBuilder, value: ir.Value, kind: Any) -> Any:
    return kind(*cgutils.unpack_tuple(b, value, len(kind._fields)))
