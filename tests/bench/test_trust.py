"""What a table or a chart says about how far its figures can be trusted."""

import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import nbformat
import numba
import psutil
import pytest

import labkit as lk
from labkit import views
from labkit.bench import load
from labkit.bench.results import Case, Results, Timing
from labkit.core import hardware

CASE = Case(8, 8, 8, threads=4)
NUMPY = Timing("numpy", CASE, 2e-6, 1e-6, 3e-6, error=1e-7, threads=4, one_thread=3e-6)
AXPY = Timing("cpu.axpy", CASE, 1e-6, 1e-6, 1e-6, error=1e-7, threads=1)
OPENCL = Timing("cl.naive", CASE, 5e-7, 4e-7, 6e-7, 1e-5, 1e-7, call=2e-4)


def drawn(*timings):
    figure = views.chart(Results(list(timings), {"cpu": "Some CPU, 4 cores"}))
    return figure, [text.get_text() for text in figure.axes[0].texts]


@pytest.mark.slow
def test_other_programs_are_noticed():
    spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    others = [
        subprocess.Popen(spin, stdout=subprocess.PIPE) for _ in [*hardware.usable_cores()] * 2
    ]
    try:
        for other in others:
            other.stdout.readline()
        found = lk.benchmark("cpu.axpy", 128, budget=1), lk.tune("cpu.packed", 256, budget=2)
        times = lk.time_calls({"nothing": int}, runs=1, threads=1)
    finally:
        for other in others:
            other.kill(), other.communicate()
    assert all(each.warning and each.warning in " ".join(repr(each).split()) for each in found)
    assert "busy" in repr(times) and found[0].fair_ratio(found[0].find("cpu.axpy")) is None
    assert "busy" in views.chart(found[0]).get_suptitle()
    assert "busy" in views.landscape(found[1]).get_suptitle()


@pytest.mark.parametrize(
    "threads, used, taken", [(4, 0.2, 0), (4, 1, 1), (1, 3, 0), (1, 3.8, 0.8), (64, 2, 2)]
)
def test_only_the_cores_that_are_needed_count(monkeypatch, threads, used, taken):
    def times(seconds):  # the last core is not ours, and is always busy
        return [SimpleNamespace(user=x * seconds) for x in (*[used / 4] * 4, 1)]

    readings, clock = iter([times(0), times(100)]), iter([0, 100, 100])
    monkeypatch.setattr(hardware, "usable_cores", lambda: {0, 1, 2, 3})
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: next(readings))
    monkeypatch.setattr(
        load, "time", SimpleNamespace(perf_counter=clock.__next__, process_time=int, sleep=int)
    )
    assert load.Load(threads).taken() == pytest.approx(taken, abs=0.01)


def test_no_ratio_is_shown_to_a_collapsed_baseline(tmp_path):
    figure, texts = drawn(AXPY, NUMPY)
    assert "2×" in texts[0] and "4 threads" in texts[1] and not figure.get_suptitle()

    collapsed = replace(NUMPY, seconds=7e-6)
    figure, texts = drawn(AXPY, collapsed)
    assert "×" not in texts[0] and "NumPy" in figure.get_suptitle()
    Results([AXPY, collapsed], {}).save(path := tmp_path / "results.json")
    loaded = lk.load_results(path)
    assert loaded.fair_ratio(AXPY) is None and "NumPy" in loaded.warning


def test_no_ratio_is_shown_on_a_busy_machine():
    timings = [replace(each, busy=1) for each in (AXPY, NUMPY)]
    figure, texts = drawn(*timings)
    assert not any("×" in text for text in texts) and "busy" in figure.get_suptitle()
    assert Results(timings, {}).fair_ratio(timings[0]) is None


@pytest.mark.parametrize("threads", [1, 3])
def test_a_thread_count_is_the_one_that_was_set(threads):
    results = lk.benchmark(["cpu.axpy", "cpu.packed"], 8, threads=threads, budget=0.1)
    assert [timing.threads for timing in results.timings] == [1, threads, threads]
    assert lk.benchmark([], 8, dtype="int32", threads=threads, budget=0.1).timings[0].threads == 1


def test_on_a_device_both_sides_are_given_out(device):
    results = lk.benchmark("cl.naive", 8, budget=0.1)
    assert all(timing.case.out for timing in results.timings) and "out=" in repr(results)


def test_any_call_can_be_timed(busy):
    made = []
    times = lk.time_calls({"a": lambda: made.append("a"), 2: lambda: made.append(2)}, runs=3)
    assert made == ["a"] * 3 + [2] * 3 and [len(x) for x in times.samples.values()] == [3, 3]
    assert times.medians[2] == sorted(times.samples[2])[1] and times.warning in repr(times) != ""
    with pytest.raises(TypeError, match="calls"):
        lk.time_calls({"a": 1})


def test_no_lesson_reads_a_clock_itself():
    for lesson in lk.course.find_lessons():
        code = "\n".join(x.source for x in nbformat.read(lesson, 4).cells if x.cell_type == "code")
        assert not re.search(r"timeit|perf_counter|%time|import time\b", code), lesson.name


def test_beside_the_cpu_a_device_is_drawn_in_whole_calls():
    figure, texts = drawn(OPENCL, NUMPY)
    device, numpy = (bar.get_x() + bar.get_width() for bar in figure.axes[0].patches)
    assert numpy / device == pytest.approx(100) and "2.05" in texts[0]
    beside_the_cpu = figure.axes[0].get_title("left")
    figure, texts = drawn(OPENCL)
    assert texts == ["2.05"] and figure.axes[0].get_title("left") != beside_the_cpu


def test_cases_that_differ_only_in_threads_are_named_so():
    figure, _ = drawn(NUMPY, replace(NUMPY, case=replace(CASE, threads=2)))
    assert [x.get_text() for x in figure.axes[0].get_xticklabels()] == ["threads=4", "threads=2"]


def test_a_rung_has_the_same_colour_in_every_chart():
    xeon = lk.recording("xeon")
    lines = views.chart(xeon.select("cpu.simd", "cpu.packed")).axes[0].lines
    points = views.roofline(xeon).axes[0].lines
    (misses,) = views.misses_by_cache([("cpu.packed", {"block_k": 4})], 4).axes[0].lines
    assert {x.get_color() for x in (lines[-1], points[-1], misses)} == {views.colour("cpu.packed")}


def test_a_learners_numba_gets_as_many_threads_as_numpy():
    def right_on_one_thread(a, b, c):
        c[:] = numba.get_num_threads() * (a @ b)

    most = numba.get_num_threads()
    for threads in {1, most}:
        results = lk.benchmark(right_on_one_thread, 16, threads=threads, budget=1)
        assert bool(results.find("right_on_one_thread").gflops) == (threads == 1)
