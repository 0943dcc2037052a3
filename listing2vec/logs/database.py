"""DuckDB connections, and safe ways to put a user's text into SQL."""

import glob
from pathlib import Path
from uuid import uuid4

import duckdb

from listing2vec.core.cpus import usable_cpus
from listing2vec.core.errors import SettingsError
from listing2vec.core.settings import Settings

Database = duckdb.DuckDBPyConnection


def connect(settings: Settings, work: Path) -> Database:
    """An empty database in UTC that keeps to the memory limit by spilling under `work`."""
    work.mkdir(parents=True, exist_ok=True)
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "temp_directory": str(work / f"spill-{uuid4().hex}"),
            "threads": usable_cpus(),
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    try:
        database.execute(f"SET memory_limit = {literal(settings.sessions.memory_limit)}")
    except duckdb.Error:
        raise SettingsError(
            f"Setting sessions.memory_limit = {settings.sessions.memory_limit!r}: "
            'write a size with its unit, as in "2GB".'
        ) from None
    return database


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
