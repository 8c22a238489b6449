import re

import pytest
from browser import CHROMIUM
from playwright.sync_api import expect, sync_playwright
from support import need

from labkit.cli import main


def test_a_lesson_that_does_not_exist(tmp_path, capsys):
    assert main(["site", str(tmp_path), "--lessons", "99"]) == 2
    assert "99" in capsys.readouterr().err


@pytest.mark.slow
def test_steppers_links_and_alt_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("lab", "base"):  # as nbconvert's templates are called
        (tmp_path / name).mkdir()
    need(CHROMIUM, "Chromium or Chrome")
    assert main(["site", str(site := tmp_path / "für alle"), "--lessons", "1", "2"]) == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        errors = []
        page.on("pageerror", errors.append)
        page.goto((site / "index.html").as_uri())
        page.get_by_role("link", name="triple loop").click()
        stepper = page.locator(".labkit-stepper").first
        stepper.press("End")
        expect(stepper.locator(".sentence")).to_contain_text("writes")
        for path in site.glob("0*.html"):
            page.goto(path.as_uri())
            links = [x.get_attribute("href") for x in page.locator("a:not(.anchor-link)").all()]
            assert links and all(x.startswith("https://") or (site / x).exists() for x in links)
            said = [x.get_attribute("alt") for x in page.locator("img").all()]
            assert said and all(re.match(r"A plot\. \S", text) for text in said)
            assert "run this cell to use it" not in page.inner_text("main")
        page.goto((site / "index.html").as_uri())
        page.get_by_role("link", name="Glossary").click()
        assert "thread block" in page.inner_text("main") and not errors
