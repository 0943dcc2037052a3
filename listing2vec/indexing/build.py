"""A version's retrieval files, from a training."""

from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.indexing.assembly import Evidence, Recipe, assemble
from listing2vec.indexing.writing import write_version
from listing2vec.retrieval.blend import RetrievalSummary
from listing2vec.retrieval.listings import TOO_RARE_FILE


def build(
    folder: Path,
    trained: Embeddings,
    sessions: Sessions,
    catalogue: pa.Table,
    settings: Settings,
    *,
    recipe: Recipe | None = None,
    as_of: datetime | None = None,
    device: str = "cpu",
) -> RetrievalSummary:
    """Every trained listing and every listing of the catalogue gets a row."""
    folder.mkdir(parents=True, exist_ok=True)
    recipe = recipe or Recipe.default(settings)
    evidence = Evidence.gather(trained, sessions, catalogue, settings, recipe, as_of)
    clicked = pa.table({c.LISTING_ID: sessions.listing_ids, c.CLICKS: sessions.counts()})
    pq.write_table(clicked.filter(evidence.rows < 0), folder / TOO_RARE_FILE)
    components, as_of = assemble(evidence, recipe), evidence.as_of
    del evidence  # It holds several arrays of the catalogue's size.
    return write_version(folder, components, settings, as_of, device)
