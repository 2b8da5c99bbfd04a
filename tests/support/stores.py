"""Fixtures: the real servers, and a migrated store on each deployment."""

import pytest

from chainrule.settings import Settings
from chainrule.store import Store
from tests.support.servers import cluster_servers, missing_servers


@pytest.fixture(scope="session")
def servers():
    if missing := missing_servers():
        pytest.skip(f"needs {' and '.join(missing)}")
    with cluster_servers() as running:
        yield running


@pytest.fixture
def open_store(tmp_path, monkeypatch):
    opened = []

    def open_store(environment, **settings):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        opened.append(Store(Settings(**{"data_dir": tmp_path / str(len(opened)), **settings})))
        opened[-1].migrate()
        return opened[-1]

    yield open_store
    for store in opened:
        store.engine.dispose()


@pytest.fixture(params=["embedded", "cluster"])
def store(request, open_store):
    if request.param == "embedded":
        return open_store({})
    return open_store(request.getfixturevalue("servers").new_environment())
