"""Lecture material: pages that work offline, and pictures of one step."""

import numpy as np
import pytest
from playwright.sync_api import expect

import labkit as lk
from labkit import views


def shouting(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = a[i] @ b[:, j]  # </script><img src=x onerror="document.title='é'"> $x^$


def test_a_stepper_steps_and_its_text_stays_text(offline):
    page = offline(views.stepper(lk.trace(shouting, 2, 3, 4)))
    page.locator(".labkit").press("End")
    expect(page.locator(".sentence")).to_contain_text("writes c[1, 2]")
    expect(page.locator(".source")).to_contain_text("</script><img src=x")
    assert page.title() == "labkit" and not page.locator("img").count()


def test_a_comparison_and_a_layout(offline):
    page = offline(views.compare("cpu.naive", "cpu.axpy", 3, 3, 3))
    expect(page.locator(".labkit-stepper")).to_have_count(2)
    assert "cache misses" in page.inner_text("table") and "difference" in page.inner_text("summary")
    (layout := views.layout()).controls["rows"].value = 9
    expect(offline(layout).locator(".legend")).to_contain_text("Shape (9, 5)")


def test_a_picture_hides_its_answers():
    trace = lk.trace("cpu.naive", 1, 1, 9)
    view, result = views.stepper(trace), f"{trace.result[0, 0]:.4g}"

    def texts(**options):
        figure = view.picture(19, **options)
        lit = sum(len(ax.patches) for ax in figure.axes[1:])
        return [x.get_text() for ax in figure.axes[1:] for x in ax.texts].count(result), lit

    assert texts() == (2, 2) and texts(answers=False) == (0, 0)  # in C, and in its memory
    for answers in (True, False):
        variables = " ".join(x.get_text() for x in view.picture(19, answers).axes[0].texts)
        assert (f"=\xa0{result}" in variables) == answers


@pytest.mark.slow
@pytest.mark.parametrize("name, start", [("a.svg", b"<?xml"), ("a.PDF", b"%PDF")])
def test_a_step_as_a_file(name, start, tmp_path):
    views.stepper(shouting, 2, 2, 2, kernels=[]).save(tmp_path / name, step=3)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    "name, options, says",
    [
        ("a.doc", {}, ".html"),
        ("a.svg", {"step": 99}, "step"),
        ("a.html", {"answers": False}, "page"),
    ],
)
def test_what_cannot_be_saved(name, options, says, tmp_path):
    with pytest.raises(ValueError, match=says):
        views.stepper(lk.trace("cpu.naive", 2, 2, 2)).save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
