"""Settings for the store."""

from pydantic import PositiveInt

from listing2vec.core.settings.section import Section


class StoreSettings(Section):
    keep_versions: PositiveInt = 7
    """Newest versions that pruning always spares."""
