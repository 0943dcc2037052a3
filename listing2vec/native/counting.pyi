"""Summing what the clicks on some listings say of them: their activity and their co-visits."""

from collections.abc import Sequence

from listing2vec.core.arrays import Floats, Ints, Ragged

def sum_rows(
    clicks: Ragged,
    ages: Floats,
    rows: Ints,
    size: int,
    first: int,
    counts: Ints,
    half_lives: Sequence[float],
    reach: int,
    most: int,
) -> tuple[Floats, Ints, Ints, Floats, Floats]:
    """Return the fields of `indexing.counting.RowSums` for the rows from `first`.

    `rows` maps the sessions' rows to `size` rows, or to -1. `counts` has the number of clicks on
    each row that is summed. Each row keeps its `most` strongest co-visits.
    """
