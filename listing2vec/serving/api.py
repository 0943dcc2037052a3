"""The routes under /v1.

Answers are encoded directly. Their models only document them, since checking each neighbour
against one would take longer than finding it.
"""

from collections.abc import Callable, Coroutine, Iterable
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from pydantic_core import to_json

from listing2vec.core.errors import InputError, UnknownListing
from listing2vec.model import Model, Neighbour
from listing2vec.serving import schemas
from listing2vec.serving.failures import UNKNOWN_LISTING
from listing2vec.serving.metrics import UNKNOWN_IDS
from listing2vec.serving.watcher import Watcher
from listing2vec.store.manifest import Manifest


class _SimilarRoute(APIRoute):
    """Checks the query string in one call. FastAPI's walk over each parameter is the larger
    part of a request."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle(request: Request) -> Response:
            text = request.scope["query_string"].decode(errors="replace")
            given = _arguments(text, request.app.state.watcher.require().model)
            try:
                query = schemas.SimilarQuery.model_validate(given)
            except ValidationError as error:
                raise RequestValidationError(error.errors()) from None
            response: Response = self.endpoint(query)
            return response

        return handle


def _arguments(query_string: str, model: Model) -> dict[str, Any]:
    """A list of ids splits at commas, unless it is one id. Any other blank value is left out."""
    given: dict[str, Any] = {}
    for name, value in parse_qsl(query_string, keep_blank_values=True):
        if name in ("allow", "exclude"):
            ids = [value] if value in model else [part.strip() for part in value.split(",")]
            given.setdefault(name, []).extend(ids)
        elif value and given.setdefault(name, value) != value:
            remedy = "For several, use POST." if name == "listing_id" else "Ask once for each."
            raise InputError(f"{name[:80]} takes one value. {remedy}")
    return given


def add_api(app: FastAPI, watcher: Watcher) -> None:
    """A single lookup runs on the event loop. The POST routes may take long, and run on threads."""

    def similar(query: Annotated[schemas.SimilarQuery, Query()]) -> Response:
        """The listings most like one. `allow` and `exclude` repeat, or take `a,b,c`."""
        model = watcher.require().model
        return answer(model, neighbours=_similar(model, query.listing_id, query))

    app.router.add_api_route(
        "/v1/similar",
        similar,
        response_model=schemas.Neighbours,
        route_class_override=_SimilarRoute,
    )

    @app.post("/v1/similar", response_model=schemas.Batch)
    def similar_in_a_batch(batch: schemas.SimilarBatch) -> Response:
        """An entry for each id, in order. An unknown id is marked, and fails no other."""
        model = watcher.require().model
        return answer(model, results=[_entry(model, one, batch) for one in batch.listing_ids])

    @app.post("/v1/recommend", response_model=schemas.Recommendations)
    def recommend(query: schemas.History) -> Response:
        """What a visitor may click next. Unknown ids are skipped while one is known."""
        model = watcher.require().model
        unknown = [listing_id for listing_id in query.history if listing_id not in model]
        UNKNOWN_IDS.inc(len(unknown))
        found = model.recommend(
            query.history, query.k, query.same_market, query.exclude_seen, **query.filters()
        )
        return answer(model, neighbours=_records(found), unknown=unknown)

    @app.post("/v1/similar_to_new", response_model=schemas.Neighbours)
    def similar_to_new(query: schemas.NewListing) -> Response:
        """Neighbours of a listing that is newer than the version, from its attributes."""
        model = watcher.require().model
        attributes = query.attributes.model_dump()
        found = model.similar_to_new(attributes, query.k, query.same_market, **query.filters())
        return answer(model, neighbours=_records(found))

    @app.post("/v1/features", response_model=schemas.FeatureRows)
    def features(query: schemas.FeatureQuery) -> Response:
        """The ranking features of each candidate, as the export gives them. Unknown is null."""
        model = watcher.require().model
        table = model.feature_table(query.history, query.candidates, query.at, query.user)
        UNKNOWN_IDS.inc(sum(listing_id not in model for listing_id in query.candidates))
        return answer(model, features=table.to_pylist())

    @app.get("/v1/model")
    async def model() -> Manifest:
        """The served version's manifest."""
        return watcher.require().model.manifest


def answer(model: Model, **fields: object) -> Response:
    body = to_json({"version": model.version, **fields}, inf_nan_mode="null")
    return Response(body, media_type="application/json")


def _similar(model: Model, listing_id: str, query: schemas.Search) -> list[dict[str, object]]:
    try:
        return _records(model.similar(listing_id, query.k, query.same_market, **query.filters()))
    except UnknownListing:
        UNKNOWN_IDS.inc()
        raise


def _entry(model: Model, listing_id: str, query: schemas.Search) -> dict[str, object]:
    try:
        return {"listing_id": listing_id, "neighbours": _similar(model, listing_id, query)}
    except UnknownListing:
        return {"listing_id": listing_id, "neighbours": [], "error": UNKNOWN_LISTING}


def _records(neighbours: Iterable[Neighbour]) -> list[dict[str, object]]:
    return [{"listing_id": one, "score": score, "cosine": cos} for one, score, cos in neighbours]
