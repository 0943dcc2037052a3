import pyarrow as pa
import pytest

from listing2vec.core.catalogue import catalogue_schema
from tests.sinks.places import FilePlace, PostgresPlace, RedisPlace, publish_random


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(params=["parquet", "csv", "jsonl", "redis", "postgres"])
def place(request, tmp_path):
    if request.param == "redis":
        return RedisPlace(request.getfixturevalue("redis"))
    if request.param == "postgres":
        return PostgresPlace(request.getfixturevalue("postgres"))
    return FilePlace(tmp_path / f"out [1].{request.param}")


@pytest.fixture
def described(store):
    """A store and its model, with attributes of every kind. Two are named like our own columns."""
    kinds = {"tags": "labels", "pets": "flag", "version": "label", "vector": "vector"}
    rows = [
        {"listing_id": "a", "tags": ['say "hi"', "a,b", "{\\}", "NULL"], "vector": [0.5, -2.0]},
        {"listing_id": "b", "price": 12.5, "pets": True, "version": "II", "title": "x\n'y'"},
        {"listing_id": "c", "active": False, "tags": ["wifi"], "pets": False},
    ]
    catalogue = pa.Table.from_pylist(rows, catalogue_schema(kinds))
    declared = [f"listings.attributes.{name}={kind}" for name, kind in kinds.items()]
    return store, publish_random(store, "abc", catalogue=catalogue, overrides=declared)
