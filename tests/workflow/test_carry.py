"""What runs and rollbacks do to the changes that refreshes made."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from listing2vec.workflow.run import run
from tests.cli.commands import process
from tests.workflow.nights import Recorder, after, days_before_end, interrupt_at

A, B, C = "L000001", "L000002", "L000003"


def cells(model, name, *listing_ids):
    return [model.listing(one)[name] for one in listing_ids]


def edited(site, name, edit):
    """A copy of the site's catalogue, as `edit` returns its frame."""
    catalogue = pd.read_csv(site.files.listings).set_index("listing_id")
    edit(catalogue).to_csv(file := site.files.listings.with_name(name))
    return str(file)


@pytest.mark.slow
def test_a_run_keeps_what_changed_since_it_began_and_takes_the_rest_from_its_file(serving_site):
    site = serving_site
    (old_price,) = cells(site.model(), "price", A)
    site.change(f"listing_id,title,active\n{B},Earlier,\n{C},,false\nearly,Added early,\n")

    def tonight(catalogue):
        catalogue.loc[[A, B], ["price", "title"]] = [500, "Tonight"]
        return catalogue

    job = site.job(listings=edited(site, "tonight.csv", tonight))
    with pytest.raises(KeyboardInterrupt):
        run(job, interrupt_at("sessions"))
    assert "0 edited" in site.change(f"listing_id,price\n{A},{old_price}\n").out
    site.change(f"listing_id,active\n{B},false\n")
    for price in range(1, 5):  # So many that the earlier refreshes are pruned.
        assert site.change(f"listing_id,price\nearly,{price}\nlate,{price}\n").status == 0
    outcome = run(job, stages := Recorder())

    model = site.model()
    assert "read" not in stages, "refreshes are no reason to start afresh"
    assert (model.version, model.manifest.base) == (outcome.served_as, outcome.version.name)
    assert cells(model, "price", A, B, "early", "late") == [old_price, 500, 4, 4]
    assert cells(model, "title", A, B, "early") == ["Tonight", "Tonight", "Added early"]
    assert cells(model, "active", B, C) == [False, None]
    assert any("brings back 1 listing" in text for text in outcome.version.manifest.warnings)
    assert run(job).served_as == model.version


@pytest.mark.slow
def test_a_held_run_keeps_a_whole_catalogue_that_came_later(serving_site):
    site = serving_site

    def today(catalogue):
        catalogue.loc["new"] = catalogue.loc[A]
        catalogue.loc[A, ["price", "title"]] = [7, None]
        return catalogue.drop(B)

    site.store.rollback(site.store.current(), hold=True)
    job = site.job("listings.attributes.country=label")
    held = run(job).version.name
    assert site.command("refresh", "--listings", edited(site, "today.csv", today)).status == 0
    site.change(f"listing_id,price\n{C},9\n")
    site.store.release()
    assert site.statuses() == ["superseded", "unserved", "superseded", "served"]

    run(job)
    model = site.model()
    assert model.manifest.origin == held
    assert cells(model, "price", A, C) == [7, 9]
    assert (model.listing(A)["title"], model.listing(B)["active"]) == (None, False)
    assert model.listing(A)["country"], "only the run has declared it"
    assert len(model.similar("new")) == 12


@pytest.mark.slow
def test_a_run_under_prefect_keeps_a_change_too(serving_site, tmp_path):
    site, first = serving_site, serving_site.store.current()
    environment = {k: v for k, v in os.environ.items() if k != "PREFECT_API_URL"}
    environment["PREFECT_HOME"] = str(tmp_path / "prefect")
    with ThreadPoolExecutor() as pool:
        night = pool.submit(process, "run", *site.arguments("train.seed=1"), env=environment)
        while not (site.store.pointer.runs().started or night.done()):
            time.sleep(0.01)
        assert site.change(f"listing_id,price\n{A},7\n").status == 0
    assert "with later changes to the catalogue" in night.result().out, night.result().err
    assert site.store.manifest().origin != first
    assert site.model().listing(A)["price"] == 7


def test_clicks_alone_do_not_bring_a_delisted_listing_back(serving_site):
    site = serving_site
    listings = site.model().listings
    gone, sold = listings.ids(listings.clicks.argsort()[-2:])
    without = edited(site, "without.csv", lambda catalogue: catalogue.drop(gone))
    site.change(f"listing_id,active\n{gone},false\n")
    during = after("train", lambda: site.change(f"listing_id,active\n{sold},false\n"))
    trained = run(site.job(listings=without), during).version.name
    assert cells(site.model(trained), "active", gone, sold) == [False, None]
    assert cells(site.model(), "active", gone, sold) == [False, False]


@pytest.mark.slow
def test_a_rollback_counts_the_delisted_that_it_brings_back_or_else_keeps_them(serving_site):
    site = serving_site
    first = site.store.current()
    assert "no earlier version" in site.command("rollback", "--keep-catalogue").err

    def tonight(catalogue):
        catalogue.loc["new"] = catalogue.loc[A]
        catalogue.loc[C, "price"] = 500
        return catalogue

    second = run(site.job(listings=edited(site, "tonight.csv", tonight))).version.name
    site.change(f"listing_id,active\n{A},false\n{B},false\n")
    delisted = site.store.current()
    assert "brings back 2 delisted listing(s)" in site.command("rollback").err
    assert site.store.current() == second
    assert "brings back" not in site.command("rollback", delisted).err

    result = site.command("rollback", "--keep-catalogue")
    model = site.model()
    assert (result.status, model.manifest.origin, result.err) == (0, first, "")
    assert cells(model, "active", A, B) == [False, False]
    assert (model.listing(C)["price"], "new" in model) == (500, True)
    assert model.cosine(A, C) == site.model(first).cosine(A, C)
    assert site.statuses() == ["superseded", "rolled_back", "rolled_back", "served"]


def test_a_refresh_that_a_rollback_overtakes_starts_again(serving_site, monkeypatch):
    site, first = serving_site, serving_site.store.current()
    site.change(f"listing_id,price\n{A},7\n")
    rollbacks = iter([lambda: site.store.rollback(first)])
    monkeypatch.setattr(
        "listing2vec.workflow.refresh._check_changes", lambda *_: next(rollbacks, lambda: None)()
    )
    assert site.change(f"listing_id,price\n{B},8\n").status == 0
    assert cells(site.model(), "price", A, B) == [*cells(site.model(first), "price", A), 8]


def test_a_run_without_a_listings_file_keeps_an_added_listing(site, without_report):
    run(site.job(listings=None, until=days_before_end(1)))
    assert site.change("listing_id,price,active\nadded,70,\ngone,80,false\n").status == 0
    run(site.job(listings=None))
    model = site.model()
    assert model.manifest.base is None
    assert (model.listing("added")["price"], model.listing("added")["new"]) == (70, True)
    assert "gone" not in model
