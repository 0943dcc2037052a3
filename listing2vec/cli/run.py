"""The `run` command, which makes one version from a log, or a series of backfills."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from listing2vec.cli import options
from listing2vec.cli.summary import print_outcome
from listing2vec.core.errors import GateRefused, InputError

if TYPE_CHECKING:
    from listing2vec_pipelines.temporary_server import TemporaryServer

    from listing2vec.workflow.job import Job
    from listing2vec.workflow.outcome import Outcome

logger = logging.getLogger(__name__)

Direct = Annotated[bool, typer.Option("--direct", help="Run the same stages without Prefect.")]


def run(
    context: typer.Context,
    events: options.Events,
    listings: options.Listings = None,
    users: options.Users = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Use only events before this time.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="First cut-off of a series of backfills.")
    ] = None,
    every: Annotated[
        str | None, typer.Option(metavar="STEP", help="Step of the series: 12h, 1d or 1w.")
    ] = None,
    as_of: options.AsOf = None,
    force: Annotated[
        bool, typer.Option("--force", help="Serve the version even if the gate refuses it.")
    ] = False,
    no_serve: Annotated[
        bool, typer.Option("--no-serve", help="Publish the version without serving it.")
    ] = False,
    alias: options.Alias = None,
    direct: Direct = False,
    store: options.StoreUrl = options.DEFAULT_STORE,
    config: options.Config = None,
    overrides: options.Overrides = None,
    log_json: options.LogJson = False,
    bookings: options.Bookings = None,
) -> None:
    """Turn a click log into a version: sessions, training, evaluation, index, gate, publish."""
    server = None
    if not direct:
        from listing2vec_pipelines.one_command import head_start

        server = context.with_resource(head_start())

    from listing2vec.logs.times import parse_time
    from listing2vec.workflow.backfill import cutoffs
    from listing2vec.workflow.job import Job
    from listing2vec.workflow.latest_run import failure_noted

    job = Job(
        events=events,
        store=store,
        listings=listings,
        users=users,
        bookings=bookings,
        config=config,
        overrides=overrides or [],
        force=force,
        no_serve=no_serve,
        alias=alias,
    )
    with failure_noted(job):
        zone = job.read_settings().events.timezone
    if until is not None:
        job = job.model_copy(update={"until": parse_time(until, zone)})
    if as_of is not None:
        job = job.model_copy(update={"as_of": parse_time(as_of, zone)})
    if since is None and every is None:
        run_jobs([job], direct=direct, server=server)
    elif since and every and job.until:
        series = cutoffs(parse_time(since, zone), job.until, every, zone)
        run_jobs([job.at(cutoff) for cutoff in series], direct=direct, server=server)
    else:
        raise InputError(
            "A series of backfills needs all of --since, --until and --every. "
            "To train on recent days only, set events.window_days."
        )


def run_jobs(jobs: "list[Job]", *, direct: bool, server: "TemporaryServer | None" = None) -> None:
    """Run each job and print how it ended. One that the gate refuses does not stop the rest."""
    from listing2vec.workflow.latest_run import failure_noted

    with failure_noted(jobs[0]):
        jobs[0].check()
    # SIGTERM is treated as Ctrl-C, so that the run records how it ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _runner(direct, server) as perform:
        _run_each(jobs, perform)


def _run_each(jobs: "list[Job]", perform: "Callable[[Job], Outcome]") -> None:
    from listing2vec.logs.events import NoEvents
    from listing2vec.workflow.outcome import RefusedRun, UnpushedRun

    refusals = []
    for job in jobs:
        try:
            print_outcome(perform(job))
        except RefusedRun as refusal:
            print_outcome(refusal.outcome)
            refusals.append(str(refusal))
        except UnpushedRun as failure:
            print_outcome(failure.outcome)
            raise
        except NoEvents as error:
            if job is jobs[-1]:
                raise
            logger.warning("Skipping the backfill to %s. %s", job.until, error)
        sys.stdout.flush()
    if refusals:
        raise GateRefused("\n".join(refusals))


@contextmanager
def _runner(direct: bool, server: "TemporaryServer | None") -> "Iterator[Callable[[Job], Outcome]]":
    if direct:
        from listing2vec.workflow.run import run

        yield run
        return
    from listing2vec_pipelines.one_command import prefect_ready

    with prefect_ready(server):
        from listing2vec_pipelines.retrain import retrain

        yield retrain
