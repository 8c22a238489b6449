"""A seeded few of the study's mutants. `study.py` runs hundreds."""

import random
import shutil

import pytest
from study import examine, sample
from support import need, usable

MUTANTS = sample(each=1, seed=2026)


@pytest.mark.parametrize("language, count", [("Python", 8), ("Numba", 1), ("OpenCL", 2)])
def test_wrong_mutants_are_caught_and_blamed(language, count):
    if language == "OpenCL":
        usable("cl.")
        need(shutil.which("oclgrind"), "Oclgrind")
    chosen = random.Random(0).sample([x for x in MUTANTS if x.original.language == language], count)
    wrong = [(x, report) for x, really, report in map(examine, chosen) if really == "wrong"]
    assert wrong and not [str(x) for x, report in wrong if report.ok]
    assert 2 * sum(x.may_blame(report.line) for x, report in wrong) >= len(wrong)
