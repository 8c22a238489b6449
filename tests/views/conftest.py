import pytest
from browser import CHROMIUM, jupyterlab
from support import need


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    need(CHROMIUM, "Chromium or Chrome")
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(server):
    yield server
    server.close()
