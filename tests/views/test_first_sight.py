"""The stepper on a projector and from the keyboard, and a notebook that is opened again."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

import labkit as lk
from labkit import course

#: What a learner must see of each stepper in a view, but cannot.
HIDDEN = """view => [...view.querySelectorAll(".labkit-stepper")].flatMap((stepper) => {
    const canvas = stepper.querySelector(".matrices"), corner = canvas.getBoundingClientRect();
    const lit = JSON.parse(canvas.dataset.lit), found = [];
    const points = lit.map(([x, y]) => [canvas, corner.x + x, corner.y + y]);
    const parts = ".bar button, .bar input, .counters .variable, .lit, .value b, .variables .name";
    const sliders = view.querySelectorAll(".noUi-handle");
    for (const part of [...stepper.querySelectorAll(parts), ...sliders]) {
        const box = part.getBoundingClientRect();
        if (box.width) points.push([part, box.x + box.width / 2, box.y + box.height / 2]);
    }
    const source = stepper.querySelector(".source");
    if (source.scrollWidth > source.clientWidth) found.push("the end of a line");
    if (lit.length && !lit.some(([, , font]) => font >= 10)) found.push("the lit cells' numbers");
    return points.filter(([part, x, y]) => !part.contains(document.elementFromPoint(x, y)))
        .map(([part]) => part.outerHTML.slice(0, 60)).concat(found);
})"""


def assert_in_view(view, name):
    for place in range(12):
        for scrub in view.get_by_title("Step", exact=True).all():
            scrub.fill(str(int(scrub.get_attribute("max")) * place // 11))
        view.evaluate("view => view.scrollIntoView()")
        assert view.evaluate(HIDDEN) == [], (name, place)


def test_every_stepper_of_the_course_fits_a_projector(lab, device):
    cells = []
    for lesson in course.find_lessons():
        sources = [x.source for x in nbformat.read(lesson, 4).cells if x.cell_type == "code"]
        shown = [at for at, x in enumerate(sources) if re.search(r"views\.(stepper|compare)", x)]
        kernels = [x for x in sources[: max(shown, default=0)] if x.startswith("%%")]
        cells += [*kernels, *(sources[at] for at in shown)]
    views = lab.run(*cells, height=720)
    steppers = [x for x in zip(views, cells, strict=True) if not x[1].startswith("%%")]
    assert len(steppers) > 15
    for view, code in steppers:
        expect(view.locator(".matrices").first).to_be_visible()
        assert_in_view(view, code)
    assert not lab.problems()


@pytest.mark.exhaustive
@pytest.mark.parametrize("size", [4, 16])
def test_every_rungs_stepper_fits_a_projector(lab, device, size):
    (view,) = lab.run(f'views.stepper("cpu.naive", {size}, {size}, {size})', height=720)
    for rung in lk.kernels():
        if not rung.untraceable and (rung.name != "cpu.unrolled" or size <= 5):
            lab.choose(view, "kernel", rung.name)
            assert_in_view(view, rung.name)
    assert not lab.problems()


def test_the_stepper_takes_its_own_keys_and_leaves_jupyterlabs(lab):
    view, layout = lab.run('views.stepper("cpu.naive", 2, 3, 4)', "views.layout()")
    keys, position = lab.page.keyboard, view.locator(".position")
    view.get_by_label("order").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "Tab", "Tab", "Enter"):  # the last: step back
        keys.press(key)
    expect(position).to_have_text("2 / 54")
    keys.press("b")  # it has no barrier, but the key must not add a cell
    expect(lab.page.locator(".jp-Cell")).to_have_count(3)

    view.get_by_title("Speed").select_option("1")
    view.get_by_title("To the start").click()
    keys.press("Space")
    expect(view.get_by_title("Play or pause")).to_have_text("Pause")
    keys.press("Space")
    keys.press("Control+s")
    expect(lab.page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    assert "image/png" in (lab.folder / lab.name).read_text("utf-8")
    keys.press("Shift+Enter")
    expect(lab.page.locator(".jp-InputPrompt").nth(1)).to_have_text("[4]:")

    layout.locator(".labkit-layout").press("ArrowUp")
    expect(layout.locator(".sentence")).to_contain_text("Element [1, 0]")
    assert not lab.problems()


def test_a_saved_notebook_opens_with_pictures_and_no_error(lab):
    lab.run(
        "views.stepper()",
        "views.layout(np.eye(3))",
        'views.explore(lambda n: "text", n=[1, 2])',
    )
    lab.command("docmanager:save")
    saved = nbformat.read(lab.folder / lab.name, 4)
    assert "widget-view" not in nbformat.writes(saved)
    page = lab.open(lab.name)
    expect(page.locator(".jp-OutputArea-output img")).to_have_count(2)
    expect(page.get_by_text("run this cell to use it")).to_have_count(1)
    assert "model not found" not in page.inner_text("body") and not lab.problems()
