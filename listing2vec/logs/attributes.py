"""A listing's attributes, from a catalogue's columns or from those of events."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.attributes import ARROW_TYPES, MAX_DEGREES, Kind
from listing2vec.core.catalogue import catalogue_schema
from listing2vec.core.errors import InputError
from listing2vec.core.settings import Settings
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.names import bind
from listing2vec.logs.numbers import to_booleans, to_numbers, unreadable
from listing2vec.logs.texts import Column, plain, to_labels, to_text
from listing2vec.logs.times import to_times

logger = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Attributes:
    """The attributes that a source may carry, and how it names and writes them."""

    schema: pa.Schema
    kinds: Mapping[str, Kind]
    mapping: Mapping[str, str]
    settings: EventSettings

    @classmethod
    def of_catalogue(cls, settings: Settings, written: EventSettings) -> Self:
        return cls._of(settings, settings.listings.columns, written)

    @classmethod
    def of_events(cls, settings: Settings) -> Self:
        # In a log, `created_at` is the event's own time unless the settings say otherwise.
        return cls._of(settings, {c.CREATED_AT: ""} | settings.events.columns, settings.events)

    @classmethod
    def _of(cls, settings: Settings, mapping: Mapping[str, str], written: EventSettings) -> Self:
        declared = settings.listings.attributes
        schema = catalogue_schema(declared)
        names = [*c.ATTRIBUTES, c.CREATED_AT, *declared]
        kinds: dict[str, Kind] = {**settings.listings.kinds, c.ACTIVE: "flag"}
        # One column may be both a declared attribute and, say, the market.
        mapping = {**{name: name for name in declared}, **mapping}
        return cls(pa.schema(map(schema.field, names)), kinds, mapping, written)

    def bind(self, header: Sequence[str]) -> dict[str, str]:
        return bind(header, self.schema.names, self.mapping)

    def converted(self, name: str, column: Column, unread: Unread) -> pa.Array:
        """The column with its type in the catalogue. Unreadable values are null, and are noted."""
        values = self._created(column) if name == c.CREATED_AT else self._of_kind(name, column)
        if name in MAX_DEGREES:
            values = pc.if_else(pc.less_equal(pc.abs(values), MAX_DEGREES[name]), values, None)
        if len(lost := column.filter(unreadable(column, values))):
            unread.update(Unread(Counter({name: len(lost)}), {name: str(lost[0])}))
        return values

    def _of_kind(self, name: str, column: Column) -> pa.Array:
        match self.kinds[name]:
            case "label":
                return to_labels(column)
            case "flag":
                return to_booleans(column)
            case "labels":
                return to_label_lists(column, self.settings.list_separator)
            case "number":
                return to_numbers(column, self.settings.decimal)
            case "text":
                return to_text(column)
            case "vector":
                return to_vectors(column)

    def _created(self, column: Column) -> pa.Array:
        try:
            return to_times(column, self.settings)
        except InputError:
            if self.mapping.get(c.CREATED_AT):
                raise
            return pa.nulls(len(column), self.schema.field(c.CREATED_AT).type)


def to_label_lists(column: Column, separator: str | None) -> pa.Array:
    lists = plain(column)
    if not hasattr(lists.type, "value_type"):
        text = to_text(lists).dictionary_encode()
        cells = text.dictionary.to_pylist()
        bare = [cell for cell in cells if not cell.startswith("[")]
        mark = separator or next((m for m in "|;" if any(m in cell for cell in bare)), ",")
        lists = pa.array([_items(cell, mark) for cell in cells], ARROW_TYPES["labels"])
        lists = lists.take(text.indices)
    return _regrouped(lists, to_labels(pc.list_flatten(lists)), lists.is_null())


def _items(cell: str, mark: str) -> list[str] | None:
    if not cell.startswith("["):
        return cell.split(mark)
    with suppress(ValueError):
        return [str(item) for item in json.loads(cell) if item is not None]
    return None


def to_vectors(column: Column) -> pa.Array:
    lists = plain(column)
    if not hasattr(lists.type, "value_type"):
        spaced = pc.replace_substring_regex(to_text(lists), r"[][{}(),;|]", " ")
        lists = pc.utf8_split_whitespace(to_text(spaced))
    numbers = to_numbers(pc.list_flatten(lists), ".").cast(pa.float32())
    broken = np.array(lists.is_null())
    owners = np.asarray(pc.list_parent_indices(lists))
    broken[owners[~np.asarray(pc.is_finite(numbers).fill_null(False))]] = True
    broken |= np.asarray(pc.list_value_length(lists).fill_null(0)) == 0
    return _regrouped(lists, pc.if_else(broken[owners], None, numbers), pa.array(broken))


def _regrouped(lists: pa.Array, items: pa.Array, unknown: pa.Array) -> pa.Array:
    owners = pc.list_parent_indices(lists).filter(items.is_valid())
    lengths = np.bincount(owners.to_numpy(), minlength=len(lists))
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(offsets, items.drop_null(), mask=unknown)


def with_even_vectors(table: pa.Table, place: str, lengths: Mapping[str, int]) -> pa.Table:
    """Leave unknown the vectors that lack their attribute's length, by default its commonest."""
    for at, column in enumerate(table.schema):
        if column.type != ARROW_TYPES["vector"] or table[at].null_count == len(table):
            continue
        found = pc.list_value_length(table[at])
        length = lengths.get(column.name) or pc.mode(found)[0]["mode"].as_py()
        odd = pc.not_equal(found, length)
        if len(examples := table[c.LISTING_ID].filter(odd)):
            logger.warning(
                "%s: %d value(s) of %s, such as that of %r, do not have %d numbers and are left "
                "unknown.",
                *(place, len(examples), column.name, examples[0].as_py(), length),
            )
            table = table.set_column(at, column, pc.if_else(odd, None, table[at]))
    return table
