"""The requests and responses of the HTTP API, and their size limits."""

from typing import TYPE_CHECKING, Annotated, Any, Final, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator

from listing2vec.core.attributes import Attribute
from listing2vec.core.columns import LONGEST_ID
from listing2vec.core.embeddings import NeighbourSource
from listing2vec.core.filters import FILTERS, Filters, filter_fields
from listing2vec.store.manifest import Manifest
from listing2vec.store.pointer import SERVED

MAX_BODY_BYTES: Final = 2 << 20
MAX_K: Final = 1000
MAX_ID_LENGTH: Final = LONGEST_ID
MAX_LIST: Final = 1000
"""The most entries in a batch, a history or a list of candidates."""
MAX_EVENTS: Final = 10_000
MAX_FILTER_LIST: Final = 50_000
MAX_BATCH_NEIGHBOURS: Final = 500_000
"""The limit on a batch's number of ids times `k`."""


def _id_as_text(value: object) -> object:
    """Accept an integer as an id. A float is left to be refused, since it may have lost digits."""
    return str(value) if type(value) is int else value


def _ids_as_text(values: object) -> object:
    """Do the same for a whole list, which is much faster than a call for each id."""
    if type(values) is list and int in set(map(type, values)):
        return list(map(_id_as_text, values))
    return values


ListingId = Annotated[str, Field(max_length=MAX_ID_LENGTH), BeforeValidator(_id_as_text)]
_IdList = list[Annotated[str, Field(max_length=MAX_ID_LENGTH)]]
ListingIds = Annotated[
    _IdList, Field(max_length=MAX_LIST, fail_fast=True), BeforeValidator(_ids_as_text)
]
VisitorId = ListingId
Events = Annotated[list[dict[str, Any]], Field(max_length=MAX_EVENTS, fail_fast=True)]
FilterIds = Annotated[
    _IdList, Field(max_length=MAX_FILTER_LIST, fail_fast=True), BeforeValidator(_ids_as_text)
]


class Arguments(BaseModel):
    """A request's arguments. Unknown names are refused, so a misspelled filter is not ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ModelQuery(Arguments):
    model: str = Field(SERVED, description="An alias to ask instead of the served version.")

    def waits_in(self) -> str | None:
        """Return the lane for a query that waits on the state or disk, or None if it computes."""
        return None


class ForVisitor(ModelQuery):
    """The arguments of a route that takes either a `history` or a `visitor`."""

    visitor: VisitorId | None = Field(None, description="A visitor whom the state remembers.")
    at: str | int | float | None = Field(
        None, description="The query's time. By default, just after the latest events."
    )

    @model_validator(mode="after")
    def _one_of_both(self) -> Self:
        given = ("history" in self.model_fields_set) + (self.visitor is not None)
        # With a placement, a visitor beside a history only picks the arm.
        if given == 0 or (given == 2 and not getattr(self, "placement", None)):
            raise ValueError("give either history or visitor")
        return self

    def waits_in(self) -> str | None:
        return None if self.visitor is None else "visitors"


class _Scope(ModelQuery):
    k: int | None = Field(
        None,
        ge=1,
        le=MAX_K,
        description="How many listings to return: by default, 12.",
        json_schema_extra={"minimum": 1, "maximum": MAX_K},
    )
    same_market: bool | None = Field(
        None, description="Stay in the query's market. The default is `retrieval.same_market`."
    )

    def filters(self) -> Filters:
        given = self.model_fields_set & FILTERS.keys()
        return cast(Filters, {name: getattr(self, name) for name in given})


if TYPE_CHECKING:  # A type checker cannot follow a class that is made at run time.
    Search = _Scope
else:
    Search = create_model("Search", __base__=_Scope, **filter_fields(FilterIds))


class OneList(Search):
    visitor: VisitorId | None = Field(
        None, description="With a placement: picks the arm, and has the list logged."
    )

    def waits_in(self) -> str | None:
        return None if self.visitor is None else "visitors"


class SimilarQuery(OneList):
    listing_id: ListingId


class TrendingQuery(OneList):
    def waits_in(self) -> str:
        return "visitors"


class SimilarBatch(Search):
    listing_ids: ListingIds

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if len(self.listing_ids) > (most := MAX_BATCH_NEIGHBOURS // (self.k or 1)):
            raise ValueError(f"with this k, a batch takes at most {most} listing_ids")
        return self


class History(ForVisitor, OneList):
    history: ListingIds = Field([], description="Clicked listings, oldest first.")
    exclude_seen: bool = True


class Attributes(Arguments):
    """A listing's attributes: these, and any that the version declares. `/v1/model` lists them."""

    model_config = ConfigDict(extra="allow")

    market: str | None = None
    latitude: float | None = Field(None, ge=-90, le=90)
    longitude: float | None = Field(None, ge=-180, le=180)
    listing_type: str | None = None
    price: float | None = None
    capacity: float | None = None
    title: str | None = None


class NewListing(OneList):
    attributes: Attributes


class ListingQuery(ModelQuery):
    listing_id: ListingId


class ExplainQuery(ListingQuery):
    shown: ListingId | None = Field(None, description="A listing that may be shown for it.")


class FeatureQuery(ForVisitor):
    history: Events = Field([], description="One visitor's events, as in the log.")
    candidates: ListingIds
    user: dict[str, Any] | None = Field(None, description="The visitor's row of the users file.")
    live_features: bool = Field(False, description="With `visitor`: add the `live_` columns.")


class Answer(BaseModel):
    version: str
    catalogue: int


class ScoredListing(BaseModel):
    listing_id: str
    score: float = Field(description="Orders the list. Comparable only within one answer.")
    cosine: float
    source: NeighbourSource = Field(
        "model", description="Given with `pin`, `fallback` and for trending."
    )


Notes = Annotated[
    list[str], Field(description="Why a filter passed nothing. Left out where there are none.")
]


class Personal(BaseModel):
    """The fields that an answer gains when it uses the live state."""

    search_id: str | None = Field(None, description="For later events on this list to quote.")
    live: bool = Field(False, description="False if the state did not answer in time.")


class Neighbours(Answer, Personal):
    model: str | None = Field(None, description="With a placement and a visitor: their arm.")
    neighbours: list[ScoredListing]
    notes: Notes = []


class Recommendations(Neighbours):
    unknown: list[str] = Field(description="Ids of the history that were skipped.")


class BatchEntry(BaseModel):
    listing_id: str
    neighbours: list[ScoredListing]
    notes: Notes = []
    error: str | None = Field(None, description="`unknown_listing`, with no neighbours.")


class Batch(Answer):
    results: list[BatchEntry]
    notes: Notes = []


class Listing(Answer):
    listing: dict[str, Any] = Field(
        description="Its attributes, `clicks`, `new` and its vector's `source`. `from_events` "
        "names the attributes whose values came from the events, and not from the catalogue."
    )


class Explanation(Answer):
    explanation: str
    reasons: list[str] = Field([], description="With `shown`: the explanation's sentences.")


class DescribedAttribute(Attribute):
    operators: list[str] = Field(description="What `where` takes for it. Empty if it is no filter.")


class ModelDescription(Manifest):
    catalogue: int
    attributes: dict[str, DescribedAttribute]


class FeatureRows(Answer):
    notes: Notes = []
    features: list[dict[str, str | float | None]] = Field(
        description="For each candidate, in order: `listing_id` and the eight features."
    )


class Failure(BaseModel):
    version: str | None
    error: str = Field(description="A fixed name, such as `unknown_listing`.")
    detail: str = Field(description="The cause and its remedy, for a person.")
