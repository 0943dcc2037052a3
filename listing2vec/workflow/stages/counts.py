"""What later stages need counted over all sessions, which a cluster does before it is released.

Co-visits are counted by the rows of a model. Those rows depend on which listings are trained, and
so on their counts, but not on their vectors. They can therefore be known before the training.
"""

from functools import partial
from itertools import compress

import numpy as np

from listing2vec.cluster.tasks import Worker
from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints
from listing2vec.core.sessions import Sessions
from listing2vec.evaluation.holdout import training_size
from listing2vec.evaluation.input_profile import DailyCounts
from listing2vec.evaluation.surges import Neighbours, neighbours_in, surges_with
from listing2vec.evaluation.trial import trial_listings
from listing2vec.indexing.assembly import VersionRows
from listing2vec.indexing.counting import RowSums, counts_by_row, spans_of_rows
from listing2vec.indexing.signals import ages_of, save_signals
from listing2vec.logs.cluster_log import ClusterLog
from listing2vec.retrieval.covisits import REACH
from listing2vec.retrieval.listings import Listings
from listing2vec.sessions.shards import Excerpt, SessionShards
from listing2vec.workflow.stages.catalogue import catalogue_for
from listing2vec.workflow.stages.state import Run

TRIAL_SIGNALS, FINAL_SIGNALS = "trial-signals.npz", "signals.npz"
DAILY_COUNTS = "daily-counts.npz"
"""These files are in the run's workspace only if a cluster counted them."""

_COST_OF_A_CLICK = 4
"""A click brings the clicks near it along, so a task gets this many times fewer than usual."""


def count_on_cluster(run: Run, log: ClusterLog) -> None:
    """Save the signals of the trial and of the version, and the gate's days and surges."""
    shards, sessions = SessionShards.of(log), run.sessions()
    days = shards.map("Counting sessions by day", partial(DailyCounts.of, total=len(shards)))
    DailyCounts.merged(days).save(run.path(DAILY_COUNTS))
    _count_for_version(run, shards, sessions)
    served_until = run.predecessor.manifest.cutoff if run.predecessor else None
    if size := training_size(sessions, run.settings.evaluation, served_until):
        assert sessions.ends is not None
        _count_for_trial(run, shards.before(size, int(sessions.ends[size - 1])), sessions)


def _count_for_version(run: Run, shards: SessionShards, sessions: Sessions) -> None:
    ids, kinds = sessions.listing_ids, run.settings.listings.kinds
    counts = shards.counts(len(ids))
    if not (trained := _trained_ids(run, ids, counts)):
        return
    version = VersionRows.of(trained, ids, catalogue_for(run, trained), kinds)
    clicks = _save_signals(run, FINAL_SIGNALS, shards, version, counts)
    if run.predecessor:
        table = version.table.append_column(c.CLICKS, [clicks[version.sources(clicks)]])
        new = Listings(table, np.empty((len(table), 0), np.float32), kinds)
        neighbours = partial(_find_neighbours, shards, version.rows)
        run.journal.surges = surges_with(new, run.predecessor.listings, neighbours)


def _count_for_trial(run: Run, training: SessionShards, sessions: Sessions) -> None:
    ids, settings = sessions.listing_ids, run.settings
    counts = training.counts(len(ids))
    if trained := _trained_ids(run, ids, counts):
        known, hidden = trial_listings(trained, ids, counts, catalogue_for(run, trained), settings)
        version = VersionRows.of(trained, ids, known, settings.listings.kinds, hidden)
        _save_signals(run, TRIAL_SIGNALS, training, version, counts)


def _trained_ids(run: Run, listing_ids: list[str], counts: Ints) -> list[str]:
    """Return the ids that training will give vectors. If there are none, it says why itself."""
    return list(compress(listing_ids, (counts >= run.settings.train.min_count).tolist()))


def _save_signals(
    run: Run, name: str, shards: SessionShards, version: VersionRows, counts: Ints
) -> Ints:
    """Count a span of rows in each task, and return each row's clicks.

    Rows are in order of market, so most sessions go to one task only.
    """
    cluster, rows, size = shards.cluster, version.counted_rows, len(version.table)
    clicks = counts_by_row(counts, rows, size)
    spans = spans_of_rows(clicks, cluster.tasks_for(_COST_OF_A_CLICK * int(clicks.sum())))
    buckets = np.searchsorted([span.start for span in spans], rows, "right") - 1
    if buckets.max() < 0:
        return clicks
    # The last spans may have no clicks. A shuffle then has no bucket for them.
    spans[buckets.max() :] = [range(spans[buckets.max()].start, size)]
    with cluster.driver() as driver:
        task = partial(_sum_rows, driver.write_arrays(rows=rows), spans, len(shards))
        files = shards.around("Counting co-visits", buckets, REACH, task)
        sums = RowSums.joined([RowSums(**driver.read_arrays(file)) for file in files])
    save_signals(run.path(name), len(shards), rows, clicks, sums)
    return clicks


def _sum_rows(
    rows: str, spans: list[range], sessions: int, worker: Worker, bucket: int, excerpt: Excerpt
) -> str:
    ages, row_of = ages_of(excerpt.positions, sessions), worker.read_arrays(rows)["rows"]
    sums = RowSums.of(excerpt.sessions.clicks, ages, row_of, spans[-1].stop, spans[bucket])
    return worker.write_arrays(**sums._asdict())


def _find_neighbours(
    shards: SessionShards, row_of: Ints, extra_clicks: dict[int, float]
) -> list[Neighbours]:
    """Do as `neighbours_in` does, with a task for each listing that the sessions have."""
    clicked = [row for row in extra_clicks if row in row_of]
    buckets = np.full(len(row_of), -1)
    for bucket, row in enumerate(clicked):
        buckets[row_of == row] = bucket
    with shards.cluster.driver() as driver:
        extras = [{row: extra_clicks[row]} for row in clicked]
        task = partial(_neighbours_of_one, driver.write_arrays(rows=row_of), extras)
    return shards.around("Examining surges", buckets, 1, task) if clicked else []


def _neighbours_of_one(
    rows: str, extras: list[dict[int, float]], worker: Worker, bucket: int, excerpt: Excerpt
) -> Neighbours:
    return neighbours_in(excerpt.sessions, worker.read_arrays(rows)["rows"], extras[bucket])[0]
