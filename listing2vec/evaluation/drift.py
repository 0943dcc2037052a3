"""How a new version differs from the served one, measured on samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints
from listing2vec.core.catalogue import rows_among
from listing2vec.core.profile import Drift, Hub, SelfCosine, Share, Surge
from listing2vec.core.sessions import RECENT_SESSIONS, Sessions
from listing2vec.core.settings import Settings
from listing2vec.evaluation.catalogue_drift import compare_catalogues
from listing2vec.evaluation.holdout import HeldOut
from listing2vec.evaluation.input_profile import clicks_by_market
from listing2vec.evaluation.metrics import Answers, estimate, estimates_by_market
from listing2vec.evaluation.surges import find_surges
from listing2vec.model import Model
from listing2vec.querying.retriever import Retriever
from listing2vec.retrieval.listings import Listings

_K = 12
_LISTS = 3000
_FEWEST_LISTS = 25
"""A market needs this many sampled lists to get figures of its own."""
_FEWEST_CLICKS = 100
_FEWEST_CLICKS_FOR_A_HUB = 1000
"""In a market with fewer, a handful of ordinary clicks can put a listing into most lists."""
_WORST = 20
"""How many of the worst markets and hubs a manifest keeps."""
_CASES = 2000
_LATEST_SESSIONS = 2000
"""If hardly any session is newer than the served version, it is scored on this many latest."""


def measure_drift(
    new: Retriever,
    served: Model,
    sessions: Sessions,
    settings: Settings,
    surges: list[Surge] | None = None,
) -> Drift:
    """Compare the versions. `surges` are given where a cluster has found them."""
    lists = _Lists.of(new, served.retriever, _LISTS)
    held = _newest(sessions, served)
    rows = rows_among(sessions.listing_ids, served.listings.listing_ids)
    rows = np.where((served.listings.clicks[rows] > 0) & served.listings.active[rows], rows, -1)
    cases = held.cases("similar", 4 * _CASES).in_rows(rows).answerable().where(slice(_CASES))
    hits = Answers.to(cases, served.retriever, settings.evaluation.k, True).hr
    return Drift(
        catalogue=compare_catalogues(new.listings, served.listings, settings.gate.max_number_ratio),
        market_clicks=_market_clicks(new.listings, served.listings),
        lists=len(lists.rows),
        kept=lists.kept(),
        kept_by_market=lists.kept_by_market(),
        hubs=lists.hubs(),
        surges=find_surges(new.listings, served.listings, sessions) if surges is None else surges,
        served_cases=len(cases),
        served_hr=estimate(hits, cases.visitors) if len(cases) else None,
        served_hr_by_market=estimates_by_market(hits, cases, served.listings),
        self_cosine=_self_cosine(new.listings, served.listings),
    )


def neighbours_kept(new: Retriever, old: Retriever) -> float | None:
    """Return the share of a sample of the old neighbours that the new retriever gives too."""
    kept = _Lists.of(new, old, _LISTS // 3).kept()
    return kept.value if kept.of else None


@dataclass(frozen=True)
class _Lists:
    """Two versions' same-market lists of the same listings, all in the new version's rows."""

    listings: Listings
    rows: Ints
    now: Ints
    before: Ints
    stayed: Ints
    could_stay: Ints
    """For each list, how many old neighbours could have stayed. Delisted ones could not, and nor
    could those whose positions went to new listings."""

    @classmethod
    def of(cls, new: Retriever, old: Retriever, most: int) -> Self:
        """Sample up to `most` listings in proportion to their clicks, as visitors see lists."""
        ours, theirs = new.listings, old.listings
        moved = np.append(rows_among(theirs.listing_ids, ours.listing_ids), -1)  # for row -1
        shared = np.flatnonzero((moved[:-1] >= 0) & (theirs.clicks > 0) & theirs.active)
        familiar = np.zeros(len(ours) + 1, bool)
        familiar[moved[shared]] = True
        shared = shared[ours.active[moved[shared]]]
        keys = np.random.default_rng(0).exponential(size=len(shared)) / theirs.clicks[shared]
        drawn = np.sort(shared[keys.argsort()[:most]])
        now = new.for_rows(moved[drawn], _K, same_market=True).rows
        before = moved[old.for_rows(drawn, _K, same_market=True).rows]
        left = familiar[before] & ours.active[before]
        stayed = ((before[:, :, None] == now[:, None, :]).any(axis=2) & left).sum(axis=1)
        could_stay = np.minimum(left.sum(axis=1), familiar[now].sum(axis=1))
        return cls(ours, moved[drawn], now, before, stayed, could_stay)

    def kept(self, sampled: Ints | slice = slice(None)) -> Share:
        return Share(count=self.stayed[sampled].sum(), of=self.could_stay[sampled].sum())

    def kept_by_market(self) -> dict[str, Share]:
        return _lowest(
            {name: self.kept(sampled) for name, sampled in self._markets().items() if name}
        )

    def hubs(self) -> list[Hub]:
        hubs, clicks = [], clicks_by_market(self.listings)
        for market, sampled in self._markets().items():
            if market is not None and clicks[market] < _FEWEST_CLICKS_FOR_A_HUB:
                continue
            size = len(self.listings) + 1
            now, before = (
                np.bincount(lists[sampled].ravel() + 1, minlength=size)[1:]
                for lists in (self.now, self.before)
            )
            row = int((now - before).argmax())
            hub = Hub(
                listing_id=self.listings.ids([row])[0],
                market=market,
                lists=Share(count=now[row], of=len(sampled)),
                lists_before=before[row],
                largest_fall=(before - now).max(),
            )
            hubs.append(hub)
        return sorted(hubs, key=lambda hub: -hub.jump / hub.lists.of)[:_WORST]

    def _markets(self) -> dict[str | None, Ints]:
        """Group the sampled lists by market, where it has enough. Listings without one get None."""
        codes = self.listings.markets[self.rows] + 1
        names = [None, *self.listings.labels(c.MARKET).names]
        large = np.flatnonzero(np.bincount(codes) >= _FEWEST_LISTS)
        return {names[code]: np.flatnonzero(codes == code) for code in large}


def _newest(sessions: Sessions, served: Model) -> HeldOut:
    recent = sessions.between(max(0, len(sessions) - RECENT_SESSIONS), len(sessions))
    places = np.arange(len(recent))
    unseen = HeldOut(recent, places >= 0).later_than(served.manifest.cutoff)
    if 10 * unseen.chosen.sum() >= _LATEST_SESSIONS:
        return unseen
    return HeldOut(recent, places >= len(recent) - _LATEST_SESSIONS)


def _market_clicks(new: Listings, old: Listings) -> dict[str, Share]:
    now, before = clicks_by_market(new), clicks_by_market(old)
    busy = (market for market, clicks in before.items() if clicks >= _FEWEST_CLICKS)
    return _lowest({market: Share(count=now.get(market, 0), of=before[market]) for market in busy})


def _lowest(shares: dict[str, Share]) -> dict[str, Share]:
    return dict(sorted(shares.items(), key=lambda item: (item[1].value, -item[1].of))[:_WORST])


def _self_cosine(new: Listings, old: Listings) -> SelfCosine | None:
    drawn = np.sort(np.random.default_rng(0).permutation(old.trained_rows)[:_LISTS])
    rows = rows_among(old.listing_ids.take(drawn), new.listing_ids)
    both = np.isin(rows, new.trained_rows)
    if not both.any() or new.vectors.shape[1] != old.vectors.shape[1]:
        return None
    cosines = np.vecdot(new.vectors[rows[both]], old.vectors[drawn[both]])
    lowest_tenth, median = np.quantile(cosines, [0.1, 0.5]).tolist()
    return SelfCosine(listings=len(cosines), median=median, lowest_tenth=lowest_tenth)
