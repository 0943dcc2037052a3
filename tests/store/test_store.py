"""What holds for a store wherever it lies."""

import pytest

from listing2vec.core.errors import InputError, StoreError
from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.store import Store
from tests.store.drafts import REFUSED, put, statuses


def test_a_published_version_is_served_with_its_files_and_checksums(store):
    manifest = put(store, "v1")
    fetched = Store(store.location).fetch()
    assert (fetched.name, fetched.manifest) == ("v1", manifest)
    assert (fetched.folder / "first.bin").read_text() == "first of v1"
    assert manifest.files["first.bin"].size == len("first of v1")


def test_an_empty_store_says_how_to_fill_it(store):
    assert store.current() is None
    assert store.versions() == []
    with pytest.raises(StoreError, match="listing2vec run"):
        store.fetch()


def test_an_unknown_version_is_named(store):
    put(store, "v1")
    for name in ["v9", "../versions/v1"]:
        with pytest.raises(StoreError, match="no version"):
            store.fetch(name)


def test_a_version_cannot_be_replaced(store, tmp_path):
    manifest = put(store, "v1")
    (tmp_path / "other").mkdir()
    with pytest.raises(StoreError, match="exists already"):
        store.publish(tmp_path / "other", manifest, serve=True)
    assert store.fetch().manifest == manifest


def test_statuses(store):
    put(store, "old")
    put(store, "refused", serve=False, verdict=REFUSED)
    put(store, "good")
    put(store, "backfill", serve=False, backfill=True)
    put(store, "bad")
    store.rollback()
    put(store, "waiting", serve=False)
    assert list(statuses(store).items()) == [
        ("old", "superseded"),
        ("refused", "refused"),
        ("good", "served"),
        ("backfill", "backfill"),
        ("bad", "rolled_back"),
        ("waiting", "unserved"),
    ]


def test_rollbacks_keep_going_back_and_a_named_one_can_go_forward(store):
    for name in ["v1", "v2", "v3"]:
        put(store, name)
    assert [store.rollback().version, store.rollback().version] == ["v2", "v1"]
    with pytest.raises(StoreError, match="no earlier version"):
        store.rollback()
    store.rollback("v3")
    put(store, "v4")
    assert statuses(store) == {
        "v1": "superseded",
        "v2": "rolled_back",
        "v3": "superseded",
        "v4": "served",
    }


def test_a_hold_lasts_until_it_is_released(store):
    put(store, "v1")
    put(store, "v2")
    store.rollback(hold=True)
    assert Store(store.location).held()
    store.release()
    assert not store.held()


def test_a_second_writer_is_refused_until_the_first_ends(store):
    with store.lock(), pytest.raises(StoreError, match="Another run holds the lock"):
        put(Store(store.location), "v1")
    put(Store(store.location), "v1")
    assert store.current() == "v1"


def test_a_run_does_not_undo_a_rollback_made_while_it_ran(store):
    put(store, "v1")
    put(store, "v2")
    with store.lock():
        Store(store.location).rollback()
        with pytest.raises(StoreError, match="v3 was kept and is not served"):
            put(store, "v3")
    assert statuses(store) == {"v1": "served", "v2": "rolled_back", "v3": "unserved"}


def test_pruning_removes_old_versions_but_not_the_served_one(store):
    put(store, "v1")
    put(store, "v2")
    store.rollback()
    put(store, "v3", serve=False)
    assert store.prune(StoreSettings(keep_versions=1)) == ["v2"]
    assert statuses(store) == {"v1": "served", "v3": "unserved"}


def test_other_urls_and_plain_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="folder or an s3"):
        Store("memory://store")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        put(Store(tmp_path / "file"), "v1")
