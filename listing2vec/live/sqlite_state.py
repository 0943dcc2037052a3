"""The state as one SQLite file, which the processes of one machine share."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from filelock import FileLock

from listing2vec.core.errors import InputError, StateUnavailable
from listing2vec.core.files import OWNER_ONLY
from listing2vec.live.state import (
    FORMAT_VERSION,
    LOCK_POLL_SECONDS,
    READ_SECONDS,
    WRITE_SECONDS,
    Changes,
    Transaction,
    check_format,
)

_APPLICATION_ID = int.from_bytes(b"l2v1")
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE entries (key TEXT NOT NULL UNIQUE, time INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE INDEX entries_by_time ON entries (time);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_READ = "SELECT key, value FROM entries WHERE key IN ({})"
_OVERWRITE = """
    INSERT INTO entries (key, value, time) VALUES {}
    ON CONFLICT (key) DO UPDATE SET value = excluded.value
"""
_WRITE = _OVERWRITE + ", time = excluded.time"
"""Setting `time` costs an update of its index, even where it stays the same."""
_EXPIRE = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE time <= ? LIMIT ?)"
_SETTINGS = """
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -32000;
    PRAGMA wal_autocheckpoint = 10000;
"""
"""A batch of 1,000 events changes about 1,000 pages. By default those would overflow the cache,
be copied to a temporary file, and make each batch wait for a checkpoint."""
_KEYS_A_READ = 10_000
_ROWS_A_WRITE = 64
"""Python gives up the GIL for each statement, and on a busy server it is slow to get it back."""


class SqliteState:
    """A state in SQLite.

    Readers never wait for the writer. A commit outlives the process, but maybe not a power cut.
    """

    def __init__(self, path: Path) -> None:
        self._path = path = path.expanduser().absolute()
        self._idle: list[sqlite3.Connection] = []
        # SQLite's own wait backs off to 100 ms, and then a busy writer can starve the others.
        self._lock = FileLock(
            f"{path}-lock", WRITE_SECONDS, OWNER_ONLY, poll_interval=LOCK_POLL_SECONDS
        )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(OWNER_ONLY)
            self._prepare()
        except (OSError, StateUnavailable) as error:
            raise InputError(
                f"Cannot keep the state in {path}: {error.__cause__ or error}. Name a new file "
                "on a local disk, or a redis:// URL."
            ) from None

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._connection() as connection:
            return _read(connection, keys)

    @contextmanager
    def transaction(self, wait_seconds: float) -> Iterator[Transaction]:
        with self._connection() as connection, self._lock.acquire(wait_seconds):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                transaction = Transaction(partial(_read, connection))
                yield transaction
                assert transaction.changes
                _store(connection, transaction.changes)
            # Until it is emptied, the write-ahead log still has the bytes of what was deleted.
            checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
            if transaction.changes.deleted and connection.execute(checkpoint).fetchone()[0]:
                raise sqlite3.OperationalError("a reader keeps erased data from being overwritten")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _prepare(self) -> None:
        with self._connection() as connection, self._lock:
            if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                connection.executescript(_SCHEMA)
            if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is another program's database")
            check_format(connection.execute("PRAGMA user_version").fetchone()[0], str(self._path))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Lend a connection that no other thread is using."""
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = sqlite3.connect(
                    self._path, READ_SECONDS, isolation_level=None, check_same_thread=False
                )
                connection.executescript(_SETTINGS)
            try:
                yield connection
            finally:
                self._idle.append(connection)
        except (sqlite3.Error, OSError) as error:
            raise StateUnavailable(f"The state {self._path} failed: {error}.") from error


def _store(connection: sqlite3.Connection, changes: Changes) -> None:
    connection.executemany("DELETE FROM entries WHERE key = ?", zip(changes.deleted))
    for statement, rows in ((_OVERWRITE, changes.overwritten), (_WRITE, changes.dated)):
        for start in range(0, len(rows), _ROWS_A_WRITE):
            some = rows[start : start + _ROWS_A_WRITE]
            markers = ",".join(["(?,?,?)"] * len(some))
            connection.execute(statement.format(markers), list(chain(*some)))
    connection.execute(_EXPIRE, (changes.expire_until, changes.max_expired))


def _read(connection: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
    found: dict[str, bytes] = {}
    for start in range(0, len(keys), _KEYS_A_READ):
        some = keys[start : start + _KEYS_A_READ]
        found.update(connection.execute(_READ.format(",".join("?" * len(some))), some))
    return list(map(found.get, keys))
