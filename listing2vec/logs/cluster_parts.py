"""Reading a log on a cluster: each task stages some sources, and later revises some parts."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from listing2vec.cluster.checks import check_executors
from listing2vec.cluster.tasks import Cluster, Worker
from listing2vec.core import columns as c
from listing2vec.core.events import EventLog
from listing2vec.core.files import absolute, is_url
from listing2vec.core.postgres import is_postgres
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.batches import Wanted
from listing2vec.logs.clues import Clues
from listing2vec.logs.cluster_log import (
    ClusterLog,
    Ranges,
    Selection,
    local_database,
    regroup,
    shared_part,
    tables_of,
)
from listing2vec.logs.database import parquet_scan
from listing2vec.logs.headers import Headers
from listing2vec.logs.parts import Part
from listing2vec.logs.revisions import EVENTS, Reviser, RevisionQuery
from listing2vec.logs.sources import frames
from listing2vec.logs.sources.base import Source
from listing2vec.logs.sources.delta import DeltaTable
from listing2vec.logs.sources.files import File
from listing2vec.logs.sources.finding import is_stream
from listing2vec.logs.sources.reading import Input
from listing2vec.logs.sources.splitting import (
    count_lines,
    needs_counting,
    numbered,
    runs,
    size_of,
    split,
)
from listing2vec.logs.staging import NOTES, Staged, Stager
from listing2vec.logs.window import Traffic

logger = logging.getLogger(__name__)

BYTES_A_TASK = 128 << 20
_FEWEST_BYTES = 1 << 20
"""A smaller input is not worth splitting."""


@dataclass
class _Report:
    """What one task found. It is small, since the rows themselves are in the shared folder."""

    clues: Clues
    traffic: Traffic = field(default_factory=Traffic)
    batches: list[Staged] = field(default_factory=list)
    bad_rows: dict[int, str] = field(default_factory=dict)
    """The files of the batches that have bad rows, by their position in `batches`."""
    files: list[tuple[str, str, int]] = field(default_factory=list)
    """The kind and the name of each part or note, and how many rows its batch had."""


@dataclass
class ClusterParts:
    """A `PartKeeper` whose parts and notes are in the cluster's shared folder."""

    cluster: Cluster
    _files: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """For each kind of file, their names and the rows of their batches."""

    def clear(self) -> None:
        self._files.clear()

    def stage(self, stager: Stager, given: Input, traffic: Traffic) -> Iterator[Staged]:
        title = f"Reading {given.section}"
        with self.cluster.driver() as driver:
            if _executors_can_read(self.cluster, given):
                shares = _input_shares(given, stager.cleaner.wanted, self.cluster)
                reports = self.cluster.map(title, shares, partial(_stage, stager))
            else:
                reports = [_stage(stager, driver, given)]
            for report in reports:
                stager.cleaner.clues.update(report.clues)
                traffic.update(report.traffic)
                for kind, name, rows in report.files:
                    self._files[kind][name] = rows
                for position, staged in enumerate(report.batches):
                    if file := report.bad_rows.get(position):
                        bad = pa.concat_tables(driver.read(file))
                        staged = replace(staged, cleaned=replace(staged.cleaned, bad=bad))
                    yield staged

    def kinds(self) -> set[str]:
        return set(self._files)

    def revise(self, parts: list[Part], reviser: Reviser) -> list[tuple[Part | None, Counter[str]]]:
        """Shuffle the rows by each search's key, and then the findings by their parts."""
        cluster, shares = self.cluster, _part_shares(parts, self.cluster)
        selections = [one for search in reviser.searches for one in self._selections(search)]
        search = partial(_search, reviser.searches)
        found = regroup(cluster, "Finding duplicates", selections, len(shares), search)
        findings = [
            Selection([file], "FROM files", c.ARRIVAL, name)
            for files in found
            for name, file in files.items()
        ]
        ranges = Ranges(np.array([share[0].arrivals.start for share in shares[1:]], np.int64))
        revise = partial(_revise, reviser, shares)
        revised = regroup(cluster, "Removing duplicates", findings, ranges, revise)
        return [result for results in revised for result in results]

    def finish(self, log: EventLog, parts: list[Part]) -> EventLog:
        shares = _part_shares(parts, self.cluster)
        return ClusterLog(**dict(log), cluster=self.cluster, shares=shares)

    def _selections(self, search: RevisionQuery) -> Iterator[Selection]:
        for kind in self.kinds().intersection(search.kinds):
            names, rows = zip(*self._files[kind].items(), strict=True)
            for run in runs(rows, sum(rows) / self.cluster.tasks_for(sum(rows))):
                yield Selection(names[run], search.rows, search.key, search.name)


def executors_reach(cluster: Cluster, locations: Sequence[str]) -> bool:
    """Return whether each location is in object storage, or is a path that executors have too."""
    if any(
        is_postgres(one) or one.startswith(frames.SCHEME) or is_stream(one) for one in locations
    ):
        return False
    paths = [absolute(location) for location in locations if not is_url(location)]
    tried = [[paths[0], paths[-1]]] * cluster.slots if paths else []
    return all(cluster.map("Looking for the input", tried, _paths_exist))


def _paths_exist(worker: Worker, paths: Sequence[str]) -> bool:
    return all(os.path.exists(path) for path in paths)  # noqa: PTH110 (`Path` raises if denied)


def _executors_can_read(cluster: Cluster, given: Input) -> bool:
    """Return False, with a warning, if only the driver has the input or the password for it."""
    stored = [source for source in given.sources if isinstance(source, File | DeltaTable)]
    paths = [source.path if isinstance(source, File) else source.url for source in stored]
    if len(stored) == len(given.sources) and executors_reach(cluster, paths):
        if any(isinstance(source, DeltaTable) for source in stored):
            check_executors(cluster.context, cluster.shared, "deltalake")
        return True
    logger.warning(
        "The driver reads the %s itself, since executors cannot reach them. To share that work, "
        "keep them as files in S3, or in a folder that every executor mounts at the same path.",
        given.section,
    )
    return False


def _input_shares(given: Input, wanted: Wanted, cluster: Cluster) -> list[Input]:
    """Split the input among tasks. Each row keeps the arrival that it has on one machine."""
    if given.written.select:  # It may compare any row with any other.
        return [given]
    sizes = list(map(size_of, given.sources))
    target = min(max(_FEWEST_BYTES, sum(sizes) // cluster.slots), BYTES_A_TASK)
    groups = list(runs(sizes, target))
    large = (run.start for run in groups if sizes[run.start] > target)
    pieces = {number: split(given.sources[number], given.written, target) for number in large}

    uncounted = {number: some for number, some in pieces.items() if needs_counting(some)}
    items = [piece for some in uncounted.values() for piece in some]
    counts = iter(
        cluster.map("Counting lines", items, partial(_count_lines, given.written, wanted))
    )
    for number, some in uncounted.items():
        pieces[number] = numbered(some, list(islice(counts, len(some))))

    shares = []
    for run in groups:
        lists = [[one] for one in pieces.get(run.start, ())] or [[*given.sources[run]]]
        number = given.first_number + run.start
        shares += [replace(given, sources=sources, first_number=number) for sources in lists]
    return shares


def _count_lines(
    settings: EventSettings, wanted: Wanted, worker: Worker, piece: Source
) -> int | None:
    return count_lines(piece, settings, wanted)


def _part_shares(parts: list[Part], cluster: Cluster) -> list[list[Part]]:
    """Split the parts among tasks, so that each task has one range of arrivals."""
    blocks: list[list[Part]] = []
    stop = 0
    # Batches of small files that differ in their columns may overlap.
    for part in sorted(parts, key=lambda part: part.arrivals.start):
        if part.arrivals.start >= stop:
            blocks.append([])
        blocks[-1].append(part)
        stop = max(stop, part.arrivals.stop)
    rows = [sum(part.rows for part in block) for block in blocks]
    groups = runs(rows, sum(rows) / cluster.tasks_for(sum(rows)))
    return [[part for block in blocks[run] for part in block] for run in groups]


def _stage(stager: Stager, worker: Worker, given: Input) -> _Report:
    """Move each batch's files to the shared folder at once, as one source may be very large."""
    report, folder = _Report(stager.cleaner.clues), worker.scratch / "parts"
    folder.mkdir()
    headers = Headers(stager.section, stager.cleaner)
    with local_database(worker) as database:
        for staged in stager.staged(given, folder, database, report.traffic):
            if not staged.heading.keyed:  # A wrong header stops the job now, and not at its end.
                headers.see(staged.heading, staged.rows)
            for note in folder.glob(f"{NOTES}/*/{staged.name}") if staged.name else ():
                report.files.append((note.parent.name, worker.shared.put(note), staged.rows))
            if part := staged.part and shared_part(worker, staged.part):
                report.files.append((EVENTS, part.path.name, staged.rows))
            if bad := staged.cleaned.bad:
                report.bad_rows[len(report.batches)] = worker.write([bad])
            cleaned = replace(staged.cleaned, bad=bad.schema.empty_table())
            report.batches.append(replace(staged, cleaned=cleaned, part=part))
    return report


def _search(searches: Sequence[RevisionQuery], worker: Worker, bucket: int) -> dict[str, str]:
    """Return the file of each search's findings in this bucket."""
    files = {}
    for search in searches:
        with local_database(worker, rows=worker.scratch / search.name) as database:
            files[search.name] = worker.write(tables_of(database, search.query))
    return files


def _revise(
    reviser: Reviser, shares: list[list[Part]], worker: Worker, bucket: int
) -> list[tuple[Part | None, Counter[str]]]:
    results = []
    with local_database(worker) as database:
        for search in reviser.searches:
            found = parquet_scan(worker.scratch / search.name)
            database.execute(f"CREATE TABLE {search.name} AS FROM {found} ORDER BY arrival")
        for part in shares[bucket]:
            left, lost = reviser.revised(
                part, database, lambda path: worker.shared.get(path.name, worker.scratch)
            )
            results.append((shared_part(worker, left) if left and left is not part else left, lost))
    return results
