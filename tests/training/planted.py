"""Sessions with a known answer, and how much of it some vectors have found."""

import numpy as np


def cliques(groups=12, size=8, sessions=500, length=4):
    """Each session stays in one group. Ids are `group:member`."""
    random = np.random.default_rng(0)
    return [
        [f"{session % groups}:{member}" for member in random.permutation(size)[:length]]
        for session in range(sessions)
    ]


def cosines(trained, ids):
    vectors = trained.vectors[[trained.listing_ids.index(listing) for listing in ids]]
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return unit @ unit.T


def same(labels):
    return np.equal.outer(labels, labels)


def purity(trained):
    """Among ids of the form `group:member`, the share whose nearest is of their own group."""
    ids = [listing for listing in trained.listing_ids if ":" in listing]
    groups = np.array([listing.partition(":")[0] for listing in ids])
    nearest = (cosines(trained, ids) - 3 * np.eye(len(ids))).argmax(axis=1)
    return np.mean(groups[nearest] == groups)
