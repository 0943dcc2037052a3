"""Approximate search by cosine: listings are clustered, and a query scans its nearest clusters.

FAISS stores the index, an `IndexIVFFlat` whose inverted lists are the clusters. Its search takes
one query at a time, so the lists are scanned by `native.nearest`, which scores each list for all
of a batch's queries at once and finds the same listings. The clustering uses that code too.
"""

import math
from pathlib import Path
from typing import Any, Self, cast

import faiss
import numpy as np

from listing2vec.core.arrays import Floats, Ints, unit
from listing2vec.core.cpus import in_threads
from listing2vec.core.progress import progress
from listing2vec.native import nearest
from listing2vec.retrieval.exact import RankedLists
from listing2vec.retrieval.search import Bitmap

INDEX_FILE = "index.faiss"
_ROWS_A_VISIT = 6
"""Visiting a row through the index is charged as this many rows of an exact scan. That is more
than it takes, so that the exact scan is chosen wherever the two are close."""
_TRAINING_ROWS_A_LIST = 32
_TRAINING_ROUNDS = 6
_ASSIGNED_AT_ONCE = 2048
_MOST_COPIES = 256
"""At most this many listings with identical vectors are indexed, as more would make one huge
list. If a filter passes none of them, an exact scan finds the others."""


class InvertedLists:
    """An index that is read from its mapped file, which worker processes therefore share."""

    def __init__(self, folder: Path, search_k: int) -> None:
        flags = faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY
        # It owns the memory that `_clusters` views.
        self._index = cast(faiss.IndexIVF, faiss.read_index(str(folder / INDEX_FILE), flags))
        self._clusters = _clusters_of(self._index)
        self._centroids = self._index.quantizer.reconstruct_n(0, self._index.nlist)
        self._every_list = np.arange(len(self._centroids), dtype=np.int32)
        self.search_k = search_k
        """How many lists a query scans: FAISS's `nprobe`."""
        self.max_search_k = int(self._index.nlist)
        self._list_size = self._index.ntotal / self._index.nlist

    @classmethod
    def build(cls, folder: Path, vectors: Floats, threads: int) -> Self:
        rows, dim = _without_many_copies(vectors), vectors.shape[1]
        lists = max(1, min(2 * math.isqrt(len(rows)), len(rows) // _TRAINING_ROWS_A_LIST))
        with progress("Inverted lists"):
            sample = np.random.default_rng(0).permutation(rows)[: _TRAINING_ROWS_A_LIST * lists]
            centroids, quantizer = _k_means(vectors[sample], lists, threads), faiss.IndexFlatIP(dim)
            quantizer.add(centroids)
            index = faiss.IndexIVFFlat(quantizer, dim, lists, faiss.METRIC_INNER_PRODUCT)
            _fill_lists(index, vectors, _clustered(vectors, rows, centroids, threads))
            faiss.write_index(index, str(folder / INDEX_FILE))
        return cls(folder, search_k=1)

    @property
    def cost(self) -> float:
        return float(_ROWS_A_VISIT * self.search_k * self._list_size + self.max_search_k)

    def nearest(self, vectors: Floats, n: int, among: Bitmap | None = None) -> RankedLists:
        probes = min(self.max_search_k, max(self.search_k, math.ceil(3 * n / self._list_size)))
        lists, _ = nearest.nearest_rows(self._centroids, self._every_list, vectors, probes)
        return RankedLists(*self._clusters.nearest(vectors, lists, n, among))


def _k_means(vectors: Floats, count: int, threads: int) -> Floats:
    """Return the unit centroids of so many clusters. They start at the first of the vectors."""
    centroids, rows = vectors[:count].astype(np.float32), np.arange(len(vectors))
    for _ in range(_TRAINING_ROUNDS):
        for number, own in enumerate(_clustered(vectors, rows, centroids, threads)):
            if len(own):
                centroids[number] = vectors[own].sum(axis=0)
        unit(centroids, out=centroids)
    return centroids


def _clustered(vectors: Floats, rows: Ints, centroids: Floats, threads: int) -> list[Ints]:
    """Return, for each centroid, those of `rows` to which it is the nearest."""
    every_list = np.arange(len(centroids), dtype=np.int32)

    def nearest_list(block: Ints) -> Ints:
        return nearest.nearest_rows(centroids, every_list, vectors[block], 1)[0].ravel()

    blocks = np.array_split(rows, 1 + len(rows) // _ASSIGNED_AT_ONCE)
    assigned = np.concatenate(list(in_threads(nearest_list, blocks, threads)))
    ends = np.bincount(assigned, minlength=len(centroids)).cumsum()
    return np.split(rows[assigned.argsort(kind="stable")], ends[:-1])


def _fill_lists(index: Any, vectors: Floats, lists: list[Ints]) -> None:
    """Add each list's rows at once. A list that grows bit by bit takes up to twice the memory."""
    for number, rows in enumerate(lists):
        ids, codes = rows.astype(np.int64), np.asarray(vectors[rows], np.float32).view(np.uint8)
        index.invlists.add_entries(number, len(ids), faiss.swig_ptr(ids), faiss.swig_ptr(codes))
    index.ntotal = sum(map(len, lists))


def _clusters_of(index: Any) -> nearest.Clusters:
    lists, rows, vectors = index.invlists, [], []
    for number in range(index.nlist):
        if size := lists.list_size(number):
            rows.append(faiss.rev_swig_ptr(lists.get_ids(number), size))
            vectors.append(faiss.rev_swig_ptr(lists.get_codes(number), size * index.code_size))
        else:
            rows.append(np.empty(0, np.int64))
            vectors.append(np.empty(0, np.uint8))
    return nearest.Clusters(rows, vectors, index.d)


def _without_many_copies(vectors: Floats) -> Ints:
    """Return the rows to index."""
    # Equal vectors get equal sums of their bits, and different ones almost never do.
    odd = np.random.default_rng(0).integers(1 << 31, size=vectors.shape[1], dtype=np.uint32) * 2 + 1
    sums = np.einsum("ij,j->i", vectors.view(np.uint32), odd)
    order = sums.argsort(kind="stable")
    copies_before = np.arange(len(sums)) - sums[order].searchsorted(sums[order])
    return np.sort(order[copies_before < _MOST_COPIES])
