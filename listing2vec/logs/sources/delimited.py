"""Reading CSV and TSV files. Every cell is read as text, and is converted later."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import batches
from listing2vec.logs.batches import Chunk, RowBatch, Wanted
from listing2vec.logs.sources.files import LaterLines, whole_lines
from listing2vec.logs.sources.quotes import UnclosedQuote, unpadded, whole_rows

HEADER_SEARCH_LINES = 100
_SEPARATORS = ",\t;|"
_STAND_IN = "\x1f"
"""Replaces a long separator such as `::` before parsing, since the parsers take only one byte."""
_LONGEST_QUOTED_CELL = 1 << 20


def delimited_chunks(
    stream: IO[str],
    url: str,
    settings: EventSettings,
    wanted: Wanted,
    later: LaterLines | None = None,
) -> Iterator[Chunk]:
    """Detect the file's layout, and yield its text in chunks that end at the end of a row."""
    long_separator = settings.separator if len((settings.separator or "").encode()) > 1 else None

    def read(characters: int) -> str:
        text = whole_lines(stream, characters)
        return text.replace(long_separator, _STAND_IN) if long_separator else text

    head = list(islice(iter(partial(read, 1), ""), HEADER_SEARCH_LINES))
    if not "".join(head).strip():
        return
    layout, skipped = _find_layout(head, wanted, settings, long_separator)

    def lines(characters: int, start: str = "") -> str:
        text = start + read(characters)
        return unpadded(text, layout.separator) if layout.padded else text

    if later:
        stream, line = later
        text = lines(batches.BATCH_CHARACTERS)
    else:
        line = skipped + 1
        text = lines(batches.BATCH_CHARACTERS, "".join(head[skipped:])) or "\n"
    while text:
        try:
            if layout.quoted:
                more = partial(lines, _LONGEST_QUOTED_CELL)
                text = whole_rows(text, more, layout.separator, layout.escape)
        except UnclosedQuote as quote:
            raise InputError(
                f"{url}: Line {line + quote.lines_before} has an unclosed quote. Close it, or set "
                "events.quoted = false if quotes in this file are ordinary text, or events.escape "
                "= '\\' if it writes them as \\\"."
            ) from None
        count = text.count("\n")
        yield Chunk(layout, text, np.arange(line, line + count))
        line += count
        text = lines(batches.BATCH_CHARACTERS)


@dataclass(frozen=True)
class _Layout:
    """A file's dialect and header. Calling it parses chunks of that file into a batch."""

    separator: str
    long_separator: str | None
    header: tuple[str, ...]
    quoted: bool
    escape: str | None
    padded: bool
    """Whether a space follows each separator."""

    def __call__(self, contents: Sequence[str], arrivals: Ints) -> RowBatch:
        text = "".join(contents)
        if self.escape:  # Dumps write \N for a null, which must not become the id N.
            mark = re.escape(self.separator)
            text = re.sub(rf"(?<![^{mark}\n]){re.escape(self.escape)}N(?=[{mark}\n])", "", text)
        cells, misfits = self._parse(text.encode())
        heights = np.ones(len(cells) + len(misfits), np.int64)
        fits = np.ones(len(heights), bool)
        fits[list(misfits)] = False
        if len(heights) < len(arrivals):  # Some quoted cells hold line breaks.
            for column in cells.columns:
                heights[fits] += pc.count_substring(column, "\n").fill_null(0).to_numpy()
            heights[~fits] += np.array([row.count("\n") for row in misfits.values()], np.int64)
        arrivals = arrivals[np.cumsum(heights) - heights]
        blank = self.separator + ' \t"'
        malformed = {int(arrivals[at]): row for at, row in misfits.items() if row.strip(blank)}
        filled = _filled(cells)
        columns = (cells if filled.all() else cells.filter(filled)).columns
        if self.long_separator:
            columns = [pc.replace_substring(one, _STAND_IN, self.long_separator) for one in columns]
        header = list(self.header)
        return RowBatch(header, pa.table(columns, header), arrivals[fits][filled], malformed)

    def _parse(self, data: bytes) -> tuple[pa.Table, dict[int, str]]:
        """Return the well-formed rows, and the text of each malformed row by its position."""
        misfits: dict[int, str] = {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            misfits[row.number - 1] = row.text
            return "skip"

        names = [str(place) for place in range(len(self.header))]
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.quoted else False,
                escape_char=self.escape or False,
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
        return cells, misfits


def _find_layout(
    head: list[str], wanted: Wanted, settings: EventSettings, long_separator: str | None
) -> tuple[_Layout, int]:
    """Return the file's layout, and the number of lines before its first data row.

    Unless the settings give a header, it is the line with the most wanted names. Ties go to the
    first line that has the usual number of cells and the most cells filled.
    """
    text, given = "".join(head), _STAND_IN if long_separator else settings.separator
    separators = given or [mark for mark in _SEPARATORS if mark in text or mark == ","]
    split = {sep: [split_line(line, sep, settings) for line in head] for sep in separators}
    widths = {sep: Counter(len(row) for row in rows if row[1:]) for sep, rows in split.items()}

    def merit(place: tuple[str, int]) -> tuple[int, ...]:
        separator, index = place
        row = split[separator][index]
        return len(wanted.among(row)), widths[separator][len(row)], sum(map(bool, row))

    if header := settings.header or []:
        separator, index = max(separators, key=lambda sep: widths[sep][len(header)]), 0
        skipped = int(split[separator][0] == header)
    else:
        places = [(separator, index) for separator in separators for index in range(len(head))]
        separator, index = max(places, key=merit)
        header, skipped = split[separator][index], index + 1
    body = [row for row in split[separator][skipped:] if row]
    # Some programs end the header, or only the rows, with a separator.
    if body and all(row[len(header) :] == [""] for row in body):
        header = [*header, ""]
    elif body and header[-1:] == [""] and all(len(row) == len(header) - 1 for row in body):
        header = header[:-1]
    padded = (
        settings.quoted and head[index].count(f"{separator} ") == head[index].count(separator) > 0
    )
    return _Layout(
        separator, long_separator, (*header,), settings.quoted, settings.escape, padded
    ), skipped


def split_line(line: str, separator: str, settings: EventSettings) -> list[str]:
    reader = csv.reader(
        [line[: csv.field_size_limit()]],
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if settings.quoted else csv.QUOTE_NONE,
        escapechar=settings.escape,
        skipinitialspace=separator != " ",
    )
    return [cell.strip() for cell in next(reader)]


def _filled(cells: pa.Table) -> Bools:
    """Return a mask of the rows that hold anything but white space."""
    filled = np.zeros(len(cells), bool)
    for column in cells.columns:
        if filled.all():
            break
        filled |= pc.invert(pc.utf8_is_space(column)).fill_null(False).to_numpy()
    return filled
