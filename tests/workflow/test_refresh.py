import numpy as np
import pandas as pd
import pytest

import listing2vec
from listing2vec.core.errors import InputError
from listing2vec.core.settings import Settings
from listing2vec.workflow.refresh import refresh
from listing2vec.workflow.run import run


def test_refresh_serves_new_changed_and_delisted_listings_without_retraining(site, tmp_path):
    catalogue = pd.read_csv(site.files.listings).rename(columns={"price": "rate"})
    catalogue.to_csv(site.files.listings, index=False)
    job = site.job("listings.columns.price=rate")
    run(job)
    before = listing2vec.load(job.store)
    query = before.listing_ids[before.listings.trained_rows[0]]
    delisted = before.similar(query)[0].listing_id

    catalogue = catalogue.set_index("listing_id").drop(delisted)
    catalogue.loc["new"] = catalogue.loc[query]
    catalogue.loc[query, "rate"] = 1234
    catalogue.to_csv(tmp_path / "today.csv")
    site.store.rollback(before.version, hold=True)
    refresh(job.store, str(tmp_path / "today.csv"), Settings())

    after = listing2vec.load(job.store)
    assert after.manifest.refreshed_from == before.version
    assert after.manifest.cutoff == before.manifest.cutoff
    assert after.manifest.files.keys() == before.manifest.files.keys()
    assert {"report.html", "types.json"} <= after.manifest.files.keys()
    assert after.listing(query)["price"] == 1234, "the served version's column mapping applies"
    returned = [neighbour.listing_id for neighbour in after.similar(query, k=200)]
    assert "new" in returned
    assert delisted not in returned
    vectors = [model.vectors[model.listings.row(query)] for model in (before, after)]
    np.testing.assert_allclose(*vectors, atol=1e-6)

    site.store.release()
    assert refresh(job.store, str(tmp_path / "today.csv"), Settings()).unchanged
    assert run(job).unchanged
    assert site.store.current() == after.version


@pytest.mark.usefixtures("without_report")
def test_a_catalogue_that_was_cut_short_delists_nothing(site, tmp_path):
    run(site.job())
    pd.read_csv(site.files.listings).head(10).to_csv(tmp_path / "cut.csv", index=False)
    with pytest.raises(InputError, match="whole catalogue"):
        refresh(site.store.location, str(tmp_path / "cut.csv"), Settings())
    assert site.statuses() == ["served"]
