"""The two heavy steps of publishing, on a torch device."""

import sys

import numpy as np
import torch
from scipy.sparse import csr_array

from listing2vec.core.arrays import Floats, Ints
from listing2vec.retrieval.exact import Queries, Scan


class DeviceScan(Scan):
    """`Scan`, with its candidates and its matrix of scores on the device."""

    cells_at_once = 1 << 27
    candidates_at_once = sys.maxsize

    def __init__(self, vectors: Floats, prior: Floats, candidates: Ints, device: str) -> None:
        super().__init__(vectors, prior, candidates)
        self._device = device
        self._vectors = torch.tensor(self.vectors, device=device)
        self._prior = torch.tensor(self.prior, device=device)

    def _top(self, queries: Queries, k: int) -> tuple[Ints, Floats]:
        vectors, cells, bonuses = (
            torch.tensor(array, device=self._device)
            for array in (queries.vectors, *self._bonus_cells(queries))
        )
        scores = torch.addmm(self._prior, vectors, self._vectors.T)
        scores.view(-1).index_add_(0, cells, bonuses)
        best = scores.topk(k)
        return best.indices.cpu().numpy(), best.values.cpu().numpy()


def weighted_sums(weights: csr_array, vectors: Floats, device: str) -> Floats:
    """`weights @ vectors`. An embedding bag does it without sparse tensors, which MPS lacks."""
    sums = torch.nn.functional.embedding_bag(
        torch.tensor(weights.indices.astype(np.int64), device=device),
        torch.tensor(vectors, device=device),
        torch.tensor(weights.indptr[:-1].astype(np.int64), device=device),
        mode="sum",
        per_sample_weights=torch.tensor(weights.data, device=device),
    )
    return sums.cpu().numpy()
