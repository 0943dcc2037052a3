"""A clean log that lies in a cluster's shared folder, and SQL that executors run over it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, InstanceOf

from listing2vec.cluster.tasks import Cluster, Routed, Worker
from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints
from listing2vec.core.events import EventLog
from listing2vec.core.settings import Settings
from listing2vec.logs.database import Database, connect, parquet_scan
from listing2vec.logs.parts import Part, read_part

R = TypeVar("R")

ROWS = "rows"
"""The usual name of the table that a shuffle delivers."""
SAMPLED_A_BUCKET = 500
"""How many events are sampled for each bucket, to choose ranges of about equal size."""
_BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class Selection:
    """One task's work: SQL over some files of the shared folder, which it calls `files`."""

    files: Sequence[str]
    query: str
    key: str = ""
    """In a shuffle, the SQL expression whose equal values meet in one bucket."""
    name: str = ROWS
    """In a shuffle, the table that the rows become."""


@dataclass(frozen=True)
class Ranges:
    """Buckets that each hold a range of the key, so that they are in order."""

    cuts: NDArray[Any]
    """The least key of each bucket but the first."""

    @classmethod
    def from_sample(cls, keys: Iterable[Any], buckets: int) -> "Ranges":
        """Return up to so many ranges, each with about as many of the sampled keys."""
        ordered = sorted(keys)
        cuts = {ordered[len(ordered) * n // buckets] for n in range(1, buckets) if ordered}
        return cls(pa.array(sorted(cuts)).to_numpy(zero_copy_only=False))

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def of(self, keys: pa.ChunkedArray) -> Ints:
        """Return the bucket of each key."""
        if not pa.types.is_string(keys.type):
            return np.searchsorted(self.cuts, keys.to_numpy(), "right")
        distinct = pc.unique(keys)
        buckets = np.searchsorted(self.cuts, distinct.to_numpy(zero_copy_only=False), "right")
        return np.asarray(buckets[pc.index_in(keys, distinct).to_numpy()])


class ClusterLog(EventLog):
    """Its `folder` is empty. Its files can be read only while the cluster is open."""

    cluster: InstanceOf[Cluster] = Field(exclude=True)
    shares: list[list[InstanceOf[Part]]] = Field(exclude=True)
    """The parts, in groups that suit one task. A part's path is its name in the shared folder."""
    session_files: dict[str, int] = Field({}, exclude=True)
    """Once its sessions are built: their files in order, and how many sessions each has."""

    @property
    def summary(self) -> EventLog:
        """The same facts without the cluster, which a task or a journal can hold."""
        return EventLog.model_validate(self.model_dump())

    def selections(
        self, query: str, key: str = "", since: datetime | None = None
    ) -> list[Selection]:
        """Return the query for each share, without the parts that end before `since`."""
        shares = (
            [part.path.name for part in share if since is None or part.last >= since]
            for share in self.shares
        )
        return [Selection(files, query, key) for files in shares if files]


@contextmanager
def local_database(worker: Worker, **views: Path) -> Iterator[Database]:
    """Yield a database that has each of these folders of Parquet as a view."""
    with connect(worker.settings, worker.scratch) as database:
        for name, folder in views.items():
            database.execute(f"CREATE VIEW {name} AS FROM {parquet_scan(folder)}")
        yield database


def tables_of(database: Database, query: str) -> Iterator[pa.Table]:
    """Yield a query's result in pieces. An empty result is one piece, which gives its schema."""
    reader = database.sql(query).to_arrow_reader(_BATCH_ROWS)
    tables = map(pa.table, reader)
    yield next(tables, reader.schema.empty_table())
    yield from tables


def selected(worker: Worker, selection: Selection) -> Iterator[pa.Table]:
    """Yield the selection's rows in pieces."""
    with local_database(worker, files=worker.fetch(selection.files)) as database:
        yield from tables_of(database, selection.query)


def save_selected(worker: Worker, selection: Selection) -> str:
    """Save the selection's rows in the shared folder, and return the file's name."""
    return worker.write(selected(worker, selection))


def regroup(
    cluster: Cluster,
    title: str,
    selections: Sequence[Selection],
    buckets: int | Ranges,
    task: Callable[[Worker, int], R],
) -> list[R]:
    """Shuffle the selected rows by their keys, and run a task on each bucket.

    Keys are hashed among a number of buckets, or else compared with ranges.
    """
    count = len(buckets) if isinstance(buckets, Ranges) else buckets
    return cluster.shuffle(title, selections, partial(_route, buckets), count, task)


def _route(buckets: int | Ranges, worker: Worker, selection: Selection) -> Iterator[Routed]:
    key = selection.key if isinstance(buckets, Ranges) else f"hash({selection.key}) % {buckets}"
    keyed = replace(selection, query=f"SELECT *, {key} FROM ({selection.query})")
    for table in selected(worker, keyed):
        rows, keys = table.remove_column(table.num_columns - 1), table.columns[-1]
        targets = buckets.of(keys) if isinstance(buckets, Ranges) else keys.to_numpy()
        yield Routed(selection.name, rows, targets.astype(np.int64))


def collect_by_listing(
    cluster: Cluster, title: str, selections: Sequence[Selection], buckets: int, query: str
) -> pa.Table:
    """Run a query that gives one row for each listing of `rows`, and return them in order of id."""
    keyed = [replace(selection, key=c.LISTING_ID) for selection in selections]
    files = regroup(cluster, title, keyed, buckets, partial(_save_answer, query))
    with cluster.driver() as driver:
        ordered = Selection(files, f"FROM files ORDER BY {c.LISTING_ID}")
        return pa.concat_tables(selected(driver, ordered)).combine_chunks()


def _save_answer(query: str, worker: Worker, bucket: int) -> str:
    with local_database(worker, rows=worker.scratch / ROWS) as database:
        return worker.write(tables_of(database, query))


def query_by_listing(log: EventLog, settings: Settings, rows: str, query: str) -> pa.Table:
    """Return one row for each listing in order of id, wherever the log is.

    Args:
        log: A log on this machine, or on a cluster.
        settings: Give DuckDB's memory limit.
        rows: SQL that selects what is needed from the log, which it calls `files`.
        query: SQL that makes one row of each listing's `rows`.
    """
    if isinstance(log, ClusterLog):
        title, selections = "Summing up each listing's events", log.selections(rows)
        return collect_by_listing(log.cluster, title, selections, len(selections), query)
    with connect(settings, log.folder.parent) as database:
        database.execute(f"""
            CREATE VIEW files AS FROM {parquet_scan(log.folder)};
            CREATE VIEW rows AS {rows}
        """)
        return database.sql(f"FROM ({query}) ORDER BY {c.LISTING_ID}").to_arrow_table()


def rewrite_parts(log: EventLog, change: Callable[[pa.Table], pa.Table]) -> None:
    """Replace each part of the log with what `change` makes of it, wherever the log is."""
    if isinstance(log, ClusterLog):
        log.shares[:] = log.cluster.map("Rewriting the log", log.shares, partial(_rewrite, change))
    else:
        for path in log.folder.glob("*.parquet"):
            Part.write(change(read_part(path)), path)


def _rewrite(
    change: Callable[[pa.Table], pa.Table], worker: Worker, parts: list[Part]
) -> list[Part]:
    rewritten = []
    for part in parts:
        events = change(read_part(worker.shared.get(part.path.name, worker.scratch)))
        rewritten.append(shared_part(worker, Part.write(events, worker.scratch / "rewritten")))
    return rewritten


def shared_part(worker: Worker, part: Part) -> Part:
    """Move a part's local file to the shared folder."""
    return replace(part, path=Path(worker.shared.put(part.path)))
