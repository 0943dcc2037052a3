"""In plain words: where a listing's vector came from, and why one listing is shown for another."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.content.encoders import Encoder, LabelsEncoder
from listing2vec.content.model import PLACE, values_of
from listing2vec.content.tokens import words
from listing2vec.core import columns as c
from listing2vec.core.arrays import Ragged, unit
from listing2vec.core.catalogue import rows_among
from listing2vec.native import content as native
from listing2vec.querying.retriever import Retriever
from listing2vec.ranking.cold_start import CONTENT
from listing2vec.ranking.features import group_of
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.listings import TOO_RARE_FILE, TRAINED
from listing2vec.retrieval.nearby import RULES

_REMEDY = "Add it to the catalogue and run `listing2vec refresh` to give it one by cold start."
_DEPTH = 100
_CLOSE_COSINE = 0.3
_CLOSE_NUMBERS = 0.25
"""Two numbers are worth mentioning when they differ by less than this share."""
_NEAR_KM = 25
_WORDS_SHOWN = 5
_OF_ONE_LISTING = {"new", "activity"}
"""Groups of reasons that describe the shown listing, whatever the query."""


class TooRare:
    """The listings that were clicked and have no row. It still works after a pruning."""

    def __init__(self, folder: Path, min_count: int) -> None:
        self._file = pa.memory_map(str(folder / TOO_RARE_FILE)).read_buffer()
        self.min_count = min_count

    def clicks(self, listing_id: str) -> int:
        rare = pq.ParquetFile(pa.BufferReader(self._file)).read()
        place = rows_among([str(listing_id)], rare[c.LISTING_ID])[0]
        return 0 if place < 0 else int(rare[c.CLICKS][place].as_py())


def explain_vector(listing_id: str, retriever: Retriever, rare: TooRare) -> str:
    row = retriever.listings.row(listing_id)
    if row is None:
        why = _why_untrained(rare.clicks(listing_id), rare.min_count)
        return f"Listing {listing_id!r} has no vector: {why}, and the catalogue lacks it. {_REMEDY}"

    listing = retriever.listings.record(row)
    source, clicks = listing[c.SOURCE], listing[c.CLICKS]
    why = _why_untrained(clicks, rare.min_count)
    text = f"Listing {listing_id!r} has a cold-start vector, since {why}"
    if source == TRAINED:
        text = f"Listing {listing_id!r} was trained on {_times(clicks)}"
        covisits = len(retriever.scorer.others[row])
        if covisits and retriever.scorer.blend.smoothing:
            text += f", then smoothed towards its co-visited listings ({covisits})"
    elif source == CONTENT:
        text += ". The content model predicted it from the listing's attributes"
    else:
        donors = RULES[source].meaning
        text += f". By the rule {source}, it is the mean of the trained listings {donors}"
    if retriever.listings.dormant[row]:
        text += ". It has been listed for too long to count as new, so it is seldom shown"
    if listing[c.ACTIVE] is False:
        text += ". It is inactive: it can be queried, and is never returned"
    return text + "."


def explain_pair(row: int, shown: int, retriever: Retriever) -> list[str]:
    """Return where `shown` stands, what links it to the listing, and what speaks for it alone.

    With a ranker, the weightiest reasons of each of those two kinds come first.
    """
    listings = retriever.listings
    query, other = listings.record(row), listings.record(shown)
    if row == shown:
        return ["A listing is never shown for itself."]
    reasons = dict(_reasons(row, shown, query, other, retriever))
    if retriever.reranker:
        gains = _gains(row, shown, retriever)
        order = sorted(reasons, key=lambda group: -gains.get(group, 0))
        helping = [group for group in order if gains.get(group, 0) >= 0]
        reasons = {g: reasons[g] for g in (helping if set(helping) - _OF_ONE_LISTING else order)}
    links = [sentence for group, sentence in reasons.items() if group not in _OF_ONE_LISTING]
    others = [sentence for group, sentence in reasons.items() if group in _OF_ONE_LISTING]
    standing = _standing(row, shown, query[c.LISTING_ID], other[c.LISTING_ID], retriever)
    return [standing, *(links or ["Neither clicks nor attributes link the two."]), *others]


def _standing(row: int, shown: int, query: str, other: str, retriever: Retriever) -> str:
    listings = retriever.listings
    if not listings.active[shown]:
        return f"{other!r} is inactive, so it is not shown for {query!r}."
    market = int(listings.markets[row])
    inside = market < 0 or market == listings.markets[shown]
    order = retriever.order(Ragged.singles(np.array([row])), inside)
    rows = order.top(Eligible(listings, market if inside else -1), _DEPTH).rows[0].tolist()
    place = f"number {rows.index(shown) + 1}" if shown in rows else f"not among the first {_DEPTH}"
    scope = "" if inside else ", when other markets are included"
    return f"{other!r} is {place} in the list for {query!r}{scope}."


def _gains(row: int, shown: int, retriever: Retriever) -> dict[str, float]:
    """Return how far the score would fall if each group's features were at their median."""
    assert retriever.reranker
    source, network = retriever.reranker.source, retriever.reranker.ranker.single
    candidates = np.append(shown, retriever.reranker.of_listings(np.array([row])).line(0).rows)[
        None
    ]
    terms = source.for_pairs(np.array([row]), candidates)
    gains = {}
    for group in set(map(group_of, terms)):
        usual = {name: np.median(term) for name, term in terms.items() if group_of(name) == group}
        scores = (network.scores(each, candidates.shape)[0, 0] for each in (terms, terms | usual))
        gains[group] = round(float(np.subtract(*scores)), 2)
    return gains


def _reasons(
    row: int, shown: int, query: dict[str, Any], other: dict[str, Any], retriever: Retriever
) -> Iterator[tuple[str, str]]:
    """Yield facts about the pair, each with the group of features that it reflects."""
    listings, others = retriever.listings, retriever.scorer.others
    if row < len(others) and shown in others[row]:
        yield "covisits", "Visitors look at the two in the same session."
    cosine = float(listings.vectors[row] @ listings.vectors[shown])
    if cosine >= _CLOSE_COSINE:
        how = "They are browsed alongside the same listings"
        if (query[c.SOURCE], other[c.SOURCE]) != (TRAINED, TRAINED):
            how = "Listings with their attributes are browsed together"
        yield "vectors", f"{how}: their vectors have a cosine of {cosine:.2f}."
    if other[c.NEW]:
        yield "new", "It is new, so it is judged by its attributes."
    elif (less := float((listings.clicks < other[c.CLICKS]).mean())) >= 0.8:
        yield "activity", f"It is popular: it has more clicks than {int(100 * less)}% of listings."
    content = retriever.cold_start.content
    # A title often repeats the market, which a whole list shares, or the type, a reason of its own.
    labels = [query[name] for name, kind in listings.kinds.items() if kind == "label"]
    repeated = set(words(" ".join(filter(None, labels))))
    for name, kind in listings.kinds.items():
        encoder = content.encoders.get(name) if content else None
        first, second = query[name], other[name]
        if name in (c.MARKET, c.LATITUDE, c.LONGITUDE) or None in (first, second):
            continue
        if kind == "text":
            first, second = [word for word in words(first) if word not in repeated], words(second)
        if sentence := _in_common(name, kind, first, second, encoder):
            yield f"attribute {name}", sentence
    places = [values_of(one, PLACE)[0] for one in (query, other)]
    km = native.EARTH_RADIUS_KM * math.dist(*native.on_globe(places))
    if km <= _NEAR_KM:
        yield f"attribute {PLACE}", f"They are {km:.1f} km apart."


def _in_common(
    name: str, kind: str, first: Any, second: Any, encoder: Encoder | None
) -> str | None:
    name = name.replace("_", " ")
    if kind in ("text", "labels"):
        shared = [one for one in dict.fromkeys(first) if one in second]
        if isinstance(encoder, LabelsEncoder):
            shared = [one for one in shared if not encoder.is_common(one)]
        return f"In {name}, both have: {', '.join(shared[:_WORDS_SHOWN])}." if shared else None
    if kind == "vector":
        cosine = float(np.vecdot(*unit(np.array([first, second]))))
        return f"Their {name} is alike." if cosine >= _CLOSE_COSINE else None
    if first == second:
        value = _number(first) if kind == "number" else {True: "yes", False: "no"}.get(first, first)
        return f"They have the same {name}: {value}."
    if kind == "number" and abs(first - second) <= _CLOSE_NUMBERS * max(abs(first), abs(second)):
        return f"Its {name} is close: {_number(second)} against {_number(first)}."
    return None


def _number(value: float) -> str:
    """Thousands are not grouped, since a number may be a year or an id."""
    return f"{value:.0f}" if abs(value) >= 100_000 else f"{value:.6g}"


def _why_untrained(clicks: int, min_count: int) -> str:
    if clicks == 0:
        return "no kept session has it"
    if clicks < min_count:
        return f"it has {_times(clicks)}, under train.min_count = {min_count}"
    return "train.min_count left it no session with another listing"


def _times(clicks: int) -> str:
    return "1 click or booking" if clicks == 1 else f"{clicks:,} clicks and bookings"
