from datetime import date

import pandas as pd
import pytest

from listing2vec.core.settings import Settings
from listing2vec.workflow.feature_export import FeatureExport
from tests.features.logs import add_version, event, search, write
from tests.store.bucket import serving_bucket


@pytest.mark.slow
def test_days_are_exported_from_a_bucket_into_it(tmp_path):
    with serving_bucket(tmp_path / "cache") as bucket:
        events, store = f"{bucket.url}/events.parquet", f"{bucket.url}/store"
        bucket.files.put_file(write([event("click", "A", 1), search("A", 2)], tmp_path), events)
        version = add_version(store, 0)
        day = date(2024, 3, 1)
        FeatureExport([events], store, Settings()).days(f"{bucket.url}/days/", day, day)
        with bucket.files.open(f"{bucket.url}/days/date={day}/features.parquet") as file:
            rows = pd.read_parquet(file)
    assert rows["model_version"].tolist() == [version]
    assert rows["emb_click_sim"].tolist() == pytest.approx([1])
