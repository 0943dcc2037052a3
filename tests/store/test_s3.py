import os
import subprocess
import sys
from datetime import timedelta

import pytest

from listing2vec.core.errors import DamagedVersion, StoreError
from listing2vec.core.faults import is_transient
from listing2vec.core.files import written_atomically
from listing2vec.store import cache, s3
from listing2vec.store.store import Store
from tests.store.drafts import put, statuses


@pytest.fixture
def store(bucket):
    return Store(f"{bucket.url}/store")


@pytest.fixture
def other_machine(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LISTING2VEC_CACHE", str(tmp_path / "other"))
        return Store(store.location)


def downloads(bucket):
    return [path for method, path in bucket.requests if method == "GET" and path.endswith(".bin")]


def test_the_manifest_is_written_after_the_files_and_the_pointer_last(store, bucket):
    put(store, "v1")
    written = [path.rpartition("/")[2] for method, path in bucket.requests if method == "PUT"]
    assert written[-5:] == [
        "first.bin",
        "second.bin",
        "manifest.sha256",
        "manifest.json",
        "CURRENT",
    ]


@pytest.mark.parametrize("file", ["second.bin", "manifest.json", "CURRENT"])
def test_an_upload_that_breaks_off_leaves_the_old_version_served(store, bucket, file):
    put(store, "v1")
    bucket.breaks = lambda method, path: method == "PUT" and path.endswith(file)
    with pytest.raises(StoreError, match="Cannot use the store") as failure:
        put(store, "v2")
    assert is_transient(failure.value)
    assert store.fetch().name == "v1"
    assert ("v2" in statuses(store)) == (file == "CURRENT")

    bucket.breaks = lambda method, path: False
    put(store, "v2")
    assert store.fetch().name == "v2"


def test_an_abandoned_upload_is_removed_once_it_is_old(store, bucket, monkeypatch):
    left = f"{store.location}/versions/broken/first.bin"
    bucket.files.pipe_file(left, b"half")
    put(store, "v1")
    assert bucket.files.exists(left)
    monkeypatch.setattr(s3, "ABANDONED_AFTER", timedelta(seconds=-5))
    put(store, "v2")
    assert not bucket.files.exists(left)
    assert list(statuses(store)) == ["v1", "v2"]


@pytest.mark.parametrize("earlier", [[], ["v0"]])
def test_of_two_machines_only_the_first_to_finish_moves_the_pointer(store, other_machine, earlier):
    for name in earlier:
        put(store, name)
    with store.lock():
        put(other_machine, "fast")
        with pytest.raises(StoreError, match="Another run"):
            put(store, "slow")
    assert store.current() == "fast"
    assert statuses(store)["slow"] == "unserved"


def test_a_copy_is_downloaded_once_and_again_only_if_damaged(store, bucket):
    put(store, "v1")
    folder = store.fetch().folder
    bucket.requests.clear()
    assert Store(store.location).fetch().folder == folder
    assert not downloads(bucket)
    (folder / "first.bin").write_text("first of v2")
    assert (store.fetch().folder / "first.bin").read_text() == "first of v1"


def test_damage_in_the_bucket_is_named_and_never_cached(store, bucket):
    put(store, "v1")
    bucket.files.pipe_file(f"{store.location}/versions/v1/second.bin", b"cut")
    with pytest.raises(DamagedVersion, match=r"second\.bin has 3 bytes"):
        store.fetch()
    bucket.files.rm_file(f"{store.location}/versions/v1/first.bin")
    with pytest.raises(DamagedVersion, match=r"first\.bin is missing"):
        store.fetch()
    assert not list(store.home.rglob("*.bin"))


def test_a_download_that_breaks_off_can_be_repeated(store, bucket):
    put(store, "v1")
    bucket.breaks = lambda method, path: method == "GET" and path.endswith("second.bin")
    with pytest.raises(StoreError, match="Cannot use the store"):
        store.fetch()
    bucket.breaks = lambda method, path: False
    assert store.fetch().name == "v1"


def test_the_cache_keeps_the_served_version_and_the_few_last_used(store, monkeypatch):
    monkeypatch.setattr(cache, "SECONDS_TO_OPEN", 0)
    for n in range(6):
        put(store, f"v{n}", serve=n == 0)
        folder = store.fetch(f"v{n}").folder
        os.utime(folder, (n, n))
    assert sorted(copy.name for copy in folder.parent.iterdir()) == ["v0", "v3", "v4", "v5"]


def test_processes_that_share_a_cache_download_each_file_once(store, bucket):
    put(store, "v1")
    code = f"from listing2vec.store.store import Store; Store({store.location!r}).fetch()"
    readers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [reader.wait() for reader in readers] == [0, 0, 0]
    together = downloads(bucket)
    bucket.requests.clear()
    (store.fetch().folder / "first.bin").unlink()
    store.fetch()
    assert together == downloads(bucket)


def test_a_missing_bucket_is_named_and_not_worth_a_retry(bucket):
    with pytest.raises(StoreError, match="bucket does not exist") as failure:
        put(Store("s3://no-such-bucket/store"), "v1")
    assert not is_transient(failure.value)


def test_an_export_that_breaks_off_leaves_the_old_file(bucket):
    url = f"{bucket.url}/exports/a.csv"
    with written_atomically(url) as draft:
        draft.write_text("old")
    bucket.breaks = lambda method, path: method == "PUT"
    with pytest.raises(OSError, match=r"a\.csv") as failure, written_atomically(url) as draft:
        draft.write_text("new" * 1000)
    assert is_transient(failure.value)
    assert bucket.files.cat_file(url) == b"old"
