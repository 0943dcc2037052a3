"""Sessions on a cluster. Each task runs the DuckDB engine on a bucket of visitors.

The buckets' listings are then merged into one vocabulary, and their sessions are shuffled by time
into shards, which the driver reads one after the other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from listing2vec.cluster.tasks import Routed, Worker
from listing2vec.core import columns as c
from listing2vec.core.catalogue import rows_among
from listing2vec.core.sessions import RECENT_SESSIONS
from listing2vec.logs.cluster_log import (
    ROWS,
    SAMPLED_A_BUCKET,
    ClusterLog,
    Ranges,
    Selection,
    collect_by_listing,
    local_database,
    regroup,
    selected,
    tables_of,
)
from listing2vec.sessions import queries
from listing2vec.sessions.counts import Totals
from listing2vec.sessions.engines.duckdb import duckdb_engine, keep_recent


class _Bucket(NamedTuple):
    """What one task made of its visitors. Strings are names of files in the shared folder."""

    totals: Totals
    sessions: str
    vocabulary: str
    sampled_ends: list[int]


class _Shard(NamedTuple):
    """The kept sessions that ended within one range of time."""

    size: int
    sessions: str
    latest: str
    """Its last sessions, with the columns that `queries.RECENT` reads."""


@dataclass
class SparkEngine:
    """An `Engine` for a log on a cluster. Its sessions' codes are already rows."""

    log: ClusterLog
    driver: Worker
    _buckets: list[_Bucket] = field(default_factory=list)
    _vocabulary: str = ""
    _shards: list[_Shard] = field(default_factory=list)

    def apply_rules(self) -> Totals:
        log, rows = self.log, self.log.rows.kept
        buckets = log.cluster.tasks_for(rows)
        task = partial(_apply_rules, 1 + rows // (buckets * SAMPLED_A_BUCKET))
        steps = log.selections(queries.STEP_EVENTS, c.VISITOR)
        self._buckets = regroup(log.cluster, "Applying the session rules", steps, buckets, task)
        return sum((bucket.totals for bucket in self._buckets), Totals())

    def vocabulary(self) -> pa.Table:
        ids = [
            Selection([b.vocabulary], f"SELECT {c.LISTING_ID} FROM files") for b in self._buckets
        ]
        distinct = f"SELECT DISTINCT {c.LISTING_ID} FROM rows"
        merged = collect_by_listing(self.log.cluster, "Merging listings", ids, len(ids), distinct)
        rows = pa.array(np.arange(len(merged), dtype=np.int32))
        self._vocabulary = self.driver.write([merged.append_column("listing_row", rows)])
        return merged.append_column("code", rows)

    def in_order(self) -> Iterator[pa.RecordBatch]:
        ends = (end for bucket in self._buckets for end in bucket.sampled_ends)
        ranges = Ranges.from_sample(ends, len(self._buckets))
        files = [(bucket.sessions, bucket.vocabulary) for bucket in self._buckets]
        route = partial(_route_by_end, self._vocabulary, ranges)
        self._shards = self.log.cluster.shuffle(
            "Ordering sessions", files, route, len(ranges), _write_shard
        )
        self.log.session_files.update({shard.sessions: shard.size for shard in self._shards})
        for shard in self._shards:
            for table in self.driver.read(shard.sessions):
                yield from table.to_batches()

    def shown(self) -> tuple[int, Iterator[pa.RecordBatch]]:
        driver, latest, held = self.driver, [], 0
        for shard in reversed(self._shards):
            if held < RECENT_SESSIONS:
                latest.append(shard.latest)
                held += shard.size
        with local_database(driver, sessions=driver.fetch(latest)) as database:
            count, earliest = keep_recent(database)
            recent = driver.write(tables_of(database, "FROM recent WHERE booked > 0"))
        gap = driver.settings.sessions.gap_microseconds
        since = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=max(0, earliest - gap))
        selections = self.log.selections(queries.shown(earliest, gap), since=since)
        task = partial(_find_shown, recent, self._vocabulary)
        files = self.log.cluster.map("Finding search results", selections, task)
        merged = selected(driver, Selection(files, "SELECT DISTINCT * FROM files ORDER BY ALL"))
        return count, (batch for table in merged for batch in table.to_batches())


def _apply_rules(sampling_step: int, worker: Worker, bucket: int) -> _Bucket:
    with duckdb_engine(worker.scratch / ROWS, worker.settings, worker.scratch) as engine:
        totals, database = engine.apply_rules(), engine.database
        sampled = f"hash(arrival) % {sampling_step} = 0"
        sample = f"SELECT closed FROM ({queries.KEPT_SESSIONS}) WHERE {sampled}"
        return _Bucket(
            totals=totals,
            sessions=worker.write(tables_of(database, queries.KEPT_SESSIONS)),
            vocabulary=worker.write([engine.vocabulary()]),
            sampled_ends=[end for (end,) in database.sql(sample).fetchall()],
        )


def _route_by_end(
    merged_vocabulary: str, ranges: Ranges, worker: Worker, files: tuple[str, str]
) -> Iterator[Routed]:
    """Replace one bucket's codes with rows of the merged vocabulary, and send off its sessions."""
    sessions, vocabulary = files
    own, merged = (pa.concat_tables(worker.read(name)) for name in (vocabulary, merged_vocabulary))
    codes = np.asarray(own["code"])
    rows = np.zeros(codes.max(initial=0) + 1, np.int32)
    rows[codes] = rows_among(own[c.LISTING_ID], merged[c.LISTING_ID])
    for table in worker.read(sessions):
        for name in ("clicks", "bookings"):
            lists = table[name].combine_chunks()
            recoded = pa.ListArray.from_arrays(lists.offsets, rows[np.asarray(lists.values)])
            table = table.set_column(table.schema.get_field_index(name), name, recoded)
        yield Routed(ROWS, table, ranges.of(table["closed"]))


def _write_shard(worker: Worker, bucket: int) -> _Shard:
    with local_database(worker, sessions=worker.scratch / ROWS) as database:
        [(size,)] = database.sql("SELECT count(*) FROM sessions").fetchall()
        sessions = worker.write(tables_of(database, queries.IN_ORDER))
        return _Shard(size, sessions, worker.write(tables_of(database, queries.LATEST)))


def _find_shown(recent: str, vocabulary: str, worker: Worker, selection: Selection) -> str:
    files = {"events": selection.files, "recent": [recent], "vocabulary": [vocabulary]}
    with local_database(worker, **{name: worker.fetch(files[name]) for name in files}) as database:
        return worker.write(tables_of(database, selection.query))
