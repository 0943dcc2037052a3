import re

import pytest

from listing2vec.core.settings import load_settings
from listing2vec.workflow import tuning
from tests.cli.commands import cli
from tests.evaluation.worlds import grouped_lines

LINES = "--set=events.format=sessions"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "sessions.txt"
    path.write_text("\n".join(" ".join(line) for line in grouped_lines(2000)))
    return path


@pytest.fixture
def second_a_look(monkeypatch):
    """A clock that moves a second each time it is read, so that the budget counts trials."""
    seconds = iter(range(10**6))
    monkeypatch.setattr(tuning, "time", type("Clock", (), {"monotonic": seconds.__next__}))


@pytest.mark.usefixtures("second_a_look")
def test_the_search_mends_a_bad_rate_and_keeps_the_other_settings(log, tmp_path):
    config, out = tmp_path / "given.toml", tmp_path / "tuned.toml"
    config.write_text("[train]\nlearning_rate = 1e-7\nthreads = 1\n[gate]\nmin_cases = 7\n")
    options = [LINES, "--set=train.dim=8", "--config", config, "--out", out]
    done = cli("tune", log, *options, "--minutes", 0.25)
    assert done.status == 0, done.err

    trials, before, after = re.search(
        r"(\d+) trials.*?(0\.\d+) before, (0\.\d+)", done.out, re.S
    ).groups()
    assert 2 <= int(trials) <= 6
    assert float(before) < 0.1 < 0.3 < float(after)
    assert "no clear gain" not in done.out
    tuned = load_settings(out)
    assert tuned.train.learning_rate >= 0.01
    assert (tuned.train.dim, tuned.gate.min_cases, tuned.events.format) == (8, 7, "sessions")


@pytest.mark.usefixtures("second_a_look")
def test_a_search_that_cannot_move_the_vectors_reports_no_gain(log, tmp_path):
    pinned = ["--set=train.learning_rate=1e-12", "--set=train.dim=8", "--set=train.threads=1"]
    done = cli("tune", log, LINES, *pinned, "--minutes", 0.25, "--out", tmp_path / "tuned.toml")
    assert done.status == 0, done.err
    assert "no clear gain" in done.out


def test_no_budget_keeps_the_present_settings_and_no_file_is_lost(log, tmp_path):
    out = tmp_path / "tuned.toml"
    command = ["tune", log, LINES, "--minutes", 0, "--out", out]
    assert "Raise --minutes" in cli(*command).out
    assert load_settings(out).train == load_settings().train
    again = cli(*command)
    assert (again.status, "--force" in again.err) == (2, True)


def test_a_tiny_log_is_refused(log, tmp_path):
    log.write_text("a b\nb c\n")
    done = cli("tune", log, LINES, "--out", tmp_path / "tuned.toml")
    assert (done.status, "Too few sessions" in done.err) == (2, True)
    assert list(tmp_path.iterdir()) == [log]
