"""The explorer's search."""

import unicodedata

import pytest

import listing2vec
from listing2vec.serving.search import matching_rows
from tests.stores import publish

CATALOGUE = [
    ("118a", "São Paulo", "Entire home", "Loft"),
    ("6118", "Paris", "Private room", "Loft (C++ & more)"),
    ("118", "Łódź", "Private room", unicodedata.normalize("NFD", "Café ЁЛКА")),
    ("9", "Paris", "Entire home", "東京のアパート"),
]


@pytest.fixture(scope="module")
def listings(tmp_path_factory):
    store, names = tmp_path_factory.mktemp("s"), ("listing_id", "market", "listing_type", "title")
    records = [dict(zip(names, one, strict=True)) for one in CATALOGUE]
    publish(store, {one[0]: [1, n] for n, one in enumerate(CATALOGUE)}, records)
    return listing2vec.load(store).listings


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("sao paulo", {"118a"}),
        ("SÃO", {"118a"}),
        ("loft, paris", {"6118"}),
        ("private room paris", {"6118"}),
        ("lodz café елка", {"118"}),
        ("アパート", {"9"}),
        ("c++", {"6118"}),
        ("(", {"6118"}),
        (".*", set()),
        ("\\x{", set()),
        ("", {"118a", "6118", "118", "9"}),
    ],
)
def test_words_are_found_whatever_their_case_accents_and_punctuation(listings, text, found):
    assert set(listings.ids(matching_rows(listings, text))) == found


def test_an_exact_id_comes_first(listings):
    first, *others = listings.ids(matching_rows(listings, "118"))
    assert (first, sorted(others)) == ("118", ["118a", "6118"])
