"""Each kind of sink, with a reader that shares no code with its writer."""

import csv
import json
from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq

import listing2vec
from tests.cli.commands import cli
from tests.stores import publish

KEY = "listing2vec:neighbours"


def _lists_of_rows(rows):
    lists = defaultdict(list)
    for listing_id, rank, *neighbour in rows:
        lists[listing_id].append((neighbour[0], float(neighbour[1]), float(neighbour[2])))
        assert int(rank) == len(lists[listing_id])
    return dict(lists)


def _lists_of_documents(texts):
    return {
        one["listing_id"]: [tuple(neighbour.values()) for neighbour in one["neighbours"]]
        for one in map(json.loads, texts)
        if one["neighbours"]
    }


class FilePlace:
    def __init__(self, path):
        self.path, self.url = path, str(path)

    def lists(self):
        if self.path.suffix == ".parquet":
            return _lists_of_rows(row.values() for row in pq.read_table(self.path).to_pylist())
        with self.path.open(encoding="utf-8", newline="") as file:
            if self.path.suffix == ".jsonl":
                return _lists_of_documents(file)
            return _lists_of_rows(list(csv.reader(file))[1:])

    def leftovers(self):
        return list(self.path.parent.glob(f".*{self.path.suffix}"))


class RedisPlace:
    def __init__(self, server):
        self.client, self.url = server.client, server.url

    def lists(self):
        return _lists_of_documents(self.client.hvals(KEY))

    def leftovers(self):
        return [key for key in self.client.scan_iter() if key != KEY]


class PostgresPlace:
    def __init__(self, database):
        self.database, self.url = database, database.table("neighbours")

    def lists(self):
        query = "SELECT listing_id, rank, neighbour_id, score, cosine FROM neighbours ORDER BY 1, 2"
        return _lists_of_rows(self.database.execute(query))

    def leftovers(self):
        query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        return [name for (name,) in self.database.execute(query) if name != "neighbours"]


def publish_random(store, ids=tuple(f"L{n}" for n in range(30)), seed=0, dim=5, **more):
    vectors = np.random.default_rng(seed).normal(size=(len(ids), dim))
    manifest = publish(store, dict(zip(ids, vectors, strict=True)), **more)
    return listing2vec.load(store, manifest.version)


def export(store, out, *options, kind="neighbours"):
    return cli("export", kind, "--store", store, "--out", out, *options)


def assert_holds(place, model, **query):
    """The same ids in the same order as `similar`, and the same numbers as float32 has them."""
    held = place.lists()
    answers = {one: found for one in model.listing_ids if (found := model.similar(one, **query))}
    assert answers
    assert {one: [n[0] for n in found] for one, found in held.items()} == {
        one: [n.listing_id for n in found] for one, found in answers.items()
    }
    np.testing.assert_allclose(
        [n[1:] for one in answers for n in held[one]],
        [n[1:] for found in answers.values() for n in found],
        atol=1e-5,
    )
