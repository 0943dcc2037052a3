"""Detecting a file's format and choosing its reader. Parquet and workbooks are read here."""

import csv
import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import batches
from listing2vec.logs.batches import Chunk, Wanted
from listing2vec.logs.sources.base import Source, TypedTable, typed_chunks
from listing2vec.logs.sources.delimited import HEADER_SEARCH_LINES, delimited_chunks
from listing2vec.logs.sources.files import File, LaterLines, open_binary, open_text
from listing2vec.logs.sources.jsonlines import json_chunks
from listing2vec.logs.sources.xml_feed import xml_chunks

logger = logging.getLogger(__name__)

_DATA_ENDINGS = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_OTHER_ENDINGS = {
    ".txt": "csv",
    ".xml": "xml",
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "workbook"),
}
"""Extensions that count as data only if no file has one of `_DATA_ENDINGS`, since such files are
often notes that lie beside the data.
"""
_PARQUET_READ_BYTES = 4 << 20
"""How much of a column is read at once. In object storage each read is a request."""


def readable(sources: Sequence[Source], settings: EventSettings) -> list[Source]:
    """Return the sources without stray files such as a README, and warn of those left out."""
    for endings in (_DATA_ENDINGS, _OTHER_ENDINGS) if settings.format == "auto" else ():
        others = {s for s in sources if isinstance(s, File) and s.ending not in endings}
        if len(others) < len(sources):
            if others:
                example = min(source.url for source in others)
                logger.warning(
                    "Skipped %d file(s) of unknown format, such as %s.", len(others), example
                )
            return [source for source in sources if source not in others]
    return list(sources)


def format_of(file: File, settings: EventSettings) -> str:
    """Return the file's format, from the settings, else its extension, else its first bytes.

    "csv" stands for delimited text with any separator.
    """
    if settings.format != "auto":
        return "csv" if settings.format == "tsv" else settings.format
    if known := _DATA_ENDINGS.get(file.ending) or _OTHER_ENDINGS.get(file.ending):
        return known
    with open_binary(file, read_ahead=False) as stream:
        start = stream.read(64)
    if start.startswith(b"PAR1"):
        return "parquet"
    start = start.lstrip(b"\xef\xbb\xbf \r\n")
    if start.startswith((b"<?xml", b"<rss", b"<feed")):
        return "xml"
    return "jsonl" if start.startswith((b"{", b"[")) else "csv"


def read_chunks(source: Source, settings: EventSettings, wanted: Wanted) -> Iterator[Chunk]:
    """Yield the source's rows in order, in chunks.

    An empty file yields no chunk. A file with only a header yields one empty chunk.
    """
    if isinstance(source, TypedTable):
        if withheld := wanted.among(source.withheld()):
            raise InputError(
                f"The user may not read the column {withheld[0]!r} of {source.url}. Grant SELECT "
                "on it, or give a view that lacks it."
            )
        for chunk in typed_chunks(source.schema(), source.read, wanted):
            yield replace(chunk, lines=chunk.lines + source.lines_before)
        return
    assert isinstance(source, File)
    format = format_of(source, settings)
    if format == "parquet":
        yield from _parquet_chunks(source, wanted)
    elif format == "xml":
        with open_binary(source) as binary:
            yield from xml_chunks(binary, source.url, wanted)
    elif format == "workbook":
        as_csv = settings.model_copy(update={"separator": ",", "quoted": True, "escape": None})
        yield from delimited_chunks(_sheet(source, settings, wanted), source.url, as_csv, wanted)
    else:
        yield from _text_chunks(source, format, settings, wanted)


def _text_chunks(
    file: File, format: str, settings: EventSettings, wanted: Wanted
) -> Iterator[Chunk]:
    with ExitStack() as stack:
        stream, later = stack.enter_context(open_text(file, settings.encoding)), None
        if file.is_later_piece:  # The file's first lines still say how to read it.
            whole, later = replace(file, byte_range=None), LaterLines(stream, file.lines_before + 1)
            stream = stack.enter_context(open_text(whole, settings.encoding, read_ahead=False))
        if format == "jsonl":
            yield from json_chunks(stream, file.url, wanted, later)
        else:
            yield from delimited_chunks(stream, file.url, settings, wanted, later)


def _parquet_chunks(file: File, wanted: Wanted) -> Iterator[Chunk]:
    with opened_parquet(file) as opened:
        groups = file.row_groups
        earlier = range(groups.start if groups else 0)
        skipped = sum(opened.metadata.row_group(number).num_rows for number in earlier)
        read = partial(opened.iter_batches, batches.BATCH_ROWS, groups, use_threads=False)
        for chunk in typed_chunks(opened.schema_arrow, read, wanted):
            yield replace(chunk, lines=chunk.lines + skipped)


@contextmanager
def opened_parquet(file: File) -> Iterator[pq.ParquetFile]:
    # Reading jumps from column to column, and each jump would throw away what was read ahead.
    with open_binary(file, read_ahead=False) as stream:
        try:
            opened = pq.ParquetFile(
                stream if stream.seekable() else pa.BufferReader(stream.read()),
                buffer_size=_PARQUET_READ_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            yield opened
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(
                f"{file.url} is cut short or is not Parquet ({str(error).strip()}) Copy or "
                "export it again, or set events.format if it has another format."
            ) from None


def _sheet(file: File, settings: EventSettings, wanted: Wanted) -> io.StringIO:
    """Return, as CSV text, the workbook's first sheet among those with the most wanted names."""
    from python_calamine import CalamineError, CalamineWorkbook

    def merit(rows: list[list[object]]) -> int:
        head = rows[:HEADER_SEARCH_LINES]
        return max((len(wanted.among(list(map(str, row)))) for row in head), default=-1)

    def text(cell: object) -> object:
        if not isinstance(cell, float):
            return cell
        # A spreadsheet keeps only 15 digits. A longer id is written with an exponent, so that it is
        # later refused as rounded.
        return f"{cell:.15g}".replace(".", settings.decimal or ".")

    try:
        with open_binary(file) as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        sheets = (_rows_as_shown(book.get_sheet_by_name(name)) for name in book.sheet_names)
        rows = max(sheets, key=merit, default=[])
    except CalamineError as error:
        raise InputError(
            f"The format of {file.url} is not that of a workbook ({error}). Save it again, or set "
            "events.format if it has another format."
        ) from None
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(text, row) for row in rows)
    return io.StringIO(out.getvalue(), newline=None)


def _rows_as_shown(sheet: Any) -> list[list[object]]:
    """Return a sheet's rows, with the value of a merged cell copied to each row that it spans."""
    rows: list[list[object]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows
