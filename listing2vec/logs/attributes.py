"""A listing's attributes, from a catalogue's columns or from those of events."""

import logging
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.catalogue import CATALOGUE_SCHEMA
from listing2vec.logs.numbers import to_booleans, to_numbers, unreadable
from listing2vec.logs.texts import Column, to_labels, to_text

logger = logging.getLogger(__name__)


def to_attribute(name: str, column: Column, decimal: str | None) -> pa.Array:
    """The column with its type in the catalogue, null where unreadable."""
    kind = CATALOGUE_SCHEMA.field(name).type
    if kind == pa.float64():
        return to_numbers(column, decimal)
    if kind == pa.bool_():
        return to_booleans(column)
    return to_text(column) if name == c.TITLE else to_labels(column)


@dataclass(frozen=True)
class Unread:
    """Values of one attribute that were left unknown. Their rows are still of use."""

    count: int
    example: str

    @classmethod
    def find(cls, column: Column, converted: pa.Array) -> Self | None:
        values = column.filter(unreadable(column, converted))
        return cls(len(values), str(values[0])) if len(values) else None

    def warn(self, name: str, place: str) -> None:
        logger.warning(
            "%s: %d value(s) of %s, such as %r, cannot be read and are left unknown.",
            *(place, self.count, name, self.example[:60]),
        )
