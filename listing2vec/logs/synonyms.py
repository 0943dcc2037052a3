"""What logs commonly call our columns and event types. Used only to suggest settings."""

import re
from collections.abc import Iterable, Sequence

from listing2vec.core import columns as c
from listing2vec.logs.names import name_key

_COLUMNS = {
    c.LISTING_ID: "item_id product_id property_id hotel_id room_id ad_id offer_id article_id "
    "sku asin prop_id listing item product reference",
    c.TIMESTAMP: "event_time event_timestamp ts datetime date_time time occurred_at created_at "
    "event_date date",
    c.USER_ID: "visitor_id customer_id guest_id member_id client_id user_pseudo_id uid user "
    "visitor customer anonymous_id cookie_id device_id",
    c.SESSION_ID: "user_session session visit_id sid",
    c.EVENT: "event_type event_name action_type action interaction_type behavior_type activity",
    c.SEQUENCE: "step seq sequence_number event_index",
    c.DWELL_SECONDS: "dwell dwell_time_seconds duration_seconds time_on_page",
    c.SEARCH_ID: "query_id srch_id",
    c.POSITION: "rank pos",
    c.IMPRESSIONS: "impression_list shown results",
    c.MARKET: "city destination neighbourhood_cleansed neighbourhood neighborhood region "
    "location category_id category_code category",
    c.LATITUDE: "lat",
    c.LONGITUDE: "lon lng long",
    c.LISTING_TYPE: "room_type property_type product_type item_type",
    c.PRICE: "nightly_price price_per_night unit_price price_usd price_eur",
    c.CAPACITY: "accommodates max_guests person_capacity sleeps",
    c.TITLE: "listing_name product_name item_name hotel_name",
    c.ACTIVE: "is_active",
    c.CREATED_AT: "first_listed listed_at date_added published_at",
}
_IN_A_CATALOGUE = {c.LISTING_ID: "id", c.TITLE: "name", c.LISTING_TYPE: "type"}
_IN_EVENTS = {c.EVENT: "type"}
_EVENTS = {
    None: r"remov|delet|cancel|refund|start|begin|fail|\breview|\bun"
    r"|^search|\b(sort|filter|list)\b",
    c.REJECT: r"reject|declin",
    c.BOOK: r"\bbook(?!mark)|purchas|\bbuy|\border|transaction|reserv|clickout",
    c.WISHLIST: r"wish|favou?rite|\bfav\b|\bsave|bookmark|\blike",
    c.INQUIRY: r"[ie]nquir|contact|message",
    c.IMPRESSION: r"impression|\bshown?\b",
    c.CLICK: r"click|view|cart|detail|interaction item|select item|\bpv\b",
}


def known_names(ours: Iterable[str], section: str) -> frozenset[str]:
    return frozenset(name for our in ours for name in _names(our, section))


def guess_columns(header: Sequence[str], ours: Iterable[str], section: str) -> dict[str, str]:
    """Our name to the header's likeliest. No column of the header is used twice."""
    free = {name_key(name): name for name in header}
    guessed = {}
    for our in ours:
        keys = map(name_key, _names(our, section))
        if key := next((key for key in keys if key in free), None):
            guessed[our] = free.pop(key)
    return guessed


def guess_types(value: str) -> list[str]:
    """Our types for one of their event values, in lower case: none, one, or two for a clickout."""
    words = re.sub(r"[\W_]+", " ", value)
    ours = next((ours for ours, form in _EVENTS.items() if re.search(form, words)), None)
    if "clickout" in words:
        return [c.CLICK, c.BOOK]
    return [ours] if ours else []


def _names(our: str, section: str) -> list[str]:
    particular = _IN_A_CATALOGUE if section == "listings" else _IN_EVENTS
    return [our, *_COLUMNS[our].split(), *particular.get(our, "").split()]
