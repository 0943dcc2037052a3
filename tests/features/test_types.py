import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import listing2vec
from listing2vec.core.catalogue import catalogue_of
from listing2vec.core.errors import InputError, SettingsError
from listing2vec.core.settings import load_settings
from listing2vec.features.buckets import NO_TYPE, TypeAttribute, TypeTree
from listing2vec.features.type_space import TypeSpace
from listing2vec.features.types import train_types
from listing2vec.logs.events import read_events
from listing2vec.store.checksums import MANIFEST_FILE, SEAL_FILE
from listing2vec.store.store import Store
from tests.cli.commands import cli
from tests.features.logs import DAY, event, exported, moment, search, write
from tests.stores import publish

TYPES = "user_type_listing_type_sim"
KINDS = {"hut": 10.0, "flat": 100.0, "villa": 1000.0}
CATALOGUE = [
    *({"listing_id": k, "listing_type": k, "price": price} for k, price in KINDS.items()),
    {"listing_id": "bare"},
]
GUESTS = [f"visitor{n}" for n in range(400)]


def bookings():
    """Phones book huts and desktops book villas, twice each, and everyone may book a flat."""
    return [
        event(
            "book", "flat" if (n + turn) % 5 == 0 else ["hut", "villa"][n % 2], turn, user_id=guest
        )
        for n, guest in enumerate(GUESTS)
        for turn in range(2)
    ]


def trained(
    folder, log, catalogue=CATALOGUE, users=True, overrides=(), previous=None, attributes=None
):
    """A model with type embeddings, in the store `folder / "store"`."""
    settings = load_settings(None, overrides)
    devices = pd.DataFrame({"user_id": GUESTS, "Device": ["phone", "desktop"] * 200, "photo": "t"})
    devices.to_csv(folder / "users.csv", index=False)
    vectors = dict(zip([*KINDS, "bare"], np.eye(4), strict=True))
    manifest = publish(folder / "plain", vectors, catalogue, cutoff=moment(10))
    unsealed = shutil.ignore_patterns(MANIFEST_FILE, SEAL_FILE)
    shutil.copytree(Store(folder / "plain").fetch().folder, folder / "draft", ignore=unsealed)
    events = read_events([write(log, folder)], settings, folder)
    table = catalogue_of(catalogue)
    for name, values in (attributes or {}).items():
        table = table.append_column(name, pa.array(values))
    file = str(folder / "users.csv") if users is True else users
    train_types(folder / "draft", events, table, file, settings, folder, previous)
    Store(folder / "store").publish(folder / "draft", manifest, serve=True)
    return listing2vec.load(folder / "store")


def affinities(model, history=(), seconds=DAY, **user):
    rows = model.features(history, [*KINDS, "bare"], moment(seconds), user)
    return rows.set_index("listing_id")[TYPES]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("types")


@pytest.fixture(scope="module")
def model(folder):
    return trained(folder, bookings())


def test_a_new_guest_is_near_what_guests_like_them_book(model):
    phone, desktop = (affinities(model, device=d, photo=True) for d in ("Phone", "desktop"))
    assert phone["hut"] > phone["villa"] + 0.3
    assert desktop["villa"] > desktop["hut"] + 0.3


def test_a_booking_changes_the_guests_type_from_then_on_and_for_good(model):
    history = [event("book", "villa", 100)]
    assert affinities(model, history, seconds=100).isna().all()
    later = affinities(model, history, seconds=100 * DAY)
    assert later["villa"] > later["hut"] + 0.3


def test_an_unseen_type_backs_off_and_a_missing_one_is_null(model):
    unseen = affinities(model, device="fridge", photo=True)
    assert unseen.notna().tolist() == [True, True, True, False]
    assert unseen.equals(affinities(model, device="watch", photo=True))
    assert affinities(model).isna().all()


def test_rejections_push_two_types_apart(model, tmp_path):
    rejections = [event("reject", "flat", -1, user_id=guest) for guest in GUESTS[::2]]
    wary = trained(tmp_path, bookings() + rejections)
    before, after = (affinities(m, device="phone", photo=True)["flat"] for m in (model, wary))
    assert after < before - 0.1


def test_a_version_holds_no_visitor_ids(model):
    assert not any(b"visitor1" in file.read_bytes() for file in model.folder.iterdir())


def test_the_export_gives_the_online_values(model, folder, tmp_path):
    log = [
        search([*KINDS, "bare"], t, user_id=guest) for t in (-5, 20, DAY) for guest in GUESTS[:4]
    ]
    log += [event("book", "villa", 20, user_id=guest) for guest in GUESTS[1:3]]
    users = str(folder / "users.csv")
    rows = exported(log, folder / "store", tmp_path, users=users).dropna(subset="model_version")
    profiles = pd.read_csv(users).set_index("user_id")
    assert rows[TYPES].nunique() > 6
    for (guest, at), shown in rows.groupby(["user_id", "timestamp"]):
        history = [e for e in log if e["user_id"] == guest]
        online = model.features(history, shown["listing_id"], at, profiles.loc[guest])
        np.testing.assert_array_equal(online[TYPES], shown[TYPES])


def test_an_export_without_the_users_file_warns(model, folder, tmp_path, caplog):
    exported([search(["hut"], 20)], folder / "store", tmp_path)
    assert "trained with device" in caplog.text


def test_remembered_profile_values_give_what_they_gave_at_first(folder, model):
    def asked(model, value):
        return model.features([], ["hut"], user={"device": value, "photo": value})[TYPES].tolist()

    values = ["phone", " Desktop", True, 0, 2.5, None, "x" * 200, np.str_("phone")]
    first = [asked(listing2vec.load(folder / "store"), value) for value in values]
    assert first[0] != first[1]
    np.testing.assert_equal([asked(model, value) for value in values * 2], first * 2)


def test_a_refresh_gives_new_and_changed_listings_their_types(model, folder, tmp_path):
    shutil.copytree(folder / "store", tmp_path / "store")
    (tmp_path / "listings.csv").write_text(
        "listing_id,market,listing_type,price\nhut,z,hut,10\nflat,z,villa,1000\nshed,a,hut,10\n"
    )
    done = cli("refresh", "--listings", tmp_path / "listings.csv", "--store", tmp_path / "store")
    assert done.status == 0
    user = {"device": "phone", "photo": True}
    rows = listing2vec.load(tmp_path / "store").features([], ["shed", "flat", "villa"], user=user)
    assert rows[TYPES].tolist() == affinities(model, **user)[["hut", "villa", "villa"]].tolist()


@pytest.mark.parametrize("warm", [True, False])
def test_only_a_warm_start_keeps_a_types_direction_as_types_are_renumbered(tmp_path, warm):
    barns = [{"listing_id": x, "listing_type": "barn", "price": 100.0} for x in ("bare", "barn")]
    log = bookings()[80:] + [event("book", "bare", 5, user_id=guest) for guest in GUESTS[:40]]
    settings = [f"train.warm_start={warm}", "train.seed=1", "features.edges.price=[50, 500]"]
    (tmp_path / "first").mkdir()
    (tmp_path / "next").mkdir()
    first = trained(tmp_path / "first", bookings(), overrides=[*settings, "train.seed=0"])
    catalogue = CATALOGUE[:3] + barns
    later = trained(tmp_path / "next", log, catalogue, overrides=settings, previous=first.folder)

    def type_vectors(model):
        space = TypeSpace.open(model.folder)
        return space.listing_vectors[space.listing_types[model.listings.known_rows(list(KINDS))]]

    kept = (type_vectors(first) * type_vectors(later)).sum(axis=1)
    assert kept.min() > 0.9 if warm else kept.max() < 0.7


def test_columns_and_edges_are_settings(tmp_path):
    chosen = ['features.listing_columns=["price"]', "features.edges.price=[500]"]
    values = affinities(trained(tmp_path, bookings(), overrides=chosen), device="phone", photo=True)
    assert values["hut"] == values["flat"] > values["villa"]


@pytest.mark.parametrize(
    "values", [[1.5, 1.5, 4.5, None], [False, False, True, None], ["a", "a", "b", None]], ids=str
)
def test_a_declared_number_flag_or_label_makes_types(tmp_path, values):
    averaged = "" if values[0] == "a" else ', "mean_own"'
    chosen = ['features.listing_columns=["own"]', f'features.user_columns=["device"{averaged}]']
    model = trained(tmp_path, bookings(), overrides=chosen, attributes={"own": values})
    found = affinities(model, [event("book", "hut", 0)], device="phone")
    assert found["hut"] == found["flat"] > found["villa"]
    assert np.isnan(found["bare"])
    (attribute,) = TypeSpace.open(model.folder).scheme.listing
    assert (attribute.edges is not None) == (values[0] == 1.5)


def test_a_list_cannot_make_a_type(tmp_path):
    chosen, tags = ['features.listing_columns=["tags"]'], [["a"], ["a", "b"], [], None]
    with pytest.raises(SettingsError, match="tags holds a list"):
        trained(tmp_path, bookings(), overrides=chosen, attributes={"tags": tags})


@pytest.mark.parametrize(
    ("log", "catalogue", "cause"),
    [
        ([event("click", "hut", 0)], CATALOGUE, "the events have no bookings"),
        (bookings(), [], "no listing has any of listing_type"),
        (bookings()[:10], CATALOGUE, "no type has 30 of the 10 usable bookings"),
        ([event("book", "gone", 0)], CATALOGUE, "no type has 30 of the 0 usable bookings"),
    ],
)
def test_without_bookings_or_attributes_the_run_says_why(tmp_path, caplog, log, catalogue, cause):
    assert affinities(trained(tmp_path, log, catalogue), device="phone").isna().all()
    assert cause in caplog.text


def test_without_a_users_file_only_new_guests_are_null(tmp_path, caplog):
    model = trained(tmp_path, bookings(), users=None)
    assert "--users" in caplog.text
    assert affinities(model, device="phone").isna().all()
    assert affinities(model, [event("book", "hut", 0)]).idxmax() == "hut"


def test_two_different_rows_for_a_user_are_refused(tmp_path):
    (tmp_path / "twice.csv").write_text("user_id,device\na,phone\na,phone\nb,phone\nb,desktop\n")
    with pytest.raises(InputError, match="different rows for the user of its row"):
        trained(tmp_path, bookings(), users=str(tmp_path / "twice.csv"))


@pytest.mark.parametrize(
    "bad", ["features.edges.price=[9, 5]", 'features.user_columns=["user_id"]']
)
def test_senseless_buckets_are_refused(bad):
    with pytest.raises(SettingsError, match=r"must rise|leave out user_id"):
        load_settings(None, [bad])


def test_an_edge_belongs_to_the_bucket_above_it():
    price = TypeAttribute(name="price", edges=[40, 56])
    assert price.buckets(pa.array([None, 39.9, 40, 55.9, 56])).tolist() == [0, 1, 2, 2, 3]


def test_a_rare_type_is_its_nearest_common_ancestor():
    tree = TypeTree.grow([np.array([1, 1, 1, 2]), np.array([1, 1, 2, 1])], min_count=2)
    types = tree.classify([np.array([1, 1, 2, 0]), np.array([1, 2, 1, 0])])
    assert types.tolist() == [2, 1, 0, NO_TYPE]
