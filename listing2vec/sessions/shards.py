"""Sessions that lie in a cluster's shared folder, and the two ways in which executors count them.

A count by listing is made where all of that listing's clicks meet, in the order that one machine
reads them in. Its floating-point sums are then equal to one machine's, to the last bit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from listing2vec.cluster.tasks import Cluster, Routed, Worker
from listing2vec.core.arrays import Ints, Ragged, spans
from listing2vec.core.sessions import Sessions
from listing2vec.logs.cluster_log import ROWS, ClusterLog

R = TypeVar("R")


class Excerpt(NamedTuple):
    """The sessions that have a click on some listings, without the clicks far from those."""

    sessions: Sessions
    """They have clicks and start times, but no ids and no bookings."""
    positions: Ints
    """The position of each among all sessions, in ascending order."""


class _Shard(NamedTuple):
    file: str
    positions: range
    """The positions of its sessions among all. Any further sessions in the file are left out."""
    known_at: int | None = None
    """Bookings that were made from this time on are left out."""

    def read(self, worker: Worker) -> Sessions:
        table = pa.concat_tables(worker.read(self.file))[: len(self.positions)]
        sessions = Sessions(
            listing_ids=[],
            clicks=_ragged(table["clicks"]),
            bookings=_ragged(table["bookings"]),
            starts=table["opened"].to_numpy(),
            visitors=table["visitor_hash"].to_numpy(),
            booked_later=pc.list_flatten(table["booked_later"]).to_numpy(),
        )
        return sessions if self.known_at is None else sessions.known_at(self.known_at)


@dataclass(frozen=True)
class SessionShards:
    cluster: Cluster
    shards: list[_Shard]

    @classmethod
    def of(cls, log: ClusterLog) -> Self:
        """Return the sessions that `build_sessions` made of the log."""
        shards, start = [], 0
        for file, size in log.session_files.items():
            shards += [_Shard(file, range(start, start + size))] if size else []
            start += size
        return cls(log.cluster, shards)

    def __len__(self) -> int:
        return self.shards[-1].positions.stop

    def before(self, stop: int, end: int) -> Self:
        """Do as `Sessions.before` does. `end` is when the last of those sessions ended."""
        shards = [
            _Shard(shard.file, shard.positions[: stop - shard.positions.start], end)
            for shard in self.shards
            if shard.positions.start < stop
        ]
        return replace(self, shards=shards)

    def map(self, title: str, task: Callable[[Sessions, int], R]) -> list[R]:
        """Run a task on each shard's sessions and the position of their first."""
        return self.cluster.map(title, self.shards, partial(_on_shard, task))

    def counts(self, rows: int) -> Ints:
        """Do as `Sessions.counts` does. The driver adds up one array for each of the slots."""
        step = min(self.cluster.slots, len(self.shards))
        groups = [self.shards[start::step] for start in range(step)]
        files = self.cluster.map("Counting clicks", groups, partial(_count, rows))
        with self.cluster.driver() as driver:
            return sum((driver.read_arrays(file)["counts"] for file in files), np.zeros(rows, int))

    def around(
        self, title: str, buckets: Ints, reach: int, task: Callable[[Worker, int, Excerpt], R]
    ) -> list[R]:
        """Run a task for each bucket of listings, on the clicks within `reach` of those on them.

        `buckets` has the bucket of each of the sessions' rows, or -1. A task is given its bucket.
        """
        with self.cluster.driver() as driver:
            route = partial(_route, driver.write_arrays(buckets=buckets.astype(np.int32)), reach)
        count = int(buckets.max()) + 1
        return self.cluster.shuffle(title, self.shards, route, count, partial(_on_excerpt, task))


def clicks_around(clicks: Ragged, buckets: Ints, reach: int) -> tuple[Ragged, Ints, Ints]:
    """Return, for each bucket and session, the clicks within `reach` of one on the bucket's rows.

    The two other results are each list's session and its bucket. Since a click of the bucket keeps
    all that is within its reach, the gaps between the clicks that are kept cannot be seen from it.
    """
    targets = buckets[clicks.flat]
    own = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
    targets, sessions, own = targets[own], clicks.owners[own], own + clicks.offsets[0]
    is_first = (np.diff(targets, prepend=-1) != 0) | (np.diff(sessions, prepend=-1) != 0)
    starts = np.maximum(own - reach, clicks.offsets[sessions])
    stops = np.minimum(own + reach + 1, clicks.offsets[sessions + 1])
    starts = np.where(is_first, starts, np.maximum(starts, np.roll(stops, 1)))
    lengths = np.bincount(np.cumsum(is_first) - 1, stops - starts).astype(np.int64)
    kept = Ragged.of(clicks.values[spans(starts, stops - starts)], lengths)
    return kept, sessions[is_first], targets[is_first]


def _on_shard(task: Callable[[Sessions, int], R], worker: Worker, shard: _Shard) -> R:
    return task(shard.read(worker), shard.positions.start)


def _count(rows: int, worker: Worker, shards: Sequence[_Shard]) -> str:
    counts = np.zeros(rows, np.int64)
    for shard in shards:
        counts += shard.read(worker).counts(rows)
    return worker.write_arrays(counts=counts)


def _route(buckets: str, reach: int, worker: Worker, shard: _Shard) -> Iterator[Routed]:
    sessions, bucket_of = shard.read(worker), worker.read_arrays(buckets)["buckets"]
    assert sessions.starts is not None
    clicks, owners, targets = clicks_around(sessions.clicks, bucket_of, reach)
    columns = {
        "position": owners + shard.positions.start,
        "start": sessions.starts[owners],
        "clicks": pa.LargeListArray.from_arrays(clicks.offsets, clicks.values),
    }
    yield Routed(ROWS, pa.table(columns), targets)


def _on_excerpt(task: Callable[[Worker, int, Excerpt], R], worker: Worker, bucket: int) -> R:
    table = pq.read_table(worker.scratch / ROWS).sort_by("position")
    no_bookings = Ragged.of(np.empty(0, np.int32), np.zeros(len(table), np.int64))
    sessions = Sessions([], _ragged(table["clicks"]), no_bookings, starts=table["start"].to_numpy())
    return task(worker, bucket, Excerpt(sessions, table["position"].to_numpy()))


def _ragged(lists: pa.ChunkedArray) -> Ragged:
    return Ragged.of(pc.list_flatten(lists).to_numpy(), pc.list_value_length(lists).to_numpy())
