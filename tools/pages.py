"""A saved view, opened in Chromium."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from labkit.views.view import View


@contextmanager
def opened(view: View, width: int = 880, height: int = 620, scale: float = 1) -> Iterator[Page]:
    names = ("chromium", "chromium-browser", "google-chrome")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        view.save(path := Path(folder) / "view.html")
        program = next(filter(None, map(shutil.which, names)), None)
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(
            viewport={"width": width, "height": height}, device_scale_factor=scale
        )
        page.goto(path.as_uri())
        page.wait_for_selector(".labkit canvas")
        yield page
        browser.close()
