"""Examples for the OpenAPI page, taken from the served version so that each of them answers."""

from copy import deepcopy
from typing import Any

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.filters import MAPPINGS
from listing2vec.model import Model

_NEW_LISTING_ATTRIBUTES = (c.MARKET, c.LISTING_TYPE, c.PRICE)


def with_examples(document: dict[str, Any], model: Model | None) -> dict[str, Any]:
    """Without a model, the examples have a placeholder for each id."""
    ids, attributes = ["LISTING_ID", "OTHER_LISTING_ID"], {}
    if model:
        most_clicked = model.listings.ids([int(np.argmax(model.listings.clicks))])[0]
        ids = [most_clicked, *(n.listing_id for n in model.similar(most_clicked, k=1))]
        listing = model.listing(most_clicked)
        attributes = {n: listing[n] for n in _NEW_LISTING_ATTRIBUTES if listing.get(n) is not None}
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
