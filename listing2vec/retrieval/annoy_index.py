"""Approximate search by cosine over the whole catalogue."""

from pathlib import Path
from typing import Self

import numpy as np
from annoy import AnnoyIndex

from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.errors import Listing2VecError
from listing2vec.core.progress import progress
from listing2vec.retrieval.exact import Queries, Scan

INDEX_FILE = "index.ann"
_RECALL_AT = 12
_RECALL_QUERIES = 400


class Index:
    def __init__(self, folder: Path, dim: int, search_k: int) -> None:
        self._annoy = AnnoyIndex(dim, "angular")
        self._annoy.load(str(folder / INDEX_FILE))
        self.search_k = search_k

    @classmethod
    def build(cls, folder: Path, vectors: Floats, trees: int, threads: int | None) -> Self:
        annoy = AnnoyIndex(vectors.shape[1], "angular")
        annoy.set_seed(1)
        with progress("Annoy index", len(vectors)) as step:
            for start in range(0, len(vectors), 10_000):
                block = vectors[start : start + 10_000].tolist()
                for row, vector in enumerate(block, start):
                    annoy.add_item(row, vector)
                step.advance(len(block))
            annoy.build(trees, n_jobs=threads or usable_cpus())
            annoy.save(str(folder / INDEX_FILE))
        annoy.unload()
        return cls(folder, vectors.shape[1], search_k=8 * trees)

    def nearest(self, vector: Floats, n: int) -> Ints:
        found = self._annoy.get_nns_by_vector(vector.tolist(), n, max(self.search_k, 4 * n))
        return np.array(found, np.int32)

    def calibrate(self, vectors: Floats, target: float) -> float:
        """Raise `search_k` until recall@12 reaches `target`, and return that recall.

        A query is a listing's own vector, and that listing does not count as a find. A listing
        as close as the twelfth does, so equal vectors do not lower the recall.
        """
        count = len(vectors)
        k = min(_RECALL_AT, count - 1)
        if k == 0:
            return 1.0
        sample = np.random.default_rng(0).choice(count, min(count, _RECALL_QUERIES), replace=False)
        scan = Scan(vectors, np.zeros(count, np.float32), np.arange(count))
        floors = scan.best(Queries.plain(vectors[sample]), k + 1).scores[:, -1] - 1e-6
        while True:
            recalls = np.zeros(len(sample))
            for n, row in enumerate(sample):
                found = self.nearest(vectors[row], k + 1)
                others = found[found != row][:k]
                recalls[n] = (vectors[others] @ vectors[row] >= floors[n]).sum() / k
            # One standard error to spare, so that other queries reach the target too.
            if recalls.mean() - recalls.std() / np.sqrt(len(sample)) >= target:
                return float(recalls.mean())
            if self.search_k > count * self._annoy.get_n_trees():
                raise Listing2VecError(
                    f"Annoy finds only {recalls.mean():.0%} of the nearest listings, however long "
                    "it searches, so this build of it is faulty. Reinstall annoy from source, "
                    "with ANNOY_COMPILER_ARGS set to leave out -ffast-math and -march=native."
                )
            self.search_k = int(self.search_k * (2 if recalls.mean() < target - 0.05 else 1.3))
