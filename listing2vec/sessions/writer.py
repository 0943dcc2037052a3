"""Writes the folder that `Sessions.open` reads, a batch at a time."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from listing2vec.core.arrays import Ints
from listing2vec.core.sessions import IDS_FILE

_BLOCK = 1 << 20


class ArrayFile:
    """A .npy file that grows. NumPy pads its header so that the length can be put in last."""

    def __init__(self, file: BinaryIO, dtype: DTypeLike) -> None:
        self._file = file
        self._dtype = np.dtype(dtype)
        self.length = 0
        self.write_header()

    def append(self, values: Ints) -> None:
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self.length += len(values)

    def write_header(self) -> None:
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(
            self._file, {"descr": self._dtype.str, "fortran_order": False, "shape": (self.length,)}
        )


class RaggedFile:
    """The two files of a `Ragged`. A list may run on from one batch into the next."""

    def __init__(self, values: ArrayFile, offsets: ArrayFile) -> None:
        self._values = values
        self._offsets = offsets

    def append(self, values: Ints, firsts: Ints) -> None:
        """Add values, and start a list at each of the places `firsts` among them."""
        self._offsets.append(firsts.astype(np.int64) + self._values.length)
        self._values.append(values)

    def append_empty(self, lists: int) -> None:
        for done in range(0, lists, _BLOCK):
            self._offsets.append(np.full(min(_BLOCK, lists - done), self._values.length))


class SessionWriter(ExitStack):
    """Its files are complete when the `with` block ends."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    def array(self, name: str, dtype: DTypeLike = np.int64) -> ArrayFile:
        array = ArrayFile(self.enter_context((self._folder / f"{name}.npy").open("wb")), dtype)
        self.callback(array.write_header)
        return array

    def ragged(self, name: str) -> RaggedFile:
        ragged = RaggedFile(self.array(name, np.int32), self.array(f"{name}_offsets"))
        self.callback(ragged.append_empty, 1)  # its start is the end of the last list
        return ragged

    def write_ids(self, listing_ids: Sequence[str]) -> None:
        (self._folder / IDS_FILE).write_text(json.dumps(listing_ids), encoding="ascii")
