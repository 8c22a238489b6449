"""A learner's kernel in the views."""

import pytest
from styles import load

import labkit as lk
from labkit import views

pytestmark = pytest.mark.usefixtures("device")
TRANSPOSE = """kernel void t(int M, int N, global const float *A, global float *B) {
    int j = get_global_id(0), i = get_global_id(1);
    if (i < M && j < N) B[j * M + i] = A[i * N + j];
}"""


@pytest.mark.slow
def test_the_charts_take_a_learners_kernel():
    kernel = load("walking.cu")
    roof = lk.roofline("opencl", 64, also=[kernel], budget=4)
    assert roof.points[-1].kernel == "walking.cu" and 3 < roof.points[-1].intensity <= 4
    timed, recorded = views.climb(kernel, n=64).axes
    for ax in (timed, recorded):
        assert {"walking.cu", "cl.tiled"} <= {x.get_text() for x in ax.get_yticklabels()}
    *timings, estimated = recorded.patches
    assert all(x.get_fill() for x in timings) and not estimated.get_fill()


@pytest.mark.slow
def test_the_stepper_keeps_to_the_sizes_that_a_kernel_takes():
    kernel = load("local_arguments.cl")
    for panel in (views.stepper(kernel), views.compare("cl.tiled", kernel)):
        assert not panel.error and "m" not in panel.controls
        assert panel.controls["n"].options[:3] == (8, 16, 24)


def test_the_stepper_takes_a_spec():
    def rowsums(a):
        return a.sum(axis=1)

    for kernel, spec in (
        (lk.from_opencl(TRANSPOSE, local=(2, 2)), "transpose"),
        (rowsums, lk.Spec(lambda a: a.sum(axis=1), lambda m, n, k: [(m, n)])),
    ):
        panel = views.stepper(kernel, 2, 3, spec=spec)
        assert not panel.error and set(panel.controls) == {"m", "n"}
        trace = panel.stage.children[0].drawing.trace
        assert trace.reads("A") == 6 and trace.result.shape in ((3, 2), (2,))


def test_a_comparison_with_a_spec_heads_its_estimates_with_their_unit():
    kernel = lk.from_opencl(TRANSPOSE, local=(2, 2))
    (canvas,) = views.compare(kernel, kernel, 4, 4, 4, spec="transpose").stage.children
    heading, rates = canvas.feed.scene["estimates"]
    assert "GB/s" in heading and len(rates) == 2


def test_a_comparison_keeps_the_options_of_a_trace_from_its_estimates():
    panel = views.compare("cl.naive", ("cl.tiled", {"order": "F"}), 4, 4, 4, device=0, threads=1)
    heading, rates = panel.stage.children[0].feed.scene["estimates"]
    assert "GFLOP/s" in heading and len(rates) == 2


def test_a_size_that_no_shape_uses_has_no_slider():
    def double(x):
        return 2 * x

    panel = views.stepper(double, spec=lk.Spec(double, lambda m, n, k: [(n,)]))
    assert not panel.error and set(panel.controls) == {"n"}


def test_the_source_of_a_cuda_kernel():
    assert views.source(load("helpers.cu"), "add").text.count("__device__ void") == 1


@pytest.mark.slow
def test_a_landscape_of_three_axes():
    found = lk.tune(
        "cpu.packed", 64, axes={"block_k": (64, 128), "block_n": (64,), "block_m": (96,)}
    )
    labels = views.landscape(found).axes[0].get_yticklabels()
    assert [x.get_text() for x in labels] == ["64, 64", "128, 64"]
