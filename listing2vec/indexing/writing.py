"""Writing a full version: its components, its indexes and its neighbour tables."""

import math
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from listing2vec.catalogue.tables import attributes_of
from listing2vec.core import columns as c
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.progress import progress
from listing2vec.core.settings import Settings
from listing2vec.core.settings.quality import RetrievalSettings
from listing2vec.indexing.engines import (
    RecallProbe,
    build_annoy,
    build_index,
    calibrate,
    calibrate_served,
    choose_engine,
)
from listing2vec.querying.components import SUMMARY_FILE, Components
from listing2vec.querying.retriever import Retriever
from listing2vec.retrieval.blend import Engine, RetrievalSummary
from listing2vec.retrieval.listings import Listings
from listing2vec.retrieval.tables import RANKED_TABLE, SIMPLE_TABLES, ListTable

_SEARCH_COST_A_LIST = 25_000
"""The neighbour table may spend this much, in units of `Index.cost`, for each of `table_listings`.
Where searches cost more, it holds fewer lists, so that the time of a run stays bounded."""


def write_version(
    folder: Path, components: Components, settings: Settings, as_of: datetime
) -> RetrievalSummary:
    """Save the components, build and calibrate their indexes, and compute the neighbour tables."""
    options, listings = settings.retrieval, components.listings
    threads, vectors = settings.train.threads or usable_cpus(), listings.vectors[:]
    components.save(folder)
    engine = choose_engine(options, len(listings))
    if engine != "annoy":
        build_annoy(folder, vectors, options, threads)
    index = build_index(engine, folder, vectors, options, threads)
    recall = calibrate(index, RecallProbe.of(vectors), options.recall) if index else 1.0
    components = replace(components, index=index, scan_limit=options.scan_limit)
    components, served_recall = calibrate_served(components, options.recall)
    _write_tables(folder, components.retriever(), options)
    return _write_summary(folder, components, engine, as_of, recall, served_recall)


def write_trial(
    folder: Path, components: Components, options: RetrievalSettings, as_of: datetime
) -> None:
    """Save the trial's model beside its index, so that a later stage need not assemble it again.

    `Components.open` reads it. Its summary states the target recall, not a measured one.
    """
    components.save(folder)
    if components.ranked_table:
        components.ranked_table.save(folder, RANKED_TABLE)
    engine = choose_engine(options, len(components.listings)) if components.index else "exact"
    _write_summary(folder, components, engine, as_of, options.recall, options.recall)


def _write_summary(
    folder: Path,
    components: Components,
    engine: Engine,
    as_of: datetime,
    recall: float,
    served_recall: float,
) -> RetrievalSummary:
    index = components.index
    summary = RetrievalSummary(
        **counts_of(components.listings),
        as_of=as_of,
        blend=components.scorer.blend,
        ranker=components.ranker is not None,
        content_vectors=components.content_vectors,
        engine=engine,
        scan_limit=components.scan_limit,
        search_k=index.search_k if index else 0,
        candidate_search_k=components.candidate_search_k,
        recall=recall,
        served_recall=served_recall,
    )
    (folder / SUMMARY_FILE).write_text(summary.model_dump_json(), encoding="utf-8")
    return summary


def counts_of(listings: Listings) -> dict[str, Any]:
    """Return the fields of a `RetrievalSummary` that describe the catalogue."""
    sources = pc.value_counts(listings.column(c.SOURCE)).to_pylist()
    return {
        "listings": len(listings),
        "catalogued": len(listings.column(c.IN_CATALOGUE).take(listings.trained_rows).drop_null()),
        "new_listings": int((listings.new & listings.active).sum()),
        "sources": {entry["values"]: entry["counts"] for entry in sources},
        "attributes": attributes_of(listings.table, listings.kinds),
    }


def _write_tables(folder: Path, retriever: Retriever, options: RetrievalSettings) -> None:
    """Compute and save the neighbours of the most clicked listings, as live queries would."""
    listings = retriever.listings
    rows = np.sort((-listings.clicks).argsort(kind="stable")[: _table_size(retriever, options)])
    if retriever.reranker:
        with progress("Neighbour table", len(rows)) as step:
            table = retriever.reranker.table_of(rows, usable_cpus(), step=step)
        table.save(folder, RANKED_TABLE)
        return
    across = options.any_market_table and listings.markets.max() >= 0
    for same_market in (True, False) if across else (True,):
        with progress("Neighbour table", len(rows)) as step:
            lists = retriever.for_rows(rows, options.neighbours, same_market, step)
        ListTable.of(lists, rows, len(listings)).save(folder, SIMPLE_TABLES[same_market])


def _table_size(retriever: Retriever, options: RetrievalSettings) -> int:
    search = retriever.reranker.source.candidates.search if retriever.reranker else retriever.search
    cost = min(search.index.cost, len(retriever.listings)) if search.index else 0
    return math.ceil(options.table_listings / max(1, cost / _SEARCH_COST_A_LIST))
