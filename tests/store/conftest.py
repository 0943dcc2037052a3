import pytest

from listing2vec.store.store import Store
from tests.store.bucket import serving_bucket


@pytest.fixture
def bucket(tmp_path):
    with serving_bucket(tmp_path / "cache") as bucket:
        yield bucket


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "folder":
        return Store(tmp_path / "a store [1]")
    return Store(f"{request.getfixturevalue('bucket').url}/store")


@pytest.fixture
def other_machine(store, tmp_path, monkeypatch):
    """For a store in S3, a writer that shares no lock with `store`."""
    with monkeypatch.context() as patch:
        patch.setenv("LISTING2VEC_CACHE", str(tmp_path / "other"))
        return Store(store.location)
