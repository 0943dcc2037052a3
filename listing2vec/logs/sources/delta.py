"""Reading Delta tables through their transaction log, so that deleted rows are left out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core.errors import InputError, Listing2VecError
from listing2vec.core.files import is_url
from listing2vec.core.postgres import quoted
from listing2vec.logs.sources.base import SourceUnreachable, WarehouseTable


@dataclass(frozen=True)
class DeltaTable(WarehouseTable):
    """A Delta table pinned to one version, so that a write during a run is not seen."""

    table_id: str
    version: int
    files: tuple[str, ...] | None = field(default=None, repr=False)
    """The only data files to read, where the table is shared among tasks."""

    @classmethod
    def at(cls, url: str) -> Self:
        with _opened(url, None) as table:
            return cls(url, table.metadata().id, table.version())

    def schema(self) -> pa.Schema:
        with _opened(self.url, self.version) as table:
            return pa.schema(table.schema().to_arrow())

    def read(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with _opened(self.url, self.version) as table:
            from deltalake import QueryBuilder

            if self.files is not None:
                yield from self._read_files(table, self.files, columns)
                return

            # Several partitions would interleave at random, and row order breaks ties in time.
            engine = QueryBuilder({"datafusion.execution.target_partitions": "1"})
            query = f"SELECT {', '.join(map(quoted, columns))} FROM rows WHERE {self.condition}"
            yield from pa.RecordBatchReader.from_stream(
                engine.register("rows", table).execute(query)
            )

    def maximum(self, column: str) -> Any:
        return pc.max(pa.array([pc.max(rows[0]).as_py() for rows in self.read([column])])).as_py()

    def data_files(self) -> dict[str, int]:
        """Return the size of each file that may have rows to read, in the order of reading.

        There are none if files cannot be read apart, as with deletion vectors or column mapping.
        """
        with _opened(self.url, self.version) as table:
            from deltalake.exceptions import DeltaProtocolError

            try:
                fragments = self._dataset(table).get_fragments()
            except DeltaProtocolError:
                return {}
            added = pa.table(table.get_add_actions())
            paths = map(unquote, added["path"].to_pylist())
            sizes = dict(zip(paths, added["size_bytes"].to_pylist(), strict=True))
            return {fragment.path: sizes.get(fragment.path, 0) for fragment in fragments}

    def _dataset(self, table: Any) -> Any:
        condition = None if self.condition == "true" else self.condition
        return table.to_pyarrow_dataset(file_pruning_predicate=condition)

    def _read_files(
        self, table: Any, files: tuple[str, ...], columns: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Delta's own engine cannot be held to some files, so Arrow reads and DuckDB filters."""
        dataset = self._dataset(table)
        fragments = {fragment.path: fragment for fragment in dataset.get_fragments()}
        tested = [name for name in dataset.schema.names if quoted(name) in self.condition]
        needed = list(dict.fromkeys([*columns, *tested]))
        with duckdb.connect(config={"threads": 1}) as database:
            database.execute("SET TimeZone = 'UTC'")
            for path in files:
                for group in fragments[path].split_by_row_group():
                    rows = group.to_table(dataset.schema, needed, use_threads=False)
                    if tested:
                        passing = database.from_arrow(rows.select(tested)).select(self.condition)
                        rows = rows.filter(passing.to_arrow_table()[0])
                    yield from rows.select(columns).to_batches()


@contextmanager
def _opened(url: str, version: int | None) -> Iterator[Any]:
    try:
        import deltalake
    except ImportError:
        raise InputError(
            f"{url} is a Delta table, which needs another package: pip install 'listing2vec[delta]'"
        ) from None
    try:
        # The option only matters when AWS_ENDPOINT_URL starts with http://. Other sources accept
        # such an endpoint too.
        options = {"allow_http": "true"} if url.startswith("s3://") else None
        yield deltalake.DeltaTable(url, version, options)
    except (deltalake.exceptions.DeltaError, pa.ArrowException, OSError) as error:
        if features := re.search(r"Unsupported \w+ features[\w ]*: \[(.*?)\]", str(error)):
            raise InputError(
                f"The Delta table {url} uses the feature {features[1]}, which the package "
                "deltalake cannot read. Upgrade that, drop the feature, or export to Parquet."
            ) from None
        kind: type[Listing2VecError] = InputError
        if is_url(url) and isinstance(error, OSError):
            kind = SourceUnreachable
        raise kind(
            f"Cannot read the Delta table {url}: {str(error).strip()[:300]}. Check that its "
            "_delta_log and its files are whole and readable, or export it to Parquet."
        ) from None
