"""Listings whose clicks surged since the served version, and what their visitors clicked besides.

Visitors who want a listing also look at a few that are like it. To push a listing into many lists,
they must click it beside many others, so theirs are as varied as clicks drawn at random.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.catalogue import rows_among
from listing2vec.core.profile import Surge
from listing2vec.core.sessions import Sessions
from listing2vec.evaluation.holdout import HOUR, time_at
from listing2vec.retrieval.listings import Listings

_FEWEST_EXTRA_CLICKS = 200
_LEAST_GROWTH = 1.25
"""Of a listing's clicks, over what the growth of its market explains."""
_MOST_SURGES = 20
_CLICKS_A_BLOCK = 1 << 24
_DAY = 24 * HOUR


class Neighbours(NamedTuple):
    """What was clicked next to one listing during its surge."""

    row: int
    day: int | None
    """Its busiest day, counted from 1970."""
    others: Ints
    """The distinct rows that were clicked next to it."""
    counts: Ints
    """How often each of those was."""


def find_surges(new: Listings, served: Listings, sessions: Sessions) -> list[Surge]:
    """Return the listings that gained the most clicks beyond their market's growth.

    Args:
        new: The listings of the new version.
        served: Those of the served version.
        sessions: All that the new version was trained on, since a surge may be of any age.
    """
    row_of = rows_among(sessions.listing_ids, new.listing_ids)
    return surges_with(new, served, partial(neighbours_in, sessions, row_of))


def surges_with(
    new: Listings, served: Listings, find: Callable[[dict[int, float]], list[Neighbours]]
) -> list[Surge]:
    """Do as `find_surges` does, given a function that does as `neighbours_in` does."""
    before = np.append(served.clicks, 0)[rows_among(new.listing_ids, served.listing_ids)]
    markets = new.markets + 1
    now_in_market, before_in_market = (np.bincount(markets, n) for n in (new.clicks, before))
    expected = before * (now_in_market / before_in_market.clip(min=1))[markets]
    extra = new.clicks - expected
    surged = (extra >= _FEWEST_EXTRA_CLICKS) & (new.clicks >= _LEAST_GROWTH * expected)
    rows = np.flatnonzero(surged & new.active & (before_in_market > 0)[markets])
    rows = rows[np.argsort(-extra[rows], kind="stable")[:_MOST_SURGES]]
    if not len(rows):
        return []
    return [
        Surge(
            listing_id=new.ids([row])[0],
            clicks=new.clicks[row],
            clicks_before=before[row],
            market_share=extra[row] / now_in_market[markets[row]],
            day=None if day is None else time_at(day * _DAY).date(),
            spread=_spread(counts),
            random_spread=_random_spread(new, row, others, counts),
        )
        for row, day, others, counts in find({row: extra[row] for row in rows.tolist()})
        if counts.sum() >= _FEWEST_EXTRA_CLICKS
    ]


def neighbours_in(
    sessions: Sessions, row_of: Ints, extra_clicks: dict[int, float]
) -> list[Neighbours]:
    """Return the neighbours of each row of `extra_clicks`, on the days that hold so many clicks.

    `row_of` maps the sessions' rows to those of the version, or to -1.
    """
    places, found = _places_of(sessions, np.isin(row_of, list(extra_clicks))), []
    for row, extra in extra_clicks.items():
        own = places[row_of[sessions.clicks.values[places]] == row]
        own, day = _busiest_days(sessions, own, extra)
        others = row_of[_adjacent(sessions, own)]
        others = others[(others >= 0) & (others != row)]
        found.append(Neighbours(row, day, *np.unique(others, return_counts=True)))
    return found


def _places_of(sessions: Sessions, wanted: Bools) -> Ints:
    """Where the clicks on the wanted rows lie in `sessions.clicks.values`."""
    blocks, start = sessions.clicks.blocks(_CLICKS_A_BLOCK), sessions.clicks.offsets[0]
    found = (np.flatnonzero(wanted[block]) + n * _CLICKS_A_BLOCK for n, block in enumerate(blocks))
    return np.asarray(start + np.concatenate([np.arange(0), *found]))


def _busiest_days(sessions: Sessions, places: Ints, extra: float) -> tuple[Ints, int | None]:
    """The clicks of the fewest days that hold `extra` of them, and the busiest of those days."""
    if sessions.starts is None or not len(places):
        return places, None
    days = sessions.starts[sessions.clicks.offsets.searchsorted(places, "right") - 1] // _DAY
    distinct, counts = np.unique(days, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    busiest = distinct[order[: np.cumsum(counts[order]).searchsorted(extra) + 1]]
    return places[np.isin(days, busiest)], int(busiest[0])


def _adjacent(sessions: Sessions, places: Ints) -> Ints:
    """The clicks just before and just after these, within their sessions."""
    offsets = sessions.clicks.offsets
    owners = offsets.searchsorted(places, "right") - 1
    earlier, later = places[places > offsets[owners]], places[places + 1 < offsets[owners + 1]]
    return sessions.clicks.values[np.append(earlier - 1, later + 1)]


def _spread(counts: Ints) -> float:
    """The effective number of listings: one over the chance that two of the clicks are on one."""
    clicks = int(counts.sum())
    return clicks * (clicks - 1) / max(1, int(counts @ (counts - 1)))


def _random_spread(listings: Listings, row: int, others: Ints, counts: Ints) -> float:
    """The same, had each click on `others` been drawn from all the other clicks of its market."""
    markets, clicks = listings.markets + 1, listings.clicks.astype(float)
    clicks[row] = 0
    totals = np.bincount(markets, clicks)
    shares = np.bincount(markets[others], counts, len(totals)) / counts.sum()
    return float(1 / np.square(clicks * (shares / totals.clip(min=1))[markets]).sum())
