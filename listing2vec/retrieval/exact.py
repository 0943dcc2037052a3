"""Exact search: score every candidate and keep the best."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from listing2vec.core.arrays import Bools, Floats, Ints, Rows, find, spans

_GROUP = 16


@dataclass(frozen=True)
class VectorQueries:
    """A vector for each query, and bonuses that add to its score for particular rows.

    Bonus `n` belongs to query `owners[n]`, in ascending order. Minus infinity bars the row.
    """

    vectors: Floats
    owners: Ints
    rows: Ints
    bonuses: Floats

    @classmethod
    def barring(cls, vectors: Floats, rows: Ints) -> Self:
        """Return queries that may not find the rows in their own padded line of `rows`."""
        rows = rows.reshape(len(vectors), -1)
        owners, columns = (rows >= 0).nonzero()
        bonuses = np.full(len(owners), -np.inf, np.float32)
        return cls(vectors, owners, rows[owners, columns], bonuses)

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, queries: Ints) -> Self:
        starts = self.owners.searchsorted(queries)
        lengths = self.owners.searchsorted(queries, "right") - starts
        own, owners = spans(starts, lengths), np.repeat(np.arange(len(queries)), lengths)
        return type(self)(self.vectors[queries], owners, self.rows[own], self.bonuses[own])

    def between(self, start: int, stop: int) -> Self:
        own = slice(*self.owners.searchsorted([start, stop]))
        return type(self)(
            self.vectors[start:stop], self.owners[own] - start, self.rows[own], self.bonuses[own]
        )


class RankedList(NamedTuple):
    """The best rows of one query, best first."""

    rows: Ints
    scores: Floats


@dataclass(frozen=True)
class RankedLists:
    """The best rows of each query, best first, padded with row -1 at a score of minus infinity."""

    rows: Ints
    scores: Floats

    @classmethod
    def nothing(cls, queries: int, k: int) -> Self:
        return cls(np.full((queries, k), -1, np.int32), np.full((queries, k), -np.inf, np.float32))

    def put(self, queries: Ints | slice | int, found: "RankedLists | RankedList") -> None:
        width = found.rows.shape[-1]
        self.rows[queries, :width] = found.rows
        self.scores[queries, :width] = found.scores

    def merged(self, other: "RankedLists", k: int) -> "RankedLists":
        """Return the best `k` of both. In a tie, these come first."""
        rows, scores = np.hstack([self.rows, other.rows]), np.hstack([self.scores, other.scores])
        return RankedLists(rows, scores).best(k)

    def best(self, k: int, passing: Bools | None = None) -> "RankedLists":
        """Sort each line, and keep the first `k` of those that are passing."""
        scores = self.scores if passing is None else np.where(passing, self.scores, -np.inf)
        cells = (-scores).argsort(kind="stable")[:, :k]
        cells += scores.shape[1] * np.arange(len(scores))[:, None]
        scores = scores.take(cells)
        return RankedLists(np.where(scores > -np.inf, self.rows.take(cells), -1), scores)

    def take(self, queries: Ints) -> "RankedLists":
        return RankedLists(self.rows.take(queries, axis=0), self.scores.take(queries, axis=0))

    def line(self, query: int) -> RankedList:
        """Return one query's list, without the padding."""
        rows, scores = self.rows[query], self.scores[query]
        if len(rows) and rows[-1] < 0:
            return RankedList(rows[rows >= 0], scores[rows >= 0])
        return RankedList(rows, scores)


class Scan:
    """Scores ascending `candidates` as `query · vector + prior + bonus`, in bounded memory."""

    cells_at_once = 1 << 23
    candidates_at_once = 1 << 16
    """A matrix product of a few queries with very many candidates would be bound by memory."""

    def __init__(self, vectors: Rows, prior: Floats, candidates: Ints) -> None:
        self.vectors, self.prior, self.candidates = vectors, prior, candidates

    def best(self, queries: VectorQueries, k: int) -> RankedLists:
        """Return the best `k` rows for each query, or all candidates if there are fewer."""
        k = min(k, len(self.candidates))
        if k == 0:
            return RankedLists.nothing(len(queries), 0)
        if len(self.candidates) > self.candidates_at_once:
            return self._best_of_parts(queries, k)
        step = max(32, self.cells_at_once // len(self.candidates))
        if len(queries) <= step:
            return self._best_of_block(queries, k)
        found = RankedLists.nothing(len(queries), k)
        for start in range(0, len(queries), step):
            block = queries.between(start, start + step)
            found.put(slice(start, start + step), self._best_of_block(block, k))
        return found

    def scores(self, queries: VectorQueries) -> Floats:
        """Return the whole matrix of queries by candidates."""
        vectors, prior = self._of_candidates
        scores = queries.vectors @ vectors.T
        scores += prior
        np.add.at(scores.reshape(-1), *self._bonus_cells(queries))
        return scores

    @cached_property
    def _of_candidates(self) -> tuple[Floats, Floats]:
        """The candidates' vectors and priors, which are copied unless they lie together."""
        rows = self.candidates
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            span = slice(rows[0], rows[-1] + 1)
            return self.vectors[span], self.prior[span]
        return self.vectors.take(rows, axis=0), self.prior.take(rows)

    def _best_of_parts(self, queries: VectorQueries, k: int) -> RankedLists:
        found, size = RankedLists.nothing(len(queries), 0), self.candidates_at_once
        for start in range(0, len(self.candidates), size):
            part = Scan(self.vectors, self.prior, self.candidates[start : start + size])
            found = found.merged(part.best(queries, k), k)
        return found

    def _best_of_block(self, queries: VectorQueries, k: int) -> RankedLists:
        scores = self.scores(queries)
        lines = np.arange(len(scores))[:, None]
        columns = largest(scores, k)
        columns.sort()
        columns = columns[lines, (-scores[lines, columns]).argsort(kind="stable")]
        scores = scores[lines, columns]
        return RankedLists(np.where(scores > -np.inf, self.candidates[columns], -1), scores)

    def _bonus_cells(self, queries: VectorQueries) -> tuple[Ints, Floats]:
        """Return where in the flattened matrix each candidate's bonus goes, and its value."""
        columns, present = find(self.candidates, queries.rows)
        cells = queries.owners * len(self.candidates) + columns
        return cells[present], queries.bonuses[present]


def highest_first(values: Floats, n: int) -> Ints:
    """Return the positions of the `n` highest values, in order. A tie goes to the earlier one."""
    leading = np.arange(len(values))
    if len(values) > n:
        leading = np.flatnonzero(values >= np.partition(values, -n)[-n])
    return leading[(-values[leading]).argsort(kind="stable")[:n]]


def largest(scores: Floats, k: int) -> Ints:
    """Return the columns of each line's `k` largest scores, in no order."""
    count, width = scores.shape
    if width < 4 * _GROUP * k or scores.size < 1 << 15:
        return scores.argpartition(-k)[:, -k:]
    # The k best cells lie in the k groups with the best maxima, and a maximum is far cheaper
    # than a partition.
    groups = width // _GROUP
    maxima = scores[:, : groups * _GROUP].reshape(count, _GROUP, groups).max(axis=1)
    members = largest(maxima, k)[:, :, None] + groups * np.arange(_GROUP)
    rest = np.broadcast_to(np.arange(groups * _GROUP, width), (count, width % _GROUP))
    columns = np.hstack([members.reshape(count, -1), rest])
    lines = np.arange(count)[:, None]
    return columns[lines, scores[lines, columns].argpartition(-k)[:, -k:]]
