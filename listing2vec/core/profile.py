"""What a version records of its input, and of how it differs from the version it was compared with.

The gate judges these records alone, so a manifest is enough to judge a version again.
"""

from listing2vec.core.record import Record


class AttributeProfile(Record):
    """One attribute, over a sample of the active listings."""

    coverage: float
    """The share that have a value."""
    quartiles: list[float] = []
    """Of a number."""
    shares: dict[str, float] = {}
    """The commonest labels, each with its share of the labels."""


class CatalogueProfile(Record):
    active: int
    markets: dict[str, int] = {}
    """Active listings of the largest markets."""
    attributes: dict[str, AttributeProfile] = {}


class Share(Record):
    """So many of a sample."""

    count: int
    of: int

    @property
    def value(self) -> float:
        return self.count / self.of if self.of else 0.0


class AttributeChange(Record):
    """Listings that had a value and are still active, and now have none or a very different one."""

    overall: Share
    markets: dict[str, Share] = {}
    """Only the markets with some change."""
    example: str | None = None


class CatalogueDrift(Record):
    before: CatalogueProfile
    now: CatalogueProfile
    """Its `markets` include all those of `before`."""
    ids_kept: Share
    """Of the earlier active listings, those that still have a row."""
    lost_id: str | None = None
    changes: dict[str, AttributeChange] = {}


def quoted(value: object) -> str:
    """A user's id, label or value in a message: cut short, with its control characters shown."""
    if value is None:
        return "nothing"
    return f"{value:.6g}" if isinstance(value, float) else f"{value!r:.60}"
