import json
import time

import numpy as np
import pytest
from support import usable

import labkit as lk
from labkit.bench import harness, timers
from labkit.bench.contenders import Contender, contenders_for
from labkit.bench.problem import Problem, WrongResult
from labkit.bench.results import Case


def test_a_table_with_medians_and_ratios():
    results = lk.benchmark(["cpu.axpy", ("cpu.blocked", {"tile": 8})], (9, 17, 5), budget=0.2)
    assert results.kernels == ["cpu.axpy", "cpu.blocked tile=8", "numpy"]
    for timing in results.timings:
        assert timing.low <= timing.seconds <= timing.high and timing.rounds >= 3
        assert timing.gflops == 2 * 9 * 17 * 5 / timing.seconds / 1e9 and timing.error < 1e-6
    assert results.ratio("numpy") == 1 and all(x in repr(results) for x in results.kernels)


def test_opencl_has_its_transfers_apart(device):
    timing = lk.benchmark("cl.naive", 20, budget=5).find("cl.naive")
    assert timing.seconds > 0 and timing.transfer > 0 and timing.call > 0


def test_with_out_every_call_writes_to_one_array(monkeypatch):
    outs = []

    def spy(a, b, out, **options):
        outs.append(out)
        return lk.matmul(a, b, out=out, **options)

    monkeypatch.setattr(timers, "matmul", spy)
    results = lk.benchmark("cpu.axpy", 8, budget=0.1, out=True)
    assert results.find("cpu.axpy").error < 1e-6 and "out=" in repr(results)
    assert len(outs) > 3 and len(set(map(id, outs[1:]))) == 1


def test_clblast_is_verified_like_the_rest():
    usable("cl.naive")
    timing = lk.benchmark("clblast", (9, 17, 5), budget=5).find("clblast")
    if "not installed" in timing.note or "Install both" in timing.note:
        pytest.skip(timing.note)
    assert timing.error < 1e-6


@pytest.mark.parametrize("spoil", [np.nan, np.inf, 99])
def test_a_wrong_result_is_never_timed(spoil, monkeypatch):
    def spoiled(a, b, out=None, **options):
        result = a @ b
        result[-1, -1] = spoil
        return result

    monkeypatch.setattr(timers, "matmul", spoiled)
    timing = lk.benchmark("cpu.axpy", 8, budget=0.1).find("cpu.axpy")
    assert timing.seconds is None and timing.note and not timing.too_slow


def test_a_semiring_is_verified_too():
    problem = Problem(Case(5, 6, 7, semiring="min_plus"))
    assert problem.verify(lk.matmul(problem.a, problem.b, semiring="min_plus")) == 0
    with pytest.raises(WrongResult):
        problem.verify(problem.a @ problem.b)


def test_contenders_take_turns_and_the_first_run_is_not_timed(monkeypatch):
    turns = []

    class Scripted(timers.HostTimer):
        def clock(self, repeats):
            super().clock(1)
            time.sleep(0.03)  # long enough that no run is repeated
            turns.append(self)
            return 1.0 if turns.count(self) > 1 else 99.0

    monkeypatch.setattr(Contender, "timer", lambda contender, p, device: Scripted(p.in_numpy))
    results = lk.benchmark("cpu.axpy", 4, budget=0.1)
    assert turns[:8] == turns[:2] * 4 and {t.high for t in results.timings} == {1.0}


def test_what_is_too_slow_or_unsupported_is_marked():
    results = lk.benchmark(["python.naive", "cpu.unrolled"], 500, budget=0.3)
    assert results.find("python.naive").too_slow and not results.find("cpu.unrolled").too_slow
    for timing in results.timings[:2]:
        assert timing.seconds is None and timing.note and timing.note in repr(results)


def test_an_older_file_still_says_what_was_too_slow():
    timings = lk.recording("xeon").timings
    assert {t.kernel for t in timings if t.too_slow} >= {"python.naive"}
    assert not any(t.too_slow for t in timings if t.seconds)


def test_an_error_of_labkits_own_is_not_hidden_by_a_trial_at_a_smaller_size(monkeypatch):
    def broken(a, b, **options):
        return lk.matmul(a, b, **options) if len(a) == 64 else 1 / 0

    monkeypatch.setattr(timers, "matmul", broken)
    with pytest.raises(ZeroDivisionError):
        lk.benchmark("cpu.axpy", 64, budget=0.1)


def test_a_learners_kernel_is_checked_first():
    def right(a, b, c):
        c[:] = a @ b

    def lazy(a, b, c):
        c[1:] = a[1:] @ b

    results = lk.benchmark([right, lazy], 8, budget=0.2)
    assert results.find("right").seconds and "unwritten" in results.find("lazy").note


@pytest.mark.slow
def test_a_learners_kernel_that_crashes_only_when_large_costs_only_its_own_bar():
    def fragile(a, b, c):
        if min(*a.shape, *b.shape) > 200:  # beyond what the check tries in plain Python
            import os

            os.abort()
        c[:] = a @ b

    results = lk.benchmark([fragile, "cpu.axpy"], [8, 201], budget=2)
    assert results.find("fragile").seconds is None and results.find("fragile").note
    assert results.find("numpy", results.cases[0]).seconds


def test_results_survive_a_file(tmp_path):
    results = lk.benchmark("cpu.axpy", [4, 5], budget=0.1)
    results.save(path := tmp_path / "größe.json")
    assert lk.load_results(path) == results
    text = path.read_text()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert lk.load_results(path) == results
    path.write_text(json.dumps(json.loads(text) | {"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        lk.load_results(path)


@pytest.mark.parametrize(
    "old, new",
    [
        ('"seconds": ', '"seconds": "0,5", "call": '), ('"m": 128', '"m": "128"'),
        ('"low": ', '"low": null, "call": '), ('"high": ', '"high": -'),
        ('"note": ""', '"note": 3'),
        ('"error": ', '"error": NaN, "call": '), ('"case": {', '"case": 3, "call": {'),
    ],
)  # fmt: skip
def test_a_damaged_value_is_refused_at_once(tmp_path, old, new):
    lk.recording("pocl").save(path := tmp_path / "results.json")
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match="results.json"):
        lk.load_results(path)


@pytest.mark.parametrize("name", ["epyc", "skylake", "xeon", "pocl", "h100"])
def test_recordings_are_labelled(name):
    results = lk.recording(name)
    assert (
        results.recorded
        and results.command.endswith((" cpu", " opencl"))
        and results.hardware["cpu"]
    )
    assert ("tensor cores" in results.select(n=4096, group="ladder").caveat) == (name == "h100")


@pytest.mark.parametrize(
    "options, says",
    [
        ({"sizes": 0}, "size"),
        ({"sizes": [(1, 2)]}, "m, n, k"),
        ({"sizes": 10**6}, "GB"),
        ({"budget": float("nan")}, "budget"),
        ({"kernels": "cpu.fast"}, "cpu.fast"),
        ({"dtype": "complex64"}, "complex64"),
    ],
)
def test_bad_arguments(options, says):
    with pytest.raises((ValueError, TypeError), match=says):
        harness.benchmark(**options)


@pytest.mark.parametrize(
    "rungs, dtype, rivals",
    [
        (["cl.pipelined"], None, set()),
        (["cl.mma"], None, {"cublas.float16"}),
        ([("cl.wgmma", {"tile_n": 64}), "cl.warpgroup"], "f4", {"cublas.float16", "cublas.tf32"}),
        (["cl.wgmma"], "float16", set()),  # "cublas" itself then has that type
    ],
)
def test_cublas_joins_in_the_mode_that_is_fair_to_each_rung(rungs, dtype, rivals):
    labels = {x.label for x in contenders_for([*rungs, "cublas"], dtype)}
    assert {x for x in labels if x.startswith("cublas.")} == rivals
