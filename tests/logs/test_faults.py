"""Inputs that similar products got wrong, from file to sessions."""

import pytest

from listing2vec.logs import database, staging
from tests.logs.files import HEADER, START


def test_clicks_are_ordered_by_time(folder):
    folder.write([HEADER, "u,1709287230,C", "u,1709287200,A", "u,1709287210,B"])
    assert folder.sessions()[0] == [["A", "B", "C"]]


@pytest.mark.parametrize("threads", [1, 4])
def test_ties_keep_file_order(folder, tiny_batches, monkeypatch, threads):
    for module in (database, staging):
        monkeypatch.setattr(module, "usable_cpus", lambda: threads)
    users = [f"u{n}" for n in range(200)]
    folder.write([HEADER, *(f"{u},{START},{id_}" for id_ in "ZA" for u in users)], "1.csv")
    folder.write([HEADER, *(f"{u},{START},M" for u in users)], "2.csv")
    assert folder.sessions()[0] == [["Z", "A", "M"]] * 200


def test_a_session_crosses_midnight_and_files(folder):
    folder.write([HEADER, "u,2024-03-04 23:55:00,A"], "monday.csv")
    folder.write([HEADER, "u,2024-03-05 00:05:00,B"], "tuesday.csv")
    assert folder.sessions()[0] == [["A", "B"]]


def test_a_late_click_joins_its_session_in_the_next_run(folder):
    folder.write([HEADER, "u,2024-03-04 10:00,A", "u,2024-03-04 10:50,C"], "date=2024-03-04/0.csv")
    assert folder.sessions(window_days=7)[0] == []
    folder.write([HEADER, "u,2024-03-04 10:25,B"], "date=2024-03-05/0.csv")
    assert folder.sessions(window_days=7)[0] == [["A", "B", "C"]]


def test_a_session_id_used_again_months_later_is_two_sessions(folder):
    january = ["s,2024-01-10 10:00,A", "s,2024-01-10 10:01,B"]
    june = ["s,2024-06-10 10:00,C", "s,2024-06-10 10:01,D"]
    folder.write(["session_id,timestamp,listing_id", *january, *june])
    assert folder.sessions()[0] == [["A", "B"], ["C", "D"]]


@pytest.mark.parametrize("nobody", ["", "NA", "NULL", "00000000-0000-0000-0000-000000000000"])
def test_rows_without_a_user_are_not_one_person(folder, nobody):
    rows = [f"{nobody},{START + n},L{n},{f's{n // 2}' if n < 4 else ''}" for n in range(5000)]
    folder.write([f"{HEADER},session_id", *rows])
    sessions, funnel = folder.sessions()
    assert sessions == [["L0", "L1"], ["L2", "L3"]]
    assert funnel.rows.dropped == {"no user_id or session_id": 4996}


def test_a_bot_is_dropped_whole_and_counted(folder):
    bot = [f"bot,{START + n},L{n % 50}" for n in range(12_000)]
    folder.write([HEADER, *bot, f"u,{START},A", f"u,{START},B"])
    sessions, funnel = folder.sessions()
    assert sessions == [["A", "B"]]
    assert list(filter(None, funnel.sessions.clicks_dropped.values())) == [12_000]


@pytest.mark.parametrize("name", ["events.csv", "events.jsonl"])
def test_ids_are_strings(folder, name):
    ids = ["9007199254740992", "9007199254740993", "007", "7"]
    if name.endswith("csv"):
        folder.write([HEADER, *(f"u,{START},{id_}" for id_ in ids)], name)
    else:
        values = [ids[0], ids[1], '"007"', ids[3]]
        folder.write(
            [f'{{"user_id":1,"timestamp":{START},"listing_id":{v}}}' for v in values], name
        )
    assert folder.sessions()[0] == [ids]
