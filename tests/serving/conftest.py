import pytest

import listing2vec
from listing2vec.evaluation.report import write_report
from listing2vec.store.store import Store
from tests.serving.servers import serving
from tests.serving.shop import shop
from tests.stores import publish


@pytest.fixture(scope="session")
def shop_store(tmp_path_factory):
    """A store with one version of `shop`, report and all."""
    folder = tmp_path_factory.mktemp("shop")
    manifest = publish(folder / "draft", **shop())
    draft = Store(folder / "draft").fetch().folder
    write_report(draft, manifest)
    Store(folder / "store").publish(draft, manifest, serve=True)
    return folder / "store"


@pytest.fixture(scope="session")
def shop_model(shop_store):
    return listing2vec.load(shop_store)


@pytest.fixture(scope="session")
def shop_server(shop_store):
    with serving(shop_store) as server:
        yield server
