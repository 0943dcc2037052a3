"""Vectors for listings that were never trained, from trained listings like them."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.catalogue import codes
from listing2vec.retrieval.exact import unit
from listing2vec.retrieval.listings import TRAINED

_NEAREST = 3
_PRICE_BUCKETS = 8
_EARTH_MILES = 3958.8
_ANYWHERE = 2.5 * _EARTH_MILES


@dataclass(frozen=True)
class Rule:
    """Averages the trained listings that share attributes: the nearest within `miles`, or all."""

    shared: tuple[str, ...]
    miles: float | None
    meaning: str


RULES: Final = {
    "nearby_type_price": Rule(
        (c.LISTING_TYPE, c.PRICE), 10, "nearest within 10 miles, of its type and price bucket"
    ),
    "nearby_type": Rule((c.LISTING_TYPE,), 10, "nearest within 10 miles, of its type"),
    "market_type_price": Rule(
        (c.MARKET, c.LISTING_TYPE, c.PRICE), None, "of its market, type and price bucket"
    ),
    "market_type": Rule((c.MARKET, c.LISTING_TYPE), None, "of its market and type"),
    "nearby": Rule((), 10, "nearest within 10 miles"),
    "market_price": Rule((c.MARKET, c.PRICE), None, "of its market and price bucket"),
    "market": Rule((c.MARKET,), None, "of its market"),
    "nearest": Rule((), _ANYWHERE, "nearest to it, at any distance"),
    "type_price": Rule((c.LISTING_TYPE, c.PRICE), None, "of its type and price bucket"),
    "type": Rule((c.LISTING_TYPE,), None, "of its type"),
    "catalogue": Rule((), None, "of the whole catalogue"),
}
"""In the order in which they are tried. The first is the paper's, and the last always applies."""


@dataclass(frozen=True)
class Inferred:
    vectors: Floats
    rules: list[str]


def fill_cold_rows(table: pa.Table, vectors: Floats, trained: Ints) -> pa.Array:
    """Set the rows of `vectors` outside `trained`, and return the source of every row."""
    cold = np.ones(len(table), bool)
    cold[trained] = False
    inferred = infer(table.filter(cold), table, vectors, trained)
    vectors[cold] = inferred.vectors
    sources = np.full(len(table), TRAINED, object)
    sources[cold] = inferred.rules
    return pa.array(sources)


def infer(new: pa.Table, table: pa.Table, vectors: Floats, donors: Ints) -> Inferred:
    """A unit vector for each row of `new`, from the rows `donors` of `table` and `vectors`."""
    used = [c.MARKET, c.LISTING_TYPE, c.PRICE, c.LATITUDE, c.LONGITUDE]
    both = pa.concat_tables([table.select(used), new.select(used)])
    labels: dict[str, Ints] = {name: codes(both[name]) for name in (c.MARKET, c.LISTING_TYPE)}
    labels[c.PRICE] = _price_buckets(np.asarray(both[c.PRICE]), donors)
    degrees = np.column_stack([np.asarray(both[c.LATITUDE]), np.asarray(both[c.LONGITUDE])])
    placed = np.isfinite(degrees).all(axis=1)

    inferred = np.zeros((len(new), vectors.shape[1]), np.float32)
    rules = np.full(len(new), "", object)
    for name, rule in RULES.items():
        if rules.all():
            break
        groups = _groups([labels[column] for column in rule.shared], len(both))
        usable = (groups >= 0) & (placed if rule.miles else True)
        takers = np.flatnonzero((rules == "") & usable[len(table) :]) + len(table)
        givers = donors[usable[donors] & np.isin(groups[donors], groups[takers])]
        if not len(givers):
            continue
        if rule.miles:
            weights = _nearest(takers, givers, groups, degrees, rule.miles, len(table))
            sums, served = weights @ vectors, weights.sum(axis=1) > 0
        else:
            known, group = np.unique(groups[givers], return_inverse=True)
            members = _ones(group, givers, (len(known), len(table)))
            place = known.searchsorted(groups[takers]).clip(max=len(known) - 1)
            sums, served = (members @ vectors)[place], known[place] == groups[takers]
        inferred[takers[served] - len(table)] = unit(sums[served])
        rules[takers[served] - len(table)] = name
    return Inferred(inferred, rules.tolist())


def _price_buckets(prices: Floats, donors: Ints) -> Ints:
    known = prices[donors][np.isfinite(prices[donors])]
    quantiles = np.arange(1, _PRICE_BUCKETS) / _PRICE_BUCKETS
    edges = np.quantile(known, quantiles) if len(known) else known
    return np.where(np.isfinite(prices), edges.searchsorted(prices, side="right"), -1)


def _groups(labels: list[Ints], size: int) -> Ints:
    """One number for each combination of labels, or -1 where any is unknown."""
    groups = np.zeros(size, np.int64)
    for label in labels:
        groups = np.where((groups < 0) | (label < 0), -1, groups * (label.max() + 1) + label)
    return groups


def _nearest(
    takers: Ints, givers: Ints, groups: Ints, degrees: Floats, miles: float, size: int
) -> coo_array:
    """Ones where a giver is among a taker's nearest of its own group."""

    def points(rows: Ints) -> Floats:
        latitude, longitude = np.radians(degrees[rows]).T
        ring = np.cos(latitude)
        globe = [ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]
        # A fourth axis sets the groups further apart than any two places, so one tree serves all.
        return np.column_stack([*globe, 3.0 * groups[rows]]) * _EARTH_MILES

    band = np.degrees(miles / _EARTH_MILES)
    south, north = degrees[takers, 0].min() - band, degrees[takers, 0].max() + band
    givers = givers[(degrees[givers, 0] >= south) & (degrees[givers, 0] <= north)]
    distances, found = KDTree(points(givers)).query(points(takers), _NEAREST, 0, 2, miles)
    taker, rank = np.isfinite(distances).nonzero()
    return _ones(taker, givers[found[taker, rank]], (len(takers), size))


def _ones(rows: Ints, columns: Ints, shape: tuple[int, int]) -> coo_array:
    return coo_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
