"""The stepper as a debugger, in saved pages. NumPy is the reference."""

import json
import re

import pytest
from playwright.sync_api import expect
from styles import load

import labkit as lk
from labkit import views

#: What the arithmetic under the present line shows: each value, with the lines below it.
VALUES = """() => [...document.querySelectorAll(".arithmetic .value")]
    .map((value) => [...value.children].map((x) => x.textContent))"""
IN_C = """
#define AT(x, i, j, n) x[(i) * (n) + (j)]
void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    for (int i = 0; i < M; i++)
        for (int j = 0; j < N; j++) {
            float sum = 0;
            int k = 0;
            while (k < K) { float é = AT(A, i, k, K); sum += é * AT(B, k, j, N); k++; }
            AT(C, i, j, N) = sum;
        }
}"""


def with_slices(a, b, c):
    for i in range(len(c)):
        c[i] = 0
        for k in range(len(b)):
            c[i] += a[i, k] * b[k]


def click_cell(page, name, row, col):
    canvas = page.locator(".matrices")
    grid = json.loads(canvas.get_attribute("data-grids"))[name]
    x, y = grid["x"] + (col + 0.5) * grid["w"], grid["y"] + (row + 0.5) * grid["h"]
    canvas.click(position={"x": x, "y": y})


def click_line(page, text):
    page.locator(".line", has_text=text).click()


def counters(page):
    return re.findall(r"(\w+) = (\d+)", page.locator(".counters").text_content())


KERNELS = {
    "cpu.naive": lambda: "cpu.naive",
    "cpu.panels": lambda: "cpu.panels",
    "slices": lambda: with_slices,
    "cl.transposed": lambda: "cl.transposed",
    "cl.register": lambda: "cl.register",
    "cl.pipelined": lambda: "cl.pipelined",
    "cuda": lambda: load("helpers.cu"),
    "c": lambda: lk.from_c(IN_C),
}


@pytest.mark.parametrize("name", KERNELS)
def test_an_element_of_c_has_the_terms_of_its_sum(name, offline):
    trace = lk.trace(KERNELS[name](), 5, 6, 7)
    a, b, page = trace.operand("A"), trace.operand("B"), offline(views.stepper(trace))
    page.locator(".labkit").press("End")
    click_cell(page, trace.arrays[trace.ids("C")[0]].label, 3, 4)
    page.locator(".labkit").press("End")
    terms = [
        x.upper().replace("D_", "").split("\n")
        for x in page.locator(".terms button").all_inner_texts()
    ]
    assert terms == [[f"{a[3, k]:g} × {b[k, 4]:g}", f"A[3, {k}] B[{k}, 4]"] for k in range(7)]

    page.locator(".terms button").nth(2).click()
    expect(page.locator(".said")).to_contain_text("3 of 7 terms")
    shown = str(page.evaluate(VALUES)).upper()
    assert "A[3, 2]" in shown and re.search(r"B\[2, (4|\d:\d)\]", shown)


def test_counters_variables_and_arithmetic_in_a_register_tile(offline):
    trace = lk.trace("cl.register", 8, 8, 8, tile=8, per_item=2, depth=4)
    a, b, page = trace.operand("A"), trace.operand("B"), offline(views.stepper(trace))
    click_cell(page, "C", 5, 2)
    expect(page.locator(".counters")).to_contain_text("work-item (1, 2)")
    rounds = [(k0, k, i, j) for k0 in (0, 4) for k in range(4) for i in (0, 1) for j in (0, 1)]
    for k0, k, i, j in rounds:
        click_line(page, "totals[i][j] +=")
        assert counters(page) == [("k0", f"{k0}"), ("k", f"{k}"), ("i", f"{i}"), ("j", f"{j}")]
        row, col, at = 4 + i, 2 + j, k0 + k
        before, after = (f"{a[row, :end] @ b[:end, col]:g}" for end in (at, at + 1))
        assert page.evaluate(VALUES) == [
            [before, f"totals[{i}][{j}]"],
            [f"{a[row, at]:g}", f"a[{i}]", f"from A[{row}, {at}]"],
            [f"{b[at, col]:g}", f"b[{j}]", f"from B[{at}, {col}]"],
            [after, f"totals[{i}][{j}]"],
        ]
        marked = page.locator(".variable", has_text="totals").locator("mark")
        assert marked.all_inner_texts() == [after]


def test_counters_of_a_while_loop_and_of_callers(offline):
    page = offline(views.stepper(lk.trace(lk.from_c(IN_C), 2, 2, 2)))
    page.locator(".labkit").press("End")
    page.locator(".labkit").press("ArrowLeft")
    assert counters(page) == [("i", "1"), ("j", "1"), ("k", "1")]
    assert [x[1] for x in page.evaluate(VALUES)] == ["sum", "é", "AT(B, 1, 1, 2)", "sum"]

    page = offline(views.stepper(lk.trace("cpu.panels", 6, 4, 2)))
    click_line(page, "total5 +=")
    assert [name for name, _ in counters(page)] == ["i", "k", "j", "row", "col", "k"]


def test_an_argument_is_not_shown_as_the_result_of_its_statement(offline):
    trace = lk.trace("cpu.naive", 2, 2, 2, semiring="min_plus")
    page = offline(views.stepper(trace, step=1))
    assert page.evaluate(VALUES) == [[f"{trace.operand('B')[0, 0]:g}", "B[0, 0]"]]


def test_a_tiles_cell_leads_to_the_step_that_wrote_it(offline):
    page = offline(views.stepper(lk.trace("cl.tiled", 4, 4, 8, tile=4)))
    page.locator(".labkit").press("End")
    click_cell(page, "b_tile", 1, 2)
    expect(page.locator(".said")).to_contain_text("B[5, 2]")
    page.get_by_title("Go to the step that wrote it").click()
    expect(page.locator(".lit")).to_contain_text("b_tile[tile_row][tile_col] =")
    assert counters(page) == [("k0", "4")]


def test_all_of_it_by_keys(offline):
    page = offline(views.stepper(lk.trace("cl.tiled", 4, 4, 4, tile=4)))
    keys = page.keyboard
    page.get_by_role("listbox").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter", "l", "l"):
        keys.press(key)
    expect(page.get_by_role("option", selected=True).last).to_contain_text("total +=")
    assert counters(page) == [("k0", "0"), ("k", "1")]

    for key in ("Tab", "Tab", "PageUp", "ArrowDown", "ArrowRight", "ArrowRight"):
        keys.press(key)
    expect(page.locator(".address")).to_contain_text("C[1, 2] is element 6")
    keys.press("Enter")
    expect(page.locator(".counters")).to_contain_text("work-item (2, 1)")
    keys.press("Escape")
    expect(page.get_by_title("Follow")).to_have_value("")
    unnamed = (
        "button:not([aria-label], [title]), canvas:not([aria-label]), select:not([aria-label])"
    )
    assert not page.locator(unnamed).count()


def test_the_matrices_stand_as_in_a_textbook(offline):
    page = offline(views.stepper(lk.trace("cl.tiled", 5, 6, 7)))
    grids = json.loads(page.locator(".matrices").get_attribute("data-grids"))
    a, b, c = (grids.pop(name) for name in "ABC")
    assert a["y"] == c["y"] and a["x"] < c["x"] and b["x"] == c["x"] and b["y"] < c["y"]


def test_a_tile_of_128_has_its_shape_and_legible_numbers(offline):
    page = offline(views.stepper(load("vectors.cu"), kernels=[]))
    click_line(page, "+= column[i] * row[j]")
    canvas = page.locator(".matrices")
    grids = json.loads(canvas.get_attribute("data-grids"))
    assert (grids["b_tile"]["rows"], grids["b_tile"]["cols"]) == (8, 128)
    assert max(font for *_, font in json.loads(canvas.get_attribute("data-lit"))) >= 10


def test_a_kernel_that_does_not_repeat_itself_shows_no_false_history():
    def drifting(a, b, c):
        import random

        c[0, 0] = a[0, 0] * random.random()

    assert not len(views.stepper(lk.trace(drifting, 1, 1, 1)).drawing.steps.flow.nodes)


def test_every_launch_has_its_variables():
    trace = lk.trace("cl.transposed", 4, 4, 4)
    assert trace.watched == len(trace) and "total" in trace.variables(-1)


def compared(*args, **options):
    panel = views.compare(*args, **options)
    assert not panel.error
    return panel.stage.children[0].drawing.counts, [panel.controls[x].value for x in "mnk"]


def test_a_register_tile_is_better_than_a_plain_one_and_worse_in_nothing():
    counts, _ = compared("cl.tiled", "cl.register")
    assert all(register <= plain for plain, register in counts.values())
    assert counts["local reads"][0] == 2 * counts["local reads"][1]


@pytest.mark.slow
def test_a_copy_of_a_rung_has_its_counts_whatever_it_calls_its_tile():
    source = re.sub(r"#define TILE \d+", "#define TILE 16", views.source("cl.tiled").text)
    counts, size = compared(lk.from_opencl(source.replace("TILE", "TS")), "cl.tiled")
    assert size == [16, 16, 16] and all(mine == rung for mine, rung in counts.values())


@pytest.mark.slow
def test_a_comparison_has_whole_tiles_of_both_and_keeps_what_was_given():
    assert compared("cpu.simd", "cpu.blocked")[1] == [12, 8, 8]
    assert compared("cpu.unrolled", "cpu.threaded")[1] == [8, 8, 8]
    counts, size = compared("cl.tiled", ("cl.tiled", {"tile": 2}), 4, 4, 4)
    assert counts["global reads"] == [32, 64] and size == [4, 4, 4]


def test_the_trace_of_a_kernel_over_its_budget_has_the_history_of_its_values(offline):
    budget = lk.Budget(size=(2, 3, 4), writes_per_output=1)
    report = lk.check(with_slices, sizes=[(2, 3, 4)], budget=budget)
    assert report.problem == "budget"
    page = offline(views.stepper(report.trace))
    click_cell(page, "c", 1, 2)
    page.locator(".labkit").press("End")
    expect(page.locator(".terms button")).to_have_count(4)
