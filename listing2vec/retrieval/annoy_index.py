"""Approximate search by cosine with Annoy. Every version holds this index.

Annoy reads and searches the file. It is written here, because Annoy's own build takes one Python
list for each listing, and holds the whole index in memory.
"""

from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from annoy import AnnoyIndex

from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.cpus import in_threads
from listing2vec.core.progress import progress
from listing2vec.native import trees as native
from listing2vec.retrieval.exact import RankedLists
from listing2vec.retrieval.search import Bitmap

INDEX_FILE = "index.ann"
_ROWS_AT_ONCE = 1 << 14
_ROWS_A_NODE = 32
"""An exact scan scores about this many rows in the time that Annoy takes to visit one node."""


class AnnoyTrees:
    def __init__(self, folder: Path, dim: int, search_k: int) -> None:
        self._annoy = AnnoyIndex(dim, "angular")
        self._annoy.load(str(folder / INDEX_FILE))
        self.search_k = search_k
        self.max_search_k = self._annoy.get_n_items() * self._annoy.get_n_trees()

    @classmethod
    def build(cls, folder: Path, vectors: Floats, trees: int, threads: int) -> Self:
        """Index unit vectors. The file has a node for each, then the trees, then their roots."""
        grown = in_threads(partial(native.grow_tree, vectors), range(trees), threads)
        with progress("Annoy index", trees) as step, (folder / INDEX_FILE).open("wb") as file:
            for block in np.array_split(vectors, 1 + len(vectors) // _ROWS_AT_ONCE):
                file.write(_item_nodes(block).data)
            roots, earlier_nodes = [], 0
            for nodes in grown:
                has_children = nodes[:, 0] >= nodes.shape[1]
                nodes[has_children, 1:3] += earlier_nodes
                earlier_nodes += len(nodes)
                file.write(nodes.data)
                roots.append(nodes[-1].tobytes())
                step.advance()
            file.writelines(roots)
        return cls(folder, vectors.shape[1], search_k=8 * trees)

    @property
    def cost(self) -> float:
        return _ROWS_A_NODE * self.search_k

    def nearest(self, vectors: Floats, n: int, among: Bitmap | None = None) -> RankedLists:
        """Annoy cannot leave rows out, so it is asked for twice as many as are kept."""
        if among is not None:
            found = self.nearest(vectors, 2 * n)
            return found.best(n, among[found.rows >> 3] >> (found.rows & 7) & 1 > 0)
        found = RankedLists.nothing(len(vectors), n)
        for query, vector in enumerate(vectors.tolist()):
            rows, distances = self._annoy.get_nns_by_vector(
                vector, n, max(self.search_k, 4 * n), True
            )
            found.rows[query, : len(rows)] = rows
            found.scores[query, : len(rows)] = 1 - np.square(distances) / 2
        return found


def _item_nodes(vectors: Floats) -> Ints:
    """Return a node for each vector: one descendant, its squared length, a gap and its values."""
    nodes = np.zeros((len(vectors), 3 + vectors.shape[1]), np.int32)
    nodes[:, 0] = 1
    nodes.view(np.float32)[:, 1] = np.vecdot(vectors, vectors)
    nodes.view(np.float32)[:, 3:] = vectors
    return nodes
