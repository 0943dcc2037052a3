"""Turning a step of the workflow into a Prefect task."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler

from listing2vec.core.faults import is_transient

logger = logging.getLogger("listing2vec.pipelines")

T = TypeVar("T")

RETRY_SECONDS: list[float] = [5, 30, 120]


def as_task(name: str, step: Callable[[], T]) -> T:
    """Run the step as a task, which is tried again only after a transient fault."""

    # Prefect's cache would key on a path's text; the workflow's own fingerprint sees the files.
    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_worth_another_try,
    )
    def perform() -> T:
        return step()

    return perform()


@contextmanager
def logs_in_prefect() -> Iterator[None]:
    """Show the workflow's log lines on the flow run's page too."""
    ours, handler = logging.getLogger("listing2vec"), APILogHandler(logging.INFO)
    level = ours.level
    ours.setLevel(min(ours.getEffectiveLevel(), logging.INFO))
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(level)


def _worth_another_try(_task: Any, task_run: Any, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False)
    transient = isinstance(error, BaseException) and is_transient(error)
    if transient:
        logger.warning("%s met a transient fault, and will be retried: %s", task_run.name, error)
    return transient
