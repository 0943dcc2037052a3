"""Settings for building sessions."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from listing2vec.core.settings.section import Section


class SessionSettings(Section):
    engine: Literal["duckdb", "spark"] = "duckdb"
    """What builds the sessions."""
    gap_minutes: float = Field(30, gt=0, le=1e9)
    """A longer pause starts a new session."""
    min_dwell_seconds: NonNegativeFloat = 30
    """A click with a known, shorter dwell is dropped."""
    max_clicks: PositiveInt = 500
    """A session with more clicks is dropped as a bot's."""
    memory_limit: str = "2GB"
    """Memory that DuckDB may use before it spills to disk."""
    master: str = "local[*]"
    """Spark's master URL, as in `spark://host:7077` or `yarn`."""
    shared_folder: Path | None = None
    """For Spark: a folder mounted at the same path here and on every executor."""

    @property
    def gap_microseconds(self) -> int:
        return round(self.gap_minutes * 60e6)
