"""Bad and good nights: ways to alter a simulated marketplace's events, catalogue or training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Night:
    events: pd.DataFrame
    listings: pd.DataFrame
    vectors: Callable[[np.ndarray], np.ndarray] | None = None
    """Replaces the result of each of the run's trainings."""

    @property
    def market(self) -> pd.Series:
        """The ids of a market of middling size."""
        sizes = self.listings["market"].value_counts()
        return self.listings["listing_id"][self.listings["market"] == sizes.index[len(sizes) // 2]]

    @property
    def age(self) -> pd.Series:
        """Each event's day, counted back from 0."""
        times = self.events["timestamp"]
        return (times.max().floor("D") - times.dt.floor("D")).dt.days

    def keeping(self, rows: Any) -> Self:
        return replace(self, events=self.events[rows])

    def with_events(self, name: str, values: Any, days: int = 10_000) -> Self:
        """With these values in a column, on the latest `days`."""
        column = self.events[name].mask(self.age < days, values)
        return replace(self, events=self.events.assign(**{name: column}))

    def with_listings(self, **columns: Any) -> Self:
        return replace(self, listings=self.listings.assign(**columns))

    def adding(self, events: pd.DataFrame, listings: pd.DataFrame | None = None) -> Self:
        both = pd.concat([self.events, events], ignore_index=True)
        return replace(self, events=both, listings=pd.concat([self.listings, listings]))

    def visitors(self, share: float) -> pd.Series:
        """Whether each event is by one of a random share of the visitors."""
        users = self.events["user_id"].drop_duplicates()
        return self.events["user_id"].isin(users.sample(frac=share, random_state=0))


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _shuffled_ids(night: Night, ids: pd.Series | None = None, days: int = 10_000) -> Night:
    listings = night.listings if ids is None else night.listings.loc[ids.index]
    others = listings.groupby("market")["listing_id"].transform(_rng().permutation)
    clicked, swap = (
        night.events["listing_id"],
        dict(zip(listings["listing_id"], others, strict=True)),
    )
    return night.with_events("listing_id", clicked.map(swap).fillna(clicked), days)


def _other_form(night: Night, days: int = 10_000) -> Night:
    return night.with_events("listing_id", "x-" + night.events["listing_id"], days)


def _pushing(night: Night, visitors: int, sessions: int, length: int, days_ago: int = 0) -> Night:
    """Every second click is on one listing, and the others on random ones of its market."""
    place = np.arange(sessions * length)
    listings = _rng().choice(night.market.to_numpy(), len(place))
    listings[1::2] = night.market.iloc[0]
    session, start = place // length, night.events["timestamp"].max() - (days_ago + 0.8) * DAY
    seconds = session * (60_000 // sessions) + place % length
    clicks = {
        "user_id": [f"pusher {n}" for n in session % visitors],
        "timestamp": start + pd.to_timedelta(seconds, "s"),
        "listing_id": listings,
    }
    return night.adding(pd.DataFrame(clicks).assign(event="click"))


def _copied_visitors(night: Night, rows: pd.Series) -> pd.DataFrame:
    return night.events[rows].assign(user_id="new " + night.events["user_id"][rows])


def _new_market(night: Night) -> Night:
    ids = night.market
    events = _copied_visitors(night, night.events["listing_id"].isin(ids) & (night.age < 2))
    listings = night.listings.loc[ids.index].assign(market="Oslo", latitude=59.9, longitude=10.7)
    events["listing_id"], listings["listing_id"] = "N" + events["listing_id"], "N" + ids
    return night.adding(events, listings)


def _prices(night: Night, factor: float, ids: pd.Series | None = None) -> Night:
    prices = night.listings["price"]
    chosen = night.listings["listing_id"].isin(night.listings["listing_id"] if ids is None else ids)
    return night.with_listings(price=prices.mask(chosen, prices * factor))


def _shuffled(column: pd.Series) -> np.ndarray:
    return _rng().permutation(column.to_numpy())


Change = Callable[[Night], Night]
BAD: dict[str, Change] = {
    "Ids shuffled within each market": _shuffled_ids,
    "Ids shuffled within one market": lambda n: _shuffled_ids(n, n.market),
    "Ids shuffled on the last day": lambda n: _shuffled_ids(n, days=1),
    "Ids change form in log and catalogue": lambda n: _other_form(n).with_listings(
        listing_id="x-" + n.listings["listing_id"]
    ),
    "Ids change form on the last day": lambda n: _other_form(n, days=1),
    "Every row has one user id": lambda n: n.with_events("user_id", "someone"),
    "The last day has one user id": lambda n: n.with_events("user_id", "someone", days=1),
    "User ids shuffled between rows": lambda n: n.with_events(
        "user_id", _shuffled(n.events["user_id"])
    ),
    "One market's events missing": lambda n: n.keeping(~n.events["listing_id"].isin(n.market)),
    "Every second day missing": lambda n: n.keeping(n.age % 2 == 0),
    "One earlier day missing": lambda n: n.keeping(n.age != 4),
    "A twentieth of the last day arrives": lambda n: n.keeping((n.age > 0) | n.visitors(0.05)),
    "Bookings missing": lambda n: n.keeping(n.events["event"] != "book"),
    "Prices times 100": lambda n: _prices(n, 100),
    "One market's prices times 100": lambda n: _prices(n, 100, n.market),
    "Markets renamed": lambda n: n.with_listings(market=n.listings["market"].str.upper()),
    "Markets blank": lambda n: n.with_listings(market=None),
    "Titles shuffled": lambda n: n.with_listings(title=_shuffled(n.listings["title"])),
    "Latitude and longitude are 0": lambda n: n.with_listings(latitude=0.0, longitude=0.0),
    "The catalogue's second half is cut off": lambda n: replace(
        n, listings=n.listings[: len(n.listings) // 2]
    ),
    "Nine in ten listings inactive": lambda n: n.with_listings(active=n.listings.index % 10 == 0),
    "1,500 visitors push one listing": lambda n: _pushing(n, 1500, 1500, 2),
    "1,500 visitors pushed one listing a week ago": lambda n: _pushing(
        n, 1500, 1500, 2, days_ago=7
    ),
    "The trained vectors are noise": lambda n: replace(
        n, vectors=lambda v: _rng().standard_normal(v.shape, np.float32)
    ),
    "The trained vectors are in another order": lambda n: replace(n, vectors=_rng().permutation),
    "The trained vectors are all equal": lambda n: replace(n, vectors=np.ones_like),
}
HARMLESS: dict[str, Change] = {
    "One visitor pushes one listing with 8,000 clicks": lambda n: _pushing(n, 1, 20, 400),
}
"""Bad nights that the limits on a visitor make harmless, so that they may be served."""
GOOD: dict[str, Change] = {
    "An ordinary night": lambda n: n,
    "Traffic doubles for the last week": lambda n: n.adding(_copied_visitors(n, n.age < 7)),
    "A new market": _new_market,
    "A third of the listings delisted": lambda n: n.with_listings(
        active=_rng().random(len(n.listings)) > 1 / 3
    ),
    "Prices rise by 15%": lambda n: _prices(n, 1.15),
    "A weekend with a third of the traffic": lambda n: n.keeping((n.age > 1) | n.visitors(1 / 3)),
    "One event is stamped 23 hours ahead": lambda n: n.adding(
        n.events.nlargest(1, "timestamp").assign(
            timestamp=n.events["timestamp"].max() + timedelta(hours=23)
        )
    ),
}
