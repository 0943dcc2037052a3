"""The SQL around the session rules, in the part of the language that DuckDB and Spark share.

Each query reads `events`, or the results of those above it under their names in lower case.
"""

from listing2vec.core import columns as c
from listing2vec.sessions.rules import KEPT

_LAST_SEQUENCE = 2**63 - 1
_IS_STEP = f"{c.EVENT} IN ('{c.CLICK}', '{c.BOOK}') AND {c.LISTING_ID} IS NOT NULL"

CODES = f"""
    SELECT {c.LISTING_ID}, CAST(row_number() OVER (ORDER BY {c.LISTING_ID}) - 1 AS INT) AS code
    FROM (SELECT DISTINCT {c.LISTING_ID} FROM events WHERE {_IS_STEP}) AS seen
"""


def steps(min_dwell_seconds: float) -> str:
    """What the rules take. What they give is called `sessions`."""
    return f"""
        SELECT
            {c.VISITOR} AS visitor,
            {c.USER_ID} IS NULL AS anonymous,
            unix_micros({c.TIMESTAMP}) AS time,
            coalesce({c.SEQUENCE}, {_LAST_SEQUENCE}) AS sequence,
            {c.EVENT} = '{c.BOOK}' AS booking,
            {c.ARRIVAL} AS arrival,
            code,
            {c.EVENT} = '{c.CLICK}'
                AND coalesce({c.DWELL_SECONDS} < {min_dwell_seconds!r}, false) AS short
        FROM events JOIN codes USING ({c.LISTING_ID})
        WHERE {_IS_STEP}
    """


OUTCOMES = """
    SELECT
        outcome,
        count(*) AS sessions,
        CAST(sum(short_clicks) AS BIGINT) AS short_clicks,
        CAST(sum(repeated_clicks) AS BIGINT) AS repeated_clicks,
        CAST(sum(click_count) AS BIGINT) AS clicks,
        CAST(sum(booking_count) AS BIGINT) AS bookings
    FROM sessions GROUP BY outcome
"""

VOCABULARY = f"""
    SELECT {c.LISTING_ID}, code, CAST(row_number() OVER (ORDER BY code) - 1 AS INT) AS listing_row
    FROM codes
    WHERE code IN (
        SELECT explode(clicks) FROM sessions UNION ALL SELECT explode(bookings) FROM sessions
    )
"""

BY_VISITOR = f"""
    SELECT visitor, opened, clicks, bookings FROM sessions WHERE outcome = {KEPT}
    ORDER BY visitor, opened, sequence, closed, arrival
"""


def shards(gap: int) -> str:
    """Kept sessions in order of their last event.

    A booked session is followed by a row for each listing that was shown during it, or within
    `gap` before it. Rows, unlike lists built by grouping, can be spilled to disk.
    """
    return f"""
        WITH searches AS (
            SELECT closed, s.arrival, e.{c.EVENT}, e.{c.LISTING_ID}, e.{c.IMPRESSIONS}
            FROM events AS e JOIN sessions AS s
                ON e.{c.VISITOR} = s.visitor AND (e.{c.USER_ID} IS NULL) = anonymous
            WHERE outcome = {KEPT} AND booking_count > 0
                AND (e.{c.EVENT} = '{c.IMPRESSION}' OR e.{c.IMPRESSIONS} IS NOT NULL)
                AND unix_micros(e.{c.TIMESTAMP}) BETWEEN opened - {gap} AND closed
        ), results AS (
            SELECT closed, arrival, explode({c.IMPRESSIONS}) AS {c.LISTING_ID} FROM searches
            UNION ALL
            SELECT closed, arrival, {c.LISTING_ID} FROM searches WHERE {c.EVENT} = '{c.IMPRESSION}'
        )
        SELECT closed, arrival, -1 AS shown, opened, visitor_hash, clicks, bookings
        FROM sessions WHERE outcome = {KEPT}
        UNION ALL
        SELECT closed, arrival, listing_row, NULL, NULL, NULL, NULL
        FROM (
            SELECT DISTINCT closed, arrival, listing_row
            FROM results JOIN vocabulary USING ({c.LISTING_ID})
        ) AS once
        ORDER BY closed, arrival, shown
    """
