import pytest

from tests.logs.files import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def config(tmp_path):
    return tmp_path / "listing2vec.toml"
