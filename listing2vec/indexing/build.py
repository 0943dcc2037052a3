"""Building the files that answer a version's queries, from its trained vectors."""

import logging
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.memory import release_memory
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.indexing.assembly import BuildChoices, VersionInputs, assemble
from listing2vec.indexing.writing import write_version
from listing2vec.querying.components import Components
from listing2vec.ranking.features import group_of
from listing2vec.retrieval.blend import RetrievalSummary
from listing2vec.retrieval.listings import TOO_RARE_FILE

logger = logging.getLogger(__name__)


def build(
    folder: Path,
    trained: Embeddings,
    sessions: Sessions,
    catalogue: pa.Table,
    settings: Settings,
    *,
    choices: BuildChoices | None = None,
    as_of: datetime | None = None,
    saved_signals: Path | None = None,
) -> RetrievalSummary:
    """Write the version into `folder`. Every trained or catalogued listing gets a row."""
    folder.mkdir(parents=True, exist_ok=True)
    choices = choices or BuildChoices.default(settings)
    inputs = VersionInputs.gather(
        trained, sessions, catalogue, settings, choices, as_of, saved_signals=saved_signals
    )
    clicked = pa.table({c.LISTING_ID: sessions.listing_ids, c.CLICKS: sessions.counts()})
    pq.write_table(clicked.filter(inputs.rows < 0), folder / TOO_RARE_FILE)
    del trained, sessions, catalogue, clicked  # They can take gigabytes, and so can `inputs`.
    release_memory()
    components, as_of = assemble(inputs, choices), inputs.as_of
    del inputs
    release_memory()
    return write_version(folder, _with_a_fitting_ranker(components), settings, as_of)


def _with_a_fitting_ranker(components: Components) -> Components:
    """Drop a ranker from an earlier run if it needs an attribute that this run lacks."""
    if not components.ranker:
        return components
    source = components.feature_source(1, components.search())
    missing = set(components.ranker.single.terms).difference(source.compiled.pair_names)
    if not missing:
        return components
    logger.warning(
        "The ranker needs the %s, which this run lacks, so the simple score ranks and lists will "
        "be less accurate. A run with evaluation.holdout above 0 fits a new ranker.",
        group_of(min(missing)),
    )
    return replace(components, ranker=None)
