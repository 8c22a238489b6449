"""What a check cell sees of a hand-in. No nbgrader or Jupyter kernel is needed for this."""

import pickle
import sys

import pytest

import labkit as lk
from labkit.classroom import answers
from labkit.classroom.preparation import SourceCell, preparation

SOURCE = [
    ("plain", "import math\nSTUDENT = ''\nSTEP = 1"),
    ("given", "import labkit as lk\nLIMITS = [3]\nwho = STUDENT\nclass Box: pass"),
    ("answer", "import labkit as lk\nfirst = 1"),
    ("given", "doubled = 2 * first"),
    ("check", "size = least = 2\nassert doubled == 2"),
    ("answer", "size = 5\nanswer = Box()"),
]
CHECK = "seen = (LIMITS, who, least, size, len([]), math.pi, lk.rules.reuse, type(answer) is Box)"
EXPECTED = ([3], "", 2, 5, 0, 3.141592653589793, lk.rules.reuse, True)


@pytest.fixture
def names_for(tmp_path, monkeypatch):
    monkeypatch.setattr(lk, "check", lk.check)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(hand_in, check=CHECK, source=SOURCE):
        cells = [SourceCell(*cell) for cell in (*source, ("check", check))]
        steps = preparation(cells, {f"cell {n}": x for n, x in enumerate(hand_in)}, [])
        (tmp_path / "steps").write_bytes(pickle.dumps(steps))
        answers.prepare(tmp_path / "steps", names := {"__name__": "__main__"})
        exec(check, names)
        return names

    return run


@pytest.mark.parametrize(
    "change",
    [
        "size = 5",
        "LIMITS, size = [], 5",
        "size = LIMITS.clear() or 5",
        "size = LIMITS[:] = [5]\nsize = 5 * len(size)",
        "size = (least := 4) + 1",
        "least = 0\nlen = math = None\nsize = 5",
        "STUDENT = who = size = 5",
        "def five():\n    global LIMITS\n    LIMITS = []\n    return 5\nsize = five()",
        "size = globals().update(LIMITS=[]) or 5",
        "import labkit\nsize = labkit.rules.reuse = labkit.check = 5",
        "size = math.pi = 5",
        "STEP = 5\nsize = STEP",
        "size = 4 + STEP",
        "Box = lk = None\nsize = 5\nwhile True: pass",
    ],
)
def test_only_the_answers_are_the_hand_ins(change, names_for):
    assert names_for([change, "answer = Box()"])["seen"] == EXPECTED


def test_no_solution_is_run_in_place_of_an_answer(names_for):
    with pytest.raises(NameError, match="size"):
        names_for(["answer = Box()"], "size", [SOURCE[1][:1] + ("class Box: pass",), SOURCE[-1]])


def test_given_code_that_needs_an_answer(names_for):
    assert names_for(["first = 4"], "seen = doubled")["seen"] == 8


def test_an_answer_cell_with_no_solution(names_for):
    assert names_for(["mine = 3"], "seen = mine", [("answer", "# your code")])["seen"] == 3
