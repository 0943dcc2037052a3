"""Finding many ids among many others."""

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Ints

def positions(
    wanted_offsets: Ints, wanted_bytes: Ints, id_offsets: Ints, id_bytes: Ints
) -> NDArray[np.int32]:
    """Return the first position of each wanted id among the ids, or -1.

    Both are Arrow arrays of strings without nulls, as `core.catalogue.text_buffers` gives them.
    """
