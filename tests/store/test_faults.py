"""Kills, a full disk and damaged files: the last good version serves, or the damage is named."""

import errno
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

import listing2vec
from listing2vec.core.errors import DamagedVersion, StoreError
from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.store import Store
from tests.store.drafts import put, statuses
from tests.stores import marketplace, publish

# Forks a writer for each store, and kills the nth just before its nth change to the disk.
KILLER = """
import os, signal, sys
from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.store import Store
from tests.store.drafts import put

def write(location, fatal):
    seen = 0
    def hook(event, arguments):
        nonlocal seen
        changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "open")
        if changes and (event != "open" or str(arguments[0]).startswith(location)):
            seen += 1
            if seen == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)
    store = Store(location)
    put(store, "new")
    store.prune(StoreSettings(keep_versions=1))

for fatal in range(1, 1000):
    location = f"{sys.argv[1]}/{fatal}"
    put(Store(location), "oldest")
    put(Store(location), "old")
    if not os.fork():
        write(location, fatal)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.mark.slow
def test_a_writer_killed_at_any_step_of_publishing_or_pruning_does_no_harm(tmp_path, request):
    (tmp_path / "stores").mkdir()
    subprocess.run(
        [sys.executable, "-c", KILLER, tmp_path / "stores"],
        cwd=request.config.rootpath,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        check=True,
    )
    states = set()
    for store in map(Store, (tmp_path / "stores").iterdir()):
        states.add((store.fetch().name, *statuses(store)))
        assert all(store.fetch(folder.name) for folder in (store.home / "versions").iterdir())
        put(store, "next")
        assert store.fetch().name == "next"
        assert not (store.home / ".staging").exists()
    assert states == {
        ("old", "oldest", "old"),
        ("old", "oldest", "old", "new"),
        ("new", "oldest", "old", "new"),
        ("new", "old", "new"),
    }


def test_the_lock_of_a_dead_process_is_free(store):
    code = "import sys; from listing2vec.store.store import Store\n"
    code += "with Store(sys.argv[1]).lock(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, store.location], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(StoreError, match="holds the lock"):
            put(store, "v1")
        holder.send_signal(signal.SIGKILL)
    put(store, "v1")
    assert store.current() == "v1"


def test_a_disk_that_fills_at_any_sync_leaves_a_whole_version_served(tmp_path, monkeypatch):
    for fatal in itertools.count():
        store, syncs = Store(tmp_path / str(fatal)), itertools.count()
        put(store, "old")

        def fsync(descriptor, syncs=syncs, fatal=fatal):
            if next(syncs) == fatal:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                put(store, "new")
                break
            except OSError:
                pass
        assert store.fetch().name in ("old", "new")
        assert not [*store.home.glob(".staging"), *store.home.glob(".*.CURRENT")]
        put(store, "next")
    # Four files, their folder, `versions`, then the pointer and its history, each with its folder.
    assert fatal == 10


def test_published_files_can_be_read_by_whoever_can_read_the_manifest(store):
    put(store, "v1")
    assert len({path.stat().st_mode for path in store.fetch().folder.iterdir()}) == 1


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def alter(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [cut, alter, os.unlink])
def test_damage_to_any_file_of_a_real_version_is_named(store, tmp_path, harm):
    market = marketplace(listings=60)
    good = publish(store.location, **market).version
    publish(store.location, **market, lines=[["L0", "L3", "L6"]])
    folder = store.fetch().folder
    files = sorted(path.name for path in folder.iterdir())
    assert {"index.ann", "manifest.json"} <= set(files)
    for name in files:
        shutil.copy(folder / name, tmp_path / "sound")
        harm(folder / name)
        with pytest.raises(DamagedVersion, match=re.escape(name)):
            listing2vec.load(store.location)
        shutil.copy(tmp_path / "sound", folder / name)
    harm(folder / "manifest.json")
    assert store.rollback().version == good
    assert len(listing2vec.load(store.location).similar("L0")) == 12


@pytest.mark.parametrize("pointer", [b"", b"v", b"\xff\x00", b"../v1"])
def test_a_damaged_pointer_is_named_and_rollback_fixes_it(store, pointer):
    put(store, "v1")
    put(store, "v2")
    (store.home / "CURRENT").write_bytes(pointer)
    with pytest.raises(DamagedVersion, match="CURRENT is damaged"):
        store.fetch()
    assert store.rollback().version == store.fetch().name == "v2"


def test_rollback_passes_over_a_damaged_version_and_refuses_a_named_one(store):
    for name in ["v1", "v2", "v3"]:
        put(store, name)
    cut(store.home / "versions/v2/first.bin")
    with pytest.raises(DamagedVersion):
        store.rollback("v2")
    assert store.current() == "v3"
    assert store.rollback().version == "v1"


def test_a_newer_format_is_refused_by_name_and_never_pruned(store, caplog):
    put(store, "future")
    (store.home / "versions/future/manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(StoreError, match=r"store format 99.*Upgrade"):
        store.fetch()
    put(store, "v1")
    put(store, "v2")
    store.prune(StoreSettings(keep_versions=1))
    assert "store format 99" in caplog.text
    assert (store.home / "versions/future").exists()
