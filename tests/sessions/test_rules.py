from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from listing2vec.core.errors import InputError
from listing2vec.core.sessions import RECENT_SESSIONS, Sessions
from listing2vec.core.settings import load_settings
from listing2vec.sessions import queries, rules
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
@given(
    random_events(),
    st.sampled_from([3, 500]),
    st.sampled_from([1, 2, 10]),
    st.sampled_from([1, 7]),
    st.sampled_from([1, 3, 1000]),
)
def test_agrees_with_the_obvious_rules_wherever_batches_are_cut(
    tmp_path_factory, events, max_clicks, on_listing, window_hours, batch_rows
):
    expected = obvious_sessions(events, max_clicks, on_listing, 6, window_hours * 3600 * SECOND)
    assume(expected)
    with mock.patch("listing2vec.sessions.engines.duckdb._BATCH_ROWS", batch_rows):
        sessions, counts = build(
            events,
            tmp_path_factory.mktemp("random"),
            f"sessions.max_clicks={max_clicks}",
            f"sessions.max_listing_clicks={on_listing}",
            "sessions.max_visitor_clicks=6",
            f"sessions.booking_window_days={window_hours / 24}",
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


DAY = 86_400


def browsing(listings, start, user="u"):
    return [event(listing, start + n, user=user) for n, listing in enumerate(listings)]


def test_a_late_booking_reaches_the_sessions_that_clicked_its_listing(tmp_path):
    events = [
        *browsing("CD", 0),  # too long ago
        *browsing("ABC", 7 * DAY),
        *browsing("AB", 8 * DAY),
        *browsing("AC", 8 * DAY, user="v"),
        event("C", 9 * DAY, "book"),
        event("Z", 10 * DAY, "book"),
    ]
    sessions, counts = build(events, tmp_path)
    assert [session.bookings for session in sessions] == [[], ["C"], [], []]
    assert (counts.bookings, counts.late_bookings) == (1, 1)
    assert counts.bookings_lost == {"in a session of one listing": 1}
    _, counts = build(events, tmp_path / "off", "sessions.booking_window_days=0")
    assert counts.bookings == 0


def test_a_booking_in_the_held_out_period_does_not_reach_training(tmp_path):
    events = [*browsing("ABC", 0), event("A", DAY, "book"), *browsing("XY", 2 * DAY, user="v")]
    events += [event("Y", 2 * DAY + 5, "book", user="v"), event("C", 3 * DAY, "book")]
    build([*events, *browsing("XY", 4 * DAY)], tmp_path)
    sessions = Sessions.open(tmp_path / "out")

    def booked(part):
        return [[part.listing_ids[row] for row in part.bookings[n]] for n in range(len(part))]

    assert booked(sessions) == booked(sessions.before(3)) == [["A", "C"], ["Y"], []]
    assert booked(sessions.before(2)) == [["A"], ["Y"]]
    assert booked(sessions.before(2).before(1)) == [[]]


@pytest.mark.parametrize(("length", "promoted"), [(400, 1), (2, 1), (400, 40)])
def test_one_visitor_counts_for_only_so_much(tmp_path, length, promoted):
    events = browsing("AB", 0, user="ordinary")
    for n in range(8000):
        listing = f"T{n // 2 % promoted}" if n % 2 else f"L{n}"
        events.append(event(listing, n // length * 3600 + n % length))
    _, counts = build(events, tmp_path)
    sessions = Sessions.open(tmp_path / "out")
    assert sessions.counts().max() == 10
    assert counts.clicks <= 1002
    assert counts.clicks + sum(counts.clicks_dropped.values()) == 8002
    assert (
        counts.clicks_dropped["past a visitor's latest 10 on one listing"] == 4000 - 10 * promoted
    )


@pytest.mark.parametrize("batch_rows", [7, 40])
def test_a_busy_visitor_is_never_held_whole_and_keeps_its_latest_sessions(
    tmp_path, monkeypatch, batch_rows
):
    events = [row for n in range(30) for row in browsing("AB", n, user=f"u{n}")]
    for user in ("busy", "also busy"):
        events += [event(f"L{n}", n // 3 * 3600, user=user) for n in range(300)]
    limits = ["sessions.max_clicks=4", "sessions.max_visitor_clicks=6"]
    expected, expected_counts = build(events, tmp_path / "whole", *limits)
    sizes, steps = [], rules._Steps
    monkeypatch.setattr(
        rules, "_Steps", lambda rows, gap: sizes.append(len(rows)) or steps(rows, gap)
    )
    monkeypatch.setattr(rules, "_MOST_STEPS", 60)
    monkeypatch.setattr("listing2vec.sessions.engines.duckdb._BATCH_ROWS", batch_rows)
    sessions, counts = build(events, tmp_path / "cut", *limits)
    assert sessions == expected
    assert counts.clicks == expected_counts.clicks == 60 + 2 * 6
    assert counts.clicks + sum(counts.clicks_dropped.values()) == sum(sizes) == len(events)
    assert max(sizes) == 60


def test_an_id_that_is_many_people_is_warned_of_and_never_logged(tmp_path, caplog):
    caplog.set_level("INFO")
    people = [row for n in range(100) for row in browsing("AB", n, user=f"u{n}")]
    build(people, tmp_path / "people")
    assert "visitor" not in caplog.text
    build(people + browsing(map(str, range(150)), 0, user="guest"), tmp_path / "crowd")
    assert "150 of the 350 clicks" in caplog.text
    assert "guest" not in caplog.text


def test_times_too_coarse_to_order_clicks_are_named_unless_a_sequence_orders_them(tmp_path, caplog):
    build([event(x, 0, sequence=n) for n, x in enumerate("ABC")], tmp_path / "ordered")
    assert not caplog.text
    build([event(x, 0) for x in "ABC"], tmp_path / "tied")
    assert "2 of 2 clicks have the same time" in caplog.text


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
