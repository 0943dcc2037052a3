import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from listing2vec.core.attributes import BUILT_IN
from listing2vec.core.catalogue import catalogue_schema
from listing2vec.core.settings.quality import GateSettings
from listing2vec.evaluation.gate import judge_catalogue
from listing2vec.retrieval.listings import LayeredListings, Listings

DECLARED = {"brand": "label", "pets": "flag", "amenities": "labels", "photo": "vector"}
SIZE = 1200


def rows(size=SIZE, prefix="L", seed=0):
    rng, numbers = np.random.default_rng(seed), np.arange(size)
    return pd.DataFrame(
        {
            "listing_id": [f"{prefix}{n}" for n in numbers],
            "market": [f"M{n % 8}" for n in numbers],
            "latitude": 40 + numbers % 8 + rng.normal(0, 0.03, size),
            "longitude": rng.normal(0, 0.03, size),
            "price": rng.lognormal(4.5, 0.7, size).round(),
            "title": [f"Flat {n} number {n + size}" for n in numbers],
            "active": True,
            "brand": rng.choice(list("abcde"), size),
            "pets": rng.random(size) < 0.2,
            "amenities": [list(rng.choice(list("pqrstuvw"), 3, False)) for _ in numbers],
            "photo": list(rng.normal(size=(size, 8)).astype(np.float32)),
        }
    )


def listings(frame):
    table = pa.Table.from_pylist(frame.to_dict("records"), catalogue_schema(DECLARED))
    table = table.append_column("clicks", [np.ones(len(frame), np.int64)])
    return Listings(table, np.zeros((len(frame), 2), np.float32), {**BUILT_IN, **DECLARED})


def failures(frame, **settings):
    verdict = judge_catalogue(listings(frame), SERVED, GateSettings(**settings))
    return {check.name: check.detail for check in verdict.failures}


def shuffled(name):
    return ROWS.assign(**{name: ROWS[name].sample(frac=1, random_state=0).to_numpy()})


ROWS = rows()
SERVED = listings(ROWS)
IN_M3 = ROWS["market"] == "M3"
GOOD = {
    "unchanged": ROWS,
    "doubled": pd.concat([ROWS, rows(prefix="N", seed=1)]),
    "a large new market": pd.concat([ROWS, rows(2 * SIZE, "N", 1).assign(market="new")]),
    "a third delisted": ROWS.assign(active=np.random.default_rng(1).random(SIZE) > 1 / 3),
    "a third removed": ROWS.sample(frac=2 / 3, random_state=0),
    "prices up by 30%": ROWS.assign(price=ROWS["price"] * 1.3),
    "titles edited": ROWS.assign(title=ROWS["title"] + " sunny"),
}
BAD = {
    "1,190 inactive": (
        ROWS.assign(active=ROWS.index < 10),
        "enough active listings",
        "10 listings",
    ),
    "a market missing": (ROWS[~IN_M3], "listings in every market", "'M3' has 0"),
    "markets renamed": (ROWS.assign(market=ROWS["market"] + "x"), "attributes kept", "market is"),
    "markets blank": (ROWS.assign(market=None), "attributes kept", "to nothing"),
    "other ids": (rows(prefix="X"), "listing ids kept", "'L0' is not"),
    "prices in cents": (ROWS.assign(price=ROWS["price"] * 100), "attributes kept", "price is"),
    "one market's prices in cents": (
        ROWS.assign(price=ROWS["price"].mask(IN_M3, ROWS["price"] * 100)),
        "attributes kept",
        "100% of market 'M3'",
    ),
    "coordinates swapped": (
        ROWS.assign(latitude=ROWS["longitude"], longitude=ROWS["latitude"]),
        "attributes kept",
        "latitude",
    ),
    "new listings in cents": (
        pd.concat([ROWS, rows(2 * SIZE, "N").assign(price=10_000.0)]),
        "attributes distributed as before",
        "median of price",
    ),
    "new listings without a brand": (
        pd.concat([ROWS, rows(2 * SIZE, "N").assign(brand=None)]).replace({np.nan: None}),
        "attributes distributed as before",
        "have brand",
    ),
    "shorter photos": (
        ROWS.assign(photo=[p[:4] for p in ROWS["photo"]]),
        "attributes kept",
        "photo",
    ),
} | {
    f"{name} shuffled": (shuffled(name), "attributes kept", f"{name} is")
    for name in ("price", "title", *DECLARED)
}


@pytest.mark.parametrize("name", GOOD)
def test_ordinary_changes_pass(name):
    assert failures(GOOD[name]) == {}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_catalogue_is_refused_with_its_cause(name):
    frame, check, cause = BAD[name]
    assert cause in failures(frame)[check]


def test_the_settings_that_a_refusal_names_let_it_pass():
    assert not failures(BAD["prices in cents"][0], max_number_ratio=101)
    assert not failures(BAD["brand shuffled"][0], max_attribute_change=1)
    assert not failures(BAD["a market missing"][0], max_volume_drop=1)


@pytest.mark.parametrize(("delisted", "refused"), [(100, False), (1000, True)])
def test_a_layer_of_changes_is_judged_with_its_base(delisted, refused):
    layer = listings(ROWS[:delisted].assign(active=False))
    layer = Listings(
        layer.table.append_column("new", [np.zeros(delisted, bool)]), layer.vectors, layer.kinds
    )
    layered = LayeredListings(SERVED, layer, np.arange(delisted))
    assert judge_catalogue(layered, SERVED, GateSettings()).refused == refused
