"""The exports of analytics products, by the field names in each vendor's published schema."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from listing2vec.core import columns as c
from listing2vec.guessing.sample import Field


@dataclass(frozen=True)
class Vendor:
    """Each name here is a pattern for a field's whole name."""

    name: str
    marks: Sequence[str]
    """Fields that together tell this export from others."""
    first_of: Mapping[str, Sequence[str]]
    """Our column is the first of these fields that has values."""
    of_the_visit: str
    """Fields that describe the visitor or the page, however much they sound like a listing's."""
    merged: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Our column is, row by row, the first of these fields that has a value."""


VENDORS = (
    Vendor(
        "Google Analytics 4",
        marks=["user_pseudo_id", "event_name"],
        first_of={
            c.TIMESTAMP: ["event_timestamp"],
            c.USER_ID: ["user_id"],
            c.ANONYMOUS_ID: ["user_pseudo_id"],
            c.EVENT: ["event_name"],
            # The events of one request share their timestamp.
            c.SEQUENCE: ["batch_event_index"],
        },
        of_the_visit=r"(geo|device|user_\w+|(\w+_)?traffic_source\w*|app_info|privacy_info)[._].*",
    ),
    Vendor(
        "Snowplow",
        marks=["domain_userid", "(collector|derived)_tstamp"],
        first_of={
            c.TIMESTAMP: ["derived_tstamp", "collector_tstamp"],
            c.USER_ID: ["user_id"],
            c.ANONYMOUS_ID: ["domain_userid", "network_userid"],
            c.SESSION_ID: ["domain_sessionid"],
        },
        of_the_visit=r"(geo|page|refr|mkt|br|os|dvce|ip|doc|tr)_.*",
        merged={
            c.LISTING_ID: [
                *(r"contexts_\w+_product_[\d_]+\.id", r"contexts\.data\.product\.data\.id"),
                *("product_id", "ti_sku", "se_label"),
            ],
            c.EVENT: [
                *(
                    r"unstruct_event_\w+_ecommerce_action_[\d_]+\.type",
                    r"unstruct_event\.data\.data\.type",
                ),
                *("ecommerce_action_type", "se_action", "event_name", "event"),
            ],
        },
    ),
    Vendor(
        "Amplitude",
        marks=["amplitude_id|event_properties.*", "device_id", "event_time"],
        first_of={
            c.TIMESTAMP: ["event_time"],
            c.USER_ID: ["user_id"],
            c.ANONYMOUS_ID: ["device_id"],
            c.EVENT: ["event_type"],
        },
        of_the_visit=r"(?!event_properties).*",
    ),
    Vendor(
        "Mixpanel",
        marks=[r"(properties\.)?distinct_id", r"(properties\.)?time"],
        first_of={
            c.TIMESTAMP: [r"(properties\.)?time"],
            c.USER_ID: [r"(properties\.)?(\$|mp_)?user_id"],
            c.ANONYMOUS_ID: [r"(properties\.)?(\$|mp_)?device_id", r"(properties\.)?distinct_id"],
            # It changes at a login, so it serves only the rows that have neither of the others.
            c.SESSION_ID: [r"(properties\.)?distinct_id"],
            c.EVENT: ["event", "(mp_)?event_name", "name"],
        },
        of_the_visit=r"(properties\.)?(\$|mp_).*|city|region",
    ),
    Vendor(
        "Segment",
        marks=["anonymous_?[iI]d", "message_?[iI]d|received_?[aA]t|sent_?[aA]t|event_text"],
        first_of={
            c.TIMESTAMP: ["timestamp", "original_?[tT]imestamp", "received_?[aA]t"],
            c.USER_ID: ["user_?[iI]d"],
            c.ANONYMOUS_ID: ["anonymous_?[iI]d"],
            c.EVENT: ["event"],
        },
        of_the_visit=r"(context|traits|integrations)[._].*|id|type|name",
    ),
)

_SNOWPLOW_PLACES = {
    3: "collector_tstamp",
    5: "event",
    12: "user_id",
    15: "domain_userid",
    17: "network_userid",
    52: "contexts",
    54: "se_action",
    55: "se_label",
    56: "se_property",
    58: "unstruct_event",
    68: "ti_sku",
    123: "domain_sessionid",
    124: "derived_tstamp",
    126: "event_name",
}
SNOWPLOW_HEADER = [_SNOWPLOW_PLACES.get(place, "") for place in range(131)]
"""The columns of use in Snowplow's enriched TSV, which has no header."""


def vendor_of(fields: Sequence[Field]) -> Vendor | None:
    return next((v for v in VENDORS if all(matching([mark], fields) for mark in v.marks)), None)


def matching(patterns: Sequence[str], fields: Sequence[Field]) -> list[Field]:
    """In the order of the patterns."""
    return [
        f for pattern in patterns for f in fields if re.fullmatch(pattern, f.name, re.IGNORECASE)
    ]
