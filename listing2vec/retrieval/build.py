"""Write a version's retrieval files: listings, score, Annoy index and neighbour tables."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints, Ragged, spans
from listing2vec.core.catalogue import rows_among
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.errors import InputError, TrainingError
from listing2vec.core.progress import progress
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.retrieval.annoy_index import Index
from listing2vec.retrieval.blend import PLAIN_COSINE, UNTUNED, Blend, RetrievalSummary
from listing2vec.retrieval.cold_start import fill_cold_rows
from listing2vec.retrieval.exact import unit
from listing2vec.retrieval.listings import TOO_RARE_FILE, Listings, joined
from listing2vec.retrieval.retriever import SUMMARY_FILE, TABLE_NAMES, Retriever
from listing2vec.retrieval.score import Scorer
from listing2vec.retrieval.signals import Signals, clicks_by_row

logger = logging.getLogger(__name__)


def build(
    folder: Path,
    trained: Embeddings,
    sessions: Sessions,
    catalogue: pa.Table,
    settings: Settings,
    *,
    blend: Blend | None = None,
    device: str = "cpu",
) -> RetrievalSummary:
    """Every trained listing and every listing of the catalogue gets a row."""
    folder.mkdir(parents=True, exist_ok=True)
    if blend is None:
        blend = PLAIN_COSINE if settings.train.preset == "paper" else UNTUNED
    table = joined(catalogue, trained.listing_ids)
    rows = rows_among(sessions.listing_ids, table[c.LISTING_ID])
    own = rows_among(trained.listing_ids, table[c.LISTING_ID])
    vectors = np.zeros((len(table), trained.vectors.shape[1]), np.float32)
    vectors[own] = unit_vectors(trained)

    signals = None
    if blend != PLAIN_COSINE:
        signals = Signals.count(sessions, rows, len(table), folder.parent)
        vectors = signals.smoothed(vectors, blend.smoothing, device)
    scorer = Scorer.of(vectors, signals, blend)
    del signals

    rare = pa.table({c.LISTING_ID: sessions.listing_ids, c.CLICKS: sessions.counts()})
    pq.write_table(rare.filter(rows < 0), folder / TOO_RARE_FILE)
    table = table.append_column(c.CLICKS, [clicks_by_row(sessions, rows, len(table))])
    return _write(folder, table, own, scorer, settings, device)


def rebuild(
    folder: Path, previous: Path, catalogue: pa.Table, settings: Settings, *, device: str = "cpu"
) -> RetrievalSummary:
    """The previous version's trained vectors and co-visits, with a newer catalogue.

    A listing that the earlier catalogue had and this one lacks stays, as inactive.
    """
    folder.mkdir(parents=True, exist_ok=True)
    old = Retriever.open(previous)
    table = joined(_with_delisted(catalogue, old.listings), old.listings.listing_ids)
    moved = rows_among(old.listings.listing_ids, table[c.LISTING_ID])

    def carried(values: NDArray[Any]) -> NDArray[Any]:
        new = np.zeros((len(table), *values.shape[1:]), values.dtype)
        new[moved] = values
        return new

    others, order = old.scorer.others, moved.argsort()
    entries = spans(others.offsets[order], others.lengths[order])
    scorer = Scorer(
        carried(old.vectors),
        carried(old.scorer.prior),
        Ragged.of(moved[others.values[entries]], carried(others.lengths)),
        old.scorer.bonuses[entries],
        old.scorer.blend,
    )
    (folder / TOO_RARE_FILE).write_bytes((previous / TOO_RARE_FILE).read_bytes())
    table = table.append_column(c.CLICKS, [carried(np.asarray(old.listings.table[c.CLICKS]))])
    return _write(folder, table, moved[old.listings.trained_rows], scorer, settings, device)


def unit_vectors(trained: Embeddings) -> Floats:
    vectors = unit(trained.vectors)
    if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
        raise TrainingError("Some vectors are zero or not finite. Lower train.learning_rate.")
    return vectors


def _with_delisted(catalogue: pa.Table, old: Listings) -> pa.Table:
    listed = np.asarray(old.table[c.IN_CATALOGUE].fill_null(False))
    gone = listed & (rows_among(old.listing_ids, catalogue[c.LISTING_ID]) < 0)
    lost, had = (gone & old.active).sum(), (listed & old.active).sum()
    if lost > had / 2:
        raise InputError(
            f"The catalogue lacks {lost:,} of the {had:,} active listings, and would delist them. "
            "Pass the whole catalogue, not only its changes; to delist, set `active` to false."
        )
    if lost:
        logger.info("%s listings are no longer in the catalogue, and become inactive.", f"{lost:,}")
    kept = [name for name in catalogue.column_names if name in old.table.column_names]
    delisted = old.table.select(kept).filter(gone).drop_columns(c.ACTIVE)
    delisted = delisted.append_column(c.ACTIVE, pa.repeat(False, len(delisted)))
    return pa.concat_tables([catalogue, delisted], promote_options="default")


def _write(
    folder: Path, table: pa.Table, trained: Ints, scorer: Scorer, settings: Settings, device: str
) -> RetrievalSummary:
    """Give the rows outside `trained` a vector by cold start, then save and index everything."""
    vectors, options = scorer.vectors, settings.retrieval
    sources = fill_cold_rows(table, vectors, trained)
    listings = Listings(table.append_column(c.SOURCE, [sources]), vectors)
    if not listings.active.any():
        raise InputError("Every listing is inactive. Check the catalogue's `active` column.")
    listings.save(folder)
    scorer.save(folder)

    index = Index.build(folder, vectors, options.trees, settings.train.threads)
    recall = index.calibrate(vectors, options.recall)
    retriever = Retriever(listings, scorer, index, options.scan_limit, device=device)
    _write_table(folder, retriever, options.neighbours, same_market=True)
    if options.any_market_table and listings.markets.max() >= 0:
        _write_table(folder, retriever, options.neighbours, same_market=False)

    counts = pc.value_counts(listings.table[c.SOURCE]).to_pylist()
    summary = RetrievalSummary(
        listings=len(listings),
        catalogued=listings.table[c.IN_CATALOGUE].take(trained).drop_null().length(),
        sources={entry["values"]: entry["counts"] for entry in counts},
        blend=scorer.blend,
        scan_limit=options.scan_limit,
        search_k=index.search_k,
        recall=recall,
    )
    (folder / SUMMARY_FILE).write_text(summary.model_dump_json(), encoding="utf-8")
    return summary


def _write_table(folder: Path, retriever: Retriever, depth: int, same_market: bool) -> None:
    """Each listing's neighbours, computed ahead by the path that answers live queries."""
    everyone = Ragged.singles(np.arange(len(retriever.listings)))
    with progress("Neighbour table", len(everyone)) as step:
        table = retriever.for_histories(everyone, depth, same_market, step=step)
    np.save(folder / f"{TABLE_NAMES[same_market]}.npy", table.rows)
    np.save(folder / f"{TABLE_NAMES[same_market]}_scores.npy", table.scores)
