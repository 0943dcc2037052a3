"""Assembling a model from trained vectors. Evaluation and serving both use this one path."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from listing2vec.catalogue.tables import conformed, dated, with_sources
from listing2vec.content.model import ContentModel, Described
from listing2vec.content.regression import fit_content
from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Floats, Ints, Ragged, unit
from listing2vec.core.attributes import Kind
from listing2vec.core.catalogue import rows_among
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.errors import InputError, TrainingError
from listing2vec.core.groups import Groups
from listing2vec.core.memory import release_memory
from listing2vec.core.record import Record
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.indexing.signals import Signals
from listing2vec.querying.components import Components
from listing2vec.ranking.cold_start import ColdStart, predicted_vectors, prior_of
from listing2vec.ranking.network import Ranker
from listing2vec.ranking.reranker import blocks
from listing2vec.retrieval.blend import DEFAULT_BLEND, PLAIN_COSINE, Blend
from listing2vec.retrieval.listings import Listings, joined
from listing2vec.retrieval.nearby import Nearby
from listing2vec.retrieval.score import Scorer, weighted

_CLICKS_TO_HALFWAY = 3
"""With this many clicks, a listing's vector is halfway from the predicted to the trained one."""
_LINKS_AT_ONCE = 1 << 16


class BuildChoices(Record):
    """What a run chose on held-out sessions, and builds its version by."""

    blend: Blend
    content: bool = False
    """Whether to fit a content model."""
    content_vectors: bool = False
    """Whether new listings get their vectors from it. If not, the paper's rule gives them."""
    ranker: Ranker | None = None

    @classmethod
    def default(cls, settings: Settings) -> Self:
        """Return the choices that a run starts from, and keeps if its log is too small."""
        if settings.train.preset == "paper":
            return cls(blend=PLAIN_COSINE)
        return cls(blend=DEFAULT_BLEND, content=True, content_vectors=True)

    @classmethod
    def inherited(cls, served: Components | None, settings: Settings) -> Self:
        """Return the choices for a run that holds nothing out.

        They are those of the served version if it has a ranker, and otherwise the defaults.
        """
        choices = cls.default(settings)
        if not (served and served.ranker and choices.content and settings.retrieval.ranker):
            return choices
        kept = {"ranker": served.ranker, "content_vectors": served.content_vectors}
        return choices.model_copy(update=kept)


@dataclass(frozen=True)
class VersionRows:
    """The rows of a version, which depend on the ids that are trained but not on their vectors."""

    table: pa.Table
    shown: Bools
    """False for the rows that a trial hides."""
    rows: Ints
    """The version's row for each of the sessions' rows, or -1 where it has none."""

    @classmethod
    def of(
        cls,
        trained_ids: list[str],
        session_ids: list[str],
        catalogue: pa.Table,
        kinds: Mapping[str, Kind],
        hidden: list[str] | None = None,
    ) -> Self:
        kept = conformed(catalogue.slice(0, 0), kinds).column_names
        catalogue = catalogue.select([name for name in kept if name in catalogue.column_names])
        table = conformed(joined(catalogue, trained_ids), kinds)
        ids = table[c.LISTING_ID]
        return cls(table, rows_among(ids, hidden or []) < 0, rows_among(session_ids, ids))

    @property
    def counted_rows(self) -> Ints:
        """The same as `rows`, with -1 for the hidden listings too."""
        return np.where(self.shown[self.rows], self.rows, -1)

    def sources(self, clicks: Ints) -> Ints:
        """Return, for each row, the row whose vector and signals it takes.

        One listing of each group got its events, and the others share what was learned.
        """
        busiest = Groups(self.table).first_in(np.argsort(-clicks, kind="stable"))
        sharing = (clicks == 0) & (clicks[busiest] > 0) & self.shown
        return np.where(sharing, busiest, np.arange(len(clicks)))


@dataclass(frozen=True)
class VersionInputs:
    """The trained vectors, the sessions' counts and the catalogue, by the rows of a version."""

    table: pa.Table
    kinds: Mapping[str, Kind]
    as_of: datetime
    rows: Ints
    """The version's row for each of the sessions' rows, or -1 where it has none."""
    trained_rows: Ints
    smoothed: Floats
    """Unit vectors of the trained rows. The other rows mean nothing, and `assemble` fills them."""
    signals: Signals
    content: ContentModel | None

    @classmethod
    def gather(
        cls,
        trained: Embeddings,
        sessions: Sessions,
        catalogue: pa.Table,
        settings: Settings,
        choices: BuildChoices,
        as_of: datetime | None = None,
        hidden: list[str] | None = None,
        saved_signals: Path | None = None,
    ) -> Self:
        """Align the vectors with the catalogue, count the sessions, and fit the content model.

        The `hidden` listings lose their clicks and vectors, and so become new listings.
        """
        kinds, as_of = settings.listings.kinds, as_of or datetime.now(UTC)
        version = VersionRows.of(
            trained.listing_ids, sessions.listing_ids, catalogue, kinds, hidden
        )
        table, shown, rows = version.table, version.shown, version.rows
        release_memory()
        signals = Signals.count(sessions, version.counted_rows, len(table), saved_signals)
        own = rows_among(trained.listing_ids, table[c.LISTING_ID])
        raw = np.zeros((len(table), trained.vectors.shape[1]), np.float32)
        raw[own] = _checked(trained.vectors)
        raw[~shown] = 0
        trained_rows = np.sort(own[shown[own]])
        smoothed, content = signals.smoothed(unit(raw, out=raw), choices.blend.smoothing), None
        del raw
        if choices.content:
            weights = np.log1p(np.maximum(signals.clicks[trained_rows], 1))
            targets = [smoothed, signals.activity]
            content = fit_content(table, kinds, trained_rows, targets, weights)
        if Groups(table):
            sources = version.sources(signals.clicks)
            smoothed, signals = smoothed[sources], signals.take(sources)
            trained_rows = np.flatnonzero(np.isin(sources, trained_rows)).astype(np.int32)

        table = dated(table, signals.clicks, as_of, settings.retrieval.new_days)
        new = table[c.NEW].to_numpy(zero_copy_only=False) | ~shown
        table = table.drop_columns(c.NEW).append_column(c.NEW, [new])
        return cls(table, kinds, as_of, rows, trained_rows, smoothed, signals, content)

    @cached_property
    def described(self) -> Described | None:
        return self.content.describe(self.table) if self.content else None


def assemble(inputs: VersionInputs, choices: BuildChoices) -> Components:
    """Return a model that can answer queries, though it has no index or stored lists yet."""
    trained, signals, described = inputs.trained_rows, inputs.signals, inputs.described
    content_vectors = choices.content_vectors and described is not None
    untrained = np.setdiff1d(np.arange(len(inputs.table)), trained, assume_unique=True)
    vectors = inputs.smoothed
    if described and content_vectors:
        clicks = np.maximum(signals.clicks, 1, dtype=np.float32)[:, None]
        vectors = vectors * (clicks / _CLICKS_TO_HALFWAY)
        vectors += predicted_vectors(described.predicted)
        unit(vectors, out=vectors)
    profiles = {
        "vectors": vectors,
        "stats": np.column_stack([signals.activity, np.zeros(len(vectors), np.float32)]),
        "totals": np.sqrt(signals.covisits.totals),
    }

    donors = Listings(with_sources(inputs.table, untrained, [""] * len(untrained)), vectors)
    cold_start = ColdStart(Nearby(donors), inputs.content, content_vectors)
    profiles, sources = cold_start.profiles(inputs.table, untrained, profiles, described)
    listings = Listings(with_sources(inputs.table, untrained, sources), vectors, inputs.kinds)
    if not listings.active.any():
        raise InputError("Every listing is inactive. Check the catalogue's `active` column.")
    return Components(
        listings,
        simple_score(listings, profiles["stats"], signals, choices.blend),
        inputs.content,
        content_vectors,
        choices.ranker,
        profiles,
        signals.covisits,
    )


def simple_score(listings: Listings, stats: Floats, signals: Signals, blend: Blend) -> Scorer:
    """Return the scorer that weighs cosine, activity and co-visits as `blend` says."""
    prior = prior_of(stats, listings.dormant, blend)
    if not blend.link:
        nothing = Ragged.of(np.empty(0, np.int32), np.zeros(len(listings), np.int64))
        return Scorer(listings.vectors, prior, nothing, np.empty(0, np.float32), blend)
    shares = signals.shares.data
    bonuses = np.empty_like(shares)
    for block in blocks(len(shares), _LINKS_AT_ONCE):
        features = {"share": shares[block], "root_share": np.sqrt(shares[block])}
        bonuses[block] = weighted(features, blend.link, len(features["share"]))
    return Scorer(listings.vectors, prior, signals.covisits.others, bonuses, blend)


def _checked(vectors: Floats) -> Floats:
    if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
        raise TrainingError("Some vectors are zero or not finite. Lower train.learning_rate.")
    return vectors
