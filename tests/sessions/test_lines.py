import gzip
from unittest import mock

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from listing2vec.core.errors import InputError
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import load_settings
from listing2vec.sessions.lines import read_session_files


def read(folder, files, *overrides):
    (folder / "in").mkdir()
    for name, content in files.items():
        (folder / "in" / name).write_bytes(content)
    settings = load_settings(None, ["events.format=sessions", *overrides])
    funnel = read_session_files([str(folder / "in")], settings, folder / "out")
    sessions = Sessions.open(folder / "out")
    assert sessions.bookings.lengths.tolist() == [0] * len(sessions)
    lines = [
        [sessions.listing_ids[row] for row in sessions.clicks[n]] for n in range(len(sessions))
    ]
    return lines, funnel


def test_lines_are_taken_as_given(tmp_path):
    files = {
        "1.txt": "\ufeff007 7 7\r\n\r\n  東京\t007 \rlast".encode(),
        "2.txt.gz": gzip.compress(b"NA a,b\n"),
    }
    lines, funnel = read(tmp_path, files)
    assert lines == [["007", "7", "7"], ["東京", "007"], ["last"], ["NA", "a,b"]]
    assert (funnel.rows.read, funnel.rows.kept, funnel.rows.dropped) == (5, 4, {"empty line": 1})
    assert (funnel.sessions.sessions, funnel.sessions.listings, funnel.sessions.clicks) == (4, 6, 8)


def test_a_very_long_line_is_split_and_loses_nothing(tmp_path):
    words = [str(n) for n in range(25_000)]
    lines, _ = read(tmp_path, {"text8": " ".join(words).encode()})
    assert lines == [words[:10_000], words[10_000:20_000], words[20_000:]]


@given(
    st.lists(st.sampled_from(["a ", "bé ", "ccc\t", " ", "\n", "d\n"]), min_size=10), st.booleans()
)
def test_blocks_may_end_anywhere(tmp_path_factory, parts, open_end):
    text = "".join(parts) + "z" * open_end
    given_lines = [line.split() for line in text.splitlines()]
    assume(any(len(line) > 1 for line in given_lines))
    with mock.patch.multiple("listing2vec.sessions.lines", _BLOCK_CHARACTERS=5, LONGEST_SESSION=3):
        lines, funnel = read(tmp_path_factory.mktemp("blocks"), {"a.txt": text.encode()})
    assert lines == [line[n : n + 3] for line in given_lines for n in range(0, len(line), 3)]
    assert (funnel.rows.read, funnel.rows.kept) == (len(given_lines), sum(map(bool, given_lines)))


def test_plain_text_can_be_lower_cased_and_its_punctuation_split_off(tmp_path):
    options = "events.lowercase=true", "events.split_punctuation=true"
    lines, _ = read(tmp_path, {"a.txt": "«Élan», said the King.".encode()}, *options)
    assert lines == [["«", "élan", "»", ",", "said", "the", "king", "."]]


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (b"", "has two ids"),
        (b"1,2,3\n4,5\n", "separated by spaces"),
        ("café au lait".encode("cp1252"), "events.encoding"),
        ("a b".encode("utf-16-le"), "events.encoding"),
    ],
)
def test_unusable_text_is_refused_with_its_remedy(tmp_path, content, remedy):
    with pytest.raises(InputError, match=remedy):
        read(tmp_path, {"a.txt": content})
