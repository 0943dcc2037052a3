"""Running this package's own functions on a Spark cluster.

Spark schedules the tasks, repeats those that fail, and shuffles rows between them. It never reads
or writes a file, so a cluster needs no Hadoop connector. Tasks keep their results in a shared
folder, and each one works on a local copy of its share with the code that one machine uses.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from listing2vec.cluster.checks import check_driver, check_executors
from listing2vec.cluster.folder import shared_folder
from listing2vec.cluster.session import spark_context
from listing2vec.cluster.tasks import Cluster
from listing2vec.core.settings import Settings


@contextmanager
def open_cluster(settings: Settings, work: Path) -> Iterator[Cluster | None]:
    """Yield the cluster that the settings name, once it is known to work, or None for DuckDB.

    Args:
        settings: The run's settings, which every task also gets.
        work: A folder on this machine. Without `sessions.shared_folder`, executors use it too.
    """
    if settings.sessions.engine != "spark":
        yield None
        return
    check_driver()
    work.mkdir(parents=True, exist_ok=True)
    with (
        shared_folder(str(settings.sessions.shared_folder or work)) as shared,
        shared_folder(str(work)) as own,  # The driver's copies must not outlast a kill either.
        spark_context(settings.sessions.master) as context,
    ):
        check_executors(context, shared)
        yield Cluster(context, shared, settings, Path(own.location))
