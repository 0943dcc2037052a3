"""The OpenAPI page, with examples from the served version so that each of them answers."""

from copy import deepcopy
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from listing2vec.core.filters import MAPPINGS
from listing2vec.model import Model
from listing2vec.retrieval.conditions import OPERATORS
from listing2vec.serving.access import has_token
from listing2vec.serving.explorer import STATIC
from listing2vec.serving.reports import PAGE_HEADERS
from listing2vec.serving.watcher import Watcher

_ASK_FOR_TOKEN = "Choose **Authorize**, and the examples will name listings of the served version."


def add_openapi(app: FastAPI, watcher: Watcher, token: str) -> None:
    """The page is open to all, so it shows the catalogue only to those who have the token."""

    @app.get("/docs", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(STATIC / "docs.html", headers=PAGE_HEADERS)

    @app.get("/openapi.json", include_in_schema=False)
    async def document(request: Request) -> Response:
        admitted, served = not token or has_token(request.scope, token), watcher.served
        described = _with_examples(app.openapi(), served.model if served and admitted else None)
        if not admitted:
            described["info"]["description"] = _ASK_FOR_TOKEN
        return JSONResponse(described, headers=PAGE_HEADERS)

    app.mount("/docs/static", StaticFiles(packages=[("fastapi_offline", "static")]))


def _with_examples(document: dict[str, Any], model: Model | None) -> dict[str, Any]:
    """Without a model, the examples have a placeholder for each id."""
    ids, attributes = ["LISTING_ID", "OTHER_LISTING_ID"], {}
    if model:
        most_clicked = model.listings.ids([int(np.argmax(model.listings.clicks))])[0]
        ids = [most_clicked, *(n.listing_id for n in model.similar(most_clicked, k=1))]
        listing = model.listing(most_clicked)
        kinds = model.listings.kinds
        names = [name for name in kinds if kinds[name] in OPERATORS and listing[name] is not None]
        attributes = {name: listing[name] for name in names}
    bodies = {
        "SimilarBatch": {"listing_ids": ids, "k": 12},
        "History": {"history": ids, "k": 12},
        "NewListing": {"attributes": attributes, "k": 12},
        "FeatureQuery": {
            "history": [{"listing_id": ids[0], "timestamp": "2026-03-01T18:30:00Z"}],
            "candidates": ids[-1:],
            "at": "2026-03-01T18:35:00Z",
        },
    }
    document = deepcopy(document)
    for name, body in bodies.items():
        document["components"]["schemas"][name]["examples"] = [body]
    examples = {"listing_id": ids[0], "shown": ids[-1]}
    for path in ("/v1/similar", "/v1/explain", "/v1/listing"):
        for parameter in document["paths"][path]["get"]["parameters"]:
            if parameter["name"] in examples:
                parameter["example"] = examples[parameter["name"]]
            if parameter["name"] in MAPPINGS:
                # Otherwise a client would send each of the object's keys as a parameter, and the
                # page would fill in a made-up object.
                parameter["schema"] = {"type": "string", "contentMediaType": "application/json"}
    return document
