import pytest

from listing2vec.logs import batches
from tests.logs.files import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CHARACTERS", 1000)
    monkeypatch.setattr(batches, "BATCH_ROWS", 40)
