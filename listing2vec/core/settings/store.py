"""Settings for the store."""

from pydantic import Field, PositiveInt

from listing2vec.core.settings.section import Section


class StoreSettings(Section):
    keep_versions: PositiveInt = 7
    """Newest trainings that pruning always spares."""
    keep_refreshes: PositiveInt = 3
    """Newest refreshes that pruning always spares."""
    keep_days: int = Field(14, ge=0, le=36_500)
    """Pruning spares a version for each of the data's last days, for the feature export to use."""
