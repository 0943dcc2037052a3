"""Listing ids and their rows, read straight from mapped files.

Worker processes share those files. A dict would cost each of them hundreds of megabytes on a
large catalogue.
"""

from bisect import bisect_left
from collections.abc import Iterable
from zlib import crc32

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from listing2vec.core.errors import InputError

_ROW_BITS = 32


class IdIndex:
    def __init__(self, ids: pa.Array, lookup: NDArray[np.uint64] | None = None) -> None:
        _, offsets, text = ids.buffers()
        self._offsets = memoryview(offsets).cast("i")[ids.offset :]
        self._text = memoryview(text).cast("B")
        self.lookup = self._hashed_rows(len(ids)) if lookup is None else lookup
        """Each id's checksum beside its row, in one sorted array."""
        self._entries = self.lookup.data

    def row(self, listing_id: str) -> int | None:
        if not isinstance(listing_id, str | int | np.integer):
            raise InputError(f"A listing id is a string, not {listing_id!r:.80}.")
        wanted = str(listing_id).encode(errors="surrogatepass")
        digest, entries, offsets = crc32(wanted), self._entries, self._offsets
        for place in range(bisect_left(entries, digest << _ROW_BITS), len(entries)):
            found, row = divmod(entries[place], 1 << _ROW_BITS)
            if found != digest:
                break
            if self._text[offsets[row] : offsets[row + 1]] == wanted:
                return row
        return None

    def ids(self, rows: Iterable[int]) -> list[str]:
        text, offsets = self._text, self._offsets
        return [str(text[offsets[row] : offsets[row + 1]], "utf-8") for row in rows]

    def _hashed_rows(self, size: int) -> NDArray[np.uint64]:
        text, offsets = self._text, self._offsets
        digests = (crc32(text[offsets[row] : offsets[row + 1]]) for row in range(size))
        rows = np.arange(size, dtype=np.uint64)
        return np.sort(np.fromiter(digests, np.uint64, size) << np.uint64(_ROW_BITS) | rows)
