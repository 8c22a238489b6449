"""`labkit check`: many files at once, each in a process of its own, and the files of marks."""

import csv
import io
import json
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from labkit.checking.files import FileChecker, language_of
from labkit.core import accounts, hardware, isolation, jobs, storage
from labkit.core.limits import Limits

FORMAT = 1
COLUMNS = ("file", "ok", "problem", "line", "message", "function")
#: A check has tight limits of its own. This limit ends whatever those do not cover.
_LAST_LIMIT = Limits(3600)
Mark = dict[str, object]


def mark(paths: Sequence[Path], checker: FileChecker, is_apart: bool) -> Iterator[tuple[Mark, str]]:
    """Yield each file's mark and what it printed. With `is_apart`, each runs as a new user."""
    job, hand_ins = jobs.Job(print), {path.resolve() for path in paths}
    if is_apart and len(hand_ins) > 1:
        accounts.keep_from_others(path for path in hand_ins if path.is_file())

    def one(path: Path) -> tuple[Mark, str]:
        jobs.current.set(job)
        try:
            language_of(path)
            with accounts.for_hand_in(is_apart) as account:
                _copy_with_helpers(path, account.work, hand_ins)
                account.give(account.work)
                copy = account.work / path.name
                row, printed = isolation.call(
                    _check, copy, str(path), checker, limits=_LAST_LIMIT, account=account
                )
        except Exception as error:  # whatever one file does, the others must get their marks
            row, printed = _unchecked(str(path), str(error)), ""
        return {"file": str(path)} | row, printed

    with ThreadPoolExecutor(hardware.default_threads()) as pool:
        try:
            yield from pool.map(one, paths)
        finally:
            job.is_cancelled = True  # after Ctrl-C, this ends the checks that are running


def _copy_with_helpers(path: Path, folder: Path, hand_ins: Collection[Path]) -> None:
    """Copy a file, and the files and packages beside it that it names, but no other hand-in."""
    shutil.copyfile(path, folder / path.name)
    text = path.read_text("utf-8", "replace")
    words = {*re.findall(r"\w+", text), *re.findall(r"[\w.-]+", text)}
    for other in path.parent.iterdir():
        name = other.stem if other.suffix == ".py" else other.name
        if name not in words or other.is_symlink() or (folder / other.name).exists():
            continue
        if any(hand_in.is_relative_to(other.resolve()) for hand_in in hand_ins):
            continue
        if any(other.glob("*.py")):
            shutil.copytree(other, folder / other.name, symlinks=True)
        elif other.is_file():
            _copy_with_helpers(other, folder, hand_ins)


def _check(copy: Path, name: str, checker: FileChecker) -> tuple[Mark, str]:
    """Check the copy of a file. Return its mark, under the file's own name, and what it printed."""
    with redirect_stdout(io.StringIO()) as printed:
        try:
            report, function = checker(copy)
        except Exception as error:  # the reason goes into the mark, for the marker to read
            return _unchecked(name, str(error).replace(str(copy), name)), ""
    title = f"{name} ({function})" if function else name
    message = report.message.replace(str(copy), title)
    row = replace(report, kernel=title, message=message).as_json()
    row |= {"kernel": name, "function": function}
    return json.loads(json.dumps(row)), printed.getvalue()


def _unchecked(name: str, reason: str) -> Mark:
    said = f"{name} was not checked: {reason}"
    return {"ok": False, "problem": "unchecked", "message": said, "function": None}


def describe(row: Mark, printed: str) -> str:
    """Return the verdict for a terminal. What the file printed is set apart from it."""
    lines = [str(row["message"]), *(f"    printed: {line}" for line in printed.splitlines())]
    return re.sub(r"[\0-\b\v-\x1f\x7f-\x9f]", "?", "\n".join(lines)) + "\n"


def save_json(path: Path, marks: Sequence[Mark]) -> None:
    storage.write_atomically(path, json.dumps({"format": FORMAT, "files": marks}, indent=1))


def save_csv(path: Path, marks: Sequence[Mark]) -> None:
    rows = [[_as_text(row.get(name)) for name in COLUMNS] for row in marks]
    csv.writer(text := io.StringIO()).writerows([COLUMNS, *rows])
    # Excel takes a file for UTF-8 only if it starts with a BOM.
    storage.write_atomically(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _as_text(value: object) -> object:
    """Quote text that starts like a formula, so that a spreadsheet does not run it."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
