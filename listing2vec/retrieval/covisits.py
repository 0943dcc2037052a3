"""How often listings are clicked near each other, counted in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from listing2vec.core.arrays import Floats, Ints, Ragged, spans
from listing2vec.core.progress import progress
from listing2vec.core.sessions import Sessions

REACH = 10
KEPT = 100
_CLICKS_AT_ONCE = 1 << 19
_PAIR = np.dtype([("row", np.int32), ("other", np.int32), ("ahead", np.int8)])


@dataclass(frozen=True)
class Covisits:
    """Each row's `KEPT` strongest co-visits.

    Two clicks at most `REACH` apart in a session add `1 / sqrt(distance)` to their pair's weight.
    """

    others: Ragged
    weights: Floats
    forward: Floats
    """The part of each weight where the other listing came later."""
    totals: Floats
    """Each row's summed weight, before any co-visit was left out."""

    @cached_property
    def shares(self) -> csr_array:
        shares = self.weights / np.repeat(self.totals, self.others.lengths)
        shape = (len(self.totals),) * 2
        return csr_array((shares, self.others.values, self.others.offsets), shape)


def count_covisits(sessions: Sessions, rows: Ints, size: int, work: Path | None = None) -> Covisits:
    """Co-visits among `size` rows; `rows` maps the sessions' rows to them, or to -1.

    Pairs are spilled to a file for each range of rows, then summed a range at a time.
    """
    clicks = np.bincount(rows + 1, sessions.clicks.counts(len(rows)), size + 1)[1:]
    part_of = np.unique(np.cumsum(clicks) // (2 * _CLICKS_AT_ONCE), return_inverse=True)[1]
    edges = part_of.searchsorted(np.arange(part_of[-1] + 2))
    parts, totals = [], []
    with TemporaryDirectory(dir=work) as spill, progress("Co-visits", 2 * clicks.sum()) as step:
        files = [Path(spill, str(part)) for part in range(len(edges) - 1)]
        for block in _blocks(sessions.clicks):
            _spill(Ragged.of(rows[block.flat], block.lengths), part_of, files)
            step.advance(len(block.flat))
        for file, (start, stop) in zip(files, pairwise(edges), strict=True):
            summed = _sum(file, start, stop, size)
            totals.append(summed.real.sum(axis=1))
            parts.append(_strongest(summed))
            step.advance(clicks[start:stop].sum())
    kept = vstack(parts, format="csr")
    others = Ragged(kept.indices.astype(np.int32, copy=False), kept.indptr.astype(np.int64))
    return Covisits(others, kept.data.real, kept.data.imag, np.concatenate(totals))


def _blocks(clicks: Ragged) -> Iterator[Ragged]:
    marks = np.arange(clicks.offsets[0], clicks.offsets[-1], _CLICKS_AT_ONCE)
    cuts = np.unique([*clicks.offsets.searchsorted(marks), len(clicks)])
    return (clicks.between(start, stop) for start, stop in pairwise(cuts))


def _spill(block: Ragged, part_of: Ints, files: list[Path]) -> None:
    clicked = block.values
    places = np.flatnonzero(clicked >= 0)
    places = places[part_of[clicked[places]].argsort(kind="stable")]
    session = block.owners[places]
    first = np.maximum(block.offsets[session], places - REACH)
    widths = np.minimum(block.offsets[session + 1], places + REACH + 1) - first
    near = spans(first, widths)
    pairs = np.empty(len(near), _PAIR)
    pairs["row"] = np.repeat(clicked[places], widths)
    pairs["other"] = clicked[near]
    pairs["ahead"] = near - np.repeat(places, widths)
    first_places = part_of[clicked[places]].searchsorted(np.arange(1, len(files)))
    cuts = np.concatenate([[0], np.cumsum(widths)])[first_places]
    for file, part in zip(files, np.split(pairs, cuts), strict=True):
        with file.open("ab") as stream:
            stream.write(part.data)


def _sum(file: Path, start: int, stop: int, size: int) -> csr_array:
    """Rows `start` to `stop`. One complex matrix carries a weight and its forward part together."""
    ahead = np.arange(-REACH, REACH + 1)
    worth = ((1 + 1j * (ahead > 0)) / np.sqrt(np.maximum(abs(ahead), 1))).astype(np.complex64)
    summed = csr_array((stop - start, size), dtype=np.complex64)
    with file.open("a+b") as stream:
        stream.seek(0)
        while len(pairs := np.fromfile(stream, _PAIR, 32 * _CLICKS_AT_ONCE)):
            real = (pairs["other"] >= 0) & (pairs["other"] != pairs["row"])
            cells = (pairs["row"][real] - np.int32(start), pairs["other"][real])
            summed += coo_array((worth[pairs["ahead"][real] + REACH], cells), summed.shape).tocsr()
    file.unlink()
    return summed


def _strongest(summed: csr_array) -> csr_array:
    weights = summed.data.real
    for row in np.flatnonzero(np.diff(summed.indptr) > KEPT):
        own = slice(summed.indptr[row], summed.indptr[row + 1])
        summed.data[own][weights[own].argpartition(-KEPT)[:-KEPT]] = 0
    summed.eliminate_zeros()
    return summed.copy()
