"""Each listing's path through the Huffman tree, laid out for the CPU kernel.

Hierarchical softmax trains against every node on a path. Following the tree's links for each pair
would wait for memory once a node, so the paths are listed once, before training.
"""

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Ints
from listing2vec.training.jit import compiled, inlined
from listing2vec.training.objective import LANES

FIRST_NODE = 3
"""A row of the table has the path's length, two words with a bit for each side, and its nodes."""


def path_table(tree: Ints) -> NDArray[np.int32]:
    """Return a row for each listing of a `samplers.huffman_tree`, or none if that is empty."""
    if not len(tree):
        return np.empty((0, FIRST_NODE), np.int32)
    # The lightest listings are joined first, so no path is longer than theirs.
    listings, longest = (len(tree) + 1) // 2, 0
    link = tree[:listings].min()
    while link >= 0:
        longest, link = longest + 1, tree[link >> 1]
    # The kernel reads a path `LANES` nodes at a time, so the last one needs room after it.
    table = np.zeros((listings + LANES, FIRST_NODE + longest), np.int32)[:listings]
    _list_paths(tree, table)
    return table


@compiled()
def _list_paths(tree: Ints, table: Ints) -> None:
    for row in range(len(table)):
        depth, sides, link = 0, 0, tree[row]
        while link >= 0:
            table[row, FIRST_NODE + depth] = link >> 1
            sides |= (link & 1) << depth  # A path of over 63 nodes would need 10^13 clicks.
            depth, link = depth + 1, tree[link >> 1]
        table[row, 0], table[row, 1], table[row, 2] = depth, sides, sides >> 32


@inlined
def nodes_address(table: Ints, row: int) -> np.int64:
    """Return where the nodes of a listing's path lie in memory, from the leaf up."""
    return np.int64(table.ctypes.data) + row * table.strides[0] + 4 * FIRST_NODE


@inlined
def depth_and_sides(table: Ints, row: int) -> tuple[np.int64, np.int64]:
    """Return the length of a listing's path, and a bit for the side that it takes at each node."""
    own = np.uint64(row)
    low, high = np.int64(np.uint32(table[own, 1])), np.int64(table[own, 2])
    return np.int64(table[own, 0]), low | high << 32
