"""One run, from a job to a published version.

It locks the store, and skips the work if the input is unchanged. Otherwise it performs the stages,
resuming an interrupted run where it can, and then prunes old versions.
"""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from listing2vec.core.errors import DamagedCatalogue, DamagedVersion, Listing2VecError, StaleSinks
from listing2vec.core.memory import release_memory
from listing2vec.core.progress import progress
from listing2vec.core.settings import Settings
from listing2vec.model import Model
from listing2vec.store.history import PointerHistory
from listing2vec.store.store import PointerMoved, Store
from listing2vec.store.versions import VersionInfo
from listing2vec.workflow.exports import Perform, push_all_sinks, push_sinks
from listing2vec.workflow.job import Job, digest
from listing2vec.workflow.latest_run import failure_noted, noted
from listing2vec.workflow.outcome import Outcome, UnpushedRun, conclude, warn_if_stale
from listing2vec.workflow.stages import STAGES, Run, Stage
from listing2vec.workflow.stages.catalogue import store_own_rows
from listing2vec.workflow.workspace import Workspace

logger = logging.getLogger(__name__)


def run(job: Job, perform: Perform = lambda name, stage: stage()) -> Outcome:
    """Publish a version of the job's input, unless the store has one, and push it to the sinks.

    May raise `RefusedRun` or `UnpushedRun`.
    """
    try:
        outcome = _publish(job, perform)
    except Exception:
        with suppress(Listing2VecError, OSError):  # The first error is the one to report.
            Store(job.store, job.alias).warn_of_stale_sinks()
        raise
    if not (job.backfill or job.no_serve):
        try:
            (push_sinks if job.alias else push_all_sinks)(Store(job.store, job.alias), perform)
        except StaleSinks as error:
            raise UnpushedRun(str(error), outcome) from None
    return outcome


def _publish(job: Job, perform: Perform) -> Outcome:
    with failure_noted(job):
        settings = job.read_settings()
        fingerprint = job.fingerprint(settings)
    store = Store(job.store, job.alias)
    with store.lock() as history, noted(job, store) as note:
        workspace = Workspace(store, settings.run)
        if same := _same_version(store, history, fingerprint, job):
            workspace.remove()
            _reuse(same, store, job, settings)
            return note(conclude(store, same.name, settings, unchanged=True))

        served = _served(store, history)
        against = [served and served.version, history.position]
        key = digest(fingerprint, against, job.force, job.no_serve, str(workspace.folder))
        with workspace.opened(key) as journal:
            if not journal.timings:
                journal.compared_with = served.version if served else None
                journal.pointer_position = history.position
            store.pointer.note_runs(compared_with=journal.compared_with)
            state = Run(job, settings, fingerprint, store, served, workspace, journal)
            name = _perform_stages(state, perform)
        return note(conclude(store, name, settings, unchanged=False))


def _perform_stages(state: Run, perform: Perform) -> str:
    if finished := list(state.journal.timings):
        logger.info("Resuming an interrupted run after its stages %s", ", ".join(finished))
    for stage in STAGES:
        if stage.__name__ not in finished:
            perform(stage.__name__, partial(_perform, stage, state))
    assert state.journal.manifest
    return state.journal.manifest.version


def _perform(stage: Stage, state: Run) -> None:
    name, started, cpu_before = stage.__name__, time.monotonic(), time.process_time()
    title = f"Stage {STAGES.index(stage) + 1} of {len(STAGES)}: {name}"
    with progress(title), _disk_faults_named(name, state.workspace.folder):
        stage(state)
        release_memory()
        seconds = state.journal.timings[name] = round(time.monotonic() - started, 3)
        # After the last stage the store is the record, and a full disk must not fail the run.
        if stage is not STAGES[-1]:
            state.workspace.save(state.journal)
    cpu_seconds = time.process_time() - cpu_before
    logger.info("Finished %s in %.1f s (%.1f s of CPU)", name, seconds, cpu_seconds)


@contextmanager
def _disk_faults_named(stage: str, folder: Path) -> Iterator[None]:
    """Add the free space to an `OSError`. On a full disk, NumPy's says only how much it wrote."""
    try:
        yield
    except OSError as error:
        if isinstance(error, Listing2VecError):
            raise
        raise Listing2VecError(
            f"Stage {stage} could not read or write a file: {error}. The disk of {folder} has "
            f"{shutil.disk_usage(folder).free / 1e6:,.0f} MB free; if that is too little, "
            "free some space or set run.work_folder."
        ) from error


def _same_version(
    store: Store, history: PointerHistory, fingerprint: str, job: Job
) -> VersionInfo | None:
    """Return an undamaged version of the same input that can stand for this run's result.

    That is the served version, the latest one, a backfill, or an experiment that was judged
    against what is still served.
    """
    trainings = store.versions()
    regular = [v for v in trainings if not (v.manifest.backfill or v.experiment)]
    candidates = [v for v in trainings if v.name == history.current] + regular[-1:]
    candidates += [
        v
        for v in reversed(trainings)
        if v.manifest.backfill
        or (v.experiment and history.position <= (v.manifest.pointer_position or 0))
    ]
    for version in candidates:
        again = job.force and version.status in ("refused", "rolled_back")
        if version.manifest.fingerprint == fingerprint and not again:
            with suppress(DamagedVersion):
                store.fetch(version.name)
                if version.status == "superseded" and store.current():
                    store.fetch()
                return version
    return None


def _reuse(version: VersionInfo, store: Store, job: Job, settings: Settings) -> None:
    """Serve the version if only a hold, --no-serve or a kill kept its own run from doing so."""
    logger.info("The input and settings are unchanged since %s: skipping the work.", version.name)
    if not job.until:
        warn_if_stale(version.manifest.cutoff, settings.run)
    nothing_served = store.current() is None
    waiting = version.status == "unserved" or (version.status == "superseded" and nothing_served)
    if waiting and not (job.no_serve or store.held()):
        since = None if nothing_served else version.manifest.pointer_position
        try:
            store.serve(version.name, since=None if job.force else since)
        except PointerMoved as moved:
            logger.warning("%s", moved)
    if store.history().current == version.name and not job.no_serve:
        store_own_rows(store, job)


def _served(store: Store, history: PointerHistory) -> Model | None:
    try:
        if not store.current():
            return None
        store.manifest()  # fails, naming the damage, if the pointer leads nowhere
        return Model(store.fetch(history.current), store.catalogue.read())
    except (DamagedVersion, DamagedCatalogue) as error:
        logger.warning("This run cannot compare itself with the served version. %s", error)
        return None
