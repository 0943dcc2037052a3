"""Rows that cannot be read: the file that lists them, and the share at which a run stops."""

import csv
import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools
from listing2vec.core.errors import InputError
from listing2vec.core.files import OWNER_ONLY, written_atomically
from listing2vec.logs.batches import LINE_BITS, RowBatch
from listing2vec.logs.texts import escape_formulas, tally, to_text

logger = logging.getLogger(__name__)

MALFORMED = "malformed row"
NO_LISTING = "no listing_id"
BAD_TIME = "unreadable timestamp"
FUTURE = "timestamp in the future"
LONG_ID = f"id of over {c.LONGEST_ID:,} characters"

_LONGEST_ROW = 10_000
_SCHEMA = pa.schema(
    {"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "row": pa.string()}
)
_REMEDIES = {
    MALFORMED: "Check that rows have the header's columns; see events.separator and events.escape.",
    LONG_ID: "Check events.columns.",
    NO_LISTING: "Check events.columns.listing_id, and that events.types lists only events on "
    "listings. An id within an array needs events.select, which `listing2vec init` writes.",
    BAD_TIME: "Set events.time_format, or check events.columns.timestamp.",
    FUTURE: "Check this machine's clock, or set events.time_format.",
}


def bad_rows(batch: RowBatch, reasons: Mapping[str, Bools]) -> pa.Table:
    """The batch's malformed rows, and those that `reasons` marks, in order of arrival."""
    parts = [(MALFORMED, list(batch.malformed), pa.array(batch.malformed.values(), pa.string()))]
    for reason, marked in reasons.items():
        if marked.any():
            flat = [col for col in batch.cells.filter(marked) if not pa.types.is_nested(col.type)]
            texts = [to_text(col).fill_null("") for col in flat] or [pa.repeat("", marked.sum())]
            rows = pc.binary_join_element_wise(*texts, ",")
            parts.append((reason, batch.arrivals[marked].tolist(), rows))
    arrivals = np.array([arrival for _, some, _ in parts for arrival in some], np.int64)
    columns = [
        [batch.urls[number] for number in (arrivals >> LINE_BITS).tolist()],
        arrivals % (1 << LINE_BITS),
        [reason for reason, some, _ in parts for _ in some],
        pc.utf8_slice_codeunits(pa.chunked_array([rows for *_, rows in parts]), 0, _LONGEST_ROW),
    ]
    return pa.table(columns, schema=_SCHEMA).take(np.argsort(arrivals))


def erase_rejects(path: Path, visitor_ids: Iterable[str]) -> int:
    """Remove the rows of a rejects file that hold one of the ids, and return how many did."""
    if not path.exists():
        return 0
    named = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, visitor_ids))})(?!\w)")
    erased = 0
    with (
        path.open(encoding="utf-8", newline="") as source,
        written_atomically(path, private=True) as draft,
        draft.open("w", encoding="utf-8", newline="") as target,
    ):
        rows, writer = csv.reader(source), csv.writer(target, lineterminator="\n")
        writer.writerow(next(rows, _SCHEMA.names))
        for row in rows:
            if named.search(row[-1]):
                erased += 1
            else:
                writer.writerow(row)
    return erased


@dataclass
class Rejects:
    """Counts bad rows, and adds them to the CSV file `path`, which the first one creates.

    Only that file holds the rows, and only its owner can read it. Messages say where they are.
    """

    path: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """The source's name for each of our columns, where it has another."""
    counts: Counter[str] = field(default_factory=Counter)
    _firsts: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each reason, the file and the line of its first row, in whatever order batches come."""

    def add(self, rows: pa.Table) -> None:
        if self.path and len(rows):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(OWNER_ONLY)
            with self.path.open("ab") as file:
                options = pyarrow.csv.WriteOptions(include_header=not file.tell())
                pyarrow.csv.write_csv(
                    rows.set_column(3, "row", escape_formulas(rows["row"])), file, options
                )
        for reason, count in tally(rows["reason"]).items():
            self.counts[reason] += count
            first = rows.filter(pc.equal(rows["reason"], reason))[:1].to_pylist()[0]
            place = first["file"], first["line"]
            self._firsts[reason] = min(place, self._firsts.get(reason, place))

    def _example(self, reason: str) -> str:
        file, line = self._firsts[reason]
        named = set(reason.split()).intersection(c.EVENT_COLUMNS)
        columns = "".join(f", column {self.columns.get(ours) or ours}" for ours in named)
        return f"{file}, line {line}{columns}"

    def judge(self, rows_read: int, max_share: float) -> None:
        """Warn of bad rows, or raise if there are too many."""
        if not self.counts:
            return
        # Sorted, so that a tie does not depend on the order in which batches came.
        bad, reason = self.counts.total(), max(sorted(self.counts), key=self.counts.__getitem__)
        listed = f" They are listed in {self.path}." if self.path else ""
        found = (
            f"{bad:,} of {rows_read:,} rows cannot be read.{listed} "
            f"The commonest reason is '{reason}', as in {self._example(reason)}."
        )
        if bad > math.ceil(max_share * rows_read) or bad == rows_read:
            remedy = _REMEDIES.get(reason, 'Map that column to another of yours, or to "".')
            raise InputError(f"{found} {remedy} To go on without them, raise events.max_bad_share.")
        logger.warning("%s", found)
