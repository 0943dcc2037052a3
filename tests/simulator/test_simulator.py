from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from listing2vec.cli.app import app
from listing2vec.core.columns import EVENT_TYPES
from listing2vec.core.errors import InputError
from listing2vec.core.settings import load_settings
from listing2vec.logs.events import read_events
from listing2vec.simulator import simulate

END = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("market"), events=300_000, end=END)


@pytest.fixture(scope="module")
def listings(files):
    return pd.read_csv(files.listings)


@pytest.fixture(scope="module")
def events(files):
    return pd.read_parquet(files.events)


@pytest.fixture(scope="module")
def clicks(events, listings):
    return events[(events.event == "click") & events.search_id.notna()].merge(listings)


def test_has_the_size_and_period_asked_for(events, listings):
    assert (len(events), len(listings), listings.market.nunique()) == (300_000, 2000, 8)
    assert set(events.event) == set(EVENT_TYPES)
    assert timedelta(0) < END - events.timestamp.max() < timedelta(hours=1)
    assert timedelta(days=27) < END - events.timestamp.min() <= timedelta(days=28)


def test_each_click_is_on_the_result_that_its_search_showed_there(events, clicks):
    searches = events[events.event == "impression"].set_index("search_id")
    own = searches.loc[clicks.search_id]
    shown = [page[int(n) - 1] for page, n in zip(own.impressions, clicks.position, strict=True)]
    assert shown == clicks.listing_id.tolist()
    assert own.user_id.tolist() == clicks.user_id.tolist()
    assert (own.timestamp.to_numpy() < clicks.timestamp.to_numpy()).all()
    assert all(len(set(page)) == len(page) for page in searches.impressions)


def test_clicks_favour_the_top_of_the_page_and_popular_listings(events, clicks):
    pages = events.impressions.dropna().map(len)
    rate = {n: (clicks.position == n).sum() / (pages >= n).sum() for n in (1, 5)}
    assert rate[1] > 2 * rate[5]
    assert clicks.listing_id.value_counts().head(200).sum() > 0.3 * len(clicks)


def test_tastes_last_from_one_market_to_another(clicks):
    rank = clicks.groupby("market").price.rank(pct=True)
    trips = rank.groupby([clicks.user_id, clicks.market]).mean()
    assert trips.corr(trips.groupby("user_id").shift()) > 0.5


def test_guests_book_again_and_bare_profiles_are_rejected_more(events, files):
    assert (events[events.event == "book"].user_id.value_counts() >= 3).sum() > 200
    answers = events[events.event.isin(["book", "reject"])].merge(pd.read_csv(files.users))
    rejected = (answers.event == "reject").groupby(answers.photo).mean()
    assert rejected[False] > 1.2 * rejected[True]


def test_has_bots_and_new_listings(events, listings):
    assert (
        events[events.search_id.isna()].query("event == 'click'").user_id.value_counts().min() > 500
    )
    unseen = listings[~listings.listing_id.isin(set().union(*events.impressions.dropna()))]
    assert 30 < len(unseen) < 100
    assert unseen.reviews.median() == 0


def test_a_seed_fixes_the_files_whatever_the_threads(files, tmp_path, monkeypatch):
    monkeypatch.setattr("listing2vec.simulator.traffic.usable_cpus", lambda: 1)
    again = simulate(tmp_path / "again", events=300_000, end=END)
    other = simulate(tmp_path / "other", events=10, end=END, seed=1)
    assert again.events.read_bytes() == files.events.read_bytes()
    assert again.listings.read_bytes() == files.listings.read_bytes() != other.listings.read_bytes()


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_the_log_ends_today_and_is_read_whole_without_settings(tmp_path, format):
    files = simulate(tmp_path, listings=100, events=3000, markets=20, format=format)
    log = read_events([files.events], load_settings(), tmp_path / "work")
    assert log.rows.kept == log.rows.read == 3000
    assert timedelta(0) < datetime.now(UTC) - log.last < timedelta(days=2)
    assert pd.read_parquet(log.folder).impressions.dropna().map(len).max() > 1


@pytest.mark.parametrize("seed", range(10))
def test_the_smallest_marketplace(tmp_path, seed):
    files = simulate(tmp_path, listings=1, events=3, markets=1, seed=seed)
    assert len(pd.read_parquet(files.events)) == 3


def test_browses_a_given_catalogue_with_gaps(tmp_path):
    catalogue = pa.table(
        {
            "listing_id": [f"id {n}" for n in range(30)],
            "market": ["north", "south", None] * 10,
            "price": [None, 80, 90, 100, 300] * 6,
        }
    )
    events = pd.read_parquet(simulate(tmp_path, listings=catalogue, events=5000).events)
    assert set(events.listing_id.dropna()) == set(catalogue["listing_id"].to_pylist())
    assert all(len({int(x[3:]) % 3 for x in page}) == 1 for page in events.impressions.dropna())


def test_more_markets_than_listings_are_refused(tmp_path):
    with pytest.raises(InputError, match="fewer markets"):
        simulate(tmp_path, listings=3, markets=4)


def test_the_command_browses_a_catalogue_file_and_leaves_it_alone(tmp_path):
    catalogue = tmp_path / "listings.csv"
    catalogue.write_text("id,price\n007,$10\n8,\n")
    arguments = ["simulate", "--catalogue", str(catalogue), "--events", "500"]
    arguments += ["--set", "listings.columns.listing_id=id", "--end", "2026-03-01"]

    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "out")])
    events = pd.read_parquet(result.stdout.splitlines()[0])
    assert set(events.listing_id.dropna()) == {"007", "8"}
    assert events.timestamp.max() < END

    refused = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path)])
    assert "--overwrite" in str(refused.exception)
    assert catalogue.read_text() == "id,price\n007,$10\n8,\n"
