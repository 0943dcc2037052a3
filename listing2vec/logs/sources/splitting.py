"""Splitting one large source into pieces that a cluster's tasks read apart.

A row is known by its line, so a piece must know how many lines precede it. Parquet says that in
its footer. Pieces of a text file or a Delta table are first read once, to count their lines.
"""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import batches
from listing2vec.logs.batches import Wanted
from listing2vec.logs.sources.base import Source
from listing2vec.logs.sources.delimited import HEADER_SEARCH_LINES
from listing2vec.logs.sources.delta import DeltaTable
from listing2vec.logs.sources.files import File, open_text, stored_start, whole_lines
from listing2vec.logs.sources.formats import format_of, opened_parquet, read_chunks
from listing2vec.logs.sources.jsonlines import JOINT

_EXAMINED_BYTES = 1 << 18


def size_of(source: Source) -> int:
    """Return the bytes of a file, or of a Delta table's data files."""
    assert isinstance(source, File | DeltaTable)
    return source.size if isinstance(source, File) else sum(source.data_files().values())


def split(source: Source, settings: EventSettings, size: int) -> list[Source]:
    """Return pieces of about `size` bytes, or the source alone if it cannot be split."""
    if isinstance(source, DeltaTable):
        files = source.data_files()
        names, groups = list(files), runs(list(files.values()), size)
        return [replace(source, files=(*names[run],)) for run in groups] or [source]
    assert isinstance(source, File)
    pieces = -(-source.size // size)
    format = format_of(source, settings) if pieces > 1 else None
    if format == "parquet":
        with opened_parquet(source) as opened:
            groups_of_rows = _ranges(opened.num_row_groups, pieces)
        return [replace(source, row_groups=run) for run in groups_of_rows] or [source]
    if format in ("csv", "jsonl") and _has_plain_lines(source, format, settings):
        return [replace(source, byte_range=run) for run in _ranges(source.size, pieces)]
    return [source]


def needs_counting(pieces: Sequence[Source]) -> bool:
    """Return whether the result of `split` has to pass through `count_lines` and `numbered`."""
    return len(pieces) > 1 and not (isinstance(pieces[0], File) and pieces[0].row_groups)


def count_lines(piece: Source, settings: EventSettings, wanted: Wanted) -> int | None:
    """Return a piece's lines, or None if it cannot be read alone, as when it ends within quotes."""
    try:
        if isinstance(piece, File) and format_of(piece, settings) == "jsonl":
            with open_text(piece, settings.encoding) as stream:
                blocks = iter(partial(whole_lines, stream, batches.BATCH_CHARACTERS), "")
                return sum(block.count("\n") for block in blocks)
        chunks = read_chunks(piece, settings, wanted)
        return max((int(chunk.lines.max(initial=0)) for chunk in chunks), default=0)
    except InputError:  # If the input is at fault, reading it will name the right line.
        return None


def numbered(pieces: Sequence[Source], counts: Sequence[int | None]) -> list[Source]:
    """Return the pieces with their `lines_before`, given each one's `count_lines`.

    The first piece starts at the start of a row, and so does each one that follows a whole piece.
    Nothing is known after a piece that is not whole, so that one takes in all the rest.
    """
    last = counts.index(None) if None in counts else len(pieces) - 1
    if isinstance(pieces[0], File) and (counts[0] or 0) <= HEADER_SEARCH_LINES:
        last = 0  # Every piece must find the same header in the same first lines.
    starts = accumulate((count or 0 for count in counts[:last]), initial=0)
    safe = [*pieces[:last], _joined(pieces[last:])]
    return [replace(piece, lines_before=n) for piece, n in zip(safe, starts, strict=True)]


def runs(sizes: Sequence[int], target: float) -> Iterator[slice]:
    """Yield consecutive runs whose sizes add up to about `target`. A larger item stands alone."""
    start, held = 0, 0
    for position, size in enumerate(sizes):
        if position > start and (held >= target or size > target):
            yield slice(start, position)
            start, held = position, 0
        held += size
    if sizes:
        yield slice(start, len(sizes))


def _ranges(size: int, pieces: int) -> list[range]:
    return [
        range(*run) for run in pairwise(sorted({size * n // pieces for n in range(pieces + 1)}))
    ]


def _joined(pieces: Sequence[Source]) -> Source:
    """Return a source's last pieces as one."""
    first = pieces[0]
    if isinstance(first, File) and first.byte_range:
        return replace(first, byte_range=range(first.byte_range.start, first.size))
    assert isinstance(first, DeltaTable)
    names = (name for one in pieces if isinstance(one, DeltaTable) for name in one.files or ())
    return replace(first, files=(*names,))


def _has_plain_lines(file: File, format: str, settings: EventSettings) -> bool:
    """Return whether each byte 10 ends a line, and only quotes can carry a row past one."""
    if codecs.lookup(settings.encoding).name != "utf-8" or (format == "csv" and settings.escape):
        return False
    start = stored_start(file, _EXAMINED_BYTES).decode(errors="replace").strip()
    return "\n" in start and not (format == "jsonl" and JOINT.search(start))
