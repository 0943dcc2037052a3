"""The interface of the state's storage: bytes by key, which are changed in transactions.

What the keys and the bytes mean is defined in `native/live_state`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Final, NamedTuple, Protocol

from listing2vec.core.errors import InputError

FORMAT_VERSION: Final = 2
READ_SECONDS: Final = 0.25
"""A read that takes longer than this fails."""
WRITE_SECONDS: Final = 2.0
"""A transaction that cannot begin within this time fails."""
LOCK_POLL_SECONDS: Final = 0.001
_MIN_EXPIRED = 100

Read = Callable[[Sequence[str]], list[bytes | None]]
"""Returns each key's value as of one moment, or None for a key that the state lacks."""


class Changes(NamedTuple):
    """What a transaction has to store. Each key has a time, from which its value ages."""

    overwritten: list[tuple[str, bytes, int]]
    """The key, value and time of each stored key whose time stays the same."""
    dated: list[tuple[str, bytes, int]]
    """The same for the keys that are new, or whose time has changed."""
    deleted: list[str]
    expire_until: int
    """The storage may delete the keys whose time is this or earlier."""

    @property
    def max_expired(self) -> int:
        """How many keys to expire at once: enough to keep up, and few enough to stall nobody."""
        return _MIN_EXPIRED + 2 * len(self.dated)


@dataclass
class Transaction:
    """One writer's turn. It reads what it needs, and then sets `changes`."""

    read: Read
    changes: Changes | None = None


class State(Protocol):
    """Any thread may call these methods. A failure of the storage raises `StateUnavailable`."""

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return each key's value, or None for a key that the state lacks."""

    def transaction(self, wait_seconds: float) -> AbstractContextManager[Transaction]:
        """Keep other writers out, and store the block's changes if it ends without an error."""

    def close(self) -> None:
        """Close the connections."""


def check_format(found: int, location: str) -> None:
    """Refuse a state that was written in another format."""
    if found != FORMAT_VERSION:
        raise InputError(
            f"The state {location} has format {found}, and this release reads format "
            f"{FORMAT_VERSION}. Use the release that wrote it, or name a new state."
        )
