"""Settings for retrieval, evaluation and the gate."""

from pydantic import Field, PositiveInt

from listing2vec.core.settings.section import Section


class RetrievalSettings(Section):
    neighbours: PositiveInt = 32
    """Neighbours computed ahead for each listing. A larger k is answered by a live search."""
    any_market_table: bool = False
    """Also compute neighbours across markets ahead: faster to serve, slower to publish."""
    scan_limit: PositiveInt = 100_000
    """Up to this many eligible listings are scanned exactly; past it, Annoy finds candidates."""
    trees: PositiveInt = 16
    """Trees in the Annoy index."""
    recall: float = Field(0.98, gt=0, le=1)
    """Recall@12 against exact search that Annoy's `search_k` is chosen to reach."""


class EvaluationSettings(Section):
    holdout: float = Field(0.1, ge=0, le=0.5)
    """Share of the latest sessions held out. 0 skips evaluation, and trains only once."""
    max_cases: PositiveInt = 10_000
    """Most next-click cases scored for each task."""
    k: PositiveInt = 20
    """Length of the lists that are scored."""


class GateSettings(Section):
    enabled: bool = True
    """Refuse to serve a version that fails a check."""
    min_cases: PositiveInt = 500
    """A quality check with fewer cases is skipped, with a warning."""
    min_lift_over_chance: float = Field(1.0, ge=0)
    """The HR of cosine alone must be over this many times chance's, beyond noise."""
    min_lift_over_popularity: float = Field(1.0, ge=0)
    """The served ranking's HR must not be under this many times popularity's, beyond noise."""
    max_hr_drop: float = Field(0.1, ge=0, le=1)
    """Largest relative fall in HR from the served version's, beyond noise."""
    max_volume_drop: float = Field(0.5, ge=0, le=1)
    """Largest relative fall in clicks, bookings or catalogue cover from the served version's."""
    max_mean_cosine: float = Field(0.99, ge=0, le=1)
    """Vectors count as collapsed when random pairs are closer than this."""
    min_neighbour_overlap: float = Field(0.1, ge=0, le=1)
    """Least share of neighbours that the final vectors have in common with the evaluated ones."""
