"""The routes that take events and that answer for a visitor."""

from typing import Annotated, Any

from fastapi import FastAPI, Query, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from listing2vec.live_model import Live
from listing2vec.model import Model
from listing2vec.serving import schemas
from listing2vec.serving.api import answer, live_over, neighbour_fields, route_adder
from listing2vec.serving.watcher import Watcher


class Events(schemas.ModelQuery):
    events: list[Any] = Field(
        max_length=schemas.MAX_EVENTS, description="Objects with the columns of your log."
    )

    def waits_in(self) -> str:
        return "events"


class VisitorQuery(schemas.ModelQuery):
    visitor: schemas.VisitorId

    def waits_in(self) -> str:
        return "visitors"


class Erasure(VisitorQuery):
    def waits_in(self) -> str:
        return "erasures"


class RankQuery(schemas.ForVisitor):
    history: schemas.ListingIds | schemas.Events = Field(
        [], description="Clicked listings, oldest first, or one visitor's events."
    )
    candidates: schemas.ListingIds = Field(description="In your search engine's order.")


class Refusal(BaseModel):
    index: int = Field(description="The event's index in `events`, from 0.")
    cause: str


class MaybeServed(BaseModel):
    version: str | None = Field(description="Null while the store is empty.")
    catalogue: int | None


class Tracked(MaybeServed):
    taken: int = Field(description="Stored events. One that was sent before counts once.")
    refused: list[Refusal]


class VisitorHistory(MaybeServed):
    history: list[dict[str, Any]] = Field(description="Oldest first. Empty for a stranger.")


class Forgotten(MaybeServed):
    events: int = Field(description="Erased from the state.")
    logged_rows: int = Field(description="Erased from the event log.")


class Ranking(schemas.Personal, MaybeServed):
    notes: schemas.Notes = []
    neighbours: list[schemas.ScoredListing]
    ranked: bool = Field(description="False if the given order was kept. `notes` says why.")
    blocked: list[str] = Field(description="The candidates that were left out.")


def add_live_api(app: FastAPI, watcher: Watcher) -> None:
    route = route_adder(app)

    def loaded(query: schemas.ModelQuery) -> Model | None:
        """Return the version, if any. These routes work before the first run, to gather its log."""
        served = watcher.follower(query.model).served
        return served.model if served else None

    def live(model: Model | None) -> Live:
        return live_over(app, model)

    @route("POST", "/v1/events", Tracked)
    def events(query: Events) -> Response:
        """Store events. A bad one is named, and spoils no other. After a 503, send them again."""
        model = loaded(query)
        if model is None and watcher.store.current():
            model = watcher.require().model  # Only the version knows how its events are written.
        taken, refused = live(model).track(query.events)
        return _answer(model, taken=taken, refused=[one._asdict() for one in refused])

    @route("POST", "/v1/rank", Ranking)
    def rank(query: RankQuery) -> Response:
        """Put search results in the order in which the visitor is likely to click them."""
        if query.visitor is None:
            model: Model | None = (served := watcher.require(query.model).model)
            found = served.rank(query.history, query.candidates, query.at)
        else:
            model = loaded(query)
            found = live(model).rank(query.visitor, query.candidates, query.at)
        return _answer(model, **neighbour_fields(found), ranked=found.ranked, blocked=found.blocked)

    @route("GET", "/v1/visitor", VisitorHistory)
    def visitor(query: Annotated[VisitorQuery, Query()]) -> Response:
        """Return a visitor's events of the last 14 days."""
        model = loaded(query)
        return _answer(model, history=live(model).history(query.visitor))

    @route("DELETE", "/v1/visitor", Forgotten)
    def forget(query: Annotated[Erasure, Query()]) -> Response:
        """Erase a visitor from the state and from this machine's event log."""
        model = loaded(query)
        return _answer(model, **live(model).forget(query.visitor)._asdict())


def _answer(model: Model | None, **fields: object) -> Response:
    if model:
        return answer(model, **fields)
    body = to_json({"version": None, "catalogue": None, **fields})
    return Response(body, media_type="application/json")
