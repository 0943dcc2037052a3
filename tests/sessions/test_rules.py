from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from listing2vec.core.errors import InputError
from listing2vec.core.sessions import RECENT_SESSIONS, Sessions
from listing2vec.core.settings import load_settings
from listing2vec.sessions import queries
from listing2vec.sessions.build import build_sessions
from tests.sessions.logs import (
    SECOND,
    Session,
    event,
    obvious_sessions,
    random_events,
    read_sessions,
    write_log,
)


def build(events, folder, *overrides):
    log = write_log(events, folder / "log")
    funnel = build_sessions(log, load_settings(None, overrides), folder / "out")
    return read_sessions(folder / "out"), funnel.sessions


@settings(max_examples=50)
@given(random_events(), st.sampled_from([3, 500]), st.sampled_from([1, 3, 1000]))
def test_agrees_with_the_obvious_rules_wherever_batches_are_cut(
    tmp_path_factory, events, max_clicks, batch_rows
):
    expected = obvious_sessions(events, max_clicks)
    assume(expected)
    with mock.patch("listing2vec.sessions.engines.duckdb._BATCH_ROWS", batch_rows):
        sessions, counts = build(
            events, tmp_path_factory.mktemp("random"), f"sessions.max_clicks={max_clicks}"
        )

    assert sessions == expected
    kinds = [row["event"] for row in events]
    assert counts.sessions == len(expected)
    assert counts.listings == len({x for s in expected for x in s.clicks + s.bookings})
    assert counts.clicks == sum(len(session.clicks) for session in expected)
    assert counts.clicks + sum(counts.clicks_dropped.values()) == kinds.count("click")
    assert counts.bookings + sum(counts.bookings_lost.values()) == kinds.count("book")


def test_a_pause_of_exactly_the_gap_does_not_split(tmp_path):
    events = [event("A", 0), event("B", 1800), event("C", 3601), event("D", 3602)]
    sessions, _ = build(events, tmp_path)
    assert [session.clicks for session in sessions] == [["A", "B"], ["C", "D"]]


def test_a_short_click_bridges_a_pause_and_is_then_dropped(tmp_path):
    events = [event("A", 0), event("X", 1500, dwell_seconds=5), event("A", 3000), event("B", 3001)]
    sessions, counts = build(events, tmp_path)
    assert sessions == [Session(0, ["A", "B"], [])]
    assert counts.clicks_dropped == {"dwell under 30 s": 1, "repeat of the previous click": 1}
    assert Sessions.open(tmp_path / "out").listing_ids == ["A", "B"]


def test_a_booking_ends_its_session_and_brings_the_search_results(tmp_path):
    events = [
        event(None, 0, "impression", impressions=["C", "A", "never clicked"]),
        event("B", 10, "book"),
        event("A", 10),
        event("C", 20),
        event("A", 30),
    ]
    sessions, _ = build(events, tmp_path)
    assert sessions == [
        Session(10 * SECOND, ["A"], ["B"], shown=["A", "C"]),
        Session(20 * SECOND, ["C", "A"], []),
    ]


def test_only_recent_sessions_keep_their_search_results(tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "RECENT", queries.RECENT.replace(str(RECENT_SESSIONS), "2"))
    events = []
    for start in (0, 10_000, 20_000):
        events += [
            event("B", start, "impression"),
            event("A", start + 9),
            event("B", start + 9, "book"),
        ]
    sessions, _ = build(events, tmp_path)
    assert [session.shown for session in sessions] == [[], ["B"], ["B"]]


def test_a_visitor_has_the_same_hash_in_every_run(tmp_path):
    def visit(user, start):
        return [event("A", start, user=user), event("B", start + 1, user=user)]

    build(visit("u", 0) + visit("v", 10) + visit("u", 9000), tmp_path / "monday")
    build(visit("v", 0), tmp_path / "tuesday")
    u, v, u_again = Sessions.open(tmp_path / "monday/out").visitors
    assert u == u_again != v
    assert Sessions.open(tmp_path / "tuesday/out").visitors.tolist() == [v]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([event("A", 0, dwell_seconds=1), event("B", 1, dwell_seconds=2)], "dwell under 30 s: 2"),
        ([event("A", 0), event("B", 1, user="v")], "session of one listing: 2"),
        ([event("A", 0, "wishlist")], r"no clicks or bookings.*\[events.types\]"),
    ],
)
def test_rules_that_leave_nothing_are_named(tmp_path, events, cause):
    with pytest.raises(InputError, match=cause):
        build(events, tmp_path)


def test_a_work_folder_may_have_any_name(tmp_path):
    sessions, _ = build([event("A", 0), event("B", 1)], tmp_path / "it's [1]" / "visitor=x")
    assert sessions == [Session(0, ["A", "B"], [])]
