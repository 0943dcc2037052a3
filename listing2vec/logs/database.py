"""DuckDB connections, and safe ways to put a user's text into SQL."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import duckdb

from listing2vec.core.cpus import usable_cpus
from listing2vec.core.errors import SettingsError
from listing2vec.core.settings import Settings

Database = duckdb.DuckDBPyConnection

_BYTES_A_THREAD = 200_000_000
"""In a sort or a join, each thread holds about 125 MB that cannot spill. The rest is headroom."""


@contextmanager
def connect(settings: Settings, work: Path) -> Iterator[Database]:
    """An empty database in UTC that keeps to the memory limit by spilling under `work`."""
    work.mkdir(parents=True, exist_ok=True)
    limit = settings.sessions.memory_limit
    with duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "temp_directory": str(work / f"spill-{uuid4().hex}"),
        }
    ) as database:
        database.execute("SET GLOBAL TimeZone = 'UTC'")
        hide_progress_bar(database)
        try:
            database.execute(f"SET memory_limit = {literal(limit)}")
        except duckdb.Error:
            raise SettingsError(
                f'Setting sessions.memory_limit = {limit!r}: write a size and a unit, as in "2GB".'
            ) from None
        [(allowed,)] = database.execute(
            "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
        ).fetchall()
        threads = min(usable_cpus(), max(1, allowed // _BYTES_A_THREAD))
        database.execute(f"SET threads = {threads}")
        try:
            yield database
        except duckdb.OutOfMemoryException:
            raise SettingsError(
                f"DuckDB needs more than sessions.memory_limit = {limit!r}, or more free disk "
                f"under {work}. Raise the limit, or make room."
            ) from None


def hide_progress_bar(database: Database) -> None:
    # In a notebook without ipywidgets DuckDB has no bar, and refuses even to turn it off.
    with suppress(duckdb.InvalidInputException):
        database.execute("SET enable_progress_bar = false")


def parquet_scan(folder: Path) -> str:
    """SQL that reads a folder's Parquet files, whatever brackets or `key=value` its path has."""
    files = literal(glob.escape(str(folder)) + "/*.parquet")
    return f"read_parquet({files}, union_by_name = true, hive_partitioning = false)"


def literal(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    """`name` as an SQL column name."""
    return '"' + name.replace('"', '""') + '"'
