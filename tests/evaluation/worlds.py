"""A log with planted groups, and vectors that do or do not know them."""

import numpy as np

from listing2vec.core.catalogue import catalogue_of
from listing2vec.core.settings import load_settings
from tests.stores import embeddings_of, sessions_of

LISTINGS, GROUP = 600, 10
SETTINGS = load_settings(None, ["evaluation.holdout=0.2", "evaluation.k=10"])
CATALOGUE = catalogue_of(
    [
        {"listing_id": f"L{n}", "market": f"M{n // 200}", "listing_type": f"T{n // GROUP}"}
        for n in range(LISTINGS)
    ]
)


def grouped_lines(count=4000, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.integers(LISTINGS // GROUP, size=count)
    return [[f"L{g * GROUP + n}" for n in rng.choice(GROUP, 4, replace=False)] for g in groups]


def timed(lines, booked=None):
    """One session a second from 1970, each by a visitor of its own."""
    numbers = np.arange(len(lines))
    return sessions_of(lines, booked, starts=numbers * 1_000_000, visitors=numbers)


def vectors(kind, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(LISTINGS, 16))
    rows = {
        "knowing": rng.normal(size=(LISTINGS // GROUP, 16)).repeat(GROUP, axis=0) + noise / 20,
        "random": noise,
        "equal": np.ones((LISTINGS, 16)),
    }
    return {f"L{n}": row for n, row in enumerate(rows[kind])}


def trained(kind, seed=0):
    return embeddings_of(vectors(kind, seed))
