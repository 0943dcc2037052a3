"""Counting co-visits, a range of rows at a time so that memory stays bounded."""

from itertools import pairwise

import numpy as np

from listing2vec.core.arrays import Floats, Ints, Ragged
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.progress import progress
from listing2vec.retrieval import covisits
from listing2vec.retrieval.covisits import KEPT, MEASURES, REACH, Covisits
from listing2vec.training.jit import compiled

_CLICKS_AT_ONCE = 1 << 22
_MOST_PASSES = 64
"""Each range of rows costs a pass over the log, so a very large log gets larger ranges."""
_MOST_THREADS = 8
"""Each thread has sums as long as the catalogue."""


def spans_of_rows(counts: Ints, parts: int, first: int = 0) -> list[range]:
    """Cut the rows from `first` into up to so many spans, each with about as much of `counts`."""
    cuts = np.cumsum(counts).searchsorted(np.arange(1, parts) * counts.sum() / parts)
    borders = first + np.unique([0, *cuts, len(counts)])
    return [range(*pair) for pair in pairwise(borders.tolist())]


def count_covisits(
    clicks: Ragged, recency: Floats, rows: Ints, size: int, wanted: range | None = None
) -> Covisits:
    """Return the co-visits of all `size` rows, or only those of the `wanted` rows.

    `rows` maps the sessions' rows to them, or to -1, and `recency` has each session's weight in
    the `recent` measure.
    """
    wanted = wanted or range(size)
    counts = np.bincount(rows + 1, clicks.counts(len(rows)), size + 1)[1:].astype(np.int64)
    threads, wanted_counts = min(usable_cpus(), _MOST_THREADS), counts[wanted.start : wanted.stop]
    parts = int(np.clip(wanted_counts.sum() // _CLICKS_AT_ONCE, threads, _MOST_PASSES))
    values, offsets = clicks.values.view(), np.array(clicks.offsets, np.int64)
    values.flags.writeable = False  # as a mapped file is, so that both share one compilation
    rows, totals = rows.astype(np.int32), np.zeros((size, len(MEASURES)), np.float32)

    def count(span: range) -> tuple[Ints, Ints, Floats]:
        first, own = span.start, counts[span.start : span.stop]
        clicked = _clicks_by_row(values, offsets, rows, first, own)
        log = (values, offsets, recency, rows)
        lengths, others, measures = _sum_pairs(log, clicked, first, own, KEPT, totals)
        return lengths, others.copy(), np.sqrt(measures).astype(np.float16)

    with progress("Co-visits"):
        spans = spans_of_rows(wanted_counts, parts, wanted.start)
        lengths, others, measures = zip(*in_threads(count, spans, threads), strict=True)
    ragged = Ragged.of(np.concatenate(others), np.concatenate(lengths))
    return Covisits(ragged, np.concatenate(measures), totals[wanted.start : wanted.stop])


@compiled(allocating=True)
def _clicks_by_row(
    values: Ints, offsets: Ints, rows: Ints, first: int, counts: Ints
) -> tuple[Ints, Ints]:
    """The clicks on the rows from `first`, sorted by row: each one's place and its session."""
    cursors = np.cumsum(counts) - counts
    places, sessions = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.int32)
    for session in range(len(offsets) - 1):
        for place in range(offsets[session], offsets[session + 1]):
            own = rows[values[place]] - first
            if 0 <= own < len(counts):
                places[cursors[own]], sessions[cursors[own]] = place, session
                cursors[own] += 1
    return places, sessions


@compiled(covisits, allocating=True)
def _sum_pairs(
    log: tuple[Ints, Ints, Floats, Ints],
    clicked: tuple[Ints, Ints],
    first: int,
    counts: Ints,
    most: int,
    totals: Floats,
) -> tuple[Ints, Ints, Floats]:
    """Each row's `most` strongest co-visits: how many, with whom, and their measures."""
    values, offsets, recency, rows = log
    places, sessions = clicked
    room = np.minimum(2 * REACH * counts, most).sum()
    lengths, others = np.zeros(len(counts), np.int64), np.empty(room, np.int32)
    measures = np.empty((room, totals.shape[1]), np.float32)
    sums, met = np.zeros_like(totals), np.empty(len(totals), np.int32)
    worth = 1 / np.sqrt(np.maximum(np.arange(REACH + 1), 1))
    first_click = written = 0
    for own in range(len(counts)):
        row, distinct = first + own, 0
        for click in range(first_click, first_click + counts[own]):
            place, session = places[click], sessions[click]
            start, stop = offsets[session], offsets[session + 1]
            for near in range(max(start, place - REACH), min(stop, place + REACH + 1)):
                other = rows[values[near]]
                if other < 0 or other == row:
                    continue
                if sums[other, 0] == 0:
                    met[distinct] = other
                    distinct += 1
                weight = worth[abs(near - place)]
                sums[other, 0] += weight
                sums[other, 1] += weight * (near > place)
                sums[other, 2] += near == place + 1
                sums[other, 3] += near == place - 1
                sums[other, 4] += weight * recency[session]
        first_click += counts[own]

        kept = met[:distinct]
        if distinct > most:
            kept = kept[np.argsort(-sums[:, 0][kept])[:most]]
        for other in np.sort(kept):
            others[written] = other
            for measure in range(totals.shape[1]):
                measures[written, measure] = sums[other, measure]
            written += 1
        lengths[own] = len(kept)
        for other in met[:distinct]:
            for measure in range(totals.shape[1]):
                totals[row, measure] += sums[other, measure]
                sums[other, measure] = 0
    return lengths, others[:written], measures[:written]
