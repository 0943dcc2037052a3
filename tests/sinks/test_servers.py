"""What is particular to Redis and PostgreSQL: others' data, names, passwords and faults."""

import json
from urllib.parse import quote

import numpy as np
import psycopg
import pytest

from listing2vec.core.errors import SinkError
from listing2vec.sinks import Export, sink_at
from listing2vec.store.sinks import Contents
from tests import postgres as postgres_server
from tests import redis_server
from tests.sinks.places import (
    KEY,
    PostgresPlace,
    RedisPlace,
    assert_holds,
    export,
    publish_random,
)


def test_redis_keys_of_others_are_left_alone(redis, store):
    publish_random(store)
    redis.client.hset("carts", mapping={"L1": "mine", "": "{}"})
    redis.client.set(f"{KEY}:draft:mine", "text")
    for key in ("carts", f"{KEY}:draft:mine"):
        result = export(store, f"{redis.url}?key={key}")
        assert (result.status, "left alone" in result.err) == (2, True)
    odd = "a *{b}+\r\nFLUSHALL"
    for url in (redis.url, f"{redis.url}?key={quote(odd)}"):
        assert export(store, url).status == 0
    assert set(redis.client.scan_iter()) == {"carts", f"{KEY}:draft:mine", KEY, odd}
    assert (redis.client.hget("carts", "L1"), redis.client.ttl(KEY)) == ("mine", -1)


def test_a_full_redis_or_an_evicted_draft_keeps_the_old_set(redis, store, monkeypatch):
    old = publish_random(store)
    export(store, redis.url)
    new = publish_random(store, seed=1)
    monkeypatch.setattr("listing2vec.sinks.redis._CHARACTERS_A_COMMAND", 2000)

    class Evicted(Export):
        def documents(self):
            for number, document in enumerate(super().documents()):
                if number == 15:
                    redis.client.delete(*RedisPlace(redis).leftovers())
                yield document

    with pytest.raises(SinkError, match="dropped the new set"):
        sink_at(redis.url).write(Evicted(new, Contents(kind="neighbours")))
    redis.client.config_set("maxmemory", 1)
    result = export(store, redis.url)
    assert (result.status, "maxmemory" in result.err) == (1, True)
    assert_holds(RedisPlace(redis), old)
    assert not RedisPlace(redis).leftovers()


def test_tables_of_others_are_left_alone_and_a_name_is_only_a_name(postgres, store):
    publish_random(store)
    postgres.execute("CREATE TABLE orders AS SELECT 1 AS id; CREATE VIEW v AS TABLE orders")
    postgres.execute('CREATE SCHEMA "My shop"')
    for name, words in [("orders", "left alone"), ("v", "left alone"), ("x" * 64, "63 bytes")]:
        result = export(store, postgres.table(name))
        assert (result.status, words in result.err) == (2, True)
    odd = """t"; DROP TABLE orders; --'%s"""
    for _ in range(2):
        assert export(store, postgres.table(quote(f"My shop.{odd}"))).status == 0
    assert postgres.execute("SELECT tablename FROM pg_tables WHERE schemaname ~ 'My'") == [(odd,)]
    assert postgres.execute("TABLE orders") == [(1,)]


def test_rows_that_a_foreign_key_would_delete_are_spared(postgres, store):
    publish_random(store)
    export(store, postgres.table("neighbours"))
    postgres.execute(
        "CREATE TABLE picks (id text, rank int, FOREIGN KEY (id, rank) REFERENCES neighbours "
        "ON DELETE CASCADE); INSERT INTO picks VALUES ('L1', 1)"
    )
    assert "picks" in export(store, postgres.table("neighbours")).err
    assert postgres.execute("TABLE picks") == [("L1", 1)]


def test_views_grants_and_an_open_snapshot_outlive_an_export(postgres, store):
    old, place = publish_random(store), PostgresPlace(postgres)
    export(store, place.url)
    postgres.execute("CREATE VIEW best AS SELECT * FROM neighbours WHERE rank = 1")
    postgres.execute("GRANT SELECT ON neighbours TO PUBLIC")
    new, versions = publish_random(store, seed=1), "SELECT version, count(*) FROM best GROUP BY 1"
    with psycopg.connect(postgres.url) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert reader.execute(versions).fetchall() == [(old.version, 30)]
        assert export(store, place.url).status == 0
        assert reader.execute(versions).fetchall() == [(old.version, 30)]
    assert postgres.execute(versions) == [(new.version, 30)]
    assert postgres.execute("SELECT has_table_privilege('public', 'neighbours', 'SELECT')")[0][0]


def test_pgvector_gets_vectors_and_attributes_and_follows_a_change_of_them(postgres, described):
    postgres.require_pgvector()
    (store, model), url = described, postgres.table("vectors")
    publish_random(store, dim=8)
    assert export(store, url, kind="vectors").status == 0
    postgres.execute("CREATE INDEX nearest ON vectors USING hnsw (vector vector_cosine_ops)")
    assert export(store, url, "--version", model.version, kind="vectors").status == 0

    query = "SELECT listing_id, vector, tags, pets, version_, vector_, price, title FROM vectors"
    rows = postgres.execute(query)
    assert len(rows) == 3
    for one, vector, *values in rows:
        served, listing = model.vectors[model.listing_ids.index(one)], model.listing(one)
        np.testing.assert_array_equal(np.float32(json.loads(vector)), served)
        assert values == [
            listing[n] for n in ("tags", "pets", "version", "vector", "price", "title")
        ]
    assert postgres.execute("SELECT 1 FROM pg_indexes WHERE indexname = 'nearest'")
    assert "not a table of neighbours" in export(store, url).err


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@127.0.0.1:{port}/0",
        "redis://hunter2@127.0.0.1:{port}/0",
        "redis://127.0.0.1:{port}/0?password=hunter2",
        "postgresql://me:hunter2@127.0.0.1:{port}/db?table=t",
        "postgresql://127.0.0.1:{port}/db?table=t&password=hunter2",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
    ],
)
def test_a_password_in_a_url_is_refused_without_being_repeated(url, redis, store):
    result = export(store, url.format(port=redis.port))
    assert (result.status, "must not hold a password" in result.err) == (2, True)
    assert "hunter2" not in result.out + result.err


def test_passwords_reach_neither_the_store_nor_an_error(redis, postgres, store, monkeypatch):
    publish_random(store)
    urls, said = [redis.url, postgres.table("t")], ""
    for url in urls:
        result = export(store, url, "--follow")
        assert result.status == 0
        said += result.out + result.err
    for url, variable in zip(urls, ["REDISCLI_AUTH", "PGPASSWORD"], strict=True):
        monkeypatch.setenv(variable, "hunter2")
        result = export(store, url)
        assert (result.status, variable in result.err) == (1, True)
        said += result.err
    said += "".join(path.read_text() for path in store.rglob("*.json"))
    for secret in ("hunter2", redis_server.PASSWORD, postgres_server.PASSWORD):
        assert secret not in said


@pytest.mark.parametrize("ending", ["x", "?table=t", "?key=", "/1"])
def test_a_mistyped_redis_url_writes_nowhere(ending, redis, store):
    publish_random(store)
    assert export(store, redis.url + ending).status == 2
    assert not redis.client.info("keyspace")
