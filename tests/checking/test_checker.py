import json

import broken
import numpy as np
import psutil
import pytest
import unusual
from support import RUNGS, oclgrind, usable

import labkit as lk
from labkit.learner.adoption import find_kernel

BROKEN, CORRECT = broken.PYTHON | broken.OPENCL, unusual.KERNELS


def tiers(kernels):
    """A check takes about a second, so only those in QUICK are among the quick tests."""
    for name in kernels:
        marks = [] if name in QUICK.split() else [pytest.mark.slow, pytest.mark.sampled(every=3)]
        label = name if name in broken.OPENCL | unusual.OPENCL else f"python-{name}"
        yield pytest.param(name, id=label, marks=marks)


QUICK = """no_semicolon no_guard private_overrun no_second_barrier wrong_fence early_return
    sum_never_set clears_a endless_with_barriers tile_indices_swapped steps_by_one assigns
    tiles_are_private deep_tile_race pads_with_a_finite_number naive tiled vectors macros
    a_typo_that_numba_rejects divides_by_zero runs_k_one_too_far splits_k_among_threads
    adds_to_what_c_held leaves_the_odd_row scales_b_in_place drops_the_last_tile_of_k
    crashes_the_interpreter whole_arrays skips_zeros clears_c_again_and_again"""


@pytest.mark.parametrize("name", list(tiers(BROKEN)))
def test_names_the_cause_and_the_line(name):
    kernel, problem, says, spec = BROKEN[name]
    usable("cl." if name in broken.OPENCL else "")
    before = set(psutil.Process().children(recursive=True))
    report = lk.check(kernel, spec, timeout=3 if problem == "timeout" else 14)
    assert (report.ok, report.problem) == (False, problem), str(report)
    assert says in str(report)
    lines = find_kernel(kernel).source.split("\n")
    if blamed := [n for n, line in enumerate(lines, 1) if line.endswith("here")]:
        assert report.line in blamed
    assert set(psutil.Process().children(recursive=True)) == before


@pytest.mark.parametrize("name", list(tiers(CORRECT)))
def test_no_false_alarm_on_an_unusual_style(name):
    usable("" if name in unusual.PYTHON else "cl.")
    report = lk.check(CORRECT[name])
    assert report.ok and report.problem is None and report.line is None, str(report)


@pytest.mark.slow
@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.sampled(every=3)
def test_no_false_alarm_on_a_rung(rung):
    usable(rung)
    # cl.private is compiled anew for nearly every size, so it gets only three.
    sizes = [(5, 3, 2), (16, 16, 16), (24, 20, 12)] if rung == "cl.private" else None
    report = lk.check(rung, sizes=sizes)
    assert report.ok, str(report)


@pytest.mark.slow
def test_agrees_with_oclgrind(tmp_path):
    causes = {"race": "data race", "barrier": "divergence", "out_of_bounds": "Invalid"}
    cases = {name: case.problem for name, case in broken.OPENCL.items() if case.problem in causes}
    cases |= dict.fromkeys(unusual.OPENCL) | {"misses_the_last_tile": None, "column_major_b": None}
    del cases["deep_tile_race"], cases["reads unset cells and drops them"]  # not at this size
    del cases["private_overrun"]  # the compiler removes that array before Oclgrind can see it
    code = f"""
import json, numpy as np, labkit as lk, broken, unusual
from labkit.planning.planner import layout_of, plan_for
kernels = unusual.OPENCL | {{name: case.kernel for name, case in broken.OPENCL.items()}}
rng, log = np.random.default_rng(0), open({str(tmp_path / "oclgrind.log")!r}, "a+")
for name in {list(cases)}:
    inputs = rng.random((7, 5), "f4"), rng.random((5, 9), "f4")
    plan_for(kernels[name], tuple(map(layout_of, inputs))).run(inputs)
    print(json.dumps(log.read()))
"""
    said, _ = oclgrind(code, tmp_path)
    for (name, problem), report in zip(
        cases.items(), map(json.loads, said.splitlines()), strict=True
    ):
        assert (causes[problem] in report) if problem else not report, (name, report[:500])


def test_other_specifications():
    def transpose(a, c):
        c[:] = a.T

    def elementwise(a, b, c):
        c[:] = a * b

    assert lk.check(transpose, "transpose").ok
    assert lk.check(elementwise, "elementwise").ok
    assert (
        lk.check(elementwise, lk.Spec(np.add, lambda m, n, k: [(m, n)] * 2)).problem
        == "wrong_value"
    )


def test_a_spec_may_have_empty_arrays_and_more_inputs():
    def differences(a, c):
        for i in range(len(c)):
            c[i] = a[i + 1] - a[i]

    def joined(a, b, d, c):
        c[:] = np.concatenate([a, b, d])

    assert lk.check(differences, lk.Spec(np.diff, lambda m, n, k: [(m,)])).ok
    spec = lk.Spec(lambda *x: np.concatenate(x), lambda m, n, k: [(m,), (n - 1,), (k,)])
    assert lk.check(joined, spec).ok


def test_a_spec_may_name_a_semiring_for_another_layout():
    def wide(at, b, c):
        c[:] = at.T.astype(int)[:, 1:] @ b[1:]

    shapes = lambda m, n, k: [(k, m), (k, n)]  # noqa: E731
    spec = lk.Spec(lambda at, b: at.T.astype(int) @ b, shapes, "int8", "plus_times")
    report = lk.check(wide, spec, sizes=[(3, 3, 3)])
    assert report.expected.dtype == int and " at[0, 0]" in report.message


def test_a_spec_may_make_its_own_inputs():
    class Counting(lk.Spec):
        def inputs(self, size):
            return [np.arange(size[0], dtype="f4")]

    def negative(a, c):
        c[:] = 0 - a

    assert lk.check(negative, Counting(np.negative)).ok


def test_a_grid_that_rounds_down_to_nothing(device):
    source = unusual.OPENCL["naive"].source
    kernel = lk.from_opencl(source, local=(8, 8), grid=lambda m, n: (n // 8 * 8, m // 8 * 8))
    assert lk.check(kernel).problem == "unwritten"


def test_sizes_can_be_narrowed():
    kernel = broken.PYTHON["drops_the_last_tile_of_k"].kernel
    assert lk.check(kernel, sizes=[(3, 5, 16), (2, 2, 8)]).ok
    assert lk.check(kernel, sizes=[(3, 5, 19), (2, 2, 9)]).size == (2, 2, 9)


def test_budgets(device):
    budget = lk.Budget(size=(8, 8, 8), reads_per_output=4, bank_conflicts=0)
    assert lk.check(unusual.OPENCL["tiled"], budget=budget).counts["reads_per_output"] == 4
    report = lk.check(unusual.OPENCL["naive"], budget=budget)
    assert (report.ok, report.problem, report.counts["reads_per_output"]) == (False, "budget", 16)


def test_a_pass_says_what_it_covered():
    def mine(a, b, c):
        c[:] = a @ b
        for _ in range(len(b) % 2):
            if len(a) < 0:
                c[:] = 0

    said = str(lk.check(mine))
    assert "line 5" in said and "loop on line 3" in said
    assert "matmul" in said and "extreme" in said


@pytest.mark.slow
def test_a_kernel_is_checked_in_its_own_type(device):
    assert "in float64" in str(lk.check(unusual.TYPED["float64"]).require())
    report = lk.check(unusual.TYPED["int32"], lk.Spec(np.matmul))
    assert report.problem == "compile" and "int32" in str(report) and "float32" in str(report)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_what_cannot_be_traced_is_judged_by_values_and_timed(device):
    copy = """local float first[1];
        event_t copied = async_work_group_copy(first, A, 1, 0);
        wait_group_events(1, &copied);
        int j"""
    source = broken.NAIVE.replace("int j", copy)
    kernel = lk.from_opencl(source, local=(4, 4), name="mine")
    assert "could not be traced" in str(lk.check(kernel).require())
    assert lk.benchmark([kernel], [32], budget=0.2).find("mine").gflops > 0
    assert lk.check(kernel, budget=lk.Budget(sectors=10**9)).problem == "budget"

    wrong = lk.check(lk.from_opencl(source.replace("k < K", "k < min(K, 300)"), local=(4, 4)))
    assert (wrong.problem, wrong.line, wrong.size) == ("wrong_value", None, (1, 1, 301))
    assert "A[0, 300] * B[300, 0]" in str(wrong) and "could not be traced" in str(wrong)


def test_a_report_points_at_a_step_and_its_cells(device):
    report = lk.check(broken.OPENCL["offset_left_out"].kernel)
    assert report.trace.events["line"][report.step] == report.line
    assert {"C[0, 0]", "A[0, 4]"} <= {report.trace.element(cell) for cell in report.cells}
    with pytest.raises(AssertionError, match=f"Line {report.line}"):
        report.require()


def test_a_todo_comment_does_not_hide_an_attempt(device):
    stub = f"kernel void f{broken.HEAD} {{\n// TODO: Write it.\n}}"
    report = lk.check(lk.from_opencl(stub, local=(4, 4)))
    assert report.unfinished and "Write it." in str(report)
    attempt = stub.replace("}", "C[0] = 0; }")
    assert not lk.check(lk.from_opencl(attempt, local=(4, 4))).unfinished


def test_a_compiler_error_is_given_once(device):
    source = broken.TILED.replace("float acc = 0;", "")
    assert str(lk.check(lk.from_opencl(source, local=(4, 4)))).count("undeclared") == 1


def unwritten(*arguments):
    raise NotImplementedError("Add the loop over k.")


@pytest.mark.parametrize("kernel", [lambda a, b, c: unwritten(), lk.from_launch(unwritten)])
def test_a_stub_says_what_is_left(kernel):
    report = lk.check(kernel)
    assert report.unfinished and not report.ok and "Add the loop over k." in str(report)


@pytest.mark.parametrize(
    "options, says",
    [
        ({"spec": "times"}, "times"),
        ({"sizes": []}, "sizes"),
        ({"timeout": 0}, "timeout"),
        ({"memory": "2 GB"}, "memory"),
        ({"sizes": [(2, 2)]}, "m, n, k"),
        ({"sizes": [(999, 999, 999)]}, "999"),
    ],
)
def test_bad_arguments(options, says):
    with pytest.raises(ValueError, match=says):
        lk.check(unusual.whole_arrays, **options)
