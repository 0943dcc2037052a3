"""The inner loops of fitting the ranker's network and the content model."""

from listing2vec.core.arrays import Bools, Floats, Ints

HIDDEN_UNITS: int
TARGETS: int

def network_gradients(
    values: Floats, scopes: Bools, targets: Ints, batch: Ints, weights: Floats, outputs: Floats
) -> tuple[Floats, Floats]:
    """Return the gradients of the mean softmax loss of some cases, by `weights` and by `outputs`.

    `values` and `scopes` are those of `ranking.fitting.Examples`. `batch` has the positions of the
    cases among them, and `targets` has a target for each of these. `weights` has a row for each
    feature. Its first column, and the first of `outputs`, belong to the linear part.
    """

def normal_product(
    offsets: Ints, columns: Ints, values: Floats, weights: Floats, matrix: Floats
) -> Floats:
    """Return `X.T @ diag(weights) @ X @ matrix`, for a matrix that has `TARGETS` columns.

    The first three arguments are `X`, in compressed sparse rows.
    """
