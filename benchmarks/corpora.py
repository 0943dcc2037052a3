"""Sessions for the training benchmarks, and the hit rate that they are scored by."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from listing2vec.core.arrays import Floats, Ints, Ragged
from listing2vec.core.catalogue import rows_among
from listing2vec.core.sessions import Sessions

_LISTINGS_PER_MARKET = 2500
_MEAN_SESSION = 10
_TASTE_WIDTH = 30
_COSINES_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 28}


@dataclass(frozen=True)
class Corpus:
    sessions: Sessions
    markets: Ints

    @classmethod
    def simulated(cls, listings: int, clicks: int) -> Self:
        """Sessions of about ten clicks around one taste in one market. Most listings occur."""
        random = np.random.default_rng(0)
        lengths = 1 + random.geometric(1 / (_MEAN_SESSION - 1), clicks // _MEAN_SESSION)
        size = min(listings, _LISTINGS_PER_MARKET)
        market = random.integers(listings // size, size=len(lengths)).repeat(lengths)
        taste = (size * random.random(len(lengths)) ** 2).repeat(lengths)
        rank = (taste + random.laplace(0, _TASTE_WIDTH, len(taste))).astype(np.int64) % size
        # Similar listings must not be neighbours in memory, or the trainers would be flattered.
        row_of = random.permutation(listings)
        markets = np.empty(listings, np.int32)
        markets[row_of] = np.arange(listings) // size
        unbooked = Ragged.of(np.empty(0, np.int32), np.zeros_like(lengths))
        clicked = Ragged.of(row_of[market * size + rank], lengths)
        return cls(Sessions(list(map(str, range(listings))), clicked, unbooked), markets)

    def write_lines(self, path: Path) -> Path:
        """One session a line, as gensim's `corpus_file` wants it."""
        ids, clicks = np.array(self.sessions.listing_ids, object), self.sessions.clicks
        with path.open("w", encoding="utf-8") as file:
            file.writelines(" ".join(ids[clicks[n]]) + "\n" for n in range(len(clicks)))
        return path


@dataclass(frozen=True)
class DataSet:
    """A folder with train.txt, test.txt and listings.csv."""

    lines: list[list[str]]
    markets: dict[str, str]
    moves: list[list[str]]
    """The last two clicks of each test case, where they differ."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        train, test = (
            [line.split() for line in (folder / name).read_text(encoding="utf-8").splitlines()]
            for name in ("train.txt", "test.txt")
        )
        with (folder / "listings.csv").open(encoding="utf-8", newline="") as file:
            markets = {row["listing_id"]: row["market"] for row in csv.DictReader(file)}
        return cls(train, markets, [case[-2:] for case in test if case[-1] != case[-2]])


def hit_rate(
    moves: list[list[str]], listing_ids: list[str], vectors: Floats, device: str = "cpu"
) -> float:
    """Per cent of moves to one of the 20 nearest by cosine. Ties and unknown ids miss."""
    import torch

    unit = torch.nn.functional.normalize(torch.tensor(vectors, device=device))
    rows = rows_among([listing for move in moves for listing in move], listing_ids).reshape(-1, 2)
    cases, hits = torch.tensor(rows[(rows >= 0).all(axis=1)], device=device).long(), 0
    for block in cases.split(max(1, _COSINES_AT_ONCE[device] // len(unit))):
        queries, targets = block.split(1, dim=1)
        cosines = (unit[queries[:, 0]] @ unit.T).scatter_(1, queries, -torch.inf)
        ranks = cosines.ge_(cosines.gather(1, targets)).sum(dim=1)
        hits += int((ranks <= 20).sum())
    return 100 * hits / len(moves)
