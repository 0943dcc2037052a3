"""What the driver and the executors need, checked before any input is read."""

import logging
import os
import shutil
import threading
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from listing2vec.cluster.folder import SharedFolder
from listing2vec.core.errors import SettingsError
from listing2vec.core.files import is_url

if TYPE_CHECKING:
    from pyspark import SparkContext

logger = logging.getLogger(__name__)

_SAME_VERSION = ("listing2vec", "duckdb", "pyarrow", "numpy", "pandas", "pydantic")
"""Tasks exchange these packages' objects, or rely on their hash functions."""
_PATIENCE_SECONDS = 60


def check_driver() -> None:
    """Raise unless this machine has PySpark and Java."""
    if find_spec("pyspark") is None:
        raise SettingsError(
            "sessions.engine = \"spark\" needs PySpark: pip install 'listing2vec[spark]'."
        )
    home = os.environ.get("JAVA_HOME")
    if shutil.which("java", path=Path(home, "bin") if home else None) is None:
        raise SettingsError(
            f'sessions.engine = "spark" needs Java, and there is none in {home or "the PATH"}. '
            "Install Java 17 or later (on Debian: apt-get install default-jre-headless), "
            "or point JAVA_HOME at it."
        )


def check_executors(context: "SparkContext", shared: SharedFolder, *extras: str) -> None:
    """Raise unless the executors have the driver's packages, and can use the shared folder.

    `extras` names the optional packages that they need too.
    """
    wanted = {name: version(name) for name in (*_SAME_VERSION, *extras)}
    location = shared.location

    # A nested function travels by value, so it also runs where this package is missing.
    def problem(_: int) -> str | None:
        from importlib import metadata

        remedy = "Install the driver's packages there, or ship them as docs/scale.md shows."
        try:
            for name, ours in wanted.items():
                if (theirs := metadata.version(name)) != ours:
                    return f"An executor has {name} {theirs}, and the driver has {ours}. {remedy}"
            from listing2vec.cluster import checks

            return checks.problem_with_folder(location)
        except ImportError as error:
            return f"An executor lacks the package {error.name}. {remedy}"

    waiting = (
        "Spark has run no task yet. Check that the cluster has free cores and memory for an "
        "executor, and that its workers can reach this machine."
    )
    timer = threading.Timer(_PATIENCE_SECONDS, logger.warning, [waiting])
    timer.start()
    try:
        tasks = context.defaultParallelism
        problems = context.parallelize(range(tasks), tasks).map(problem).collect()
    finally:
        timer.cancel()
    for found in filter(None, problems):
        raise SettingsError(found)


def problem_with_folder(location: str) -> str | None:
    """Return why this executor cannot write to the shared folder and read from it, if it cannot."""
    try:
        with TemporaryDirectory() as name:
            Path(name, "probe").touch()
            shared = SharedFolder(location)
            shared.get(shared.put(Path(name, "probe")), Path(name))
    except Exception as error:  # Each file system has errors of its own.
        remedy = "Set sessions.shared_folder to an s3:// URL, or to a folder that they all mount."
        if is_url(location):
            remedy = (
                "Give the executors the extra `s3`, and a role or the AWS variables, as in "
                "spark.executorEnv.AWS_ENDPOINT_URL."
            )
        cause = str(error).rstrip(".")
        return f"An executor cannot use {location.rpartition('/')[0]}: {cause}. {remedy}"
    return None
