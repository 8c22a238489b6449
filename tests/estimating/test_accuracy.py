"""Estimates against the H100's stored timings. tools/gpu_study/score.py scores them all."""

import statistics

import pytest
from cases import MAIN_PATH, cases
from score import MEASURED, ordered, row

import labkit as lk


def test_the_main_path_is_in_its_true_order():
    measured = sorted(MAIN_PATH, key=lambda name: MEASURED[name]["4096"])
    assert sorted(MAIN_PATH, key=lambda name: lk.estimate(name, 4096).seconds) == measured


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_sample_of_the_held_out_cases():
    held_out = [case for case in cases() if case.is_held_out and case.name in MEASURED]
    rows = [row(case, case.sizes[1]) for case in held_out[::5]]
    assert statistics.mean(ordered(rows)) >= 0.95
    assert statistics.median(x.miss for x in rows) <= 1.15
    assert statistics.mean(x.miss <= 1.5 for x in rows) >= 0.9
