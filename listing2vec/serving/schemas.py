"""What the API takes and gives, and its limits."""

from typing import Annotated, Any, Final, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

from listing2vec.core.columns import LONGEST_ID
from listing2vec.core.filters import Filters
from listing2vec.store.pointer import SERVED

MAX_BODY_BYTES: Final = 2 << 20
MAX_K: Final = 1000
MAX_ID_LENGTH: Final = LONGEST_ID
MAX_LIST: Final = 1000
"""Entries of a batch, a history, or the candidates to describe."""
MAX_EVENTS: Final = 10_000
MAX_FILTER_LIST: Final = 50_000
MAX_BATCH_WORK: Final = 500_000
"""Of a batch: its ids, times the sum of `k` and the lengths of `allow` and `exclude`."""


def _id_as_text(value: object) -> object:
    """A whole number is an id too. A float is not, since it may have lost digits."""
    return str(value) if type(value) is int else value


ListingId = Annotated[str, Field(max_length=MAX_ID_LENGTH), BeforeValidator(_id_as_text)]
ListingIds = Annotated[list[ListingId], Field(max_length=MAX_LIST, fail_fast=True)]
FilterIds = Annotated[list[ListingId], Field(max_length=MAX_FILTER_LIST, fail_fast=True)]


class Arguments(BaseModel):
    """Unknown names are refused, so that a misspelled filter cannot pass for no filter."""

    model_config = ConfigDict(extra="forbid")


class Query(Arguments):
    model: str = Field(SERVED, description="An alias to ask instead of the served version.")


class Search(Query):
    k: int = Field(12, ge=1, le=MAX_K, description="How many listings to return.")
    same_market: bool = Field(True, description="Stay in the query's market.")
    market: str | None = Field(None, description="Search this market instead.")
    listing_type: str | None = None
    min_price: FiniteFloat | None = None
    max_price: FiniteFloat | None = None
    min_capacity: FiniteFloat | None = None
    allow: FilterIds | None = Field(None, description="Only these, such as the available ones.")
    exclude: FilterIds | None = Field(None, description="Never these.")

    def filters(self) -> Filters:
        given = self.model_fields_set & Filters.__optional_keys__
        return cast(Filters, {name: getattr(self, name) for name in given})


class SimilarQuery(Search):
    listing_id: ListingId


class SimilarBatch(Search):
    listing_ids: ListingIds

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        each = self.k + len(self.allow or ()) + len(self.exclude or ())
        if len(self.listing_ids) * each > MAX_BATCH_WORK:
            raise ValueError(
                f"with this k, allow and exclude, a batch takes at most "
                f"{MAX_BATCH_WORK // each} listing_ids"
            )
        return self


class History(Search):
    history: ListingIds = Field(min_length=1, description="Clicked listings, oldest first.")
    exclude_seen: bool = True


class Attributes(Arguments):
    market: str | None = None
    latitude: float | None = Field(None, ge=-90, le=90)
    longitude: float | None = Field(None, ge=-180, le=180)
    listing_type: str | None = None
    price: FiniteFloat | None = None
    capacity: FiniteFloat | None = None
    title: str | None = None


class NewListing(Search):
    attributes: Attributes


class FeatureQuery(Query):
    history: list[dict[str, Any]] = Field(
        max_length=MAX_EVENTS, fail_fast=True, description="One guest's events, as in the log."
    )
    candidates: ListingIds
    at: str | int | FiniteFloat | None = Field(None, description="The search's time, or now.")
    user: dict[str, Any] | None = Field(None, description="The guest's row of the users file.")


class Answer(BaseModel):
    version: str


class ScoredListing(BaseModel):
    listing_id: str
    score: float = Field(description="Orders the list. Comparable only within one answer.")
    cosine: float


class Neighbours(Answer):
    neighbours: list[ScoredListing]


class Recommendations(Neighbours):
    unknown: list[str] = Field(description="Ids of the history that were skipped.")


class BatchEntry(BaseModel):
    listing_id: str
    neighbours: list[ScoredListing]
    error: str | None = Field(None, description="`unknown_listing`, with no neighbours.")


class Batch(Answer):
    results: list[BatchEntry]


class FeatureRows(Answer):
    features: list[dict[str, str | float | None]] = Field(
        description="For each candidate, in order: `listing_id` and the eight features."
    )


class Failure(BaseModel):
    version: str | None
    error: str = Field(description="A fixed name, such as `unknown_listing`.")
    detail: str = Field(description="The cause and its remedy, for a person.")
