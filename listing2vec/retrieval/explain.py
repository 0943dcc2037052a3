"""Where a listing's vector came from, in words."""

from pathlib import Path

import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.catalogue import rows_among
from listing2vec.retrieval.cold_start import RULES
from listing2vec.retrieval.listings import TOO_RARE_FILE, TRAINED
from listing2vec.retrieval.retriever import Retriever

_REMEDY = "Add it to the catalogue and run `listing2vec refresh` to give it one by cold start."


def explain(listing_id: str, retriever: Retriever, folder: Path, min_count: int) -> str:
    row = retriever.listings.row(listing_id)
    if row is None:
        rare = pq.read_table(folder / TOO_RARE_FILE)
        place = rows_among([str(listing_id)], rare[c.LISTING_ID])[0]
        clicks = 0 if place < 0 else rare[c.CLICKS][place].as_py()
        why = _why_untrained(clicks, min_count)
        return f"Listing {listing_id!r} has no vector: {why}, and the catalogue lacks it. {_REMEDY}"

    listing = retriever.listings.record(row)
    source, clicks = listing[c.SOURCE], listing[c.CLICKS]
    if source == TRAINED:
        text = f"Listing {listing_id!r} was trained on {_times(clicks)}"
        covisits = len(retriever.scorer.others[row])
        if covisits and retriever.scorer.blend.smoothing:
            text += f", then smoothed towards its co-visited listings ({covisits})"
    else:
        text = (
            f"Listing {listing_id!r} has a cold-start vector, since "
            f"{_why_untrained(clicks, min_count)}. By the rule {source}, it is the mean of the "
            f"trained listings {RULES[source].meaning}"
        )
    if listing[c.ACTIVE] is False:
        text += ". It is inactive: it can be queried, and is never returned"
    return text + "."


def _why_untrained(clicks: int, min_count: int) -> str:
    if clicks == 0:
        return "no kept session has it"
    if clicks < min_count:
        return f"it has {_times(clicks)}, under train.min_count = {min_count}"
    return "train.min_count left it no session with another listing"


def _times(clicks: int) -> str:
    return "1 click or booking" if clicks == 1 else f"{clicks:,} clicks and bookings"
