"""The compiled steps of the query path. Each part's header in this folder documents it in full.

A pair of `Ints` and `Floats` is the rows and the scores of a `RankedLists`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
_Tuple = TypeVar("_Tuple", bound=tuple[str, float, float])

# ids.hpp

class IdColumn:
    lookup: NDArray[np.uint64]
    def __init__(self, offsets: Ints, text: Ints, lookup: Ints | None, /) -> None: ...

class Ids:
    def __init__(self, own: IdColumn, added: IdColumn | None, /) -> None: ...
    def row(self, listing_id: str, /) -> int: ...
    def rows(self, ids: Iterable[str], only_known: bool, /) -> NDArray[np.int32]: ...
    def ids(self, rows: Iterable[int], /) -> list[str]: ...
    def neighbours(
        self, kind: type[_Tuple], rows: Ints, scores: Floats, vectors: object, query: Floats, /
    ) -> list[_Tuple]: ...

def best_first(
    kind: type[_Tuple], ids: list[str], scores: Floats, cosines: Floats, /
) -> list[_Tuple]: ...

# conditions.hpp

class Condition:
    def negated(self) -> Condition: ...

def marked(marks: Bools, /) -> Condition: ...
def among(rows: Ints, size: int, /) -> Condition: ...
def has_label(codes: Ints, wanted: Ints, /) -> Condition: ...
def has_label_in_list(lists: object, wanted: Ints, /) -> Condition: ...
def between(numbers: Floats, low: float, high: float, /) -> Condition: ...
def one_of(numbers: Floats, wanted: Sequence[float], /) -> Condition: ...
def within(
    latitudes: Floats, longitudes: Floats, latitude: float, longitude: float, angle: float, /
) -> Condition: ...

class Calendar:
    def __init__(self, taken: Sequence[Ints], nights: int, /, *runs: Ints) -> None: ...
    def free(self, first: int, length: int, own_rows: Ints, /) -> Condition: ...

class Filter:
    def __init__(
        self, active: Bools, markets: Ints, market: int, conditions: Iterable[Condition], /
    ) -> None: ...
    def passes(self, rows: Ints, /) -> Bools: ...
    def select(self, scope: slice | Ints, /) -> Ints: ...
    def first(self, lists: object, k: int, /) -> tuple[Ints, Floats, list[int]]: ...

# simple_score.hpp

HISTORY_CLICKS: Final[int]

class SimpleScore:
    def __init__(self, scorer: object, /) -> None: ...
    def centre(self, history: Ints, /) -> Floats: ...
    def queries(
        self,
        histories: object,
        exclude_seen: bool,
        lines: Sequence[int] | None,
        barred: Ints | None,
        /,
    ) -> tuple[Floats, Ints, Ints, Floats]: ...

def best_of_one(
    vectors: object, prior: Floats, candidates: Ints, query: object, k: int, /
) -> tuple[Ints, Floats]: ...
def continued(
    found: object, lines: Sequence[int], rest: object, ranked: object | None, k: int, /
) -> tuple[Ints, Floats]: ...

# candidates.hpp

class Covisits:
    def __init__(self, covisits: object, /) -> None: ...
    def strongest(self, rows: Ints, count: int, /) -> Ints: ...

def take_turns(
    sources: Sequence[Ints], turns: Ints, queries: Ints, shown: Bools, width: int, /
) -> Ints: ...
def latest_clicks(histories: object, /) -> Ints: ...

# network.hpp

class Network:
    def __init__(self, stored: object, names: Sequence[str], /) -> None: ...
    def score_matrix(self, matrix: Floats, /) -> Floats: ...

# ranker.hpp

class FeatureSource:
    pair_names: list[str]
    history_names: list[str]
    def __init__(
        self,
        profiles: Mapping[str, object],
        encoders: dict[str, Any],
        covisits: object,
        markets: Ints,
        width: int,
        /,
    ) -> None: ...
    def for_pairs(self, rows: Ints, candidates: Ints, outsiders: object | None, /) -> Floats: ...
    def for_histories(self, clicks: Ints, pools: object, /) -> tuple[Ints, Floats]: ...

class ListingRanker:
    def __init__(self, source: FeatureSource, network: object, /) -> None: ...
    def ranked(
        self, rows: Ints, candidates: Ints, outsiders: object | None, /
    ) -> tuple[Ints, Floats]: ...

class HistoryRanker:
    def __init__(self, source: FeatureSource, network: object, /) -> None: ...
    def ranked(
        self, histories: object, clicks: Ints, pools: object, exclude_seen: bool, /
    ) -> tuple[Ints, Floats]: ...

# tables.hpp

def cosine_floors(source: FeatureSource, rows: Ints, lists: object, /) -> Floats: ...

class Table:
    def __init__(self, table: object, /) -> None: ...
    def lookup(self, rows: Ints, /) -> tuple[Ints, Floats, list[int]]: ...

class RevisedTable(Table):
    def __init__(
        self,
        table: Table,
        floors: Floats | None,
        ranker: ListingRanker,
        edited: Ints,
        arrivals: Ints,
        shown: Bools,
        /,
    ) -> None: ...

# single_query.hpp

class SingleQueries:
    def __init__(
        self,
        ids: Ids,
        everything: Filter,
        rows_by_market: object,
        simple: SimpleScore,
        tables: Sequence[Table | None],
        ranker: HistoryRanker | None,
        scan_limit: int,
        neighbour: type,
        /,
    ) -> None: ...
    def answer(
        self, clicked: Iterable[str], conditions: Iterable[Condition], market: int | None, k: int, /
    ) -> list[Any] | None: ...
