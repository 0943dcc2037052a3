"""`listing2vec sessions` on files, including the faults that similar products have shipped."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from listing2vec.cli.app import app
from listing2vec.core.settings import load_settings
from listing2vec.logs.database import connect
from listing2vec.logs.events import read_events
from listing2vec.sessions.build import build_sessions
from listing2vec.simulator import simulate

SAMPLE = Path(__file__).parents[2] / "data"
TEN = 1709287200  # 2024-03-01T10:00:00Z


def write(path, rows, header="user_id,listing_id,timestamp"):
    path.write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    return path


def run(*arguments):
    result = CliRunner().invoke(app, ["sessions", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def clicks(*arguments):
    return [session["listings"] for session in run(*arguments)[0]]


def counted(funnel, reason):
    (line,) = [line for line in funnel.splitlines() if reason in line]
    return line.split()[-1]


def test_prints_json_lines_by_visitor_and_start_and_the_funnel_apart(tmp_path):
    rows = [
        "v,A,2026-03-01T09:00:00Z,click",
        "v,B,2026-03-01T09:01:00Z,book",
        "u1,C,2026-03-01T10:03:00.5Z,click",
        "u1,A,2026-03-01T10:04:00Z,click",
        "u1,A,2026-03-01T11:00:00+01:00,click",
        "u1,B,2026-03-01T10:01:00Z,click",
        "u1,B,2026-03-01T10:02:00Z,book",
    ]
    sessions, funnel = run(write(tmp_path / "a.csv", rows, "user_id,listing_id,timestamp,event"))
    assert sessions == [
        {"visitor": "u1", "start": "2026-03-01T10:00:00Z", "listings": ["A", "B"], "booked": ["B"]},
        {
            "visitor": "u1",
            "start": "2026-03-01T10:03:00.500000Z",
            "listings": ["C", "A"],
            "booked": [],
        },
        {"visitor": "v", "start": "2026-03-01T09:00:00Z", "listings": ["A"], "booked": ["B"]},
    ]
    assert counted(funnel, "rows read") == "7"


def test_clicks_are_ordered_by_time(tmp_path):
    rows = ["u,C,1709287230", "u,A,1709287200", "u,B,1709287210"]
    assert clicks(write(tmp_path / "a.csv", rows)) == [["A", "B", "C"]]


@pytest.mark.parametrize("threads", [1, 4])
def test_clicks_in_one_second_keep_the_order_of_their_files(tmp_path, monkeypatch, threads):
    monkeypatch.setattr("listing2vec.logs.database.usable_cpus", lambda: threads)
    second = write(tmp_path / "2.csv", [f"u,B,{TEN}"])
    first = write(tmp_path / "1.csv", [f"u,{listing},{TEN}" for listing in "ZAM"])
    assert clicks(second, first) == [["Z", "A", "M", "B"]]


def test_the_stored_sessions_do_not_depend_on_threads(tmp_path, monkeypatch):
    events = simulate(tmp_path, events=200_000).events
    stored = []
    for threads in (1, 4):
        monkeypatch.setattr("listing2vec.logs.database.usable_cpus", lambda n=threads: n)
        log = read_events([events], load_settings(), tmp_path / "work")
        build_sessions(log, load_settings(), tmp_path / str(threads))
        stored.append({f.name: f.read_bytes() for f in (tmp_path / str(threads)).iterdir()})
    assert stored[0] == stored[1]


def test_many_cores_fit_in_a_small_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("listing2vec.logs.database.usable_cpus", lambda: 64)
    threads = {}
    for limit in ("100MB", "500MB", "2GB", "100GB"):
        with connect(load_settings(None, [f"sessions.memory_limit={limit}"]), tmp_path) as database:
            [(threads[limit],)] = database.sql("SELECT current_setting('threads')").fetchall()
    assert threads == {"100MB": 1, "500MB": 2, "2GB": 9, "100GB": 64}


def test_a_session_runs_across_midnight_and_across_files(tmp_path):
    write(tmp_path / "monday.csv", ["u,A,2024-03-04 23:55:00"])
    write(tmp_path / "tuesday.csv", ["u,B,2024-03-05 00:05:00"])
    assert clicks(tmp_path) == [["A", "B"]]


def test_a_late_click_joins_its_session_on_the_next_run(tmp_path):
    write(tmp_path / "monday.csv", ["u,A,2024-03-04 10:00:00", "u,C,2024-03-04 10:50:00"])
    assert clicks(tmp_path) == []
    write(tmp_path / "tuesday.csv", ["u,B,2024-03-04 10:25:00"])
    assert clicks(tmp_path) == [["A", "B", "C"]]


def test_a_reused_session_id_is_two_sessions(tmp_path):
    rows = [f"s,{x},2024-{month}-01 10:00:00" for month in ("01", "06") for x in "AB"]
    path = write(tmp_path / "a.csv", rows, "session_id,listing_id,timestamp")
    assert clicks(path) == [["A", "B"], ["A", "B"]]


def test_placeholder_users_are_not_one_person(tmp_path):
    users = ["", "NA", "00000000-0000-0000-0000-000000000000"]
    rows = [f"{users[n % 3]},,L{n},{TEN + n}" for n in range(5000)]
    rows += [f"NA,s1,A,{TEN}", f",s1,B,{TEN + 1}", f"s1,,C,{TEN + 2}"]
    sessions, funnel = run(
        write(tmp_path / "a.csv", rows, "user_id,session_id,listing_id,timestamp")
    )
    assert [(one["visitor"], one["listings"]) for one in sessions] == [("s1", ["A", "B"])]
    assert counted(funnel, "rows kept") == "3"


def test_a_bot_is_dropped_whole_and_counted(tmp_path):
    rows = [f"bot,L{n % 50},{TEN + n}" for n in range(12_000)] + [f"u,A,{TEN}", f"u,B,{TEN}"]
    sessions, funnel = run(write(tmp_path / "a.csv", rows))
    assert [session["visitor"] for session in sessions] == ["u"]
    assert counted(funnel, "bot") == "12,000"


def test_ids_stay_strings(tmp_path):
    ids = ["9007199254740992", "9007199254740993", "007", "7"]
    assert clicks(write(tmp_path / "a.csv", [f"u,{x},{TEN}" for x in ids])) == [ids]


def test_a_row_may_be_both_a_click_and_a_booking(tmp_path):
    rows = [f"u,A,{TEN},view", f"u,B,{TEN + 1},clickout", f"u,B,{TEN + 1},clickout"]
    path = write(tmp_path / "a.csv", rows, "user_id,listing_id,timestamp,event")
    types = 'events.types={click = ["view", "clickout"], book = ["clickout"]}'
    (session,), _ = run(path, "--set", types)
    assert (session["listings"], session["booked"]) == (["A", "B"], ["B"])


def test_the_funnel_adds_up_for_every_type_of_event(tmp_path):
    kinds = ["view", "clickout", "view", "impression", "wishlist", "inquiry", "reject", "reject"]
    rows = [f"u,L{n},{TEN + n},{kind}" for n, kind in enumerate(kinds)]
    path = write(tmp_path / "a.csv", rows, "user_id,listing_id,timestamp,event")
    types = ", ".join(f'{kind} = "{kind}"' for kind in kinds[3:7])
    types = f'events.types={{click = ["view", "clickout"], book = "clickout", {types}}}'
    lines = run(path, "--set", types)[1].splitlines()
    counts = {line.rsplit(maxsplit=1)[0].strip(): line.split()[-1] for line in lines}
    by_type = sum(int(count) for name, count in counts.items() if name.startswith("type: "))
    assert (counts["rows kept"], counts["events"], by_type) == ("8", "9", 9)
    assert (counts["clicks read"], counts["bookings read"]) == ("3", "1")


def test_a_sessions_file_is_printed_as_given(tmp_path):
    path = write(tmp_path / "a.txt", ["c"], header="a a b")
    assert clicks(path, "--set", "events.format=sessions") == [["a", "a", "b"], ["c"]]


def test_the_sample_is_read_with_its_settings():
    sessions, funnel = run(SAMPLE / "events.csv", "--config", SAMPLE / "settings.toml")
    assert counted(funnel, "rows kept") == counted(funnel, "rows read")
    assert sum(bool(session["booked"]) for session in sessions) > 10


def test_a_real_shop_log(real_data):
    columns = 'listing_id = "product_id", timestamp = "event_time", event = "event_type"'
    sessions, _ = run(
        real_data / "rees46" / "events.csv.gz",
        *("--set", f'events.columns={{{columns}, session_id = "user_session"}}'),
        *("--set", 'events.types={click = ["view", "cart"], book = ["purchase"]}'),
    )
    assert len(sessions) == 28_327
    assert sum(bool(session["booked"]) for session in sessions) == 1025
