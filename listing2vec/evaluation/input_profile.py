"""What a training was given: its traffic by day and by market, and its catalogue."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.catalogue import rows_among
from listing2vec.core.profile import Day, InputProfile
from listing2vec.core.sessions import Sessions
from listing2vec.evaluation.catalogue_drift import profile_catalogue
from listing2vec.evaluation.holdout import HOUR, microseconds, time_at
from listing2vec.retrieval.listings import Listings

_DAY = 24 * HOUR
_DAYS = 92
_MARKETS = 200
_SAMPLED_SESSIONS = 500_000
_SESSIONS_AT_ONCE = 1 << 20
_STRAY_SHARE = 0.001
"""The days begin after this share of the sessions, so that a wrong clock adds no empty ones."""


class DailyCounts(NamedTuple):
    """All that the profile needs of a pass over the sessions. Parts can be counted apart."""

    dates: Ints
    """The days on which sessions began, counted from 1970, in ascending order."""
    sessions: Ints
    clicks: Ints
    sample: Ints
    """The positions of a bounded sample of the sessions."""

    @classmethod
    def of(cls, part: Sessions, first: int, total: int) -> Self:
        """Count the sessions that begin at position `first` among `total`."""
        assert part.visitors is not None
        starts = np.zeros(len(part), np.int64) if part.starts is None else part.starts
        # Whole visitors are sampled, so that their number of sessions stays as it is.
        sample = first + np.flatnonzero(part.visitors % _sampling_step(total) == 0)
        return cls.merged(
            [cls(starts // _DAY, np.ones(len(part), int), part.clicks.lengths, sample)]
        )

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        dates, sessions, clicks, sample = map(np.concatenate, zip(*parts, strict=True))
        dates, days = np.unique(dates, return_inverse=True)
        sessions, clicks = (np.bincount(days, one).astype(np.int64) for one in (sessions, clicks))
        return cls(dates, sessions, clicks, sample)

    def save(self, path: Path) -> None:
        np.savez(path, **self._asdict())


def profile_input(
    sessions: Sessions, listings: Listings, cutoff: datetime | None, saved: Path | None = None
) -> InputProfile:
    """Describe the input. If a cluster left its `DailyCounts` at `saved`, those are used."""
    busiest = sorted(clicks_by_market(listings).items(), key=lambda market: -market[1])
    visitors, days = None, []
    if sessions.visitors is not None:
        counted = _daily_counts(sessions, saved)
        sampled_visitors = np.unique(sessions.visitors[counted.sample])
        visitors = _sampling_step(len(sessions)) * len(sampled_visitors)
        if cutoff:
            listed = listings.listing_ids.filter(listings.column(c.IN_CATALOGUE).is_valid())
            days = _days(sessions, counted, rows_among(sessions.listing_ids, listed) >= 0, cutoff)
    return InputProfile(
        visitors=visitors,
        days=days,
        markets=dict(busiest[:_MARKETS]),
        catalogue=profile_catalogue(listings),
    )


def clicks_by_market(listings: Listings) -> dict[str, int]:
    names = listings.labels(c.MARKET).names
    clicks = np.bincount(listings.markets + 1, listings.clicks, len(names) + 1)[1:]
    return dict(zip(names, clicks.astype(int).tolist(), strict=True))


def _sampling_step(sessions: int) -> int:
    return 1 + sessions // _SAMPLED_SESSIONS


def _daily_counts(sessions: Sessions, saved: Path | None) -> DailyCounts:
    if saved and saved.exists():
        with np.load(saved) as file:
            return DailyCounts(**file)
    return _count_in_blocks(sessions)


def _count_in_blocks(sessions: Sessions) -> DailyCounts:
    parts = [
        DailyCounts.of(sessions.between(start, start + _SESSIONS_AT_ONCE), start, len(sessions))
        for start in range(0, len(sessions), _SESSIONS_AT_ONCE)
    ]
    return DailyCounts.merged(parts)


def _days(
    sessions: Sessions, counted: DailyCounts, catalogued: Bools, cutoff: datetime
) -> list[Day]:
    assert sessions.starts is not None
    assert sessions.visitors is not None
    sample, step, last = counted.sample, _sampling_step(len(sessions)), microseconds(cutoff) // _DAY
    strays = int(_STRAY_SHARE * (len(sessions) - 1))
    first = int(counted.dates[np.cumsum(counted.sessions).searchsorted(strays, "right")])
    first = min(last, max(first, last - _DAYS + 1))
    # Days count from 1. What lies before them is day 0, and what lies after them one more.
    size = last - first + 3
    days, sampled_days = (
        (dates - first + 1).clip(0, size - 1)
        for dates in (counted.dates, sessions.starts[sample] // _DAY)
    )

    clicks = sessions.clicks.take(sample)
    click_days, first_days = sampled_days[clicks.owners], np.full(len(catalogued), size)
    np.minimum.at(first_days, clicks.values, click_days)
    known = catalogued[clicks.values] | (first_days[clicks.values] < click_days)
    shares = np.bincount(click_days, known, size) / np.bincount(click_days, None, size).clip(min=1)

    numbers = np.unique(sessions.visitors[sample], return_inverse=True)[1]
    visitors = step * np.bincount(np.unique(numbers * size + sampled_days) % size, None, size)
    counts, lengths = (np.bincount(days, w, size) for w in (counted.sessions, counted.clicks))
    return [
        Day(
            day=time_at((first + n - 1) * _DAY).date(),
            sessions=counts[n],
            clicks=lengths[n],
            visitors=visitors[n],
            known_share=round(shares[n], 4),
        )
        for n in range(1, size - 1)
    ]
