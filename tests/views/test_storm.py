"""An impatient hand: quick changes to a view that is still working."""

import ast
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from browser import CHROMIUM, jupyterlab
from playwright.sync_api import expect
from support import need

#: Each picture also says which values it was drawn for, and how many draws have ever overlapped.
WITNESS = """
import time
running, overlaps = [], []

def witnessed(panel):
    draw = panel.draw

    def slowly(**values):
        overlaps.extend(running)
        running.append(1)
        try:
            time.sleep(0.2)
            drawn = draw(**values)
        except lk.Unsupported:
            drawn = []
        finally:
            running.pop()
        sliders = {x.description: values[name] for name, x in panel.controls.items()
                   if hasattr(x, "readout") and x.layout.display != "none"}
        sliders |= {x.description: x.index
                    for name, x in panel.controls.items() if type(x).__name__ == "Dropdown"
                    and x.layout.display != "none" and x.value == values[name]}
        sliders |= dict.fromkeys(values.get("rungs", ()), True)
        return [*(drawn if isinstance(drawn, list) else [drawn]), f"drawn for {sliders} {overlaps}"]

    panel.draw = slowly
    return panel
"""
pytestmark = pytest.mark.slow
VIEWS = [
    'views.ladder(["cpu.axpy", "cpu.simd"], 64, 64, 64, menu=[])',
    'views.stepper("cpu.blocked")',
    'views.compare("cpu.naive", "cpu.axpy")',
    "views.layout()",
    "views.reshapes()",
    'views.tuner("cpu.blocked", 128, budget=3)',
    'views.explore(lambda n: views.heat_map(lk.trace("cpu.naive", n, n, n)), n=range(1, 17))',
]


def shown_by_the_controls(view):
    sliders = [x for x in view.locator(".widget-slider").all() if x.is_visible()]
    texts = (
        (x.locator(part).inner_text() for part in ("label", ".widget-readout")) for x in sliders
    )
    shown = {name: float(value) for name, value in texts}
    for menu in view.locator(".widget-dropdown:visible").all():
        index = menu.locator("select").evaluate("menu => menu.selectedIndex")
        shown[menu.locator("label").inner_text()] = index
    ticked = view.locator(".widget-checkbox:has(input:checked)").all_inner_texts()
    return shown | dict.fromkeys(map(str.strip, ticked), True)


def move_a_menu_or_a_checkbox(view, rng):
    found = view.locator(".widget-dropdown select:visible, .widget-checkbox input").all()
    for control in rng.sample(found, min(1, len(found))):
        control.evaluate(
            """(x, luck) => {
                if (x.type === "checkbox") return x.click();
                x.selectedIndex = Math.floor(luck * Math.min(x.length, 5));
                x.dispatchEvent(new Event("change", {bubbles: true}));
            }""",
            rng.random(),
        )


@pytest.mark.parametrize("code", VIEWS)
@pytest.mark.sampled(every=7)
def test_the_picture_matches_the_controls_after_a_storm(lab, code):
    storm(lab, code)


def storm(lab, code):
    _, view = lab.run(WITNESS, f"witnessed({code})")
    rng = random.Random(code)
    handles = view.locator(".noUi-handle").all()[:3]  # a menu may hide a later one
    for _ in range(2):  # a slider that died in the first storm would show in the second
        for _ in range(24):
            rng.choice(handles).press(rng.choice(["Home", "End", "ArrowLeft", "ArrowRight"]))
            if rng.random() < 0.4:
                move_a_menu_or_a_checkbox(view, rng)
            lab.page.wait_for_timeout(rng.choice([0, 0, 20, 120]))
        for handle in handles:
            handle.press("Home")
            handle.press("ArrowRight")
        rng.choice(handles).press("ArrowRight")
        lab.settle()
        lab.settle()
        said = re.search(r"drawn for (\{.*\}) (\[.*\])", view.inner_text())
        assert ast.literal_eval(said[1]) == shown_by_the_controls(view) and said[2] == "[]"
    assert not lab.problems()


def test_a_view_follows_its_sliders_after_its_script_was_slow_to_load(lab):
    (view,) = lab.run('views.stepper("cpu.naive", 2, 2, 2)')
    # anywidget allows two seconds for loading. With no time at all, every browser is too slow.
    at_once = "({ addEventListener: (_, abort) => abort() })"
    lab.page.evaluate(f"() => {{ AbortSignal.timeout = () => {at_once} }}")
    lab.run_all()
    assert any("anywidget" in error for error in lab.errors)
    before = view.locator(".position").inner_text()
    lab.slide(view, "K", "End")
    expect(view.locator(".position")).not_to_have_text(before, timeout=20_000)


@pytest.mark.exhaustive
def test_in_a_jupyterlab_that_we_did_not_start_with_no_subshells(tmp_path):
    need(CHROMIUM, "Chromium or Chrome")
    with ThreadPoolExecutor(1) as thread:  # Playwright allows one browser to a thread

        def try_it():
            with jupyterlab(tmp_path, plain=True) as lab:
                storm(lab, VIEWS[0])
                lab.command("docmanager:save")
                assert "widget-view" not in (lab.folder / lab.name).read_text("utf-8")

        thread.submit(try_it).result()


@pytest.mark.exhaustive
def test_a_measurement_can_be_cancelled(lab):
    (view,) = lab.run(
        'views.explore(lambda n: lk.benchmark("cpu.axpy", [96] * n, budget=n), n=[1, 5000])'
    )
    view.locator(".noUi-handle").press("End")
    expect(view.locator(".labkit-working")).to_contain_text("Timing")
    view.get_by_role("button", name="Cancel").click()
    expect(view).to_contain_text("Cancelled")
    lab.slide(view, "N", "Home")
    expect(view).to_contain_text("GFLOP/s")


def test_the_stop_button_reaches_a_slider_and_its_traceback_is_short(lab):
    (view,) = lab.run(
        'views.explore(lambda n: lk.benchmark("cpu.axpy", [96] * n, budget=n), n=[1, 5000])'
    )
    view.locator(".noUi-handle").press("End")
    expect(view.locator(".labkit-working")).to_contain_text("Timing")
    lab.command("notebook:interrupt-kernel")
    expect(view).to_contain_text("Cancelled", timeout=20_000)

    (stopped,) = lab.run(
        "import _thread, threading\nthreading.Timer(3, _thread.interrupt_main).start()\n"
        'lk.benchmark("cpu.axpy", [96] * 5000, budget=5000)'
    )
    assert "KeyboardInterrupt" in (said := stopped.inner_text()) and said.count("\n") < 15


def test_running_a_cell_again_leaves_no_widgets_or_progress_bars(lab):
    *_, timed, count = lab.run(
        "views.stepper()",
        'views.stepper(lk.trace("cpu.naive", 4, 4, 4))',
        "import time\nfrom labkit.bench.progress import progress_bar\n"
        'with progress_bar("Waiting", 30) as bar:\n'
        "    for _ in range(30): time.sleep(0.1), bar.update()",
        "import gc, ipywidgets\n"
        "sum(ipywidgets.Widget in type(x).__mro__ and bool(x.comm) for x in gc.get_objects())",
    )
    first = count.locator(".jp-OutputArea-output").inner_text()
    assert int(first) > 0
    lab.run_all()
    lab.run_all()
    assert count.locator(".jp-OutputArea-output").inner_text() == first
    assert not timed.inner_text().strip() and not timed.locator(".jupyter-widgets").count()
    assert not lab.problems()
