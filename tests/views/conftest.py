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


@pytest.fixture
def offline(server, tmp_path):
    """Saves a view, and opens its page with no network."""
    page, errors = server.browser.new_page(offline=True, viewport={"width": 880, "height": 620}), []
    page.on("pageerror", errors.append)

    def opened(view):
        view.save(path := tmp_path / "für die Folie.html")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert not errors
