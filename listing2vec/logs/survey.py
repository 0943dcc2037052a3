"""A look at a user's files, and guesses at the settings that would read them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from listing2vec.core import columns as c
from listing2vec.core.catalogue import CATALOGUE_SCHEMA
from listing2vec.core.errors import InputError
from listing2vec.core.settings import Settings
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.batches import Batch, Wanted, located
from listing2vec.logs.catalogue import catalogue_file_settings
from listing2vec.logs.cleaning import COLUMNS, event_keys
from listing2vec.logs.formats import read_batches, readable
from listing2vec.logs.names import bind, sought
from listing2vec.logs.sources import find_sources
from listing2vec.logs.synonyms import guess_columns, guess_types, known_names
from listing2vec.logs.texts import tally

_SAMPLED_FILES = 20
_SAMPLED_ROWS = 2_000_000


@dataclass(frozen=True)
class Columns:
    header: list[str]
    guessed: dict[str, str]
    """Our name to theirs."""

    @property
    def unused(self) -> list[str]:
        return [name for name in self.header if name and name not in self.guessed.values()]


@dataclass(frozen=True)
class Survey:
    events: Columns | None
    """None for a file of sessions, which has no columns."""
    listings: Columns | None
    values: Counter[str] = field(default_factory=Counter)
    """How often each event value occurs in the sample."""

    @property
    def types(self) -> dict[str, list[str]]:
        guesses = {value: guess_types(value) for value, _ in self.values.most_common()}
        types = {our: [v for v in guesses if our in guesses[v]] for our in c.EVENT_TYPES}
        return {our: values for our, values in types.items() if values}

    @property
    def gaps(self) -> list[str]:
        """The settings that a run needs and that could not be guessed."""
        gaps = []
        if self.events:
            found = self.events.guessed
            gaps += [f"events.columns.{n}" for n in (c.LISTING_ID, c.TIMESTAMP) if n not in found]
            if c.USER_ID not in found and c.SESSION_ID not in found:
                gaps.append("events.columns.user_id (or session_id)")
            if self.values and c.CLICK not in self.types:
                gaps.append("events.types.click")
        if self.listings and c.LISTING_ID not in self.listings.guessed:
            gaps.append("listings.columns.listing_id")
        return gaps


def survey(patterns: Sequence[str], catalogue: str | None, settings: Settings) -> Survey:
    """Guess what `settings` leaves open, from the start of a few files spread over the log."""
    listings = None
    if catalogue is not None:
        file_settings, given = catalogue_file_settings(settings), settings.listings.columns
        listings = _columns([catalogue], file_settings, CATALOGUE_SCHEMA.names, given, "listings")
    if settings.events.format == "sessions":
        return Survey(None, listings)
    events = _columns(patterns, settings.events, COLUMNS, settings.events.columns, "events")
    if len(events.header) == 1 and not events.guessed:
        return Survey(None, listings)
    if c.EVENT not in events.guessed:
        return Survey(events, listings)
    return Survey(events, listings, _event_values(patterns, settings.events, events.guessed))


def _columns(
    patterns: Sequence[str],
    settings: EventSettings,
    ours: Sequence[str],
    given: dict[str, str],
    section: str,
) -> Columns:
    wanted = Wanted(known_names(ours, section) | sought(given, given))
    sample = _sample(patterns, settings, wanted, rows=0)
    header = list(dict.fromkeys(name for batch in sample for name in batch.header))
    if not header:
        raise InputError(f"{', '.join(patterns)} is empty. Check the path, or export it again.")
    free = [name for name in header if name not in given.values()]
    guessed = guess_columns(free, [our for our in ours if our not in given], section)
    return Columns(header, guessed | given)


def _event_values(
    patterns: Sequence[str], settings: EventSettings, mapping: dict[str, str]
) -> Counter[str]:
    values: Counter[str] = Counter()
    for batch in _sample(patterns, settings, Wanted(sought(mapping, mapping)), _SAMPLED_ROWS):
        for their in bind(batch.header, [c.EVENT], mapping).values():
            with located(f"Column {their}"):
                values.update(tally(event_keys(batch.cells[their])))
    return values


def _sample(
    patterns: Sequence[str], settings: EventSettings, wanted: Wanted, rows: int
) -> Iterator[Batch]:
    """About `rows` rows in all, and at least one batch of each sampled file."""
    sources = readable(find_sources(patterns), settings)
    sampled = sources[:: -(-len(sources) // _SAMPLED_FILES)]
    for source in sampled:
        left = rows // len(sampled)
        for pending in read_batches(source, settings, wanted):
            batch = pending()
            yield batch
            if (left := left - len(batch.lines)) <= 0:
                break
