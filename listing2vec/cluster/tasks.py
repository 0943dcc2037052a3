"""Spark's two services here: a task for each item, and a task for each bucket of shuffled rows."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.cluster.folder import SharedFolder
from listing2vec.core.arrays import Ints
from listing2vec.core.errors import Listing2VecError
from listing2vec.core.faults import is_transient
from listing2vec.core.progress import progress
from listing2vec.core.settings import Settings

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

ROWS_A_TASK = 4_000_000
"""A larger log gets more tasks, so that a task's memory and disk do not grow with the log."""
_ROWS_A_ROW_GROUP = 1 << 17
_BYTES_A_PIECE, _MOST_BYTES_WAITING = 128 << 10, 128 << 20


@dataclass(frozen=True)
class Worker:
    """What a task works with. Its `scratch` is a local folder that is removed when it ends."""

    shared: SharedFolder
    settings: Settings
    scratch: Path

    def fetch(self, names: Iterable[str]) -> Path:
        """Return a new local folder with these files of the shared folder."""
        folder = Path(mkdtemp(dir=self.scratch))
        for name in names:
            self.shared.get(name, folder)
        return folder

    def read(self, name: str) -> Iterator[pa.Table]:
        """Yield the row groups of a file in the shared folder, or else one empty table."""
        path = self.fetch([name]) / name
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield from map(file.read_row_group, range(file.num_row_groups))
            if not file.num_row_groups:
                yield file.schema_arrow.empty_table()
        path.unlink()

    def write(self, tables: Iterable[pa.Table]) -> str:
        """Save one or more tables as a file in the shared folder, and return its name."""
        path = self.scratch / uuid4().hex
        with ExitStack() as stack:
            file = None
            for table in tables:
                file = file or stack.enter_context(_writer(path, table.schema))
                file.write_table(table)
        return self.shared.put(path)

    def read_arrays(self, name: str) -> dict[str, Any]:
        """Return the arrays that `write_arrays` saved, by their names."""
        path = self.fetch([name]) / name
        with np.load(path) as file:
            arrays = dict(file)
        path.unlink()
        return arrays

    def write_arrays(self, **arrays: Any) -> str:
        """Save NumPy arrays as a file in the shared folder, and return its name."""
        path = self.scratch / f"{uuid4().hex}.npz"
        np.savez(path, **arrays)
        return self.shared.put(path, path.name)


class Routed(NamedTuple):
    """Rows on their way through a shuffle."""

    name: str
    """The table that they belong to. One shuffle can carry several."""
    rows: pa.Table
    buckets: Ints
    """The bucket of each row."""


@dataclass(frozen=True)
class Cluster:
    """Runs tasks on executors. A task's result must be small, so large ones go to files."""

    context: "SparkContext"
    shared: SharedFolder
    settings: Settings
    work: Path
    """A folder on the driver."""

    @property
    def slots(self) -> int:
        """How many tasks the cluster runs at once."""
        return int(self.context.defaultParallelism)

    def tasks_for(self, rows: int) -> int:
        """Return among how many tasks to share these rows."""
        return max(self.slots, -(-rows // ROWS_A_TASK))

    @contextmanager
    def driver(self) -> Iterator[Worker]:
        """Yield a worker for the driver's own part of a job."""
        with TemporaryDirectory(prefix="driver-", dir=self.work) as scratch:
            yield Worker(self.shared, self.settings, Path(scratch).resolve())

    def map(self, title: str, items: Sequence[T], task: Callable[[Worker, T], R]) -> list[R]:
        """Run a task for each item, and return their results in order."""
        if not items:
            return []
        job = _Job(self.shared, self.settings, uuid4().hex)
        tasks = self.context.parallelize(items, len(items))
        return self._results(title, tasks.map(partial(job.run, task)))

    def shuffle(
        self,
        title: str,
        items: Sequence[T],
        route: Callable[[Worker, T], Iterable[Routed]],
        buckets: int,
        task: Callable[[Worker, int], R],
    ) -> list[R]:
        """Send the rows that `route` yields for the items to their buckets, and run a task on each.

        A task gets its bucket's number. Each table that `route` named, even with no rows, is then
        a folder of Parquet under that name in the worker's scratch folder.
        """
        job = _Job(self.shared, self.settings, uuid4().hex)
        pieces = self.context.parallelize(items, len(items)).flatMap(
            partial(job.send, route, buckets)
        )
        received = pieces.partitionBy(buckets, int).values()
        return self._results(title, received.mapPartitionsWithIndex(partial(job.receive, task)))

    def _results(self, title: str, tasks: "RDD[_Outcome]") -> list[Any]:
        with progress(title):
            outcomes = tasks.collect()
        for message in dict.fromkeys(text for outcome in outcomes for text in outcome.warnings):
            logger.warning("%s", message)
        for error in filter(None, (outcome.error for outcome in outcomes)):
            raise error
        return [outcome.result for outcome in outcomes]


class _Outcome(NamedTuple):
    result: Any
    error: Listing2VecError | None
    warnings: list[str]


@dataclass(frozen=True)
class _Job:
    """The executors' side of one job."""

    shared: SharedFolder
    settings: Settings
    failure_marker: str
    """A file of this name tells the remaining tasks that their results are not needed."""

    def run(self, task: Callable[[Worker, T], Any], item: T) -> _Outcome:
        """Return a user's mistake as a result, since Spark would repeat the task in vain."""
        if self.shared.has(self.failure_marker):
            return _Outcome(None, None, [])
        with self._worker() as worker, _warnings() as warnings:
            try:
                return _Outcome(task(worker, item), None, warnings)
            except Listing2VecError as error:
                if is_transient(error):
                    raise
                (worker.scratch / self.failure_marker).touch()
                self.shared.put(worker.scratch / self.failure_marker, self.failure_marker)
                return _Outcome(None, error, warnings)

    def send(
        self, route: Callable[[Worker, T], Iterable[Routed]], buckets: int, item: T
    ) -> Iterator[tuple[int, tuple[str, bytes]]]:
        """Yield each bucket's rows in Arrow's format, which Spark moves as opaque bytes."""
        announced, size = set(), min(buckets * _BYTES_A_PIECE, _MOST_BYTES_WAITING)
        with self._worker() as worker:
            for name, rows, targets in _gathered(route(worker, item), size):
                ordered = rows.take(np.argsort(targets, kind="stable"))
                ends = np.bincount(targets, minlength=buckets).cumsum().tolist()
                for bucket, (start, end) in enumerate(pairwise([0, *ends])):
                    if start < end or name not in announced:
                        yield bucket, (name, _serialized(ordered[start:end]))
                announced.add(name)

    def receive(
        self, task: Callable[[Worker, int], Any], bucket: int, pieces: Iterable[tuple[str, bytes]]
    ) -> list[_Outcome]:
        def with_rows(worker: Worker, bucket: int) -> Any:
            _spool(pieces, worker.scratch)
            return task(worker, bucket)

        return [self.run(with_rows, bucket)]

    @contextmanager
    def _worker(self) -> Iterator[Worker]:
        from pyspark import TaskContext

        # Other tasks run beside this one. `usable_cpus` obeys this variable, as joblib does.
        task = TaskContext.get()
        cpus = task.cpus() if task else 1
        os.environ["LOKY_MAX_CPU_COUNT"] = str(cpus)
        pa.set_cpu_count(cpus)
        # Spark removes its own folders when the application ends, even after a killed task.
        parent = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None
        with TemporaryDirectory(prefix="listing2vec-", dir=parent) as scratch:
            yield Worker(self.shared, self.settings, Path(scratch).resolve())


def _gathered(routed: Iterable[Routed], size: int) -> Iterator[Routed]:
    """Join consecutive rows of one table until they have `size` bytes.

    Each piece that a bucket gets has a fixed cost, and a larger log has more buckets. If every
    batch were cut into pieces, that cost would grow with the square of the log.
    """
    for name, batches in groupby(routed, lambda batch: batch.name):
        for first in batches:
            held, count = [first], first.rows.nbytes
            while count < size and (batch := next(batches, None)):
                held.append(batch)
                count += batch.rows.nbytes
            rows = pa.concat_tables(batch.rows for batch in held)
            yield Routed(name, rows, np.concatenate([batch.buckets for batch in held]))


def _serialized(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue().to_pybytes())


def _spool(pieces: Iterable[tuple[str, bytes]], folder: Path) -> None:
    """Write a bucket's pieces to disk as they come, so that it may be larger than memory."""
    files: dict[str, pq.ParquetWriter] = {}
    waiting: dict[str, list[pa.Table]] = defaultdict(list)
    counts: dict[str, int] = defaultdict(int)
    with ExitStack() as stack:
        for name, data in pieces:
            rows = pa.ipc.open_stream(data).read_all()
            if name not in files:
                (folder / name).mkdir()
                files[name] = stack.enter_context(_writer(folder / name / "0.parquet", rows.schema))
            waiting[name].append(rows)
            counts[name] += len(rows)
            if counts[name] >= _ROWS_A_ROW_GROUP:
                files[name].write_table(pa.concat_tables(waiting.pop(name)))
                counts[name] = 0
        for name, tables in waiting.items():
            files[name].write_table(pa.concat_tables(tables))


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """The file is read once or twice, so it is written in the form that costs the least CPU."""
    return pq.ParquetWriter(
        path, schema, compression="none", use_dictionary=False, write_statistics=False
    )


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collect what this package warns of, since nobody reads an executor's log."""
    package, messages = logging.getLogger("listing2vec"), list[str]()
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())  # type: ignore[method-assign]
    package.addHandler(handler)
    try:
        yield messages
    finally:
        package.removeHandler(handler)
