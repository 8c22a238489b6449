"""One plan serves every call of the same layout, and every instrument."""

import broken
import numpy as np
import pytest
from support import FLOAT_RUNGS, RUNGS, plan_of, usable

import labkit as lk
from labkit.core import hardware
from labkit.planning.plan import Plan

X = np.ones((4, 4), "f4")


@pytest.mark.parametrize("rung", ["auto", *FLOAT_RUNGS])
def test_a_call_is_planned_once(rung, monkeypatch):
    usable(rung)
    settings = {} if rung == "auto" else lk.kernels()[RUNGS.index(rung)].trace_settings
    calls = [{}, {"out": X.copy()}, settings]
    for options in calls:
        lk.matmul(X, X, kernel=rung, **options)
    monkeypatch.setattr(Plan, "__init__", None)
    for options in calls:
        assert (lk.matmul(X + 1, X, kernel=rung, **options) == 8).all()


def test_an_equal_value_of_a_wrong_type_is_still_refused():
    lk.matmul(X, X, kernel="cpu.blocked", tile=1, threads=1)
    for options in ({"tile": 1.0}, {"tile": True}, {"tile": [1]}, {"threads": 1.0}):
        with pytest.raises(TypeError, match="tile|threads"):
            lk.matmul(X, X, kernel="cpu.blocked", **{"tile": 1, "threads": 1} | options)


def test_a_plan_follows_the_number_of_cores(monkeypatch, fresh_plans):
    a = np.ones((300, 300), "f4")
    for cores in (3, 1, 2):
        monkeypatch.setattr(hardware, "default_threads", lambda cores=cores: cores)
        assert plan_of(a, a, "cpu.threaded").recording.calls[0].arguments[-1] == cores


def test_a_learners_grid_is_asked_for_each_call(device):
    source = f"kernel void f{broken.HEAD} {{ C[0] = get_global_size(0); }}"
    items = []
    kernel = lk.from_opencl(source, local=1, grid=lambda m, n: len(items))
    for count in (1, 2, 3):
        items.append(count)
        assert lk.matmul(X[:1], X[:, :1], kernel=kernel)[0, 0] == count
