"""A seeded few of the study's mutants. `study.py` runs hundreds."""

import random
import shutil

import pytest
from study import examine, sample
from support import need, usable

COUNT = 40


@pytest.mark.slow
@pytest.mark.exhaustive
def test_wrong_mutants_are_caught_and_blamed_on_their_own_line():
    usable("cl.")
    need(shutil.which("oclgrind"), "Oclgrind")
    chosen = random.Random(1).sample(sample(each=8, seed=1), COUNT)
    wrong = [(x, report) for x, really, report in map(examine, chosen) if really == "wrong"]
    assert 2 * len(wrong) > COUNT and not [str(x) for x, report in wrong if report.ok]
    elsewhere = [f"{x}\n{report}" for x, report in wrong if report.line != x.line]
    assert len(elsewhere) <= 0.2 * len(wrong), "\n\n".join(elsewhere)
