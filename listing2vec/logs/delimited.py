"""CSV and TSV. Every cell is read as text, and nothing about a value is guessed here."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import batches
from listing2vec.logs.batches import Batch, PendingBatch, Wanted
from listing2vec.logs.sources import Source, open_text

_SEPARATORS = ",\t;|"
_HEADER_SEARCH_LINES = 100
_LONGEST_QUOTED_CELL = 1 << 20


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    header_line: int
    quoted: bool
    padded: bool
    """A space follows each separator, which would hide an opening quote."""


def read_delimited(
    source: Source, settings: EventSettings, wanted: Wanted
) -> Iterator[PendingBatch]:
    with open_text(source, settings.encoding) as stream:
        head = list(islice(stream, _HEADER_SEARCH_LINES))
        if not "".join(head).strip():
            return
        if "\0" in head[0]:
            raise UnicodeError
        layout = _find_layout(head, wanted, settings.quoted)
        line = layout.header_line + 1
        text = "".join(head[layout.header_line :]) + _whole_lines(stream, batches.BATCH_CHARACTERS)
        while True:
            if layout.quoted and '"' in text:
                text = _closing_quotes(text, stream, layout, source, line)
            count = text.count("\n")
            yield partial(_parse, text, layout, line, count)
            line += count
            if not (text := _whole_lines(stream, batches.BATCH_CHARACTERS)):
                return


def _whole_lines(stream: IO[str], characters: int) -> str:
    return stream.read(characters) + stream.readline()


def _find_layout(head: list[str], wanted: Wanted, quoted: bool) -> _Layout:
    """The header is the first line with the most wanted names, or else the first full line."""
    split = {sep: [_split(line, sep, quoted) for line in head] for sep in _SEPARATORS}
    widths = {sep: Counter(len(row) for row in rows if row[1:]) for sep, rows in split.items()}

    def merit(place: tuple[str, int]) -> tuple[int, ...]:
        separator, index = place
        row = split[separator][index]
        return len(wanted.among(row)), widths[separator][len(row)], sum(map(bool, row))

    places = [(separator, index) for separator in _SEPARATORS for index in range(len(head))]
    separator, index = max(places, key=merit)
    header, body = split[separator][index], [row for row in split[separator][index + 1 :] if row]
    # Some programs end the header, or only the rows, with a separator.
    if body and all(row[len(header) :] == [""] for row in body):
        header = [*header, ""]
    elif body and header[-1:] == [""] and all(len(row) == len(header) - 1 for row in body):
        header = header[:-1]
    padded = head[index].count(separator + " ") == head[index].count(separator) > 0
    return _Layout(separator, header, index + 1, quoted, padded)


def _split(line: str, separator: str, quoted: bool) -> list[str]:
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    start = line[: csv.field_size_limit()]
    cells = next(csv.reader([start], delimiter=separator, quoting=quoting, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _closing_quotes(text: str, stream: IO[str], layout: _Layout, source: Source, line: int) -> str:
    """Extend `text` to the end of a row, or refuse a quote that would swallow other rows."""
    separator = re.escape(layout.separator).replace("\\\t", "\t")
    cell = (
        rf'"(?:[^"]|"")*" *|"(?:[^"\n]|"")*"[^"{separator}\n][^{separator}\n]*'
        rf'|[^"{separator}\n][^{separator}\n]*|'
    )
    row = rf"(?:{cell})(?:{separator}(?:{cell}))*(?:\n|$)"

    def unpadded(lines: str) -> str:
        return re.sub(rf'({separator}) "(?!"[^{separator}\n])', r'\1"', lines)

    prepare = unpadded if layout.padded else str
    text = prepare(text)
    if pc.match_substring_regex(text, rf"^(?:{row})*$").as_py():
        return text
    rows = re.compile(rf"(?:{row})*+")
    end = len(text)
    text += prepare(_whole_lines(stream, _LONGEST_QUOTED_CELL))
    while (good := rows.match(text).end()) < len(text):  # type: ignore[union-attr]
        if good < end:
            number = line + text.count("\n", 0, good)
            raise InputError(
                f"{source.url}: Line {number} has an unclosed quote. Close it, or set "
                "events.quoted = false if quotes in this file are ordinary text."
            )
        end = len(text)
        text += prepare(_whole_lines(stream, _LONGEST_QUOTED_CELL))
    return text


def _parse(text: str, layout: _Layout, first_line: int, line_ends: int) -> Batch:
    misfits: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misfits[row.number - 1] = row.text
        return "skip"

    data = (text or "\n").encode()
    names = [str(place) for place in range(len(layout.header))]
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            quote_char='"' if layout.quoted else False,
            ignore_empty_lines=False,
            newlines_in_values=True,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    heights = np.ones(len(cells) + len(misfits), np.int64)
    fits = np.ones(len(heights), bool)
    fits[list(misfits)] = False
    if len(heights) < line_ends + (not text.endswith("\n")):
        for column in cells.columns:
            heights[fits] += pc.count_substring(column, "\n").fill_null(0).to_numpy()
        heights[~fits] += np.array([row.count("\n") for row in misfits.values()], np.int64)
    lines = first_line + np.cumsum(heights) - heights
    blank = layout.separator + ' \t"'
    malformed = {int(lines[at]): row for at, row in misfits.items() if row.strip(blank)}
    filled = _filled(cells)
    cells = cells if filled.all() else cells.filter(filled)
    return Batch(layout.header, cells.rename_columns(layout.header), lines[fits][filled], malformed)


def _filled(cells: pa.Table) -> np.ndarray:
    """Which rows have anything but spaces in them."""
    filled = np.zeros(len(cells), bool)
    for column in cells.columns:
        if filled.all():
            break
        filled |= pc.invert(pc.utf8_is_space(column)).fill_null(False).to_numpy()
    return filled
