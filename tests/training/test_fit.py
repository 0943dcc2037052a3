import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from listing2vec import fit
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.errors import InputError, SettingsError, UnknownListing
from listing2vec.core.settings.train import TrainSettings
from tests.training.backends import HAS_CUDA
from tests.training.planted import cliques, cosines, purity

REPEATABLE = {"threads": 1, "device": "cpu", "epochs": 2}


@pytest.mark.parametrize("dim", [1, 7, 32, 100])
def test_vectors_are_float32_rows_of_the_asked_length(dim):
    trained = fit(iter([("b", "a"), ("a", "c")]), booked=["only booked", None], dim=dim)
    assert trained.listing_ids == ["b", "a", "only booked", "c"]
    assert (trained.vectors.shape, trained.vectors.dtype) == ((4, dim), np.float32)
    assert trained.vectors.flags.c_contiguous


def test_ids_that_look_alike_stay_apart_and_whole_numbers_become_text():
    ids = ["9007199254740992", "9007199254740993", "007", "7"]
    assert fit([ids, [7, np.int64(9007199254740993)]]).listing_ids == ids


def test_pandas_columns_train_as_lists_do():
    sessions, booked = [["a", "b"], ["b", "c", "d"], ["d", "a"]], ["c", None, ["a", "b"]]
    markets = {"a": "x", "b": "x", "c": "y"}
    from_lists = fit(sessions, booked, markets, **REPEATABLE)
    from_pandas = fit(
        pd.Series(map(np.array, sessions)),
        pd.Series(["c", np.nan, np.array(["a", "b"])]),
        pd.Series({**markets, "d": pd.NA}),
        **REPEATABLE,
    )
    assert from_pandas.listing_ids == from_lists.listing_ids
    assert np.array_equal(from_pandas.vectors, from_lists.vectors)


def test_the_result_answers_similar_by_cosine():
    trained = fit([*cliques(), [7, "0:1"]], **REPEATABLE)
    found = trained.similar("3:0", k=7)
    assert {n.listing_id for n in found} == {f"3:{member}" for member in range(1, 8)}
    expected = np.sort(cosines(trained, ["3:0", *trained.listing_ids])[0])[::-1][2:9]
    np.testing.assert_allclose([n.cosine for n in found], expected, atol=1e-6)
    assert len(trained.similar(7)) == 12
    assert len(trained.similar("7", k=1000)) == len(trained.listing_ids) - 1
    with pytest.raises(UnknownListing, match="'nowhere' has no trained vector"):
        trained.similar("nowhere")
    with pytest.raises(InputError, match="k is 0"):
        trained.similar("7", k=0)


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table, pa.record_batch])
def test_a_table_of_events_is_pointed_to_run(table):
    with pytest.raises(InputError, match=r"listing2vec\.run"):
        fit(table({"user_id": ["u", "u"], "listing_id": ["a", "b"]}))


def test_a_very_long_session_is_split_and_loses_nothing():
    summary = fit([[n % 50 for n in range(25_000)]], [3], epochs=1).summary
    assert (summary.sessions, summary.clicks, summary.bookings) == (3, 25_000, 1)


def test_a_rare_listing_below_min_count_leaves_the_rest_in_place(tmp_path):
    sessions = [["rare", "0:1"], *cliques(groups=2)]
    fit(sessions, min_count=2).save(tmp_path)
    loaded = Embeddings.open(tmp_path)
    assert "rare" not in loaded.listing_ids
    assert purity(loaded) == 1
    assert (loaded.summary.sessions, loaded.summary.listings) == (500, 16)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sessions": []}, "no session has two listings"),
        ({"sessions": [["a"], []]}, "no session has two listings"),
        ({"sessions": [["a", "b"], ["c", "d"]], "min_count": 5}, "train.min_count = 5"),
        ({"sessions": ["a b c"]}, "not a list of ids"),
        ({"sessions": [1, 2]}, "not a list of ids"),
        ({"sessions": [[["a"], "b"]]}, "Give ids as strings"),
        ({"sessions": [["a", None]]}, "NoneType"),
        ({"sessions": [[1.5, 2.5]]}, "floats round"),
        ({"sessions": [["a", "b"]], "booked": []}, "differ in length"),
        ({"sessions": [["a", "b"]], "booked": "a"}, "for each session"),
        ({"sessions": [["a", "b"]], "markets": {"Paris": "a"}}, "none of the sessions' ids"),
        ({"sessions": [["a", "b"]], "markets": ["Paris", "Rome"]}, "id to its market"),
        ({"sessions": [["a", "b"]], "windows": 3}, "Did you mean window"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        fit(**arguments)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"loss": "hierarchical", "negatives": 5}, "hierarchical.* negatives"),
        ({"loss": "hierarchical", "market_negatives": 1}, "hierarchical.* market_negatives"),
        ({"loss": "hierarchical", "preset": "tuned"}, "hierarchical.* shared_table"),
        ({"negatives": 0, "market_negatives": 0}, "negatives = 0"),
        ({"backend": "triton", "architecture": "cbow"}, "triton.*cbow"),
        ({"backend": "triton", "loss": "hierarchical"}, "triton.*hierarchical"),
        ({"backend": "triton", "device": "mps"}, "triton.*mps"),
        ({"backend": "cpu", "device": "cuda"}, "cpu.*cuda"),
    ],
)
def test_senseless_combinations_are_refused_by_name(settings, named):
    with pytest.raises(SettingsError, match=named):
        fit([["a", "b"]], **settings)


@pytest.mark.parametrize("given", [{"architecture": "cbow"}, {"loss": "hierarchical"}])
def test_the_family_defaults_to_the_paper_preset_and_survives_a_manifest(given):
    settings = TrainSettings(**given)
    assert settings.preset == "paper"
    assert TrainSettings(**settings.model_dump()) == settings


@pytest.mark.skipif(HAS_CUDA, reason="needs a machine without a CUDA device")
def test_only_auto_falls_back_to_the_cpu_and_says_so(caplog, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with caplog.at_level(logging.INFO):
        assert fit([["a", "b"]]).summary.backend == "cpu"
    assert "runs on the CPU" in caplog.text
    with pytest.raises(SettingsError, match="no such device"):
        fit([["a", "b"]], device="cuda")
