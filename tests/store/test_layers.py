"""Small versions that lie over a full one, and publishing them beside a run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from listing2vec.core.errors import DamagedVersion
from listing2vec.core.settings.store import StoreSettings
from listing2vec.store import checksums, local
from listing2vec.store.store import PointerMoved, Store
from tests.store.drafts import put, put_layer, statuses


def carry(store, manifest, served):
    return put_layer(store, f"{manifest.version}+{served}", manifest.version, serve=False)


def test_a_file_is_the_layers_or_else_the_bases(store):
    put(store, "full")
    put_layer(store, "r1")
    put_layer(store, "r2")
    fetched = Store(store.location).fetch()
    assert (fetched.name, fetched.base.name, fetched.base.base) == ("r2", "full", None)
    assert fetched.file("first.bin").read_text() == "first of r2"
    assert fetched.file("second.bin").read_text().startswith("second of full")
    assert store.read_file(fetched.manifest, "second.bin").startswith(b"second of full")
    assert fetched.file("third.bin") is store.read_file(fetched.manifest, "third.bin") is None


def test_a_base_is_read_once_and_again_only_if_it_changes(store, monkeypatch):
    put(store, "full")
    base = store.fetch().folder
    put_layer(store, "r1")
    read, sha256 = [], checksums._sha256
    monkeypatch.setattr(checksums, "_sha256", lambda path: read.append(path.name) or sha256(path))
    Store(store.location).fetch()
    assert read == ["first.bin"]

    (base / "second.bin").write_text("SECOND of full" * 1000)
    if store.location.startswith("s3://"):
        assert store.fetch().file("second.bin").read_text().startswith("second")
    else:
        with pytest.raises(DamagedVersion, match=r"full is damaged: second\.bin"):
            store.fetch()


@pytest.mark.parametrize(("base", "fault"), [("gone", "is missing"), ("r1", "is itself a layer")])
def test_a_layer_needs_a_full_version_under_it(tmp_path, base, fault):
    store = Store(tmp_path)
    put(store, "full")
    put_layer(store, "r1")
    with pytest.raises(DamagedVersion, match=fault):
        put(store, "r2", base=base)
    assert store.current() == "r1"


def test_a_hundred_refreshes_push_out_no_training_and_leave_little(tmp_path):
    store, settings = Store(tmp_path), StoreSettings(keep_versions=3)
    for name in ["t1", "t2", "t3"]:
        put(store, name)
    put(store, "whole", refreshed_from="t3")
    for n in range(100):
        put_layer(store, f"r{n}")
        store.prune(settings)
    kept = ["t1", "t2", "t3", "whole", "r97", "r98", "r99"]
    assert list(statuses(store)) == [move.version for move in store.history().moves] == kept
    assert store.fetch().base.name == "whole"
    assert store.previous(other_training=True).version == "t2"


def test_a_run_carries_over_the_refreshes_served_meanwhile_and_moves_the_pointer_once(store):
    put(store, "old")
    with store.lock():
        put_layer(Store(store.location), "r1")
        put_layer(Store(store.location), "r2")
        put(store, "new", serve=False)
        with pytest.raises(PointerMoved):
            store.serve("new")
        assert store.serve("new", carry=carry) == "new+r2"
        assert store.serve("new", since=1, carry=None) == "new+r2", "a retry changes nothing"
    moves = [(move.reason, move.version) for move in store.history().moves]
    assert moves == [("run", "old"), ("refresh", "r1"), ("refresh", "r2"), ("run", "new+r2")]

    assert store.rollback().version == "r2"
    assert statuses(store)["new"] == statuses(store)["new+r2"] == "rolled_back"


def test_a_rollback_among_the_refreshes_stops_the_run_even_if_it_ends_where_it_began(store):
    put(store, "old")
    with store.lock():
        put_layer(Store(store.location), "r1")
        Store(store.location).rollback()
        put(store, "new", serve=False)
        with pytest.raises(PointerMoved):
            store.serve("new", carry=carry)
    assert statuses(store) == {"old": "served", "r1": "rolled_back", "new": "unserved"}


def test_a_refresh_that_arrives_during_the_carry_waits_and_lies_over_the_new_version(tmp_path):
    store = Store(tmp_path)
    put(store, "old")
    with ThreadPoolExecutor() as pool, store.lock():
        put_layer(Store(tmp_path), "r1")
        put(store, "new", serve=False)

        def slow_carry(*arguments):
            with pytest.raises(TimeoutError):
                pool.submit(put_layer, Store(tmp_path), "r2").result(0.2)
            return carry(*arguments)

        store.serve("new", carry=slow_carry)
    assert (store.current(), store.manifest().base) == ("r2", "new")


def test_a_refresh_leaves_alone_what_a_run_is_staging(tmp_path, monkeypatch):
    put(Store(tmp_path), "old")
    copying, resume, copy = threading.Event(), threading.Event(), local.shutil.copyfile

    def slow_copy(source, target):
        copy(source, target)
        if Path(target).parent.name == "new":
            copying.set()
            resume.wait()

    monkeypatch.setattr(local.shutil, "copyfile", slow_copy)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(put, Store(tmp_path), "new", serve=False)
        copying.wait()
        refresh = pool.submit(put_layer, Store(tmp_path), "r1")
        threading.Timer(0.2, resume.set).start()
    assert [Store(tmp_path).fetch(job.result().version).name for job in (run, refresh)] == [
        "new",
        "r1",
    ]


def test_a_rollback_can_carry_todays_catalogue_to_the_training_before(store):
    put(store, "t1")
    put(store, "t2")
    put_layer(store, "r1")
    store.rollback(store.previous(other_training=True).version, carry=carry)
    assert statuses(store) == {
        "t1": "superseded",
        "t2": "rolled_back",
        "r1": "rolled_back",
        "t1+r1": "served",
    }
