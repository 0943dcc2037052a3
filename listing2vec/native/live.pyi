"""The live state's updates and features. All times are microseconds since 1970."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from listing2vec.core.arrays import Bools, Floats, Ints, Rows

MINUTE: int
DAY: int
KEPT: int
SESSION_GAP: int
MAX_ACTIONS: int
MAX_SHOWN: int

class Events:
    """A list of clean events, each with the ids of its visitor."""

    def __len__(self) -> int: ...
    def add_batch(self, batch: pa.RecordBatch, now: int, /) -> None:
        """Append rows that have exactly `EVENT_SCHEMA`. A time after `now` becomes `now`."""
    def add_clicks(self, listing_ids: Sequence[str], end: int, /) -> None:
        """Append clicks that are a minute apart, of which the last is a minute before `end`."""
    def add_placement(
        self, visitor_id: str, time: int, search_id: str, shown: Sequence[str], /
    ) -> None:
        """Append the impression of a placement's list, for the id of a user or of a device."""
    def rename_listings(self, rename: Callable[[str], str], /) -> None: ...
    def sort_as_sent(self) -> None:
        """Sort by the sender's time, then by sequence, with impressions before actions."""
    def sessions_before(self, user_ids: list[str], times: list[int], /) -> list[list[str]]:
        """Return what `Context.session_clicks` gives for each user at a time. Times ascend."""
    def result_lists(self, requests: Mapping[str, tuple[int, list[str]]], /) -> list[ResultList]:
        """Return the lists in which a visitor chose a listing. See live_state/cases.hpp."""

class ResultList:
    visitor_id: str
    time: int
    given: list[str]
    shown: list[str]
    chosen: set[str]

class Values:
    """The values that one transaction or query has read from the state, and the changes to them."""

    def __init__(self, read: Callable[[list[str]], list[bytes | None]] | None, /) -> None:
        """Without `read`, this object is the whole state, as it is in a replay."""
    def apply(self, events: Events, /) -> list[int]:
        """Add events, and return the `arrival` of each row that the state had already."""
    def apply_before(self, events: Events, start: int, time: int, /) -> int:
        """Add the events from `start` on that are before `time`. Return the next one's index."""
    def erase_user(self, user_id: str, /) -> int:
        """Delete a user with their devices, and return how many events they had."""
    def erase_device(self, device_id: str, /) -> int: ...
    def changes(self) -> tuple[Any, ...]:
        """Return the fields of a `live.state.Changes`."""

class Context:
    """What a query knows: a visitor's events of the 14 days before `at`, and the state if any."""

    at: int
    has_state: bool
    @staticmethod
    def read(
        values: Values, visitor_id: str | None, at: int | None, candidates: Sequence[str], /
    ) -> Context:
        """Read a visitor, and the candidates' counters in the same request."""
    @staticmethod
    def of_events(events: Events, at: int | None, /) -> Context: ...
    def without_state(self) -> Context: ...
    def records(self) -> list[dict[str, Any]]:
        """Return the visitor's events as rows of a log, oldest first."""
    def clicks(self) -> list[str]: ...
    def session_clicks(self) -> list[str]:
        """Return the listings that the visitor clicked in the last session with a click."""
    def trending(self) -> list[str]: ...
    def covisited(self) -> list[str]:
        """Return what others clicked after the visitor's last three listings. Ids may repeat."""
    def popularity(self, listing_ids: Sequence[str], /) -> tuple[Ints, Floats]:
        """Return how many visitors clicked each listing, and its clicks of the last hours."""

class ListingArrays:
    """The vectors, clicks and attributes of a version. Numbers are floats, and labels are codes."""

    def __init__(
        self, vectors: Rows, clicks: Ints, attributes: dict[str, NDArray[Any]], /
    ) -> None: ...

class Features:
    """The features of one list of distinct candidates. See live_state/features.hpp."""

    names: list[str]
    last_cosines: Floats
    def __init__(self, context: Context, ids: Sequence[str], /) -> None: ...
    def add_positions(self) -> None: ...
    def add_scroll(self) -> None: ...
    def add_visitor(self) -> None: ...
    def add_counters(self) -> None: ...
    def add_covisits(self) -> None: ...
    def add_nightly(self, scores: list[float], most: int, /) -> None: ...
    def add_listings(
        self, listings: ListingArrays, rows: Ints, history: Ints, trained_on: Bools | None, /
    ) -> None:
        """Add the `model` and `attribute` groups. `Featurizer.for_rank` explains `trained_on`."""
    def matrix(self) -> Floats:
        """Return a row for each feature, and a column for each candidate."""
