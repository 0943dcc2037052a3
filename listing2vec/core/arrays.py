"""Array aliases and helpers, an array with changed rows, and lists of lists as flat arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def mapped(path: Path) -> NDArray[Any]:
    """Map a .npy file read-only, as a plain array: indexing a np.memmap is several times slower."""
    return np.asarray(np.load(path, mmap_mode="r"))


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start .. start + length`, one after another."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts + lengths - ends, lengths)


def unit(vectors: Floats) -> Floats:
    """Rows scaled to length one. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return np.asarray(vectors / np.maximum(lengths, np.float32(1e-30)), np.float32)


def pair_keys(first: Ints, second: Ints) -> NDArray[np.int64]:
    """One integer for each pair of 32-bit ones, which sorts as the pairs do."""
    return (np.asarray(first, np.int64) << 32) + second


def find(keys: Ints, wanted: Ints) -> tuple[Ints, Bools]:
    """The place of each wanted value among sorted `keys`, and whether it is really there."""
    if not len(keys):
        return np.zeros(wanted.shape, np.intp), np.zeros(wanted.shape, bool)
    places = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return places, keys.take(places) == wanted


@dataclass(frozen=True)
class Layered:
    """An array's rows with some replaced and some added, so that a mapped one is never copied."""

    base: NDArray[Any]
    layer: NDArray[Any]
    slots: NDArray[np.int32]
    """Each row's place in `layer`, or -1 where it is as in `base`."""

    @cached_property
    def changed_rows(self) -> Ints:
        return np.flatnonzero(self.slots >= 0)

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.slots), *self.base.shape[1:])

    def take(self, rows: Ints, axis: int = 0) -> NDArray[Any]:
        taken, slots = self.base.take(rows, axis, mode="clip"), self.slots.take(rows)
        changed = slots >= 0
        taken[changed] = self.layer.take(slots[changed], axis)
        return taken

    def __getitem__(self, rows: int | slice | Ints) -> NDArray[Any]:
        if isinstance(rows, int | np.integer):
            slot = self.slots[rows]
            return self.base[rows] if slot < 0 else self.layer[slot]
        return self.take(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)


Rows = NDArray[Any] | Layered
"""An array with a row for each listing."""


@dataclass(frozen=True)
class Ragged:
    """List `n` is `values[offsets[n] : offsets[n + 1]]`. Offsets need not start at zero."""

    values: NDArray[np.int32]
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, values: Ints, lengths: Ints | list[int]) -> Self:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(np.asarray(values, np.int32), offsets)

    @classmethod
    def singles(cls, values: Ints) -> Self:
        """A list of one for each value."""
        return cls(np.asarray(values, np.int32), np.arange(len(values) + 1))

    @classmethod
    def open(cls, folder: Path, name: str) -> Self:
        return cls(mapped(folder / f"{name}.npy"), mapped(folder / f"{name}_offsets.npy"))

    def save(self, folder: Path, name: str) -> None:
        np.save(folder / f"{name}.npy", self.flat)
        np.save(folder / f"{name}_offsets.npy", self.offsets - self.offsets[0])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, n: int) -> NDArray[np.int32]:
        return self.values[self.offsets[n] : self.offsets[n + 1]]

    @property
    def flat(self) -> NDArray[np.int32]:
        return self.values[self.offsets[0] : self.offsets[-1]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    @property
    def owners(self) -> NDArray[np.int64]:
        """The list that each of `flat` belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def last(self) -> NDArray[np.int32]:
        """Each list's last value. No list may be empty."""
        return self.values[self.offsets[1:] - 1]

    def between(self, start: int, stop: int) -> Self:
        """Lists `start` to `stop`, without copying."""
        return type(self)(self.values, self.offsets[start : stop + 1])

    def take(self, lists: Ints, most: int | None = None) -> Self:
        """Those lists, each cut to `most` values if that is given."""
        starts = self.offsets[lists]
        lengths = self.offsets[lists + 1] - starts
        lengths = lengths if most is None else lengths.clip(max=most)
        return self.of(self.values[spans(starts, lengths)], lengths)

    def blocks(self, size: int = 1 << 24) -> Iterator[NDArray[np.int32]]:
        """All values in order, `size` at a time."""
        flat = self.flat
        return (flat[start : start + size] for start in range(0, len(flat), size))

    def counts(self, rows: int) -> NDArray[np.int64]:
        """How often each of `rows` values occurs, in bounded memory."""
        counts = np.zeros(rows, np.int64)
        for block in self.blocks():
            counts += np.bincount(block, minlength=rows)
        return counts
