"""Building a learner's kernel before it is run, and finding its line in an error's stack."""

import inspect
import linecache
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from labkit.checking.report import Report, fault_of
from labkit.checking.trial import CheckCase, Trial
from labkit.core.errors import CompileError, Unsupported
from labkit.core.spec import operand_names
from labkit.learner.functions import compile_for, plain_function, source_of, taken


def build(trial: Trial, case: CheckCase) -> Report | None:
    """Compile the kernel without running it. Return a report if it cannot be built or called."""
    name, function = trial.kernel.name, trial.function
    arrays: Sequence[np.ndarray] = [*case.inputs, case.expected.copy()]
    arrays = taken(function, arrays) if function else arrays
    if function and (python := getattr(function, "py_func", function)) and plain_function(python):
        try:
            inspect.signature(python).bind(*arrays)
        except TypeError as error:
            *inputs, result = map(str.lower, operand_names(len(case.inputs)))
            said = (
                f"It is called as f({', '.join(inputs)}) and returns its result, or as "
                f"f({', '.join(inputs)}, {result}) and fills {result}. TypeError: {error}"
            )
            return Report(name, "exception", said)
    try:
        if not trial.kernel.is_python:
            trial.plan(case).compile()
        elif trial.kernel.compiled:
            compile_for(function, arrays)
    except CompileError as error:
        return Report(name, "compile", str(error), error.line)
    except Unsupported as error:
        why = str(error).removeprefix(f"{name}: ")
        return Report(name, "compile", f"{name} cannot be launched: {why}")
    except Exception as error:  # from Numba, or from the learner's launch or `grid`
        if not trial.kernel.is_python:
            return Report(name).showing(fault_of(error))
        return _numba_error(name, function, error)
    return None


def placed(report: Report, function: object, stack: list[tuple[str, int]]) -> Report:
    """Return the report with the first line of `stack` that is inside `function`, if one is."""
    if function and (plain := plain_function(function)):
        code = plain.__code__
        own_file = Path(code.co_filename).name
        last = max(line or 0 for *_, line in code.co_lines())
        for file, line in stack:
            if Path(file).name == own_file and code.co_firstlineno <= line <= last:
                text = linecache.getline(code.co_filename, line).strip()
                return replace(report, line=line - source_of(plain)[1], code=text)
    return report


def _numba_error(name: str, function: object, error: Exception) -> Report:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    # The cause is in the first lines, or else in an error that some overload raised.
    said = re.findall(r"raised a specific error:\s+(?:\w+Error: )?(?!Failed in)(.*)", text)[-1:]
    if not said:
        said = [line for line in text.splitlines() if line.strip() and "Failed in" not in line][:4]
    said = [line for line in said if not line.startswith(("File ", "During"))]
    stack = [(file, int(n)) for file, n in re.findall(r'File "(.*)", line (\d+)', text)]
    report = placed(Report(name, "compile"), function, stack)
    where = [f"Line {report.line}: {report.code}"] if report.line else []
    return replace(report, message="\n".join([f"Numba cannot compile {name}.", *where, *said]))
