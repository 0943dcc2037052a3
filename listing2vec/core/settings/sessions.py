"""Settings for building sessions."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from listing2vec.core.settings.section import Section


class SessionSettings(Section):
    engine: Literal["duckdb", "spark"] = "duckdb"
    """What builds the sessions."""
    gap_minutes: PositiveFloat = 30
    """A longer pause starts a new session."""
    min_dwell_seconds: NonNegativeFloat = 30
    """A click with a known, shorter dwell is dropped."""
    max_clicks: PositiveInt = 500
    """A session with more clicks is dropped as a bot's."""
    memory_limit: str = "2GB"
    """Memory that DuckDB may use before it spills to disk."""
