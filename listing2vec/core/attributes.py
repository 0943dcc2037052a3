"""The catalogue's schema as data: the kinds of attribute, and those that every catalogue has."""

from collections.abc import Mapping
from typing import Final, Literal

import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.record import Record

Kind = Literal["label", "flag", "labels", "number", "text", "vector"]
Origin = Literal["catalogue", "events"]

ARROW_TYPES: Final[Mapping[Kind, pa.DataType]] = {
    "label": pa.string(),
    "flag": pa.bool_(),
    "labels": pa.list_(pa.string()),
    "number": pa.float64(),
    "text": pa.string(),
    "vector": pa.list_(pa.float32()),
}
"""An unknown value is null. All known vectors of one attribute have the same length."""

BUILT_IN: Final[Mapping[str, Kind]] = {
    c.MARKET: "label",
    c.LATITUDE: "number",
    c.LONGITUDE: "number",
    c.LISTING_TYPE: "label",
    c.PRICE: "number",
    c.CAPACITY: "number",
    c.TITLE: "text",
}


class Attribute(Record):
    """What a version records of one attribute."""

    kind: Kind
    known: dict[Origin, int] = {}
    """How many listings have a value, by where the value came from."""
