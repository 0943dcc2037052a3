"""Each case's likeliest listings, with the terms of their scores: what weights are fitted on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.evaluation.candidate import Candidate
from listing2vec.evaluation.holdout import Cases
from listing2vec.retrieval.blend import Blend
from listing2vec.retrieval.score import Clicks

_SIZE = 100


@dataclass(frozen=True)
class Pools:
    """For each case, the listings that some blend ranks best. Cases that it misses are left out."""

    candidate: Candidate
    cases: Cases
    rows: Ints
    """Ascending in each line, after any padding of -1."""

    @classmethod
    def of(
        cls, candidate: Candidate, cases: Cases, blend: Blend, same_market: bool, exclude_seen: bool
    ) -> Self:
        cases = cases.where((cases.histories.lengths > 0) & (cases.targets >= 0))
        found = candidate.retriever(blend).for_histories(
            cases.histories, _SIZE, same_market, exclude_seen
        )
        hit = (found.rows == cases.targets[:, None]).any(axis=1)
        return cls(candidate, cases.where(hit), np.sort(found.rows[hit]))

    def terms(self, smoothing: float, decay: float) -> dict[str, Floats]:
        """Each term of the score, for each pooled listing."""
        signals, vectors = self.candidate.signals, self.candidate.vectors(smoothing)
        clicks = Clicks.weigh(self.cases.histories, decay)
        centres, clicked = clicks.centres(vectors), clicks.histories.values
        terms = {"cosine": np.column_stack([np.vecdot(centres, vectors[r]) for r in self.rows.T])}
        terms |= {name: values[self.rows] for name, values in signals.listing_terms().items()}

        click, entries = clicks.links(signals.covisits.others)
        cells = self._cells(clicks.owners[click], signals.covisits.others.values[entries])
        click, entries, cells = click[cells >= 0], entries[cells >= 0], cells[cells >= 0]
        for name, values in signals.link_terms(clicked[click], entries).items():
            terms[name] = self._summed(cells, values * clicks.weights[click])

        cells = self._cells(clicks.owners, clicked)
        return terms | {name: self._summed(cells, v) for name, v in clicks.repeat_terms().items()}

    def _cells(self, lines: Ints, rows: Ints) -> Ints:
        """The place of each (line, row) in the flattened pools, or -1."""
        keys = ((np.arange(len(self.rows))[:, None] << 32) + self.rows).ravel()
        wanted = (lines << 32) + rows
        cells = keys.searchsorted(wanted)
        return np.where(keys.take(cells, mode="clip") == wanted, cells, -1)

    def _summed(self, cells: Ints, values: Floats) -> Floats:
        sums = np.bincount(cells + 1, values, self.rows.size + 1)[1:]
        return sums.reshape(self.rows.shape).astype(np.float32)
