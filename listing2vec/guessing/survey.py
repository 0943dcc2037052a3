"""A look at a user's inputs, and guesses at the settings that would read them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.attributes import Kind
from listing2vec.core.catalogue import CATALOGUE_SCHEMA
from listing2vec.core.columns import name_key
from listing2vec.core.errors import InputError
from listing2vec.core.settings import Settings
from listing2vec.guessing.columns import KNOWN_NAMES, Columns
from listing2vec.guessing.event_types import guess_types, near_a_booking
from listing2vec.guessing.sample import NOT_SET, Field, sample_batches, sample_fields
from listing2vec.guessing.select import Selection
from listing2vec.guessing.shapes import guess_shape
from listing2vec.guessing.values import guess_kind
from listing2vec.guessing.vendors import vendor_of
from listing2vec.logs.batches import Wanted, located, remedies_for
from listing2vec.logs.names import bind, sought
from listing2vec.logs.sources import find_sources
from listing2vec.logs.sources.reading import Input
from listing2vec.logs.texts import tally, to_text

OURS = {
    "listings": CATALOGUE_SCHEMA.names,
    "events": (*c.EVENT_COLUMNS, *c.ATTRIBUTES),
    "bookings": c.BOOKING_COLUMNS,
}
_ROWS_FOR_TYPES = 2_000_000
"""Bookings are rare, so event names are counted in many more rows than the other guesses see."""
_MOST_WITHOUT_A_LISTING = 0.02
_USUALLY_THE_LISTINGS = ("brand", "category", "colour", "color", "maker", "manufacturer")


@dataclass
class Guess:
    """For one input."""

    keys: dict[str, Any] = field(default_factory=dict)
    """Reading keys, such as `separator`."""
    columns: dict[str, str] = field(default_factory=dict)
    types: dict[str, list[str]] = field(default_factory=dict)
    other_columns: list[str] = field(default_factory=list)
    other_values: Counter[str] = field(default_factory=Counter)
    """The event values that get no type, with their rows in the sample."""


@dataclass
class Survey:
    settings: Settings
    guesses: dict[str, Guess] = field(default_factory=dict)
    """By section."""
    attributes: dict[str, Kind] = field(default_factory=dict)
    vendor: str | None = None
    doubts: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """The settings that a run needs and that could not be guessed."""

    def look_at(self, section: str, locations: Sequence[str]) -> None:
        own = getattr(self.settings, section)
        written = own if section == "events" else own.over(self.settings.events)
        given = Input(section, find_sources(locations), written).without_notes()
        names = KNOWN_NAMES | sought(written.columns, written.columns)
        shape = {
            k: v for k, v in guess_shape(given, names).items() if k not in own.model_fields_set
        }
        guess = self.guesses[section] = Guess(shape)
        given = replace(given, written=written.model_copy(update=shape))
        if given.written.format == "sessions":
            return
        if not (fields := sample_fields(given, names, self.settings)):
            raise InputError(
                f"{', '.join(locations)} is empty. Check the path, or export it again."
            )
        vendor = vendor_of(fields) if section == "events" else None
        self.vendor = vendor.name if vendor else self.vendor
        columns = Columns(section, fields, given.written, vendor)
        columns.guess(OURS[section])
        if section != "bookings":
            self._declare_attributes(columns)
        selection = Selection(columns)
        self._note_gaps(section, {*selection.names, *filter(written.columns.get, written.columns)})
        if section == "events" and not self.gaps:
            self._guess_types(given, selection, guess)
        if selection.needed and not written.select:
            guess.keys["select"] = selection.query()
        # A column with one of our names is read unless the settings leave it out.
        spare = {
            name_key(one.name) for one in columns.unused if one.values and not selection.needed
        }
        guess.columns = {our: "" for our in OURS[section] if name_key(our) in spare}
        guess.columns |= selection.names | written.columns
        guess.other_columns = [one.name for one in columns.unused]
        self.doubts += columns.doubts

    def _note_gaps(self, section: str, found: set[str]) -> None:
        required = {c.LISTING_ID: {c.LISTING_ID}}
        if section != "listings":
            required |= {c.TIMESTAMP: {c.TIMESTAMP}, "user_id (or session_id)": {*c.VISITOR_IDS}}
        self.gaps += [
            f"{section}.columns.{gap}" for gap, ours in required.items() if not ours & found
        ]

    def _declare_attributes(self, columns: Columns) -> None:
        """Declare the other columns that describe a listing, and choose their fields."""
        listing, in_events = columns.first(c.LISTING_ID), columns.section == "events"
        declared = {name_key(name): name for name in self.settings.listings.attributes}
        for one in columns.unused if listing else ():
            name = one.words[-1]
            if name_key(name) in map(name_key, c.RESERVED):
                name = f"my_{name}"
            if declared:
                if name_key(name) in declared and one.name != declared[name_key(name)]:
                    columns.chosen.setdefault(declared[name_key(name)], [one])
                continue
            if name_key(name) in map(name_key, self.attributes) or not name.isprintable():
                continue
            if (one.array and not in_events) or (in_events and not _is_the_listings(columns, one)):
                continue
            assert listing
            by_listing = {str(listing.values.get(row)): str(v) for row, v in one.values.items()}
            if kind := guess_kind(one, list(by_listing.values()), columns.written):
                self.attributes[name], columns.chosen[name] = kind, [one]

    def _guess_types(self, given: Input, selection: Selection, guess: Guess) -> None:
        rows, with_listing = self._event_values(given, selection)
        types = given.written.types or _types_of(with_listing, self.doubts)
        used = {value.lower() for some in types.values() for value in some}
        mapped = [value for value in rows if value.lower() in used]
        unlisted = sum(rows[value] - with_listing[value] for value in mapped)
        if unlisted > _MOST_WITHOUT_A_LISTING * rows.total() and c.LISTING_ID in selection.sql:
            selection.set_aside_events_without_a_listing()
        if c.EVENT in selection.names or given.written.types:
            guess.types = types
            guess.other_values = Counter({v: n for v, n in rows.items() if v.lower() not in used})
            self.gaps += [] if types.get(c.CLICK) else ["events.types.click"]

    def _event_values(
        self, given: Input, selection: Selection
    ) -> tuple[Counter[str], Counter[str]]:
        """The rows of each event value in a large sample: all, and those that name a listing."""
        if selection.needed and not given.written.select:
            given = replace(
                given, written=given.written.model_copy(update={"select": selection.query()})
            )
        mapping = selection.names | given.written.columns
        rows, with_listing = Counter[str](), Counter[str]()
        wanted = Wanted(sought(mapping, mapping))
        for batch, _ in sample_batches(given, wanted, self.settings, _ROWS_FOR_TYPES):
            bound = bind(
                batch.header,
                [n for n in (c.EVENT, c.LISTING_ID, c.IMPRESSIONS) if n in mapping],
                mapping,
            )
            with located(batch.place):
                events = to_text(batch.cells[bound.pop(c.EVENT)]) if c.EVENT in bound else None
            events = (
                pa.repeat(c.CLICK, len(batch.arrivals)) if events is None else events.fill_null("")
            )
            rows += tally(events)
            listed = [_is_filled(batch.cells[their]) for their in bound.values()]
            with_listing += tally(events.filter(reduce(pc.or_, listed))) if listed else Counter()
        return rows, with_listing


def survey(
    events: Sequence[str], listings: str | None, bookings: str | None, settings: Settings
) -> Survey:
    """Guess what `settings` leaves open."""
    found = Survey(settings)
    # The catalogue goes first, so that an attribute that both have is judged by the catalogue.
    for section, given in (("listings", [listings]), ("events", events), ("bookings", [bookings])):
        if locations := [location for location in given if location]:
            with remedies_for(section):
                found.look_at(section, locations)
    return found


def _is_filled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    return pc.not_equal(cells, NOT_SET).fill_null(False) if is_text else cells.is_valid()


def _is_the_listings(columns: Columns, one: Field) -> bool:
    described = columns.describes_listing(one)
    usual = any(word in one.words[-1].lower() for word in _USUALLY_THE_LISTINGS)
    return usual if described is None else described


def _types_of(values: Counter[str], doubts: list[str]) -> dict[str, list[str]]:
    guesses = {value: guess_types(value) for value, _ in values.most_common()}
    if len(guesses) == 1 and not any(guesses.values()):
        [only] = guesses
        doubts.append(f"{only!r} is taken for a click, as no other event has a listing.")
        guesses = {only: [c.CLICK]}
    for value, ours in guesses.items():
        if not ours and near_a_booking(value):
            doubts.append(f"{value!r} is dropped. If it is a booking, add it to events.types.book.")
        elif "clickout" in value.lower():
            doubts.append(
                f"{value!r} is only a click. For labels in ranking features, add it to "
                "events.types.book too; it then ends its session."
            )
    types = {our: [v.lower() for v in guesses if our in guesses[v]] for our in c.EVENT_TYPES}
    return {our: list(dict.fromkeys(found)) for our, found in types.items() if found}
