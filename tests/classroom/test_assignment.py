from dataclasses import replace

import pytest
from support import loops

import labkit as lk
from labkit.bench.results import Case, Results, Timing
from labkit.classroom import assignment

CHOICES = {"size": range(100), "tile": range(100)}


@pytest.fixture(autouse=True)
def on_a_laptop(monkeypatch):
    for name in (assignment.STUDENT, "JUPYTERHUB_USER"):
        monkeypatch.delenv(name, raising=False)


def drawn(student):
    given = assignment.variant(student, **CHOICES)
    return given.size, given.tile


def test_a_variant_follows_the_id_however_it_is_typed():
    assert drawn("Zoë") == drawn(" zoe\u0308 ")
    assert len({drawn(f"s{number}") for number in range(60)}) > 55
    with pytest.raises(ValueError, match="STUDENT"):
        drawn("")


def test_the_markers_id_counts_before_a_copied_one(monkeypatch):
    first, second = drawn("s1"), drawn("s2")
    monkeypatch.setenv("JUPYTERHUB_USER", "s1")
    assert (drawn(""), drawn("s2")) == (first, second)
    monkeypatch.setenv(assignment.STUDENT, "s1")
    assert drawn("s2") == first


def test_only_an_opencl_kernel_runs_on_a_gpu(device):
    import pyopencl as cl

    assert assignment.runs_on_gpu("cl.tiled") == bool(device.type & cl.device_type.GPU)
    assert not assignment.runs_on_gpu("cpu.packed")


@pytest.mark.parametrize("kernel", ["cpu.packed", lk.kernels()[1]])
def test_a_built_in_rung_is_no_answer(kernel):
    with pytest.raises(AssertionError):
        assignment.own(kernel)


def test_a_busy_machine_gives_no_speed_mark(monkeypatch):
    case = Case(8, 8, 8)
    timings = [Timing(name, case, 1e-6, busy=1) for name in ("loops", "cpu.naive")]
    monkeypatch.setattr(assignment, "benchmark", lambda *_, **__: Results(timings, {}))
    with pytest.raises(assignment.CannotMark):
        assignment.speed_marks(loops, {"cpu.naive": 2}, 8)
    timings[:] = [replace(timing, busy=0) for timing in timings]
    assert assignment.speed_marks(loops, {"cpu.naive": 2}, 8) == 2
    with pytest.raises(assignment.CannotMark):
        assignment.speed_marks(loops, {"cpu.naive": 2, "cpu.simd": 2}, 8)
