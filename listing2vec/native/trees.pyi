"""Growing the trees of an Annoy index."""

from listing2vec.core.arrays import Floats, Ints

def grow_tree(vectors: Floats, seed: int) -> Ints:
    """Return the nodes of a tree over unit vectors, as rows of 32-bit words. The root is last.

    The nodes are numbered from `len(vectors)`, as they are in a file that has only this tree.
    """
