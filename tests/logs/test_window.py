"""`since`, `until`, `window_days`, and the date partitions that they spare."""

import pytest

from listing2vec.logs.events import NoEvents
from tests.logs.files import HEADER, START, at

DAY = 86_400
UNREADABLE = b"\xff\xfe not even text"


def day_of_clicks(day, count=1):
    return [f"u{n},{START + day * DAY},D{day}" for n in range(count)]


def days_read(folder, **options):
    return sorted({int(listing[1:]) for listing in folder.column("listing_id", **options)})


@pytest.mark.parametrize(
    ("options", "days"),
    [
        ({"since": at(DAY), "until": at(3 * DAY)}, [1, 2]),
        ({"window_days": 1.5}, [3, 4]),
        ({"window_days": 2, "until": at(3 * DAY)}, [1, 2]),
        ({"window_days": 9, "since": at(4 * DAY)}, [4]),
    ],
)
def test_the_window_includes_its_start_and_not_its_end(folder, options, days):
    folder.write([HEADER, *(row for day in range(5) for row in day_of_clicks(day))])
    assert days_read(folder, **options) == days
    assert folder.read(**options).rows.dropped == {"outside the time window": 5 - len(days)}


@pytest.mark.parametrize("stray", [30, 400, 30_000])
def test_a_time_far_ahead_does_not_move_the_window(folder, stray):
    folder.write([HEADER, *day_of_clicks(0, 99), *day_of_clicks(5, 99), *day_of_clicks(stray)])
    assert days_read(folder, window_days=2) == [5]
    assert folder.read(window_days=2).last == at(5 * DAY)


def test_a_stray_in_a_partition_of_its_own_does_not_move_the_window(folder, caplog):
    for day, count in ((0, 200), (5, 200), (400, 1)):
        folder.write([HEADER, *day_of_clicks(day, count)], f"dt={at(day * DAY):%Y-%m-%d}/0.csv")
    assert days_read(folder, window_days=2) == [5]
    assert "long after all the others" in caplog.text


@pytest.mark.parametrize("window_days", [None, 2])
@pytest.mark.parametrize("hours", [3, 23])
def test_an_event_hours_ahead_does_not_move_the_cut_off(folder, hours, window_days):
    traffic = [f"u,{START + 120 * n},A" for n in range(3000)]
    folder.write([HEADER, *traffic])
    plain = folder.read(window_days=window_days)
    folder.write([HEADER, *traffic, f"v,{START + 120 * 2999 + 3600 * hours},B"])
    log = folder.read(window_days=window_days)
    assert (log.first, log.cutoff) == (plain.first, plain.last)
    assert log.rows.kept == plain.rows.kept + 1


def test_the_first_events_after_a_quiet_night_do_move_it(folder):
    days = [f"u,{START + day * DAY + 600 * n},A" for day in range(9) for n in range(90)]
    folder.write([HEADER, *days, *(f"u,{START + 9 * DAY + 600 * n},A" for n in range(3))])
    assert folder.read().cutoff == at(9 * DAY + 1200)


def test_partitions_dated_later_than_their_rows_are_read_as_far_back_as_needed(folder):
    for day in range(9):
        folder.write([HEADER, *day_of_clicks(min(day, 3))], f"date={at(day * DAY):%Y-%m-%d}/0.csv")
    assert days_read(folder, window_days=2) == [1, 2, 3]


def test_real_traffic_after_a_pause_does_move_it(folder):
    folder.write([HEADER, *day_of_clicks(0, 99), *day_of_clicks(60, 10)])
    assert days_read(folder, window_days=2) == [60]


@pytest.mark.parametrize(
    "layout",
    [
        "date=%Y-%m-%d/0.csv",
        "event_dt=%Y%m%d/0.csv",
        "year=%Y/month=%m/day=%d/0.csv",
        "%Y/%m/%d/0.csv",
        "%Y-%m-%d.csv",
    ],
)
def test_partitions_outside_the_window_are_never_opened(folder, layout):
    for day in range(12):
        content = [HEADER, *day_of_clicks(day)] if day > 5 else UNREADABLE
        folder.write(content, at(day * DAY).strftime(layout))
    assert days_read(folder, window_days=2) == [9, 10, 11]
    folder.write(UNREADABLE, at(11 * DAY).strftime(layout))
    assert days_read(folder, window_days=1, until=at(9 * DAY)) == [8]


def test_a_partition_may_hold_rows_from_the_days_beside_it(folder):
    for day in (0, 2):
        folder.write([HEADER, f"u,{START + DAY},P{day}"], f"date={at(day * DAY):%Y-%m-%d}/0.csv")
    assert days_read(folder, since=at(DAY), until=at(DAY + 1)) == [0, 2]


def test_one_dated_folder_is_an_export_and_not_a_partition(folder):
    folder.write([HEADER, *day_of_clicks(0)], "2025-01-01/all.csv")
    assert days_read(folder, until=at(DAY)) == [0]


def test_monthly_files_are_not_taken_for_days(folder):
    folder.write([HEADER, *day_of_clicks(30)], "2024-03-01.csv")
    folder.write([HEADER, *day_of_clicks(31)], "2024-04-01.csv")
    assert days_read(folder, window_days=2) == [30, 31]


def test_a_window_that_leaves_nothing_is_named(folder):
    folder.write([HEADER, *day_of_clicks(1)])
    with pytest.raises(NoEvents, match=r"outside the time window: 1.*--until"):
        folder.read(until=at(0))
