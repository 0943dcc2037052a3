"""The routes under /v1.

Answers are encoded directly. Their models only document them, since checking each neighbour
against one would take longer than finding it.
"""

from collections.abc import Callable, Iterable
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from pydantic_core import to_json

from listing2vec.core.errors import UnknownListing
from listing2vec.model import Model, Neighbour
from listing2vec.serving import failures, schemas
from listing2vec.serving.metrics import UNKNOWN_IDS
from listing2vec.serving.route import QueryRoute
from listing2vec.serving.watcher import Watcher
from listing2vec.serving.workload import Steps
from listing2vec.store.manifest import Manifest
from listing2vec.store.pointer import SERVED


def add_api(app: FastAPI, watcher: Watcher) -> None:
    def route(method: str, path: str, shape: type) -> Callable[[Callable[..., object]], None]:
        return lambda endpoint: app.router.add_api_route(
            path,
            endpoint,
            methods=[method],
            response_model=shape,
            responses=failures.DOCUMENTED_FOR_QUERIES,
            route_class_override=QueryRoute,
        )

    @route("GET", "/v1/similar", schemas.Neighbours)
    def similar(query: Annotated[schemas.SimilarQuery, Query()]) -> Response:
        """The listings most like one. `allow` and `exclude` repeat, or take `a,b,c`."""
        model = watcher.require(query.model).model
        return answer(model, neighbours=_similar(model, query.listing_id, query))

    @route("POST", "/v1/similar", schemas.Batch)
    def similar_in_a_batch(query: schemas.SimilarBatch) -> Steps[Response]:
        """An entry for each id, in order. An unknown id is marked, and fails no other."""
        return _batch(watcher.require(query.model).model, query)

    @route("POST", "/v1/recommend", schemas.Recommendations)
    def recommend(query: schemas.History) -> Response:
        """What a visitor may click next. Unknown ids are skipped while one is known."""
        model = watcher.require(query.model).model
        unknown = [listing_id for listing_id in query.history if listing_id not in model]
        UNKNOWN_IDS.labels(query.model).inc(len(unknown))
        found = model.recommend(
            query.history, query.k, query.same_market, query.exclude_seen, **query.filters()
        )
        return answer(model, neighbours=_records(found), unknown=unknown)

    @route("POST", "/v1/similar_to_new", schemas.Neighbours)
    def similar_to_new(query: schemas.NewListing) -> Response:
        """Neighbours of a listing that is newer than the version, from its attributes."""
        model = watcher.require(query.model).model
        attributes = query.attributes.model_dump()
        found = model.similar_to_new(attributes, query.k, query.same_market, **query.filters())
        return answer(model, neighbours=_records(found))

    @route("POST", "/v1/features", schemas.FeatureRows)
    def features(query: schemas.FeatureQuery) -> Response:
        """The ranking features of each candidate, as the export gives them. Unknown is null."""
        model = watcher.require(query.model).model
        table = model.feature_table(query.history, query.candidates, query.at, query.user)
        unknown = sum(listing_id not in model for listing_id in query.candidates)
        UNKNOWN_IDS.labels(query.model).inc(unknown)
        return answer(model, features=table.to_pylist())

    @app.get("/v1/model", responses=failures.DOCUMENTED_FOR_QUERIES)
    async def model(request: Request, model: str = SERVED) -> Manifest:
        """The manifest of the served version, or of an alias's."""
        request.scope["model"] = watcher.follower(model).name
        return watcher.require(model).model.manifest


def answer(model: Model, **fields: object) -> Response:
    body = to_json({"version": model.version, **fields}, inf_nan_mode="null")
    return Response(body, media_type="application/json")


def _batch(model: Model, query: schemas.SimilarBatch) -> Steps[Response]:
    """A step for each id. Entries are encoded as they come, since objects take far more memory."""
    body = bytearray(b'{"version":%s,"results":[' % to_json(model.version))
    for place, listing_id in enumerate(query.listing_ids):
        body += b"," if place else b""
        body += to_json(_entry(model, listing_id, query), inf_nan_mode="null")
        yield
    body += b"]}"
    return Response(bytes(body), media_type="application/json")


def _similar(model: Model, listing_id: str, query: schemas.Search) -> list[dict[str, object]]:
    try:
        return _records(model.similar(listing_id, query.k, query.same_market, **query.filters()))
    except UnknownListing:
        UNKNOWN_IDS.labels(query.model).inc()
        raise


def _entry(model: Model, listing_id: str, query: schemas.Search) -> dict[str, object]:
    try:
        return {"listing_id": listing_id, "neighbours": _similar(model, listing_id, query)}
    except UnknownListing:
        return {"listing_id": listing_id, "neighbours": [], "error": failures.UNKNOWN_LISTING}


def _records(neighbours: Iterable[Neighbour]) -> list[dict[str, object]]:
    return [{"listing_id": one, "score": score, "cosine": cos} for one, score, cos in neighbours]
