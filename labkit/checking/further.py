"""Advice that follows a failure: a grid that is too small, a missing keyword, or a second fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from labkit.checking.causes import numbered
from labkit.checking.keywords import is_right_on, suggest, whole_tile
from labkit.checking.report import Report
from labkit.checking.trial import Trial
from labkit.checking.verdict import CURABLE, Verdict
from labkit.core.integers import pieces
from labkit.core.kernel import Kernel
from labkit.learner.launch import OneLaunch, Origin

#: A trace of one whole tile that is larger than this would take too long.
_LARGEST_TILE = 128


def reports(verdict: Verdict) -> Iterator[Report]:
    """Yield the verdict, and then each fuller one. If the process is stopped, the last is used."""
    report = first = verdict.reach()
    yield report
    if report.problem not in CURABLE or not report.size:
        return
    if report.problem == "unwritten":
        yield (report := _at_short_grid(verdict.trial, report))
    if verdict.chosen:
        return
    variant = None if verdict.trial.kernel.is_python else suggest(verdict.trial, verdict.sizes)
    if not (variant and _check(verdict, variant.kernel).ok):
        yield _on_whole_tiles(verdict, report)
    elif variant.has_other_launch:
        yield replace(report, doubt=f"{report.doubt} {variant.advice}".strip())
    else:
        needs_multiple = variant.kernel.multiple != verdict.trial.kernel.multiple
        blames_grid = report is not first
        if report.problem == "unwritten" and needs_multiple and not blames_grid:
            report = _about_grid(verdict.trial, report, ["launch"])
        yield replace(report, doubt="", message=f"{report.message}\n{variant.advice}")


def _check(verdict: Verdict, kernel: Kernel) -> Report:
    return replace(verdict, trial=replace(verdict.trial, kernel=kernel)).reach()


def _at_short_grid(trial: Trial, report: Report) -> Report:
    """Blame the grid, if a few more groups along each axis would make the kernel right."""
    kernel, launch = trial.kernel, trial.kernel.launch
    if not (isinstance(launch, OneLaunch) and report.size) or kernel.backend == "cpu":
        return report
    longer = replace(trial, kernel=replace(kernel, launch=replace(launch, extra_groups=4)))
    is_cured = is_right_on(longer, trial.case(report.size))
    return _about_grid(trial, report, ["launch", "keyword"]) if is_cured else report


def _about_grid(trial: Trial, report: Report, origins: Sequence[Origin]) -> Report:
    """Return a report that the grid is too small, if the grid has one of these origins."""
    if not (isinstance(launch := trial.kernel.launch, OneLaunch) and report.size):
        return report
    if (call := trial.launch_at(report.size)).grid_from not in origins:
        return report
    source, counts = call.entry.source, map(pieces, call.grid, (*call.local, 1, 1))
    said = (
        f"The grid has {' × '.join(map(str, counts))} {source.words.group}s, which is too few for "
        f"this kernel.\n{numbered(report.message.splitlines()[0], str(report.line))}"
    )
    line = launch.written.line if launch.written and call.grid_from == "launch" else None
    return replace(report, message=said, line=line, code=source.unit.code(line or 0), source=0)


def _on_whole_tiles(verdict: Verdict, report: Report) -> Report:
    """Report both faults, if the kernel assumes whole tiles and is wrong on those too."""
    whole, is_short = whole_tile(verdict.sizes), report.problem == "unwritten"
    if not (is_short or len(_overruns(report)) > 1) or whole > _LARGEST_TILE or not report.size:
        return report
    other = _check(verdict, replace(verdict.trial.kernel, multiple=(whole,) * 3))
    is_short = is_short and other.problem != "unwritten" and other.line != report.line
    if other.problem not in CURABLE or not (is_short or _overruns(report) - _overruns(other)):
        return report
    where = f", see line {report.line}" if report.line else ""
    said = (
        "It has a second fault: it assumes whole tiles. With M, N, K = "
        f"{', '.join(map(str, report.size))}{where}: {report.message.splitlines()[0]} "
        f"If that is what you mean, give multiple={whole}."
    )
    return replace(other, message=f"{other.message}\n{said}")


def _overruns(report: Report) -> set[int]:
    """Return the arrays that the kernel accesses out of bounds."""
    if report.trace is None:
        return set()
    return set(report.trace.events["array"][report.trace.events["outside"]].tolist())
