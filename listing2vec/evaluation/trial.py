"""The trial: a model that is built like a version, but without the held-out sessions."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Ints, unit
from listing2vec.core.cases import Cases
from listing2vec.core.catalogue import aligned, catalogue_of, rows_among
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.core.settings.quality import RetrievalSettings
from listing2vec.indexing.assembly import BuildChoices, VersionInputs
from listing2vec.indexing.engines import RecallProbe, build_index, calibrate, choose_engine
from listing2vec.querying.components import Components
from listing2vec.querying.retriever import Retriever
from listing2vec.retrieval.listings import Listings
from listing2vec.retrieval.score import Scorer
from listing2vec.retrieval.search import ALWAYS_SCANNED

_HIDDEN_SHARE = 0.1
_FEWEST_TO_HIDE_FROM = 50
_CANDIDATE_RECALL = 0.9
"""A version tunes the search for its candidates against the ranker's lists, but the trial has no
ranker yet. Searching for this recall by cosine costs about the same."""
_MOST_CANDIDATE_COST = 60_000
"""Fitting the ranker searches once for each listing in its cases. That is slow if the vectors
hardly cluster, as after little training on a huge catalogue, so the trial then accepts a lower
recall. The unit is that of `Index.cost`."""
_CALIBRATING_QUERIES = 400


@dataclass(frozen=True)
class Trial:
    """The inputs of the trial's model.

    A tenth of the listings are `hidden`: they lose their clicks, and so stand in for new listings.
    The ranker learns from them how to treat new listings, and evaluation measures how well it does.
    """

    inputs: VersionInputs
    hidden: Bools
    settings: Settings
    training_counts: Ints
    """The clicks and bookings that each of the sessions' rows had before the held-out period."""

    @classmethod
    def of(
        cls,
        trained: Embeddings,
        training: Sessions,
        sessions: Sessions,
        catalogue: pa.Table,
        settings: Settings,
        as_of: datetime | None = None,
        saved_signals: Path | None = None,
    ) -> Self:
        counts = training.counts()
        catalogue, hidden = trial_listings(
            trained.listing_ids, sessions.listing_ids, counts, catalogue, settings
        )
        choices = BuildChoices.default(settings)
        inputs = VersionInputs.gather(
            trained, training, catalogue, settings, choices, as_of, hidden, saved_signals
        )
        return cls(inputs, rows_among(inputs.table[c.LISTING_ID], hidden) >= 0, settings, counts)

    @property
    def rows(self) -> Ints:
        """The model's row for each of the sessions' rows, or -1."""
        return self.inputs.rows

    def unhidden(self, cases: Cases) -> Cases:
        """Return the cases that neither start from a hidden listing nor lead to one."""
        hidden = np.append(self.hidden, False)  # for row -1
        return cases.where(~hidden[cases.last] & ~hidden[cases.targets])

    def without_vectors(self) -> Self:
        """Return the trial without the large arrays that only assembling a model needs."""
        return replace(self, inputs=replace(self.inputs, smoothed=np.empty((0, 0), np.float32)))


def with_index(model: Components, options: RetrievalSettings, folder: Path) -> Components:
    """Return the trial's model with an index in `folder`, if an index saves time at its size."""
    engine = choose_engine(options, len(model.listings))
    vectors, clicks = model.listings.vectors[:], model.listings.clicks + 1e-3
    index = build_index(engine, folder, vectors, options, usable_cpus())
    if index is None:
        return model
    # Held-out cases ask about listings as often as those are clicked.
    random = np.random.default_rng(0)
    queries = random.choice(len(vectors), _CALIBRATING_QUERIES, p=clicks / clicks.sum())
    probe = RecallProbe.of(vectors, queries)
    calibrate(index, probe, min(_CANDIDATE_RECALL, options.recall), _MOST_CANDIDATE_COST)
    model = replace(model, index=index, candidate_search_k=index.search_k)
    calibrate(index, probe, options.recall)
    return replace(model, scan_limit=min(options.scan_limit, ALWAYS_SCANNED))


def cosine_model(trained: Embeddings, sessions: Sessions) -> tuple[Retriever, Ints]:
    """Return a retriever of the raw vectors by cosine, and its row for each row of the sessions."""
    table = aligned(catalogue_of(), trained.listing_ids)
    listings = Listings(table, unit(trained.vectors))
    retriever = Components(listings, Scorer.by_cosine(listings.vectors)).retriever()
    return retriever, rows_among(sessions.listing_ids, trained.listing_ids)


def trial_listings(
    trained_ids: list[str],
    session_ids: list[str],
    training_counts: Ints,
    catalogue: pa.Table,
    settings: Settings,
) -> tuple[pa.Table, list[str]]:
    """Return the catalogue that the trial knows, and the ids of the listings that it hides."""
    catalogue = _as_known_then(catalogue, session_ids, training_counts)
    return catalogue, _to_hide(trained_ids, catalogue, settings)


def _as_known_then(catalogue: pa.Table, session_ids: list[str], training_counts: Ints) -> pa.Table:
    """Drop the listings that are known only from held-out events.

    Each of them is sure to be clicked, so their presence would leak the answers.
    """
    if c.IN_CATALOGUE not in catalogue.column_names:
        return catalogue
    rows = rows_among(catalogue[c.LISTING_ID], session_ids)
    later = (rows >= 0) & (training_counts[rows] == 0)
    known = ~later | catalogue[c.IN_CATALOGUE].is_valid().to_numpy(False)
    return catalogue if known.all() else catalogue.filter(known)


def _to_hide(trained_ids: list[str], catalogue: pa.Table, settings: Settings) -> list[str]:
    """Return a sample of the trained listings that have at least one attribute."""
    names = [name for name in settings.listings.kinds if name in catalogue.column_names]
    known = np.zeros(len(catalogue) + 1, bool)  # The last stands for row -1.
    for name in names:
        known[:-1] |= catalogue[name].is_valid().to_numpy(False)
    described = known[rows_among(trained_ids, catalogue[c.LISTING_ID])]
    if described.sum() < _FEWEST_TO_HIDE_FROM:
        return []
    drawn = np.random.default_rng(0).random(len(trained_ids)) < _HIDDEN_SHARE
    return [trained_ids[position] for position in np.flatnonzero(described & drawn).tolist()]
