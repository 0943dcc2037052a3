"""An export as a PostgreSQL table: `postgresql://USER@HOST/DATABASE?table=NAME`.

One transaction deletes the old rows and copies in the new. Renaming a new table into place would be
quicker, but it would lose the grants, indexes and views, and look empty to an older snapshot.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from listing2vec.core.errors import InputError, SinkError, SinkUnreachable
from listing2vec.core.postgres import TableUrl, driver, first_line, quoted
from listing2vec.sinks.export import VERSION, Export, joined

_TYPES = {
    pa.string(): "text",
    pa.bool_(): "boolean",
    pa.int32(): "integer",
    pa.float32(): "real",
    pa.float64(): "double precision",
}
_KEYS = {"neighbours": "listing_id, rank", "vectors": "listing_id"}
_LABEL = "listing2vec {kind} of version {version}, export {receipt}"
"""The table's comment, which marks it as an export."""
_LONGEST_NAME = 63
"""In bytes. The server would cut a longer one short, and so might reach another table."""
_SESSION = "SET statement_timeout = 0; SET lock_timeout = '15min'"
"""A load may outlast a limit that was meant for queries. A hung writer must not block for ever."""


class PostgresSink:
    def __init__(self, url: str) -> None:
        self._server, self._names = TableUrl.parse(url)
        self.location = url
        _check_names(self._names)

    def write(self, export: Export) -> str:
        batches = export.reader()
        columns = {field.name: _sql_type(field.type) for field in batches.schema}
        columns[VERSION] = "text"
        _check_names(list(columns))
        label = _LABEL.format(
            kind=export.kind, version=export.version, receipt=secrets.token_hex(8)
        )
        with self._connection() as connection:
            table = self._table(connection)
            with connection.transaction():
                # Under a stricter level, a writer that waited would not see the rows to delete.
                connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [table])
                exists = self._check_replaceable(connection, table, export.kind)
                if export.kind == "vectors":
                    self._require_pgvector(connection)
                (_empty if exists else _create)(connection, table, columns)
                copying = (
                    f"COPY {table} ({', '.join(map(quoted, columns))}) FROM STDIN (FORMAT csv)"
                )
                with connection.cursor().copy(copying) as copy:
                    for batch in batches:
                        copy.write(_as_csv(batch, export.version))
                if not exists:
                    connection.execute(
                        f"ALTER TABLE {table} ADD PRIMARY KEY ({_KEYS[export.kind]})"
                    )
                text = driver(self.location).sql.quote(label)
                connection.execute(f"COMMENT ON TABLE {table} IS {text}")
            connection.execute(f"VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false) {table}")
        return label

    def receipt(self) -> str | None:
        with self._connection() as connection:
            comment = "SELECT obj_description(to_regclass(%s), 'pg_class')"
            label: str | None = connection.execute(comment, [self._table(connection)]).fetchone()[0]
        return label

    def _table(self, connection: Any) -> str:
        """As SQL, with its schema, so that every spelling of it takes the same lock."""
        if len(self._names) == 2:
            return quoted(*self._names)
        (schema,) = connection.execute("SELECT current_schema()").fetchone()
        return quoted(schema or "public", *self._names)

    def _check_replaceable(self, connection: Any, table: str, kind: str) -> bool:
        """Return whether the table exists."""
        found = connection.execute(
            """SELECT obj_description(oid, 'pg_class'),
                      (SELECT min(conrelid::regclass::text) FROM pg_constraint
                       WHERE confrelid = pg_class.oid AND confdeltype <> 'a')
               FROM pg_class WHERE oid = to_regclass(%s)""",
            [table],
        ).fetchone()
        if found is None:
            return False
        comment, dependent = found
        if not re.match(_LABEL.format(kind=kind, version=r"\S+", receipt=r"\w+"), comment or ""):
            raise InputError(
                f"{table} in {self._server} is not a table of {kind} that listing2vec made, so it "
                "is left alone. Name another with ?table=NAME, or drop it."
            )
        if dependent:
            raise InputError(
                f"Replacing the rows of {table} would change those of {dependent}, whose foreign "
                "key refers to it. Drop that constraint, or name another table."
            )
        return True

    def _require_pgvector(self, connection: Any) -> None:
        try:
            if connection.execute("SELECT to_regtype('vector')").fetchone()[0] is None:
                # Exports to two tables may both find it missing.
                connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('vector', 0))")
                connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        except driver(self.location).Error as error:
            raise SinkError(
                f"Vectors need pgvector in {self._server}: {first_line(error)}. Install it on the "
                "server, and have a superuser run CREATE EXTENSION vector."
            ) from None

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        psycopg = driver(self.location)
        try:
            options = {"connect_timeout": 20} | psycopg.conninfo.conninfo_to_dict(self._server)
            options |= {"client_encoding": "utf8", "fallback_application_name": "listing2vec"}
            with psycopg.connect(**options, autocommit=True) as connection:
                connection.execute(_SESSION)
                yield connection
        except psycopg.OperationalError as error:
            raise SinkUnreachable(
                f"Cannot reach {self.location}: {first_line(error)}. Check the host, the user and "
                "PGPASSWORD."
            ) from None
        except psycopg.Error as error:
            raise SinkError(
                f"Cannot write to {self.location}: {first_line(error)}. Check the URL, and that "
                "the user owns the table or may create it."
            ) from None


def _check_names(names: list[str]) -> None:
    for name in names:
        if not 0 < len(name.encode(errors="replace")) <= _LONGEST_NAME or "\0" in name:
            raise InputError(
                f"PostgreSQL cannot take the name {name!r:.80}. Use 1 to {_LONGEST_NAME} bytes."
            )


def _create(connection: Any, table: str, columns: dict[str, str]) -> None:
    definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in columns.items())
    connection.execute(f"CREATE TABLE {table} ({definitions})")


def _empty(connection: Any, table: str, columns: dict[str, str]) -> None:
    """Delete the rows, and fit the columns to a new attribute or another length of vector."""
    query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
    present = dict(connection.execute(f"{query} WHERE attrelid = to_regclass(%s)", [table]))
    for name, kind in columns.items():
        if name not in present:
            connection.execute(f"ALTER TABLE {table} ADD {quoted(name)} {kind}")
        elif present[name] != kind:
            connection.execute(f"ALTER TABLE {table} ALTER {quoted(name)} TYPE {kind} USING NULL")
    connection.execute(f"DELETE FROM {table}")


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_fixed_size_list(kind):
        return f"vector({kind.list_size})"
    return f"{_TYPES[kind.value_type]}[]" if pa.types.is_list(kind) else _TYPES[kind]


def _as_csv(batch: pa.RecordBatch, version: str) -> bytes:
    columns = [*map(_as_cells, batch.columns), pa.repeat(version, len(batch))]
    rows, text = pa.record_batch(columns, [*batch.schema.names, VERSION]), pa.BufferOutputStream()
    pyarrow.csv.write_csv(rows, text, pyarrow.csv.WriteOptions(include_header=False))
    return bytes(text.getvalue())


def _as_cells(column: pa.Array) -> pa.Array:
    """pgvector reads `[1,2]`, and an array is `{"a","b"}`."""
    if pa.types.is_fixed_size_list(column.type):
        return joined(column)
    if not pa.types.is_list(column.type):
        return column
    escaped = pc.replace_substring_regex(column.values.cast(pa.string()), r'["\\]', r"\\\0")
    items = pc.binary_join_element_wise('"', escaped, '"', "")
    return joined(pa.ListArray.from_arrays(column.offsets, items, mask=column.is_null()), "{", "}")
