"""Rows that cannot be read: the file that lists them, and the share at which a run stops."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from listing2vec.core.arrays import Bools
from listing2vec.core.errors import InputError
from listing2vec.logs.batches import Batch
from listing2vec.logs.sources import Source
from listing2vec.logs.texts import inert, tally, to_text

logger = logging.getLogger(__name__)

MALFORMED = "malformed row"
NO_LISTING = "no listing_id"
BAD_TIME = "unreadable timestamp"
FUTURE = "timestamp in the future"

_SCHEMA = pa.schema(
    {"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "row": pa.string()}
)
_REMEDIES = {
    MALFORMED: "Check that each row has the header's columns, and the file's format.",
    NO_LISTING: "Check the column mapping, and that events.types lists only events on listings.",
    BAD_TIME: "Set events.time_format, or check events.columns.timestamp.",
    FUTURE: "Check this machine's clock, or set events.time_format.",
}


def bad_rows(source: Source, batch: Batch, reasons: Mapping[str, Bools]) -> pa.Table:
    """The batch's malformed rows, and those that `reasons` marks, in order of line."""
    parts = [(MALFORMED, list(batch.malformed), list(batch.malformed.values()))]
    for reason, marked in reasons.items():
        if marked.any():
            flat = [col for col in batch.cells.filter(marked) if not pa.types.is_nested(col.type)]
            texts = [to_text(col).fill_null("") for col in flat]
            parts.append(
                (reason, batch.lines[marked].tolist(), pc.binary_join_element_wise(*texts, ","))
            )
    tables = [
        pa.table([[source.url] * len(lines), lines, [reason] * len(lines), rows], schema=_SCHEMA)
        for reason, lines, rows in parts
    ]
    return pa.concat_tables(tables).sort_by("line")


@dataclass
class Rejects:
    """Counts bad rows, and writes them to `path` as CSV. The file exists only if there are some."""

    path: Path | None = None
    counts: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def add(self, rows: pa.Table) -> None:
        if self.path and len(rows):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                options = pyarrow.csv.WriteOptions(include_header=not self.counts)
                pyarrow.csv.write_csv(rows.set_column(3, "row", inert(rows["row"])), file, options)
        for reason, count in tally(rows["reason"]).items():
            self.counts[reason] += count
            first = rows.filter(pc.equal(rows["reason"], reason))[:1].to_pylist()[0]
            example = f"{first['file']}, line {first['line']}: {first['row'][:120]!r}"
            self._examples.setdefault(reason, example)

    def judge(self, rows_read: int, max_share: float) -> None:
        """Warn of bad rows, or raise if there are too many."""
        if not self.counts:
            return
        bad, reason = self.counts.total(), self.counts.most_common(1)[0][0]
        listed = f" They are listed in {self.path}." if self.path else ""
        found = (
            f"{bad:,} of {rows_read:,} rows cannot be read.{listed} "
            f"The commonest reason is '{reason}', as in {self._examples[reason]}."
        )
        if bad > math.ceil(max_share * rows_read) or bad == rows_read:
            remedy = _REMEDIES.get(reason, 'Map that column to another of yours, or to "".')
            raise InputError(f"{found} {remedy} To go on without them, raise events.max_bad_share.")
        logger.warning("%s", found)
