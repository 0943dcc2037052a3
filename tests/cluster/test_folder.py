"""The shared folder is removed however a run ends, and the driver's own needs are checked first."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from listing2vec.cluster.folder import shared_folder
from listing2vec.core.errors import SettingsError
from listing2vec.core.settings import load_settings
from listing2vec.workflow.prepared import prepared
from tests.store.bucket import serving_bucket

HOLDER = """
import sys, pathlib
from listing2vec.cluster.folder import shared_folder
with shared_folder(sys.argv[1]) as shared:
    (file := pathlib.Path(sys.argv[2])).write_text("a visitor's id")
    print(shared.put(file), flush=True)
    sys.stdin.read()
"""

DRIVER = """
import pathlib, sys, time
from listing2vec.cluster import open_cluster
from listing2vec.core.settings import load_settings

def hold(worker, name):
    for file in (name, "moved"):
        (worker.scratch / file).write_text("a visitor's id")
    worker.shared.put(worker.scratch / "moved", f"{name}-shared")
    if name == "executor":
        time.sleep(600)

given = ["sessions.engine=spark", "sessions.master=local[1]", "sessions.shared_folder=shared"]
with open_cluster(load_settings(None, given), pathlib.Path("work")) as cluster:
    with cluster.driver() as driver:
        hold(driver, "driver")
        cluster.map("Holding", ["executor"], hold)
"""


def eventually(condition):
    deadline = time.monotonic() + 180
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def open_missing_input(*overrides):
    with prepared(["missing"], None, load_settings(None, ["sessions.engine=spark", *overrides])):
        pass


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_the_folder_is_removed_after_sigkill(tmp_path, place):
    (tmp_path / "shared").mkdir()
    with serving_bucket(tmp_path / "cache") as bucket:
        parent = bucket.url if place == "bucket" else str(tmp_path / "shared")

        def files():
            return bucket.files.find(parent) if place == "bucket" else [*Path(parent).rglob("*")]

        command = [sys.executable, "-c", HOLDER, parent, tmp_path / "file"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline().decode().strip() in str(files())
            process.send_signal(signal.SIGKILL)
            process.wait()
        assert eventually(lambda: not files())


@pytest.mark.slow
def test_a_killed_driver_leaves_no_file_of_its_own_or_of_a_task(tmp_path):
    def names():
        return {name for _, _, files in os.walk(tmp_path) for name in files}

    (tmp_path / "shared").mkdir()
    variables = os.environ | {"SPARK_LOCAL_DIRS": str(tmp_path / "spark")}
    with subprocess.Popen([sys.executable, "-c", DRIVER], cwd=tmp_path, env=variables) as driver:
        eventually(lambda: "executor-shared" in names() or driver.poll() is not None)
        held = names()
        driver.kill()
    assert held >= {"driver", "driver-shared", "executor", "executor-shared"}
    assert eventually(lambda: not names())


def test_only_old_folders_of_ours_are_taken_for_abandoned(tmp_path):
    names = [f"listing2vec-{year}0101-000000-{'a' * 32}" for year in (2020, 2999)]
    for name in (*names, "listing2vec-20200101-notes"):
        (tmp_path / name).mkdir()
    with shared_folder(str(tmp_path)):
        pass
    assert {path.name for path in tmp_path.iterdir()} == {names[1], "listing2vec-20200101-notes"}


def test_executors_of_the_folders_group_can_use_it_and_others_cannot(tmp_path):
    (parent := tmp_path / "shared").mkdir()
    parent.chmod(0o770)
    (tmp_path / "file").touch(0o600)
    with shared_folder(str(parent)) as shared:
        file = Path(shared.location, shared.put(tmp_path / "file"))
        assert [path.stat().st_mode & 0o777 for path in (file.parent, file)] == [0o770, 0o644]


def test_a_folder_that_the_driver_cannot_write_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("listing2vec.cluster.check_driver", lambda: None)
    with pytest.raises(SettingsError, match="Name a folder that is mounted"):
        open_missing_input(f"sessions.shared_folder={tmp_path / 'missing'}")
    with serving_bucket(tmp_path / "cache") as bucket:
        bucket.denies = lambda method, path: True
        with pytest.raises(SettingsError, match="this machine's AWS credentials"):
            open_missing_input(f"sessions.shared_folder={bucket.url}/work")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(SettingsError, match=r"pip install 'listing2vec\[spark\]'"):
        open_missing_input()


def test_a_missing_java_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SettingsError, match="Install Java 17"):
        open_missing_input()
