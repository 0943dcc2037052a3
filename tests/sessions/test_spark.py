"""Spark gives what DuckDB gives. The slow tests share one cluster of two executor processes."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings

from listing2vec.core.errors import Listing2VecError, SettingsError
from listing2vec.core.settings import load_settings
from listing2vec.logs.events import read_events
from listing2vec.sessions.build import build_sessions
from listing2vec.sessions.engines.spark import spark_engine, spark_session
from listing2vec.simulator import simulate
from tests.sessions.logs import event, obvious_sessions, random_events, read_sessions, write_log

SPARK = "sessions.engine=spark"
LIMITS = ["sessions.max_clicks=4", "sessions.max_listing_clicks=2", "sessions.max_visitor_clicks=6"]
QUICK_JVM = "'-XX:TieredStopAtLevel=1 -XX:+UseSerialGC'"


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        # Several small partitions, so that visitors and shards really are spread over executors.
        patch.setenv(
            "PYSPARK_SUBMIT_ARGS",
            "--conf spark.sql.shuffle.partitions=3 --conf spark.sql.adaptive.enabled=false "
            "--conf spark.sql.execution.arrow.maxRecordsPerBatch=100 "
            "--conf spark.sql.files.maxRecordsPerFile=1000 "
            f"--driver-java-options {QUICK_JVM} --conf spark.executor.extraJavaOptions={QUICK_JVM} "
            "--conf spark.scheduler.minRegisteredResourcesRatio=1 --conf spark.cores.max=2 "
            "--conf spark.scheduler.maxRegisteredResourcesWaitingTime=300s pyspark-shell",
        )
        with spark_session("local-cluster[2,1,1024]") as spark:
            yield spark


def build_on_both(log, folder, *overrides):
    """Build with each engine, and hold every count and every stored byte equal."""
    on_duckdb = build_sessions(log, load_settings(None, overrides), folder / "duckdb")
    on_spark = build_sessions(log, load_settings(None, [*overrides, SPARK]), folder / "spark")
    assert on_spark == on_duckdb
    assert _files(folder / "spark") == _files(folder / "duckdb")
    return on_spark


def _files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_tasks_run_in_the_folders_of_two_executors(cluster):
    tasks = cluster.sparkContext.range(4, numSlices=4)
    assert len(set(tasks.map(lambda _: os.path.realpath(".")).collect())) == 2


@pytest.mark.slow
def test_random_logs_with_ties_gaps_bookings_and_duplicates(cluster, tmp_path):
    # A Spark job takes seconds, so the examples run as one log, each with visitors of its own.
    examples = []
    settings(max_examples=150)(given(random_events())(lambda log: examples.append(log)))()
    events = [
        row
        | {"visitor": f"{row['visitor']}{n}", "user_id": row["user_id"] and f"{row['visitor']}{n}"}
        for n, log in enumerate(examples)
        for row in log
    ]
    log = write_log(events, tmp_path / "it's [1]" / "log")
    counts = build_on_both(log, tmp_path / "it's [1]", *LIMITS).sessions
    assert read_sessions(tmp_path / "it's [1]" / "spark") == obvious_sessions(events, 4, 2, 6)
    assert (len(counts.clicks_dropped), len(counts.bookings_lost)) == (6, 4)
    assert counts.late_bookings


@pytest.mark.slow
def test_a_log_delivered_twice_through_a_shared_folder(cluster, tmp_path):
    files = simulate(tmp_path, listings=300, events=30_000)
    again = shutil.copy(files.events, tmp_path / "again.parquet")
    log = read_events([files.events, again], load_settings(), tmp_path / "work")
    (tmp_path / "shared").mkdir()
    funnel = build_on_both(log, tmp_path, f"sessions.shared_folder={tmp_path / 'shared'}")
    assert funnel.rows.dropped == {"duplicate": 30_000}
    assert funnel.sessions.bookings > 100
    assert not any((tmp_path / "shared").iterdir())


@pytest.mark.slow
def test_a_callers_session_on_another_thread_is_left_running_and_its_settings_hold(cluster):
    def setting():
        with spark_session("local[1]") as spark:
            return spark.conf.get("spark.sql.shuffle.partitions")

    callers = type(cluster).builder.getOrCreate()
    callers.conf.set("spark.sql.shuffle.partitions", "2")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(setting).result() == "2"
    callers.conf.set("spark.sql.shuffle.partitions", "3")
    assert callers.range(3).count() == 3


@pytest.mark.slow
def test_executors_of_another_user_can_read_the_log_and_write_results(cluster, tmp_path):
    log = write_log([event("A", 0)], tmp_path / "log")
    log.folder.chmod(0o700)
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o770)
    settings = load_settings(None, [SPARK, f"sessions.shared_folder={shared}"])
    with spark_engine(log, settings, tmp_path) as engine:
        engine.keep("copy", "SELECT * FROM events")
        modes = [path.stat().st_mode & 0o777 for path in (engine.folder, *engine.folder.iterdir())]
    assert sorted(modes) == [0o755, 0o770, 0o777]


@pytest.mark.slow
def test_a_failed_job_gives_a_message(cluster, tmp_path):
    log = write_log([event("A", 0), event("B", 1)], tmp_path / "log")
    shutil.rmtree(log.folder)
    with pytest.raises(Listing2VecError, match=r"(?s)Spark failed.*sessions.shared_folder"):
        build_sessions(log, load_settings(None, [SPARK]), tmp_path / "out")


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    log = write_log([event("A", 0)], tmp_path / "log")
    with pytest.raises(SettingsError, match=r"pip install 'listing2vec\[spark\]'"):
        build_sessions(log, load_settings(None, [SPARK]), tmp_path / "out")


def test_a_missing_java_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    log = write_log([event("A", 0)], tmp_path / "log")
    with pytest.raises(SettingsError, match="Install Java 17"):
        build_sessions(log, load_settings(None, [SPARK]), tmp_path / "out")
