"""Connecting to Spark, and explaining its failures."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING
from uuid import uuid4

from listing2vec.core.errors import Listing2VecError, SettingsError
from listing2vec.core.settings.sessions import SessionSettings

if TYPE_CHECKING:
    from pyspark import SparkContext

_QUICK_COMPILER = "-XX:TieredStopAtLevel=1"
"""The driver's JVM only schedules tasks, so optimising its code costs more CPU than it saves."""
_NAME_THE_PYTHON = (
    f"Set PYSPARK_PYTHON to a Python {sys.version_info.major}.{sys.version_info.minor} on the "
    "executors that has listing2vec, or ship one as docs/scale.md shows."
)


@contextmanager
def spark_context(master: str) -> Iterator["SparkContext"]:
    """Yield the caller's context if one is running, which is left running, or else a new one."""
    # No DataFrame is used, so PySpark's doubts about pandas do not apply.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    from py4j.protocol import Py4JError
    from pyspark import SparkContext
    from pyspark.errors import PySparkException

    try:
        with ExitStack() as stack:
            context = SparkContext._active_spark_context
            if context is None:
                context = _started(master)
                stack.callback(context.stop)
            else:
                # An interrupt must end our jobs, and only ours.
                context.addJobTag(tag := uuid4().hex)
                stack.callback(context.removeJobTag, tag)
                stack.callback(context.cancelJobsWithTag, tag)
            yield context
    except (Py4JError, PySparkException) as error:
        raise _explained(str(error)) from error


def _started(master: str) -> "SparkContext":
    from pyspark import SparkConf, SparkContext

    # Under spark-submit, the command line names the master unless the settings do.
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ and master == SessionSettings().master
    if master.startswith("local") and not submitted:
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # The user's own options come later on Java's command line, and so override this one.
    if _QUICK_COMPILER not in (given := os.environ.get("SPARK_SUBMIT_OPTS", "")):
        os.environ["SPARK_SUBMIT_OPTS"] = f"{_QUICK_COMPILER} {given}"
    SparkContext._ensure_initialized()  # Only then does a SparkConf hold the user's options.
    options = SparkConf().setAppName("listing2vec").set("spark.ui.showConsoleProgress", "false")
    options.setIfMissing("spark.log.level", "ERROR")
    options.setIfMissing("spark.ui.enabled", "false")
    if not submitted:
        options.setMaster(master)
    return SparkContext(conf=options)


def _explained(message: str) -> Listing2VecError:
    if found := re.search(r"Python in worker has different version:? ?\(?(\d+)\D+(\d+)", message):
        return SettingsError(f"The executors run Python {found[1]}.{found[2]}. {_NAME_THE_PYTHON}")
    if found := re.search(r'Cannot run program "(.*?)"', message):
        return SettingsError(f"The executors have no Python at {found[1]}. {_NAME_THE_PYTHON}")
    # A task's own error is the first line after its traceback that is not indented.
    lines = [line for line in message.split("Traceback", 1)[-1].splitlines() if line[:1].strip()]
    lines = [line for line in lines if not line.startswith("An error occurred while calling")]
    return Listing2VecError(
        f"Spark failed: {' '.join(lines[:2]).removeprefix(': ')[:600]}\nCheck sessions.master, "
        "that Java is version 17 or later, and the executors' logs."
    )
