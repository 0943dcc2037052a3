"""Settings for ranking features and type embeddings."""

from pydantic import PositiveFloat

from listing2vec.core.settings.section import Section


class FeatureSettings(Section):
    history_days: PositiveFloat = 14
    """How far back a history reaches."""
