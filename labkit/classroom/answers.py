"""What runs before and after a check cell while a hand-in is marked.

The given code and the hand-in's code each have their own global variables. Only the answers go from
the hand-in's to the check's.
"""

import builtins
import copy
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import labkit
from labkit.checking import notebooks
from labkit.checking.notebooks import Piece
from labkit.checking.report import Report
from labkit.checking.strict import check_for_marks

_reports: list[Report] = []


class Preparation(NamedTuple):
    """What runs before one check cell, in this order."""

    given: list[Piece]  #: the instructor's code that needs no answer
    hand_in: list[Piece]
    answers: set[str]  #: the names that come from the hand-in
    after: list[Piece]  #: the instructor's code that needs an answer
    allow: Sequence[str]  #: as in `check_for_marks`


def prepare(file: str, names: dict[str, object]) -> None:
    """Carry out the Preparation in `file`, and leave in `names` what the check needs."""
    steps: Preparation = pickle.loads(Path(file).read_bytes())
    labkit.check = partial(_check, allow=steps.allow)
    sys.path.append(str(Path.cwd()))  # last, so that a hand-in's numpy.py hides nothing
    notebooks.run(steps.given, names)
    own = _copies(names)
    with _restoring_modules(names):
        notebooks.run(steps.hand_in, own)
    names.update({name: own[name] for name in steps.answers if name in own})
    _reports.clear()  # an example or an experiment may fail its check
    notebooks.run(steps.after, names)


def require_passes() -> None:
    """Raise AssertionError if any `lk.check` of the check cell has failed."""
    for report in _reports:
        report.require()


def _check(*arguments: object, **options: object) -> Report:
    _reports.append(report := check_for_marks(*arguments, **options))  # type: ignore[arg-type]
    return report


def _copies(names: dict[str, object]) -> dict[str, object]:
    copies = dict(names)
    for name, value in names.items():
        if not name.startswith("__"):
            with suppress(TypeError, RuntimeError):  # a module or a device has no copy
                copies[name] = copy.deepcopy(value)
    return copies


@contextmanager
def _restoring_modules(names: dict[str, object]) -> Iterator[None]:
    """Undo a hand-in's changes to the modules that it shares, such as `lk.check = ...`."""
    modules = [x for name, x in sys.modules.items() if name.partition(".")[0] == "labkit"]
    modules += [builtins, *(x for x in names.values() if isinstance(x, ModuleType))]
    before = [{key: x for key, x in vars(module).items() if key[0] != "_"} for module in modules]
    yield
    for module, public in zip(modules, before, strict=True):
        vars(module).update(public)
