"""A vector add, a reduction and a softmax are checked, traced, timed, tuned and marked."""

import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import labkit as lk
from labkit import views
from labkit.bench.results import Results
from labkit.classroom import assignment

slow = pytest.mark.slow
ADD = """__global__ void add(const float *a, const float *b, float *c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}"""
TOTAL = """__global__ void total(const float *x, float *sum, int n) {
    float own = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        own += x[i];
    for (int by = 16; by > 0; by /= 2)
        own += __shfl_down_sync(~0u, own, by);
    if (threadIdx.x % 32 == 0) atomicAdd(sum, own);
}
void run(float *x, float *sum, int n) { total<<<min(4, (n + 63) / 64), 64>>>(x, sum, n); }"""
SOFTMAX = """#define ROWS 4
kernel void softmax(global const float *x, global float *y, int rows, int cols) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float largest = -INFINITY, sum = 0;
    for (int j = 0; j < cols; j++) largest = fmax(largest, x[row * cols + j]);
    for (int j = 0; j < cols; j++) sum += exp(x[row * cols + j] - largest);
    for (int j = 0; j < cols; j++)
        y[row * cols + j] = exp(x[row * cols + j] - largest) / sum;
}"""


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


SPECS = {
    ADD: lk.Spec(np.add, lambda m, n, k: [(n,), (n,)]),
    TOTAL: lk.Spec(np.sum, lambda m, n, k: [(n,)]),
    SOFTMAX: lk.Spec(softmax, lambda m, n, k: [(m, n)]),
}
NAMES = ("add", "total", "softmax")


def load(text, old="", new=""):
    assert old in text
    if text is SOFTMAX:
        return lk.from_opencl(text.replace(old, new), local=lambda ROWS: ROWS, grid=lambda m, n: m)
    return lk.from_cuda(text.replace(old, new), accumulate=text is TOTAL)


@pytest.mark.slow
@pytest.mark.parametrize("text", SPECS, ids=NAMES)
def test_passes_far_along_its_axis(text):
    report = lk.check(load(text), SPECS[text]).require()
    assert "65,539" in report.message and not report.doubt
    trace = lk.trace(load(text), 3, 70, spec=SPECS[text])
    inputs = [x.initial.reshape(x.shape) for x in trace.arrays[: 1 + (text is ADD)]]
    np.testing.assert_allclose(trace.result, SPECS[text].reference(*inputs), 1e-5)


@slow
@pytest.mark.parametrize(
    "text, old, new, blamed",
    [
        (ADD, "i < n", "i <= n", "i <= n"),
        (ADD, "int i", "short i", "short i"),
        (TOTAL, "i += gridDim.x * blockDim.x", "i += blockDim.x", "for (int i"),
        (TOTAL, "atomicAdd(sum, own)", "*sum += own", "*sum"),
        (TOTAL, "by = 16", "by = 8", "__shfl"),
        (TOTAL, "own += x[i]", "own = x[i]", "own = x"),
        (SOFTMAX, "sum += exp(x[row * cols + j]", "sum += exp(x[j]", "x[j]"),
    ],
    ids=range(7),
)
def test_a_slip_is_blamed(text, old, new, blamed):
    report = lk.check(load(text, old, new), SPECS[text])
    assert not report.ok and blamed in report.code, str(report)


def test_a_python_reduction_returns_one_value():
    assert lk.check(lambda x: sum(x), SPECS[TOTAL]).ok
    assert lk.check(lambda x: sum(x[1:]), SPECS[TOTAL]).problem == "wrong_value"


@slow
@pytest.mark.parametrize(
    "text, moved", [(ADD, 12 * 100), (TOTAL, 404), (SOFTMAX, 8 * 100 * 100)], ids=NAMES
)
def test_is_timed_in_bytes(text, moved, device, tmp_path):
    results = lk.benchmark([kernel := load(text), "cpu.naive"], 100, spec=SPECS[text], budget=0.3)
    timing = results.find(kernel.name)
    assert timing.rate == pytest.approx(moved / timing.seconds / 1e9) and timing.gflops is None
    assert results.find("numpy").seconds and not results.find("cpu.naive").seconds
    results.save(tmp_path / "saved.json")
    assert lk.load_results(tmp_path / "saved.json").timings == results.timings
    assert "GB/s" in str(results) and "GB/s" in views.chart(results).axes[0].get_xlabel()


@slow
def test_a_wrong_result_is_not_timed():
    def halved(a, b, c):
        c[:] = a + b / 2

    assert not lk.benchmark(halved, 64, spec=SPECS[ADD], budget=0.2).find("halved").seconds


@slow
def test_tuning_and_speed_marks(device, monkeypatch):
    monkeypatch.setattr(Results, "busy", 0)  # other tests run at the same time
    kernel, spec = load(SOFTMAX), SPECS[SOFTMAX]
    search = lk.tune(kernel, 64, spec=spec, budget=100)  # it ends as soon as all are timed
    assert all(rate > 0 for rate in search.cells.values())
    assert "GB/s" in str(replace(search, warning=""))
    assert views.landscape(search)
    assert 0 < assignment.speed_marks(kernel, {"numpy": 1, load(SOFTMAX): 2}, 64, spec) <= 3


@slow
def test_a_folder_is_marked_by_the_instructors_spec(open_folder):
    spec = "import labkit as lk\nspec = lk.Spec(lambda a, b: a + b, lambda m, n, k: [(n,), (n,)])\n"
    files = {"add.py": spec, "right.cu": ADD, "wrong.cu": ADD.replace("+ b", "- b")}
    for name, text in files.items():
        (open_folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    command = "-m labkit check right.cu wrong.cu --spec add.py --sizes 300 --csv marks.csv"
    subprocess.run([sys.executable, *command.split()], cwd=open_folder)
    with open(open_folder / "marks.csv", encoding="utf-8-sig") as file:
        assert [(x["ok"], x["line"]) for x in csv.DictReader(file)] == [
            ("True", ""),
            ("False", "3"),
        ]
