"""A large store of clustered vectors, for the serving benchmark."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.catalogue import CATALOGUE_SCHEMA
from listing2vec.store.store import Store
from tests.stores import publish

DIM = 32
TYPES = ["Entire home", "Private room", "Shared room"]
_LISTINGS_A_MARKET = 5000
_CLUSTERS_A_MARKET = 20
_SESSION_CLICKS = 5


def clustered_store(folder: Path, listings: int, any_market_table: bool) -> Store:
    """Built on first use. Markets are skewed in size, and sessions stay within a cluster.

    Type and price are independent of the vectors, which is the hard case for a filter.
    """
    store = Store(folder / f"serving-{listings}{'-any-market' * any_market_table}")
    if store.current():
        return store
    rng = np.random.default_rng(0)
    shares = 1 / (np.arange(max(2, listings // _LISTINGS_A_MARKET)) + 5)
    markets = rng.choice(len(shares), listings, p=shares / shares.sum())
    clusters = markets * _CLUSTERS_A_MARKET + rng.integers(_CLUSTERS_A_MARKET, size=listings)
    vectors = (
        rng.normal(size=(len(shares), DIM))[markets]
        + rng.normal(scale=0.6, size=(clusters.max() + 1, DIM))[clusters]
        + rng.normal(scale=0.5, size=(listings, DIM))
    )
    ids = np.array([f"L{n}" for n in range(listings)], object)
    columns = dict.fromkeys(CATALOGUE_SCHEMA.names, pa.nulls(listings)) | {
        c.LISTING_ID: ids,
        c.MARKET: [f"M{market}" for market in markets],
        c.LISTING_TYPE: rng.choice(TYPES, listings, p=[0.6, 0.35, 0.05]),
        c.PRICE: rng.lognormal(np.log(100), 0.6, listings).round(),
    }
    walks = np.concatenate([np.lexsort([rng.random(listings), clusters]) for _ in range(3)])
    lines = [ids[walks[n : n + _SESSION_CLICKS]] for n in range(0, len(walks), _SESSION_CLICKS)]
    publish(
        store.location,
        dict(zip(ids, vectors, strict=True)),
        pa.table(columns).cast(CATALOGUE_SCHEMA),
        lines=lines,
        overrides=[f"retrieval.any_market_table={any_market_table}"],
    )
    return store
