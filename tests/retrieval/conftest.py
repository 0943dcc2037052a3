import shutil

import pytest

from tests.retrieval.shop import open_shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """With a learned ranker."""
    return open_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def copy_shop(shop, tmp_path_factory):
    return lambda: shutil.copytree(shop.folder.parent.parent, tmp_path_factory.mktemp("copy") / "s")
