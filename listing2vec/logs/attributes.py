"""A listing's attributes, from a catalogue's columns or from those of events."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.catalogue import CATALOGUE_SCHEMA
from listing2vec.logs.numbers import to_booleans, to_numbers, unreadable
from listing2vec.logs.texts import Column, to_labels, to_text

logger = logging.getLogger(__name__)

_DEGREES = {c.LATITUDE: 90, c.LONGITUDE: 180}


@dataclass
class Unread:
    """Values that were left unknown, by attribute. Their rows are still of use."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def update(self, other: Self) -> None:
        self.counts.update(other.counts)
        self.examples = other.examples | self.examples

    def warn(self, place: str) -> None:
        for name, count in self.counts.items():
            logger.warning(
                "%s: %d value(s) of %s, such as %r, cannot be read and are left unknown.",
                *(place, count, name, self.examples[name][:60]),
            )


def to_attribute(name: str, column: Column, decimal: str | None, unread: Unread) -> pa.Array:
    """The column with its type in the catalogue. Unreadable values are null, and are noted."""
    kind = CATALOGUE_SCHEMA.field(name).type
    if kind == pa.string():
        return to_text(column) if name == c.TITLE else to_labels(column)
    values = to_booleans(column) if kind == pa.bool_() else to_numbers(column, decimal)
    if name in _DEGREES:
        values = pc.if_else(pc.less_equal(pc.abs(values), _DEGREES[name]), values, None)
    if len(lost := column.filter(unreadable(column, values))):
        unread.update(Unread(Counter({name: len(lost)}), {name: str(lost[0])}))
    return values
