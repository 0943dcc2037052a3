"""Pointers beside the served one."""

import pytest

from listing2vec.core.errors import InputError, NoSuchVersion
from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.store import PointerMoved, Store, StoreLocked
from tests.store.drafts import put, statuses

FEW = StoreSettings(keep_versions=1)


def everything(store):
    return {v.name: (v.status, *v.aliases) for v in store.all_versions()}


def test_an_alias_is_set_moved_and_removed(store):
    put(store, "v1")
    put(store, "try", serve=False, no_serve=True)
    store.set_alias("b", "try")
    store.set_alias("control", "served")
    assert store.aliases() == ["b", "control"]
    assert everything(store) == {"v1": ("served", "control"), "try": ("aliased", "b")}
    store.set_alias("b", "control")
    assert store.fetch("b").name == "v1"
    store.remove_alias("b")
    assert store.aliases() == ["control"]
    for fail in (store.fetch, store.remove_alias):
        with pytest.raises(NoSuchVersion, match="alias 'b'"):
            fail("b")


@pytest.mark.parametrize("alias", ["", "B", "../b", "a b", "served", "2026", "b" * 41, "b\n", "v1"])
def test_a_bad_name_changes_nothing(tmp_path, alias):
    put(Store(tmp_path), "v1")
    with pytest.raises(InputError):
        Store(tmp_path).set_alias(alias, "v1")
    assert not (tmp_path / "aliases").exists()


def test_pruning_spares_an_alias_until_it_is_removed(store):
    for name in ["v1", "v2", "v3", "v4"]:
        put(store, name)
    store.set_alias("old", "v1")
    assert store.prune(FEW) == ["v2"]
    store.remove_alias("old")
    assert store.prune(FEW) == ["v1"]


def test_each_pointer_has_its_own_versions_lock_hold_and_pruning(tmp_path):
    main, b = Store(tmp_path), Store(tmp_path, "b")
    for n in range(1, 5):
        with main.lock():
            put(b, f"b{n}")
            put(main, f"m{n}")
    b.rollback(hold=True)
    assert (main.held(), b.held()) == (False, True)
    assert list(statuses(main).values()) == ["superseded"] * 3 + ["served"]
    assert list(statuses(b).values()) == ["superseded", "superseded", "served", "rolled_back"]
    assert b.prune(FEW) == ["b1"]
    assert main.prune(StoreSettings(keep_versions=3)) == ["m1"]

    with b.lock(), pytest.raises(StoreLocked, match="alias b"):
        main.remove_alias("b")
    main.remove_alias("b")
    assert main.prune(StoreSettings(keep_versions=3)) == ["b2", "b3"]


def test_a_promoted_version_rolls_nothing_back_and_is_no_longer_the_aliass_to_prune(tmp_path):
    main, b = Store(tmp_path), Store(tmp_path, "b")
    put(b, "b1")
    put(main, "m1")
    main.rollback("b")
    assert statuses(main) == {"b1": "served", "m1": "superseded"}
    for n in (2, 3, 4):
        put(main, f"m{n}")
        put(b, f"b{n}")
    assert b.prune(FEW) == ["b2"]


def test_a_run_leaves_alone_an_alias_that_was_set_meanwhile(store):
    put(store, "v1")
    b = Store(store.location, "b")
    with b.lock():
        store.set_alias("b", "v1")
        with pytest.raises(PointerMoved, match="rollback b1 --alias b"):
            put(b, "b1")
