"""The explorer page, and the routes that only it calls."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, FastAPI, Query, Response
from fastapi.params import Depends
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints
from listing2vec.core.projection import sample
from listing2vec.retrieval.listings import TRAINED, Listings
from listing2vec.serving.api import answer
from listing2vec.serving.reports import PAGE_HEADERS
from listing2vec.serving.route import QueryRoute
from listing2vec.serving.schemas import MAX_ID_LENGTH, History
from listing2vec.serving.watcher import Served, Watcher

_STATIC = Path(__file__).with_name("static")
_MATCHES = 24
_WORDS = 8
_CHOICES = 2000
_BACKDROP = 800


def add_explorer(app: FastAPI, watcher: Watcher, dependencies: Sequence[Depends]) -> None:
    routes = APIRouter(include_in_schema=False, dependencies=dependencies)

    @routes.get("/")
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html", headers=PAGE_HEADERS)

    @routes.get("/explorer/overview")
    def overview() -> Response:
        served = watcher.require()
        table, projection = served.model.listings.table, served.projection
        dots = []
        if projection:
            dots = table.select([c.LISTING_ID, c.TITLE, c.MARKET]).take(projection.rows).to_pylist()
            dots = [d | {"tsne": p} for d, p in zip(dots, projection.points.tolist(), strict=True)]
        return answer(
            served.model,
            listings=len(table),
            columns=[name for name in c.ATTRIBUTES if table[name].null_count < len(table)],
            markets=_choices(table[c.MARKET]),
            types=_choices(table[c.LISTING_TYPE]),
            sample=dots,
        )

    @routes.get("/explorer/search")
    def search(q: Annotated[str, Query(max_length=MAX_ID_LENGTH)] = "") -> Response:
        served = watcher.require()
        rows = _matches(served.model.listings, q.strip())
        return answer(served.model, total=len(rows), listings=_cards(served, rows[:_MATCHES]))

    def neighbours(query: History) -> Response:
        served = watcher.require(query.model)
        model, history = served.model, query.history
        if len(history) == 1:
            found = model.similar(history[0], query.k, query.same_market, **query.filters())
        else:
            found = model.recommend(history, query.k, query.same_market, **query.filters())
        clicked = model.listings.known_rows(history)
        rows = model.listings.known_rows(n.listing_id for n in found)
        cards = zip(_cards(served, rows), found, strict=True)
        return answer(
            model,
            history=_cards(served, clicked),
            explanation=model.explain(model.listings.ids(clicked)[-1]),
            listings=[card | neighbour._asdict() for card, neighbour in cards],
            places=_places(model.listings, np.append(clicked[-1], rows)),
        )

    app.include_router(routes)
    app.router.add_api_route(
        "/explorer/neighbours",
        neighbours,
        methods=["POST"],
        include_in_schema=False,
        route_class_override=QueryRoute,
    )
    app.mount("/static", StaticFiles(directory=_STATIC))


def _choices(column: pa.ChunkedArray) -> list[str]:
    """The commonest values, commonest first."""
    counts = pc.value_counts(column.drop_null())
    order = np.argsort(-np.asarray(counts.field("counts")), kind="stable")
    return list(counts.field("values").take(order[:_CHOICES]).to_pylist())


def _matches(listings: Listings, text: str) -> Ints:
    """Rows with every word in their id, title or market: an exact id, then the most clicked."""
    table = listings.table.select([c.LISTING_ID, c.TITLE, c.MARKET])
    rows = np.arange(len(table))
    for word in text.split()[:_WORDS]:
        hits = [pc.match_substring(column, word, ignore_case=True) for column in table.columns]
        found = np.any([np.asarray(hit.fill_null(False)) for hit in hits], axis=0)
        rows, table = rows[found], table.filter(pa.array(found))
    rows = rows[np.argsort(-np.asarray(listings.table[c.CLICKS])[rows], kind="stable")]
    exact = listings.row(text)
    return rows if exact is None else np.append(exact, rows[rows != exact])


def _cards(served: Served, rows: Ints) -> list[dict[str, Any]]:
    model, projection = served.model, served.projection
    table = model.listings.table.select([c.LISTING_ID, *c.ATTRIBUTES, c.CLICKS, c.SOURCE])
    points = projection.place(rows, model.vectors).tolist() if projection else [None] * len(rows)
    return [
        card | {"cold_start": card[c.SOURCE] != TRAINED, "tsne": point}
        for card, point in zip(table.take(rows).to_pylist(), points, strict=True)
    ]


def _places(listings: Listings, rows: Ints) -> list[dict[str, Any]]:
    """Coordinates of a sample of the listings in these rows' markets."""
    peers = sample(np.flatnonzero(np.isin(listings.markets, listings.markets[rows])), _BACKDROP)
    places = listings.table.select([c.LATITUDE, c.LONGITUDE]).take(peers).drop_null()
    return list(places.to_pylist())
