"""Progress of long stages, sent as log records so that the caller decides how it is shown."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

logger = logging.getLogger("listing2vec.progress")
_SECONDS_BETWEEN_RECORDS = 0.2


@dataclass
class Progress:
    """One running step. Each of its log records carries it as the attribute `progress`."""

    name: str
    total: float | None = None
    done: float = 0
    note: str = ""
    finished: bool = False
    _sent_at: float = 0.0

    def advance(self, amount: float = 1, note: str | None = None) -> None:
        self.done += amount
        self.note = self.note if note is None else note
        if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_RECORDS:
            self.send()

    def send(self) -> None:
        self._sent_at = time.monotonic()
        share = f" {self.done / self.total:.0%}" if self.total else ""
        note = f" ({self.note})" if self.note else ""
        logger.debug("%s%s%s", self.name, share, note, extra={"progress": self})


@contextmanager
def progress(name: str, total: float | None = None) -> Iterator[Progress]:
    step = Progress(name, total)
    step.send()
    try:
        yield step
    finally:
        step.finished = True
        step.send()
