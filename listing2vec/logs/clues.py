"""Settling for the whole input what one batch may not show, such as the order of day and month.

A converter notes the facts that its cells prove, and asks about those that its result depends on.
If a fact turns up after a batch was read without it, the input is read again. So the result never
depends on where the batches are cut, and input that leaves nothing open is read once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from listing2vec.core.errors import InputError


class Ambiguous(InputError):
    """Cells could be read in two ways, and nothing seen so far says which."""


@dataclass(frozen=True)
class Clues:
    """Any thread may use it. A new one suits a column that is converted whole."""

    subject: str = ""
    _proved: set[str] = field(default_factory=set)
    _missed: set[str] = field(default_factory=set)
    _doubts: list[Ambiguous] = field(default_factory=list)

    def about(self, subject: str) -> Self:
        """The same clues, narrowed to one input or to one of its columns."""
        return replace(self, subject=f"{self.subject}{subject}: ")

    def note(self, fact: str, proved: object) -> None:
        if proved:
            self._proved.add(self.subject + fact)

    def has_seen(self, fact: str) -> bool:
        """Whether the fact is proved yet. For short cuts that cannot change a result."""
        return self.subject + fact in self._proved

    def holds(self, fact: str) -> bool:
        """Whether any cell of the input proves the fact."""
        if not (proved := self.has_seen(fact)):
            self._missed.add(self.subject + fact)
        return proved

    @contextmanager
    def postponing_doubts(self) -> Iterator[None]:
        """Leave a batch that is ambiguous for now, as a later one may settle it."""
        try:
            yield
        except Ambiguous as doubt:
            self._doubts[:] = self._doubts or [doubt.with_traceback(None)]

    def settled(self) -> bool:
        """After a pass over the input: whether its result stands. Raises a doubt that remains."""
        if self._missed & self._proved:
            self._missed.clear()
            self._doubts.clear()
            return False
        if self._doubts:
            raise self._doubts[0]
        return True
