"""Choosing a file's format, and reading it in batches."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import batches
from listing2vec.logs.batches import Batch, PendingBatch, Wanted
from listing2vec.logs.delimited import read_delimited
from listing2vec.logs.jsonlines import read_jsonlines
from listing2vec.logs.names import name_key
from listing2vec.logs.partitions import partition_values
from listing2vec.logs.sources import Source, open_binary

logger = logging.getLogger(__name__)

_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}


def readable(sources: Sequence[Source], settings: EventSettings) -> list[Source]:
    """Leave out, with a warning, files such as a README that lie among the data."""
    if settings.format != "auto":
        return list(sources)
    known = [s for s in sources if s.ending in _FORMATS] or [
        s for s in sources if s.ending == ".txt"
    ]
    if not known:
        raise InputError(
            f"Cannot tell the format of {sources[0].url}. Save it as .csv, .tsv, .jsonl or "
            ".parquet, or set events.format if it holds events in one of those formats."
        )
    if others := sorted(set(sources) - set(known)):
        logger.warning(
            "Skipped %d file(s) of unknown format, such as %s.", len(others), others[0].url
        )
    return known


def read_batches(source: Source, settings: EventSettings, wanted: Wanted) -> Iterator[PendingBatch]:
    """The file's rows, in order. An empty file has no batch; a header alone has an empty one."""
    name = _FORMATS.get(source.ending) if settings.format == "auto" else settings.format
    reader = {"parquet": _read_parquet, "jsonl": read_jsonlines}.get(str(name), read_delimited)
    folders = partition_values(source)
    for pending in reader(source, settings, wanted):
        yield partial(_with_folders, pending, folders, wanted)


def _with_folders(pending: PendingBatch, folders: dict[str, str | None], wanted: Wanted) -> Batch:
    """Add the wanted columns that only folder names carry. They never replace the file's own."""
    batch = pending()
    for name in wanted.among(list(folders)):
        if name_key(name) not in map(name_key, batch.header):
            values = pa.repeat(pa.scalar(folders[name], pa.string()), len(batch.lines))
            cells = batch.cells.append_column(name, values)
            batch = replace(batch, header=[*batch.header, name], cells=cells)
    return batch


def _read_parquet(source: Source, _: EventSettings, wanted: Wanted) -> Iterator[PendingBatch]:
    with open_binary(source) as stream:
        try:
            file = pq.ParquetFile(
                stream,
                buffer_size=1 << 20,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            empty = file.schema_arrow.empty_table()
            empty = empty if wanted.others else empty.flatten()
            header = empty.column_names
            if not file.metadata.num_rows:
                yield partial(Batch, header, empty, np.arange(0))
            columns = None if wanted.others else wanted.among(header) or header[:1]
            row = 1
            for rows in file.iter_batches(batches.BATCH_ROWS, columns=columns, use_threads=False):
                cells = pa.table(rows) if wanted.others else pa.table(rows).flatten()
                yield partial(Batch, header, cells, np.arange(row, row + len(rows)))
                row += len(rows)
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(
                f"{source.url} is cut short or is not Parquet ({str(error).strip()}) Copy or "
                "export it again, or set events.format if it has another format."
            ) from None
