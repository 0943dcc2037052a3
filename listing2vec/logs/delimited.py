"""CSV and TSV. Every cell is read as text, and nothing about a value is guessed here."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from listing2vec.core.arrays import Bools
from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import batches
from listing2vec.logs.batches import Batch, PendingBatch, Wanted
from listing2vec.logs.quotes import UnclosedQuote, unpadded, whole_rows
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
    """Whether a space follows each separator."""


def read_delimited(
    source: Source, settings: EventSettings, wanted: Wanted
) -> Iterator[PendingBatch]:
    with open_text(source, settings.encoding) as stream:
        head = list(islice(stream, _HEADER_SEARCH_LINES))
        if not "".join(head).strip():
            return
        layout = _find_layout(head, wanted, settings.quoted)

        def lines(characters: int, start: str = "") -> str:
            text = start + stream.read(characters) + stream.readline()
            return unpadded(text, layout.separator) if layout.padded else text

        line = layout.header_line + 1
        text = lines(batches.BATCH_CHARACTERS, "".join(head[layout.header_line :])) or "\n"
        while text:
            try:
                if layout.quoted:
                    text = whole_rows(text, partial(lines, _LONGEST_QUOTED_CELL), layout.separator)
            except UnclosedQuote as quote:
                raise InputError(
                    f"{source.url}: Line {line + quote.lines_before} has an unclosed quote. Close "
                    "it, or set events.quoted = false if quotes in this file are ordinary text."
                ) from None
            count = text.count("\n")
            yield partial(_parse, text, layout, line, count)
            line += count
            text = lines(batches.BATCH_CHARACTERS)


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
    return _Layout(separator, header, index + 1, quoted, quoted and padded)


def _split(line: str, separator: str, quoted: bool) -> list[str]:
    reader = csv.reader(
        [line[: csv.field_size_limit()]],
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    return [cell.strip() for cell in next(reader)]


def _parse(text: str, layout: _Layout, first_line: int, line_ends: int) -> Batch:
    misfits: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misfits[row.number - 1] = row.text
        return "skip"

    data = text.encode()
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


def _filled(cells: pa.Table) -> Bools:
    """Which rows have anything but spaces in them."""
    filled = np.zeros(len(cells), bool)
    for column in cells.columns:
        if filled.all():
            break
        filled |= pc.invert(pc.utf8_is_space(column)).fill_null(False).to_numpy()
    return filled
