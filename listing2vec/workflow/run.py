"""One run, from a job to a published version: lock, skip or resume, the stages, then prune."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from listing2vec.core.errors import DamagedVersion
from listing2vec.core.progress import progress
from listing2vec.core.settings import Settings
from listing2vec.model import Model, load
from listing2vec.store.store import Store
from listing2vec.store.versions import VersionInfo
from listing2vec.workflow.faults import disk_faults_named
from listing2vec.workflow.job import Job, digest
from listing2vec.workflow.outcome import Outcome, RefusedRun, warn_if_stale
from listing2vec.workflow.stages import STAGES, Run, Stage
from listing2vec.workflow.workspace import Workspace

logger = logging.getLogger(__name__)

Perform = Callable[[str, Callable[[], None]], None]
"""Calls a stage, given its name. The flow passes one that makes it a Prefect task."""


def run(job: Job, perform: Perform = lambda name, stage: stage()) -> Outcome:
    """Publish a version of the job's input, unless the store has one. May raise `RefusedRun`."""
    settings = job.read_settings()
    fingerprint = job.fingerprint(settings)
    store = Store(job.store)
    workspace = Workspace(store, settings.run)
    with store.lock():
        if same := _same_version(store, fingerprint, job.force):
            workspace.remove()
            name = _reuse(same, store, job, settings)
        else:
            served = _served(store)
            key = digest(fingerprint, served and served.version, job.force, str(workspace.folder))
            with workspace.opened(key) as journal:
                state = Run(job, settings, fingerprint, store, served, workspace, journal)
                name = _perform_stages(state, perform)
        return conclude(store, name, settings, unchanged=same is not None)


def conclude(store: Store, name: str, settings: Settings, *, unchanged: bool) -> Outcome:
    """Prune, and say what became of the version. May raise `RefusedRun`."""
    version = next(v for v in store.versions() if v.name == name)
    if not version.manifest.backfill and (pruned := store.prune(settings.store)):
        logger.info("Pruned %s", ", ".join(pruned))
    if version.status == "unserved" and store.held():
        logger.warning(
            "The store is on hold, so %s is not served. End the hold with "
            "`listing2vec rollback --release`.",
            name,
        )
    outcome = Outcome(version, unchanged)
    if version.status == "refused":
        raise RefusedRun(outcome)
    return outcome


def _perform_stages(state: Run, perform: Perform) -> str:
    if finished := list(state.journal.timings):
        logger.info("Resuming an interrupted run after its stages %s", ", ".join(finished))
    for stage in STAGES:
        if stage.__name__ not in finished:
            perform(stage.__name__, partial(_perform, stage, state))
    assert state.journal.manifest
    return state.journal.manifest.version


def _perform(stage: Stage, state: Run) -> None:
    name, started = stage.__name__, time.monotonic()
    title = f"Stage {STAGES.index(stage) + 1} of {len(STAGES)}: {name}"
    with progress(title), disk_faults_named(name, state.workspace.folder):
        stage(state)
        seconds = state.journal.timings[name] = round(time.monotonic() - started, 3)
        # After the last stage the store is the record, and a full disk must not fail the run.
        if stage is not STAGES[-1]:
            state.workspace.save(state.journal)
    logger.info("Finished %s in %.1f s", name, seconds)


def _same_version(store: Store, fingerprint: str, force: bool) -> VersionInfo | None:
    """A sound version of this input: a backfill, the served one, or the latest one trained."""
    versions = store.versions()
    trained = [v for v in versions if not (v.manifest.backfill or v.manifest.refreshed_from)]
    standing = [v for v in versions if v.manifest.backfill or v.status == "served"]
    for version in reversed(standing + trained[-1:]):
        if version.manifest.fingerprint == fingerprint and (version.trusted or not force):
            with suppress(DamagedVersion):
                store.fetch(version.name)
                if version.status == "superseded" and store.current():
                    store.fetch()
                return version
    return None


def _reuse(version: VersionInfo, store: Store, job: Job, settings: Settings) -> str:
    logger.info("The input and settings are unchanged since %s: skipping the work.", version.name)
    if not job.until:
        warn_if_stale(version.manifest.cutoff, settings.run)
    never_served = version.status == "unserved" or (
        version.status == "superseded" and store.current() is None
    )
    if never_served and not store.held():
        store.serve(version.name)
    return version.name


def _served(store: Store) -> Model | None:
    try:
        return load(store.location) if store.current() else None
    except DamagedVersion as error:
        logger.warning("This run cannot compare itself with the served version. %s", error)
        return None
