"""Spark gives what one machine gives.

All tests share one standalone cluster. Its workers reach the driver's files only through S3.
Where this user may make namespaces, each worker has its own network address and mounts.
"""

import logging
import os
import re
import shutil
import sys
from collections import Counter
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from hypothesis import given, settings

from listing2vec.cluster import open_cluster, tasks
from listing2vec.cluster.session import spark_context
from listing2vec.core.errors import InputError, Listing2VecError, SettingsError
from listing2vec.core.settings import load_settings
from listing2vec.logs import cluster_parts
from listing2vec.logs.catalogue import read_catalogue
from listing2vec.logs.cluster_log import ClusterLog
from listing2vec.logs.events import read_events
from listing2vec.logs.parts import Part
from listing2vec.logs.variants import count_for_groups
from listing2vec.sessions.build import build_sessions
from listing2vec.simulator import simulate
from listing2vec.store.store import Store
from listing2vec.workflow.feature_export import FeatureExport
from listing2vec.workflow.job import Job
from listing2vec.workflow.prepared import prepared
from listing2vec.workflow.run import run
from tests.cluster.network import private_network
from tests.cluster.standalone import BUCKET, QUICK_JVM, serving_s3, standalone_cluster
from tests.features import logs as features
from tests.logs.files import rows_of
from tests.logs.messy import write_messy_log
from tests.sessions.logs import obvious_sessions, random_events, read_sessions, write_log
from tests.workflow.nights import END, QUICK, days_before_end

pytestmark = pytest.mark.slow

WORK = f"{BUCKET}/work"
SPARK = ["sessions.engine=spark", f"sessions.shared_folder={WORK}"]
LIMITS = ["sessions.max_clicks=4", "sessions.max_listing_clicks=2", "sessions.max_visitor_clicks=6"]
COUNTERS = [
    "listing2vec.indexing.counting.RowSums.of",
    "listing2vec.evaluation.surges._places_of",
    "listing2vec.evaluation.input_profile._count_in_blocks",
]


@pytest.fixture(scope="module")
def network():
    with private_network() as network:
        yield network


@pytest.fixture(scope="module")
def s3(network):
    with serving_s3(network.address) as files:
        yield files


@pytest.fixture(scope="module")
def standalone(network, s3, tmp_path_factory):
    with standalone_cluster(network, tmp_path_factory.getbasetemp(), workers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def context(network, standalone):
    options = {
        "spark.driver.extraJavaOptions": QUICK_JVM,
        "spark.executor.extraJavaOptions": QUICK_JVM,
        "spark.executor.memory": "512m",
        "spark.default.parallelism": "2",
        "spark.shuffle.io.retryWait": "0s",  # or each killed executor would be waited for
    }
    words = [f"--conf '{name}={value}'" for name, value in options.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_SUBMIT_ARGS", " ".join([*words, "pyspark-shell"]))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", network.address)
        with spark_context(standalone.master) as context:
            context.range(2).count()  # waits for an executor, so that no test is warned of that
            yield context


@pytest.fixture(autouse=True)
def nothing_is_left(context, s3):
    """The context is the caller's, so it also has to outlive each test."""
    yield
    assert not [name for name in s3.find(BUCKET) if "/work/" in name]


@pytest.fixture
def remote(s3, request):
    """Copies a file or a folder to the test's own place in the bucket, and returns its URL."""

    def upload(path):
        url = f"{BUCKET}/{request.node.originalname}/{path.name}"
        s3.put(str(path), url, recursive=path.is_dir())
        return url

    return upload


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def warnings_of(caplog):
    found = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    caplog.clear()
    return found


def downloaded(log, folder):
    folder.mkdir()
    for part in (part for share in log.shares for part in share):
        log.cluster.shared.copy(part.path.name, folder)
    return log.summary.model_copy(update={"folder": folder})


def test_a_messy_log_gives_the_same_rows_rejects_funnel_and_catalogue(
    tmp_path, remote, monkeypatch, caplog
):
    monkeypatch.setattr(cluster_parts, "BYTES_A_TASK", 20_000)
    monkeypatch.setattr(tasks, "ROWS_A_TASK", 900)
    write_messy_log(tmp_path / "logs")
    events, bookings = remote(tmp_path / "logs"), remote(tmp_path / "bookings.csv")
    rules = ["events.window_days=13.5", "events.columns.group_id=group_id"]
    results, split, run_tasks = [], set(), tasks.Cluster.map

    def noting_pieces(cluster, title, items, task):
        if title == "Reading events":
            tasks_of = Counter(Path(source.url).name for one in items for source in one.sources)
            split.update(name for name, count in tasks_of.items() if count > 1)
        return run_tasks(cluster, title, items, task)

    monkeypatch.setattr(tasks.Cluster, "map", noting_pieces)
    for name, engine in {"duckdb": [], "spark": SPARK}.items():
        given, work, rejects = (
            load_settings(None, rules + engine),
            tmp_path / name,
            tmp_path / "bad",
        )
        with open_cluster(given, work) as cluster:
            log = read_events(
                [events], given, work, bookings=bookings, rejects=rejects, cluster=cluster
            )
            catalogue = read_catalogue(None, given, log)
            count_for_groups(log, catalogue)
            funnel = build_sessions(log, given, work / "sessions")
            log = downloaded(log, work / "log") if cluster else log
        facts = log.model_dump(exclude={"folder"})
        outputs = (
            rows_of(log),
            sorted(rejects.read_text().splitlines()),
            contents(work / "sessions"),
        )
        results.append((facts, funnel, catalogue.to_pylist(), *outputs, warnings_of(caplog)))
    for on_duckdb, on_spark in zip(*results, strict=True):
        assert on_spark == on_duckdb
    reasons = {"duplicate", "cancelled order", "order sent again", "outside the time window"}
    reasons |= {"malformed row", "no listing_id", "unreadable timestamp"}
    assert funnel.rows.dropped.keys() >= reasons
    assert 'c.parquet",591,' in rejects.read_text()
    assert 'z.csv",592,' in rejects.read_text()
    assert split >= {"c.parquet", "d", "z.csv"}
    assert len({row["listing_id"] for row in rows_of(log)}) <= 21  # one for each group
    assert sum(row["user_id"] is None for row in rows_of(log)) < 0.2 * funnel.rows.kept


def test_random_logs_give_the_obvious_sessions(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "ROWS_A_TASK", 1500)
    # A job takes a second, so the examples run as one log, each with visitors of its own.
    examples = []
    settings(max_examples=150)(given(random_events())(lambda log: examples.append(log)))()
    events = [
        row
        | {"visitor": f"{row['visitor']}{n}", "user_id": row["user_id"] and f"{row['visitor']}{n}"}
        for n, log in enumerate(examples)
        for row in log
    ]
    log = write_log(events, tmp_path / "log")
    expected = build_sessions(log, load_settings(None, LIMITS), tmp_path / "duckdb")
    with open_cluster(load_settings(None, LIMITS + SPARK), tmp_path) as cluster:
        parts = [Part.write(pq.read_table(path), path) for path in sorted(log.folder.iterdir())]
        for part in parts:
            cluster.shared.put(part.path, part.path.name)
        shared = ClusterLog(**dict(log), cluster=cluster, shares=[[part] for part in parts])
        funnel = build_sessions(shared, cluster.settings, tmp_path / "spark")
    assert funnel == expected
    assert contents(tmp_path / "spark") == contents(tmp_path / "duckdb")
    assert read_sessions(tmp_path / "spark") == obvious_sessions(events, 4, 2, 6)
    assert (len(funnel.sessions.clicks_dropped), len(funnel.sessions.bookings_lost)) == (6, 4)
    assert funnel.sessions.late_bookings


@pytest.fixture
def kill_in(monkeypatch):
    """Kills a worker and its executor in each of the named jobs, once a task has written files."""
    waiting, results = set(), tasks.Cluster._results

    def results_despite_a_kill(cluster, title, rdd):
        if title not in waiting:
            return results(cluster, title, rdd)
        waiting.remove(title)
        marker, shared = f"killed-{len(waiting)}", cluster.shared

        def kill_once(index, outcomes):
            outcomes = list(outcomes)
            if index == 0 and not shared.has(marker):
                parents = psutil.Process().parents()
                executor, daemon = [one for one in parents if one.name() == "java"][:2]
                assert "org.apache.spark.deploy.worker.Worker" in daemon.cmdline()
                Path(marker).touch()
                shared.put(Path(marker), marker)
                daemon.kill()
                executor.kill()
                os._exit(1)
            return outcomes

        found = results(cluster, title, rdd.mapPartitionsWithIndex(kill_once))
        assert shared.has(marker)
        return found

    monkeypatch.setattr(tasks.Cluster, "_results", results_despite_a_kill)
    yield lambda *titles: waiting.update(titles)
    assert not waiting


def with_a_surge(events, listings):
    """The events, and 300 new visitors who each click the first listing and then another."""
    pairs = [(f"new-{n}", listings[0], listings[1 + n % 50]) for n in range(300)]
    rows = [
        {"user_id": user, "listing_id": listing, "event": "click"}
        | {"timestamp": days_before_end(0.5) + timedelta(minutes=n + turn)}
        for n, (user, *clicked) in enumerate(pairs)
        for turn, listing in enumerate(clicked)
    ]
    return pa.concat_tables([events, pa.Table.from_pylist(rows, events.schema)])


def test_a_night_that_loses_a_worker_in_each_stage_makes_the_same_version(
    tmp_path, remote, kill_in, monkeypatch
):
    monkeypatch.setattr(tasks, "ROWS_A_TASK", 6000)
    files = simulate(tmp_path / "input", listings=200, events=12_000, markets=2, days=10, end=END)
    # Listings that the catalogue lacks have rows only if they are clicked often enough.
    catalogue = pd.read_csv(files.listings, dtype=str)[:150]
    catalogue.to_csv(files.listings, index=False)
    quick = [*QUICK, "train.min_count=5", "features.min_bookings=5"]
    listings = {"listings": str(files.listings), "force": True}
    run(
        Job(store=str(tmp_path / "duckdb"), events=[str(files.events)], overrides=quick, **listings)
    )
    shutil.copytree(tmp_path / "duckdb", tmp_path / "spark")

    (tmp_path / "logs").mkdir()
    shutil.copy(files.events, tmp_path / "logs/again.parquet")
    events = with_a_surge(pq.read_table(files.events), list(catalogue["listing_id"]))
    pq.write_table(events, tmp_path / "logs/a.parquet")
    inputs = {"events": [remote(tmp_path / "logs")], **listings}
    quick += ["live.replay_events=3000", "live.max_lists=150"]
    kill_in("Reading events", "Finding duplicates", "Applying the session rules")
    kill_in("Ordering sessions", "Counting sessions by day", "Counting co-visits")
    versions = []
    for name, engine in {"duckdb": [], "spark": SPARK}.items():
        # These make the passes over all sessions. Executors import them anew, and so keep them.
        for counter in COUNTERS if engine else ():
            monkeypatch.setattr(counter, lambda *_: pytest.fail("The driver counted."))
        run(Job(store=str(tmp_path / name), overrides=quick + engine, **inputs))
        versions.append(Store(tmp_path / name).fetch())
    on_duckdb, on_spark = (one.manifest for one in versions)
    assert on_spark.funnel == on_duckdb.funnel
    assert on_spark.funnel.rows.dropped == {"duplicate": 12_000}
    assert on_spark.metrics == on_duckdb.metrics is not None
    assert on_spark.live == on_duckdb.live is not None
    assert on_spark.profile == on_duckdb.profile
    assert sum(day.sessions for day in on_spark.profile.days) > 1000
    assert on_spark.drift == on_duckdb.drift
    assert [surge.listing_id for surge in on_spark.drift.surges] == [catalogue["listing_id"][0]]
    assert pq.read_metadata(versions[1].folder / "too_rare.parquet").num_rows
    expected, found = (contents(one.folder) for one in versions)
    assert found.keys() == expected.keys()
    assert any("type" in name for name in found)
    differing = {name for name in expected if found[name] != expected[name]}
    # The other files say when the run was, and how long it took.
    assert not [name for name in differing if not re.search("manifest|report|_summary", name)]


def test_an_export_that_loses_a_worker_gives_the_same_features(
    tmp_path, remote, kill_in, monkeypatch, caplog
):
    monkeypatch.setattr(tasks, "ROWS_A_TASK", 1000)
    store = f"{BUCKET}/store"
    features.add_version(store, 100)
    features.add_version(store, 8 * features.DAY, seed=1)
    log = [
        row | {"user_id": row["user_id"] and f"{row['user_id']}-{n}", "session_id": f"é{n}"}
        for n in range(6)
        for row in features.random_log(n)
    ]
    events = remote(Path(features.write(log, tmp_path)))
    pd.DataFrame(log[:200])[["user_id", "timestamp", "listing_id"]].dropna().to_csv(
        candidates := tmp_path / "candidates.csv", index=False
    )
    kill_in("Computing features")
    results = []
    for engine in ([], SPARK):
        caplog.clear()
        export = FeatureExport([events], store, load_settings(None, engine), attributes=True)
        outs = [str(tmp_path / name) for name in ("searches.parquet", "candidates.parquet")]
        coverage = export.searches(outs[0]), export.candidates(str(candidates), outs[1])
        tables = [pq.read_table(out).to_pylist() for out in outs]
        results.append((*tables, [one.lines() for one in coverage], warnings_of(caplog)))
    for on_duckdb, on_spark in zip(*results, strict=True):
        assert on_spark == on_duckdb
    assert sum(row["emb_click_sim"] is not None for row in results[0][0]) > 100
    assert "have null features" in results[0][-1][0]


def test_one_visitor_with_millions_of_events_fits_an_executor(tmp_path, remote, caplog):
    size, rng = 2_000_000, np.random.default_rng(0)
    turn, listings = np.arange(size), pa.array([*features.LISTINGS, *map(str, range(490))])
    is_search = turn % 50 == 19
    offsets = 10 * np.append(0, np.cumsum(is_search)).astype(np.int32)
    events = {
        "user_id": np.where(turn % 1000 < 10, turn // 1000 + 1, 0) + 1,
        "timestamp": features.START + 1000 + turn,
        "listing_id": listings.take(rng.integers(0, 500, size)),
        "impressions": pa.ListArray.from_arrays(
            offsets, listings.take(rng.integers(0, 10, offsets[-1])), mask=pa.array(~is_search)
        ),
    }
    pq.write_table(pa.table(events), tmp_path / "events.parquet", row_group_size=size // 2)
    events = [remote(tmp_path / "events.parquet")]
    small = load_settings(None, [*SPARK, "sessions.memory_limit=300MB"])
    with prepared(events, None, small) as found:
        counts = found.funnel.sessions
    assert counts.sessions == size // 1000
    assert counts.clicks + sum(counts.clicks_dropped.values()) == size
    assert counts.clicks_dropped["in a bot's session of over 500 clicks"] > 0.98 * size

    features.add_version(store := f"{BUCKET}/busy-store", 0)
    FeatureExport(events, store, small).searches(out := str(tmp_path / "features.parquet"))
    searches = pq.read_table(out, columns=["timestamp"])["timestamp"].unique()
    assert len(searches) > 0.99 * is_search.sum()  # A repeated list is not another search.
    assert "A visitor has over 400,000 events" in caplog.text
    children = (one.as_dict(["pid", "cmdline"]) for one in psutil.Process().children(True))
    workers = [one["pid"] for one in children if "pyspark.daemon" in (one["cmdline"] or ())]
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in workers)
    peak = max(map(int, re.findall(r"VmHWM:\s*(\d+) kB", statuses)))
    assert 200_000 < peak < 1_800_000  # Held whole, this visitor's features take 2.5 GB.


def test_workers_are_not_on_the_network_stack_of_the_driver(network, context):
    if network.hub is None:
        pytest.skip("this user may not make network namespaces, so all processes use loopback")
    theirs = context.range(2).map(lambda _: str(Path("/proc/self/ns/net").readlink())).collect()
    assert str(Path("/proc/self/ns/net").readlink()) not in theirs


def test_the_driver_reads_what_executors_cannot_reach(standalone, tmp_path, caplog):
    if not standalone.isolated:
        pytest.skip("this user may not make mount namespaces, so workers see the driver's files")
    (path := tmp_path / "events.csv").write_text("user_id,timestamp,listing_id\nu,1,A\nu,2,B\n")
    with open_cluster(given := load_settings(None, SPARK), tmp_path) as cluster:
        log = read_events([str(path)], given, tmp_path, cluster=cluster)
        assert [row["listing_id"] for row in rows_of(downloaded(log, tmp_path / "log"))] == [
            "A",
            "B",
        ]
    assert "The driver reads the events itself" in caplog.text
    with (
        pytest.raises(SettingsError, match=r"An executor cannot use .* s3:// URL"),
        open_cluster(load_settings(None, SPARK[:1]), tmp_path),
    ):
        pass


def test_bad_input_gives_the_error_of_one_machine(tmp_path, remote):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.csv").write_text("user_id,timestamp,listing_id\nu,1,A\nu,2,B\n")
    (tmp_path / "logs/b.csv").write_text("user_id,timestamp,colour\nu,1,red\nu,2,blue\n")
    events, messages = remote(tmp_path / "logs"), []
    for engine in ([], SPARK):
        with (
            pytest.raises(InputError, match=r"b\.csv") as raised,
            prepared([events], None, load_settings(None, engine)),
        ):
            pass
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_failed_task_is_named_without_a_traceback(context, tmp_path):
    with pytest.raises(Listing2VecError, match="Spark failed: ZeroDivisionError") as raised:  # noqa: SIM117
        with open_cluster(load_settings(None, SPARK), tmp_path) as cluster:
            cluster.map("Dividing", [0], lambda worker, number: 1 / number)
    assert "Traceback" not in str(raised.value)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("python", "have no Python at /no/python. Set PYSPARK_PYTHON"),
        ("version", r"run Python 3\.\d+\. Set PYSPARK_PYTHON"),
        ("package", "lacks the package absent-package"),
        ("release", r"has listing2vec \S+, and the driver has 0\.0"),
        ("credentials", "An executor cannot use s3://bucket/work: .* AWS variables"),
    ],
)
def test_what_executors_lack_is_named_before_any_input_is_read(
    context, monkeypatch, fault, message
):
    if fault == "python":
        monkeypatch.setattr(context, "pythonExec", "/no/python")
    elif fault == "version":
        monkeypatch.setattr(context, "pythonVer", "3.1")
    elif fault == "credentials":
        monkeypatch.setitem(context.environment, "AWS_SECRET_ACCESS_KEY", "wrong")
    else:
        monkeypatch.setattr("listing2vec.cluster.checks.version", lambda name: "0.0")
        if fault == "package":
            monkeypatch.setattr("listing2vec.cluster.checks._SAME_VERSION", ["absent-package"])
    with (
        pytest.raises(SettingsError, match=message),
        prepared(["no-such-input"], None, load_settings(None, SPARK)),
    ):
        pass


def test_executors_need_the_drivers_deltalake_only_for_a_delta_table(tmp_path, remote, monkeypatch):
    write_deltalake(tmp_path / "table", pa.table({"user_id": ["u"]}))
    monkeypatch.setattr(
        "listing2vec.cluster.checks.version",
        lambda name: "0.0" if name == "deltalake" else version(name),
    )
    with (
        open_cluster(given := load_settings(None, SPARK), tmp_path) as cluster,
        pytest.raises(SettingsError, match=r"An executor has deltalake \S+, and the driver has 0"),
    ):
        read_events([remote(tmp_path / "table")], given, tmp_path, cluster=cluster)
