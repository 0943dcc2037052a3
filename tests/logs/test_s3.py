"""Events and catalogues in object storage."""

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs

from listing2vec.core.errors import InputError
from listing2vec.core.settings import Settings
from listing2vec.logs.catalogue import read_catalogue
from listing2vec.logs.events import read_events
from listing2vec.logs.sources import SourceUnreachable, find_sources
from tests.logs.files import HEADER, START, at, rows_of, settings_of
from tests.store.bucket import serving_bucket


@pytest.fixture
def bucket(tmp_path):
    with serving_bucket(tmp_path / "cache") as bucket:
        yield bucket


def upload(folder, bucket):
    for path in folder.logs.rglob("*.*"):
        bucket.files.pipe(f"{bucket.url}/logs/{path.relative_to(folder.logs)}", path.read_bytes())


def test_a_bucket_gives_the_same_as_a_folder(folder, bucket):
    folder.write([HEADER, f"u,{START},A"], "a [1].csv.gz")
    folder.write([f'{{"user_id": "u", "timestamp": {START}, "listing_id": "B"}}'], "b.jsonl")
    folder.write_table(pa.table({"user_id": ["u"], "timestamp": [at(1)], "listing_id": ["C"]}))
    upload(folder, bucket)
    for pattern in ("logs", "logs/", "logs/*"):
        log = read_events([f"{bucket.url}/{pattern}"], Settings(), folder.work)
        assert rows_of(log) == folder.rows()
    catalogue = read_catalogue(f"{bucket.url}/logs/a [1].csv.gz", Settings())
    assert catalogue["listing_id"].to_pylist() == ["A"]


def test_partitions_outside_the_window_are_not_fetched(folder, bucket):
    for day in (0, 8, 9):
        time = at(day * 86_400)
        folder.write([HEADER, f"u,{time},A"], f"date={time:%Y-%m-%d}/0.csv")
    upload(folder, bucket)
    bucket.requests.clear()
    assert (
        read_events([f"{bucket.url}/logs"], settings_of(window_days=2), folder.work).rows.read == 2
    )
    assert not [path for _, path in bucket.requests if "2024-03-01" in path]


def test_a_parquet_file_is_fetched_about_once(folder, bucket, monkeypatch):
    rows = np.random.default_rng(0).integers(1 << 60, size=(2, 400_000))
    table = pa.table(
        {"user_id": rows[0], "timestamp": START + np.arange(400_000), "listing_id": rows[1]}
    )
    pq.write_table(table, path := folder.write(b"", "a.parquet"), row_group_size=50_000)
    upload(folder, bucket)
    fetched, fetch = [], s3fs.S3File._fetch_range
    monkeypatch.setattr(
        s3fs.S3File, "_fetch_range", lambda *a: fetched.append(fetch(*a)) or fetched[-1]
    )
    assert read_events([f"{bucket.url}/logs"], Settings(), folder.work).rows.kept == 400_000
    assert 0.9 < sum(map(len, fetched)) / path.stat().st_size < 1.1


def test_a_delta_table_in_a_bucket(folder, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    for listing in "AB":
        table = pa.table({"user_id": ["u"], "timestamp": [at(1)], "listing_id": [listing]})
        deltalake.write_deltalake(folder.logs, table, mode="overwrite")
    upload(folder, bucket)
    log = read_events([f"{bucket.url}/logs"], Settings(), folder.work)
    assert [row["listing_id"] for row in rows_of(log)] == ["B"]


def test_new_and_changed_objects_are_seen(bucket):
    bucket.files.pipe(f"{bucket.url}/logs/a.csv", b"1")
    [before] = find_sources([f"{bucket.url}/logs"])
    bucket.files.pipe({f"{bucket.url}/logs/a.csv": b"2", f"{bucket.url}/logs/b.csv": b"3"})
    changed, _ = find_sources([f"{bucket.url}/logs"])
    assert (changed.url, changed.size) == (before.url, before.size)
    assert changed.modified != before.modified


def test_a_missing_object_is_named(bucket):
    for url in (f"{bucket.url}/none.csv", f"{bucket.url}-other/logs/*.csv"):
        with pytest.raises(InputError, match="Check the path"):
            find_sources([url])


@pytest.mark.parametrize("broken", ["listing", "download"])
def test_a_broken_connection_is_not_taken_for_bad_input(folder, bucket, broken):
    folder.write_table(pa.table({"user_id": ["u"], "timestamp": [at(1)], "listing_id": ["C"]}))
    upload(folder, bucket)
    bucket.breaks = lambda _, path: broken == "listing" or path.endswith(".parquet")
    with pytest.raises(SourceUnreachable, match="Cannot reach s3://"):
        read_events([f"{bucket.url}/logs"], Settings(), folder.work)
