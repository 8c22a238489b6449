"""Each widget, driven in real JupyterLab."""

import json
import re

import broken
from playwright.sync_api import expect


def point_at(view, x, y):
    view.locator("canvas").first.hover(position={"x": x, "y": y})


def test_the_stepper(lab):
    (view,) = lab.run('views.stepper("cpu.naive", 2, 3, 4)')
    sentence, position = view.locator(".sentence"), view.locator(".position")
    expect(sentence).to_have_text(
        "The kernel reads A[0, 0] = 8: a miss, so its whole line is fetched."
    )
    expect(view.locator(".lit")).to_contain_text("total += a[i, k] * b[k, j]")

    view.get_by_title("Step forward").click()
    expect(sentence).to_contain_text("reads B[0, 0] = 5")
    view.locator(".labkit-stepper").press("ArrowRight")
    expect(sentence).to_contain_text("A[0, 1] = 6: a hit")
    expect(view.locator(".variables")).to_contain_text("total = 40")
    view.locator(".labkit-stepper").press("n")
    expect(sentence).to_contain_text("writes C[0, 0]")
    view.get_by_title("Step back").click()
    expect(position).to_have_text("8 / 54")
    view.get_by_title("Step", exact=True).fill("53")
    expect(view.locator(".totals")).to_contain_text("48 reads and 6 writes, 50 hits and 4 misses")

    view.get_by_title("Speed").select_option("1")
    view.get_by_title("Play or pause").click()
    expect(position).to_have_text(re.compile(r"^[2-9] / 54"))
    view.get_by_title("Play or pause").click()
    expect(view.get_by_title("Play or pause")).to_have_text("Play")
    a = json.loads(view.locator(".matrices").get_attribute("data-grids"))["A"]
    point_at(view, a["x"] + 2.5 * a["w"], a["y"] + 1.5 * a["h"])
    expect(view.locator(".address")).to_contain_text("element 6 in memory, at byte 24, in line 0.")

    lab.slide(view, "K", "Home")
    expect(position).to_have_text("1 / 18")
    lab.choose(view, "kernel", "cpu.threaded")
    expect(view.locator(".counters")).to_contain_text("thread 0")
    expect(view.get_by_title("Speed")).to_have_value("1")
    lab.choose(view, "kernel", "cpu.unrolled")  # which does not take this shape
    expect(view.locator(".labkit-error")).to_contain_text("M = N from 1 to 5")
    lab.slide(view, "M", "ArrowRight")
    expect(view.locator(".lit")).to_contain_text("a0 = a[0, k]")
    assert not lab.problems()


def test_warps_items_and_barriers(lab, device):
    tiled, pair = lab.run(
        'views.stepper("cl.tiled", 7, 9, 5)', 'views.compare("cl.naive", "cl.coalesced", 8, 8, 8)'
    )
    sentence = tiled.locator(".sentence")
    expect(sentence).to_contain_text("Warp 0 of group (0, 0) reads 16 elements at once")
    expect(sentence).to_contain_text("3 sectors")
    tiled.get_by_title("Past the next barrier").click()
    expect(sentence).to_contain_text(re.compile("past a barrier.*a_tile.*no bank conflict"))
    tiled.get_by_title("Follow").select_option(label="Work-item (1, 2) of group (0, 0)")
    tiled.get_by_title("To the start").click()
    expect(sentence).to_contain_text("Work-item (1, 2) of group (0, 0) reads A[2, 1]")
    lab.slide(tiled, "tile", "Home")
    expect(sentence).to_contain_text("reads 4 elements")
    lab.choose(tiled, "kernel", "cl.register")
    lab.choose(tiled, "kernel", "cl.tiled")
    expect(sentence).to_contain_text("reads 16 elements")  # with its own tile again

    expect(pair.locator("tr").nth(1).locator("td")).to_contain_text(["1,024", "576", "64"])
    expect(pair.locator(".sentence")).to_contain_text(["8 sectors", "1 sector"])
    pair.get_by_text("The difference between").click()
    expect(pair.get_by_text("+    int col = get_global_id(0);")).to_be_visible()
    assert not lab.problems()


def test_layouts(lab):
    memory, given, moved, leftover = lab.run(
        "views.layout()",
        "views.layout(np.zeros((4, 6))[::-1, ::2])",
        'views.reshapes("interleave_4x4", 5, 2)',
        'views.reshapes("leftover", columns=37, dtype="uint8")',
    )
    for view, says in (
        (memory, "1 × 20 + 1 × 4 = 24"),
        (given, "1 × -48 + 1 × 16 = -32"),
        (moved, "= [0, 5]"),
    ):
        point_at(view, 44 + 45, 22 + 45)
        lab.page.mouse.down(), lab.page.mouse.up(), lab.page.mouse.move(0, 0)
        expect(view.locator(".sentence")).to_contain_text(says)
    lab.choose(memory, "order", "column-major")
    lab.slide(memory, "gap", "End")
    expect(memory.locator(".legend")).to_contain_text("column-major with a leading dimension of 8")
    expect(moved.locator(".legend")).to_contain_text("padding: 6 of 16")
    lab.choose(moved, "kind", "A panels")
    expect(moved.locator(".legend")).to_contain_text("padding: 2 of 12")
    point_at(leftover, 50, 30)
    expect(leftover.locator(".sentence")).to_contain_text("stores only the first 5")
    assert not lab.problems()


def test_a_cells_kernel_is_checked_and_its_text_stays_text(lab, device):
    source = """%%opencl mine local=(2, 2)
kernel void mine(int M, int N, int K, global const float *A, global const float *B, global float *C)
{ // <img src=x onerror="document.title='run'">
    C[get_global_id(0)] = 1;
}"""
    _, report, listing, _, typo = lab.run(
        source,
        "lk.check(mine)",
        "views.source(mine)",
        source.replace("= 1", "= one"),
        "lk.check(mine)",
    )
    expect(report).to_contain_text("goes out of bounds with M, N, K = 1, 1, 1.")
    expect(report.locator(".sentence")).to_contain_text("writes C[1], which is out of bounds")
    expect(report.locator(".lit")).to_have_attribute("data-line", "4")
    for view in (report, listing):
        expect(view).to_contain_text("<img src=x")
    expect(lab.page.locator("img[src=x]")).to_have_count(0)
    expect(typo).to_contain_text("line 4: use of undeclared identifier 'one'")


def test_a_report_marks_its_line_or_says_why_there_is_no_stepper(lab, device):
    early = broken.OPENCL["early_return"]
    large = broken.OPENCL["no_second_barrier"].kernel.source.replace("T 4", "T 32")
    barrier, too_large = lab.run(
        f"lk.check(lk.from_opencl({early.kernel.source!r}, local=(4, 4)))",
        f"r = lk.check(lk.from_opencl({large!r}, local=(32, 32))); r.step = 10**5; r",
    )
    expect(barrier.locator(".lit.blamed")).to_contain_text("barrier(")
    expect(too_large).to_contain_text("There is no stepper")


def test_the_first_lesson_opens_and_a_slider_changes_its_plot(lab):
    page = lab.open()
    expect(page).to_have_title(re.compile("00_start"))
    lab.run_all()
    panel = page.locator(".labkit-panel", has_text="cl.pipelined")
    before = panel.locator("img").get_attribute("src")
    lab.slide(panel, "M", "Home")
    expect(panel.locator("img")).not_to_have_attribute("src", before)
    assert not lab.problems()
