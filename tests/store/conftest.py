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
