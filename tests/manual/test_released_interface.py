"""All that release 0.1 offered is still there. `interface.py` recorded it from that release."""

import json
from pathlib import Path

import pytest

from listing2vec.core.settings import Settings, checked
from tests.manual.interface import interface

RELEASED = json.loads(Path(__file__).with_name("released_interface.json").read_text())


@pytest.fixture(scope="module")
def now():
    return interface()


@pytest.mark.parametrize("part", RELEASED)
def test_no_name_is_gone(now, part):
    assert RELEASED[part].keys() - now[part].keys() == set()


def test_a_function_takes_its_arguments_in_their_order_and_needs_no_more(now):
    for name, released in RELEASED["python"].items():
        if released is None:
            continue
        named, today = [one for one in released if not one.startswith("**")], now["python"][name]
        for before, argument in zip(named, today[: len(named)], strict=True):
            assert argument in (before, f"{before}="), name
        added = today[len(named) :]
        assert all(one.endswith("=") or one.startswith("**") for one in added), name
        assert named == released or added[-1].startswith("**"), name


def test_a_command_takes_its_flags_and_needs_no_more(now):
    for name, released in RELEASED["commands"].items():
        today = now["commands"][name]
        for word in released:
            given, taken = (
                [one.rstrip("!") for one in words].count(word.rstrip("!"))
                for words in (released, today)
            )
            assert given <= taken, (name, word)
        required = [word for word in today if word.endswith("!")]
        assert all(required.count(word) <= released.count(word) for word in required), name


def test_a_file_with_every_released_setting_is_read():
    sections = {}
    for name, default in RELEASED["settings"].items():
        section, key = name.split(".")
        sections.setdefault(section, {})[key] = default
    read = checked(Settings, sections).model_dump(mode="json")
    for section, values in sections.items():
        assert {key: read[section][key] for key in values} == values


def test_a_route_takes_its_parameters(now):
    for name, released in RELEASED["routes"].items():
        assert set(released) <= set(now["routes"][name]), name
