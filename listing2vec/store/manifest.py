"""A version's description of itself."""

from datetime import datetime
from typing import Any

from listing2vec.core.embeddings import TrainingSummary
from listing2vec.core.funnel import Funnel
from listing2vec.core.quality import Evaluation, Verdict
from listing2vec.core.record import Record
from listing2vec.retrieval.blend import RetrievalSummary

FORMAT_VERSION = 1


class StoredFile(Record):
    size: int
    sha256: str


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    version: str
    created: datetime
    cutoff: datetime | None
    """No event after this time was used. None for input without times."""
    fingerprint: str
    """Digest of the input and the settings."""
    backfill: bool = False
    refreshed_from: str | None = None
    """The version whose training this one reuses with a newer catalogue."""
    settings: dict[str, Any]
    funnel: Funnel
    training: TrainingSummary
    retrieval: RetrievalSummary
    metrics: Evaluation | None = None
    verdict: Verdict = Verdict()
    neighbours_kept: float | None = None
    """Share of a sample of neighbours that the previously served version also gave."""
    warnings: list[str] = []
    timings: dict[str, float] = {}
    """Seconds by stage."""
    files: dict[str, StoredFile] = {}
