"""Each thread's own copy of the Huffman tree's upper nodes, for hierarchical softmax.

Every step writes to some of these few nodes. Threads that shared them would spend longer passing
them from core to core than one thread takes to train alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from listing2vec.training.objective import aligned_zeros

_COPIED_BYTES = 1 << 16
"""The size of a copy, which fits in a core's own cache."""
_LARGEST_RATE = 4.0
"""The summed rate of a node's steps past which adding up the threads' changes overshoots."""


class Redirection(NamedTuple):
    """A thread finds each row from `first` on so many rows further down."""

    first: int = 0
    shift: int = 0


class NodeCopies:
    """Holds the weights, followed by a copy of the upper nodes for each thread."""

    def __init__(self, weights: NDArray[np.float32], threads: int) -> None:
        # The inner nodes end with the root, and the last row of the weights is unused.
        count = min(len(weights) // 2 - 1, _COPIED_BYTES // weights.strides[0])
        self._first = len(weights) - 1 - count
        self.weights = aligned_zeros(len(weights) + threads * count, weights.shape[1])
        self.weights[: len(weights)] = weights
        self._shared = self.weights[self._first : self._first + count]
        self._shares = 1 / np.arange(count, 0, -1, dtype=np.float32)[:, None]
        """About what share of all paths passes each node, since a level has twice the nodes."""
        self._lock = Lock()
        self._free: SimpleQueue[int] = SimpleQueue()
        for thread in range(threads):
            self._free.put(len(weights) + thread * count)

    @contextmanager
    def lent(self, summed_rate: float, threads: int) -> Iterator[Redirection]:
        """Lend a fresh copy to one of `threads` that run at once, and then merge its changes.

        `summed_rate` is the learning rate times the pairs that the thread will train. A node with
        few steps gets the sum of the threads' changes. One with so many that each thread takes it
        to its optimum gets their mean.
        """
        start = self._free.get()
        own, before = self.weights[start : start + len(self._shared)], self._shared.copy()
        own[:] = before
        try:
            yield Redirection(self._first, start - self._first)
            demand = threads * summed_rate * self._shares
            with np.errstate(all="ignore"), self._lock:  # The loop reports divergence.
                own -= before
                own *= (_LARGEST_RATE / demand).clip(1 / threads, 1)
                self._shared += own
        finally:
            self._free.put(start)
