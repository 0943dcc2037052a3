"""What a training was given: its traffic by day and by market, and its catalogue."""

from datetime import datetime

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
_STRAY_SHARE = 0.001
"""The days begin after this share of the sessions, so that a wrong clock adds no empty ones."""


def profile_input(sessions: Sessions, listings: Listings, cutoff: datetime | None) -> InputProfile:
    busiest = sorted(clicks_by_market(listings).items(), key=lambda market: -market[1])
    visitors, days = None, []
    if sessions.visitors is not None:
        # Whole visitors are sampled, so that their number of sessions stays as it is.
        step = 1 + len(sessions) // _SAMPLED_SESSIONS
        sample = np.flatnonzero(sessions.visitors % step == 0)
        visitors = step * len(np.unique(sessions.visitors[sample]))
        if cutoff:
            listed = listings.listing_ids.filter(listings.column(c.IN_CATALOGUE).is_valid())
            days = _days(
                sessions, sample, step, rows_among(sessions.listing_ids, listed) >= 0, cutoff
            )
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


def _days(
    sessions: Sessions, sample: Ints, step: int, catalogued: Bools, cutoff: datetime
) -> list[Day]:
    assert sessions.starts is not None
    assert sessions.visitors is not None
    dates, last = sessions.starts // _DAY, microseconds(cutoff) // _DAY
    first = int(np.quantile(dates, _STRAY_SHARE, method="lower"))
    first = min(last, max(first, last - _DAYS + 1))
    # Days count from 1. What lies before them is day 0, and what lies after them one more.
    days, size = (dates - first + 1).clip(0, last - first + 2), last - first + 3

    clicks = sessions.clicks.take(sample)
    click_days, first_days = days[sample][clicks.owners], np.full(len(catalogued), size)
    np.minimum.at(first_days, clicks.values, click_days)
    known = catalogued[clicks.values] | (first_days[clicks.values] < click_days)
    shares = np.bincount(click_days, known, size) / np.bincount(click_days, None, size).clip(min=1)

    numbers = np.unique(sessions.visitors[sample], return_inverse=True)[1]
    visitors = step * np.bincount(np.unique(numbers * size + days[sample]) % size, None, size)
    counts, lengths = (np.bincount(days, w, size) for w in (None, sessions.clicks.lengths))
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
