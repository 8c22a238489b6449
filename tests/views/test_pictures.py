import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support import RUNGS, SPLITTING, plan_of, usable

import labkit as lk
from labkit import views
from labkit.bench.results import Case
from labkit.bench.tuning import Landscape
from labkit.views.panel import wait_for_redraws
from labkit.views.playback import can_play


def bars(figure):
    ax = figure.axes[0]
    labels = [label.get_text() for label in ax.get_yticklabels()]
    return {labels[round(bar.get_center()[1])]: bar.get_x() + bar.get_width() for bar in ax.patches}


def test_bars_show_the_measured_rates():
    results = lk.benchmark(["cpu.axpy", "cpu.unrolled"], 16, budget=0.2)
    assert bars(views.chart(results)) == pytest.approx(
        {x: results.find(x).gflops for x in ("cpu.axpy", "numpy")}
    )


def test_a_recording_is_marked_and_its_caveat_is_shown():
    results = lk.recording("h100").select("cl.tensor", "cublas", "cublas.tf32", group="ladder")
    figure = views.chart(results)
    assert "RECORDED" in figure.axes[0].get_title("left")
    assert results.caveat and results.caveat in " ".join(figure.get_supxlabel().split())


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    "name, kernels, where",
    [
        ("h100", ["cl.tiled", "cublas"], "NVIDIA H100"),
        ("h100", ["cublas"], "NVIDIA H100"),
        ("h100", ["cl.tiled", "numpy"], "NVIDIA H100 and Intel Xeon"),
        ("h100", ["numpy"], "Intel Xeon"),
        ("pocl", ["cl.tiled", "numpy"], "AMD EPYC, with PoCL"),
    ],
)
def test_a_title_names_the_processors_that_ran(name, kernels, where, recorded):
    results = replace(lk.recording(name).select(*kernels, n=512), recorded=recorded)
    assert f" on {where}\n" in views.chart(results).axes[0].get_title("left")


@pytest.mark.parametrize("panels", [1, 2])
def test_a_bar_that_is_mostly_the_cost_of_its_call_says_so(panels):
    results = lk.recording("h100").select("cl.tiled", "numpy", n=256)
    for ax in views.chart(*[results] * panels).axes:
        assert f"{results.find('cl.tiled').gflops:,.0f}" in ax.texts[0].get_text()


def test_a_recorded_line_that_ends_early_says_why():
    (ax,) = views.chart(lk.recording("xeon").select("python.naive", "numpy")).axes
    assert ["slow" in x.get_label() for x in ax.lines] == [True, False]


def test_a_rooflines_title_is_whole():
    title = views.roofline(lk.recording("skylake")).axes[0].get_title("left")
    assert all(fact in title for fact in ("RECORDED", "Intel Xeon", "1 thread"))


def test_colour_tells_the_kind_of_kernel_and_yours_stands_out():
    def mine(a, b, c):
        c[:] = a @ b

    results = lk.benchmark(["cpu.axpy", mine, "cpu.int8"], 48, budget=0.3)
    (ax,) = views.chart(results).axes
    drawn = dict(zip(results.kernels, (x.get_facecolor() for x in ax.patches), strict=True))
    assert drawn["cpu.axpy"] == drawn["cpu.int8"] and len({x[:3] for x in drawn.values()}) == 3
    assert [name for name, colour in drawn.items() if colour[3] == 1] == ["mine"]
    assert ["int8" in x.get_text() for x in ax.texts] == [x == "cpu.int8" for x in drawn]
    assert results.find("cpu.int8").error == 0


def test_a_plot_in_a_notebook_reads_on_white_and_on_black():
    figure, ax = views.subplots()
    ax.plot([1, 2], color="black")
    png = base64.b64decode(figure._repr_mimebundle_()[0]["image/png"])
    pixels = np.array(Image.open(io.BytesIO(png)).convert("RGBA"))
    ink = pixels[pixels[..., 3] > 200][:, :3]
    assert pixels[0, 0, 3] == 0 and len(ink) and ink.min() > 90 and ink.max() < 150


def test_the_tuners_frame_is_round_the_winner_of_the_second_timing():
    cells, case = {(4,): 9.0, (8,): 7.0}, Case(64, 64, 64)
    for best, framed in (({"tile": 8}, [1]), ({}, [])):
        found = Landscape("cl.tiled", "a GPU", case, {"tile": (4, 8)}, cells, best, 8, 5)
        assert [x.get_center()[0] for x in views.landscape(found).axes[0].patches] == framed


def test_access_plots_show_the_traces_counts():
    t = lk.trace("cpu.naive", 4, 4, 4)
    titles = [ax.get_title().split()[:2] for ax in views.heat_map(t).axes]
    assert titles == [["A", "64"], ["B", "64"], ["C", "16"]]
    assert sum(len(dots.get_offsets()) for dots in views.address_plot(t).axes[0].collections) == 144
    (line,) = views.misses_by_cache(["cpu.naive"], 4, sizes=[256]).axes[0].lines
    assert list(line.get_ydata()) == [3]


@pytest.mark.parametrize(
    "make", [views.stepper, views.layout, views.reshapes, lambda: views.layout(np.eye(3))]
)
def test_a_widget_carries_a_picture(make):
    data, _ = make()._repr_mimebundle_()
    assert base64.b64decode(data["image/png"]).startswith(b"\x89PNG")
    assert "application/vnd.jupyter.widget-view+json" in data


def test_a_picture_of_several_launches(device):
    figure = views.stepper(lk.trace("cl.pipelined", 16, 16, 16)).still()
    assert [ax.get_title() for ax in figure.axes[1:]] == ["A", "B", "C", "a_tiles", "b_tiles"]


def test_an_error_is_shown_as_text_and_the_view_lives_on():
    view = views.explore(lambda x: {1: "<b>fine</b>"}[x], x=[1, 2])
    view.controls["x"].value = 2
    wait_for_redraws()
    assert "KeyError" in view.status.value and not view.stage.children
    view.controls["x"].value = 1
    wait_for_redraws()
    assert not view.error and "&lt;b&gt;fine" in view.stage.children[0].value


@pytest.mark.parametrize(
    "rung", [rung for rung in RUNGS if rung not in (*SPLITTING, "cpu.unrolled")]
)
def test_the_steppers_largest_size_fits_every_rung(rung):
    usable(rung)
    trace = lk.trace(rung, 16, 16, 16)
    assert can_play(trace) and trace.watched == len(trace)


def test_a_function_is_cut_from_the_real_source():
    for rung, name in (
        ("cl.transposed", "transpose"),
        ("cl.tensor", "mma"),
        ("cpu.packed", "pack"),
    ):
        text = views.source(rung, name).text
        assert f" {name}(" in text and "matmul" not in text
        assert set(text.splitlines()) <= set(views.source(rung).text.splitlines())
    with pytest.raises(ValueError, match="by_axpy"):
        views.source("cpu.axpy", "saxpy")


@pytest.mark.parametrize(
    "head",
    [
        "kernel void matmul(int M,\n    global float *C) {",
        "__kernel\nvoid matmul(int M, __global float *C)\n  {",
        "kernel __attribute__((reqd_work_group_size(1, 1, 1))) void matmul(global int *C) {",
    ],
)
def test_a_function_is_found_wherever_its_braces_are(head):
    function = f"// what it does\n{head}\n  if (1) {{\n}}\n  C[0] = TWO; /* }} */ }}"
    needed = "#define ONE 1\n#define TWO (2 * ONE)\n"
    text = f"{needed}#define UNUSED\nint other() {{ return 1; }}\n\n{function}"
    listing = views.source(lk.from_opencl(text, local=1), "matmul")
    assert listing.text == f"{needed}\n{function}"


def test_a_listing_has_the_values_that_run(device):
    x = np.ones((512, 512), "f4")
    width = plan_of(x, x, "cpu.simd").settings["width"]
    assert f"WIDTH = {width} " in views.source("cpu.simd", "micro_kernel").text
    tile = plan_of(x, x, "cl.tiled").settings["tile"]
    assert f"#define TILE {tile}\n" in views.source("cl.tiled").text


@pytest.mark.parametrize("name", ["cl.tiled", "cl.reshaped", "cl.private", "cl.pipelined"])
def test_a_listing_compiles_as_it_stands(name, device):
    import pyopencl as cl

    functions = ("store_row", "matmul") if name == "cl.reshaped" else ()  # it has a second file
    context = cl.Context([device])
    program = cl.Program(context, views.source(name, *functions).text).build(["-w"])
    assert "matmul" in program.kernel_names


def test_the_layout_of_a_slice_starts_where_the_slice_does():
    scene = views.layout(np.zeros((4, 5), "f4")[1:, 1:]).feed.scene
    assert [cell for _, cell in scene["links"][:5]] == [6, 7, 8, 9, 11]
    assert "byte 24" in scene["legend"]


def test_no_variable_is_shown_from_the_element_before():
    def kernel(a, b, c):
        done = 0
        for i in range(len(c)):
            if i == 0:
                first = 1.0  # noqa: F841
            term = a[i, 0] * b[0, 0]
            c[i, 0] = term
            done += i + 1

    shown = lk.trace(kernel, 2, 1, 1).variables
    assert shown(3) == {"done": 1, "i": 1} and set(shown(5)) == {"done", "i", "term"}


def test_a_sum_that_starts_again_is_shown_so(device):
    source = """
    kernel void f(int M, int N, int K, global float *A, global float *B, global float *C) {
        for (int i = 0; i < M; i++) {
            float sum = 0;
            for (int k = 0; k < K; k++) sum += A[i * K + k] * B[k];
            C[i] = sum;
        }
    }"""
    shown = lk.trace(lk.from_opencl(source, local=1, grid=lambda m, n: (1,)), 2, 1, 1).variables
    assert shown(2)["sum"] > 0 and shown(3)["sum"] == 0


def test_a_listing_has_both_forms_of_a_function_under_an_if():
    text = views.source("cl.mma", "mma").text
    assert "vload_half" in text and "mma.sync" in text


@pytest.mark.parametrize("kind", ["interleave_4x4", "transpose_1xw", "A panels", "B panels"])
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_each_copy_of_a_ragged_matrix_can_be_shown(kind, dtype):
    assert not views.reshapes(kind, 7, 5, dtype).error
