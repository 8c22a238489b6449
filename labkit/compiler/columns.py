"""Finding a column in the source, from the column that clang gives after it expands macros."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

from labkit.compiler.front import Prepared

_TOKEN = re.compile(rb"\w+|\S")


def column_in_source(kernel: Prepared, file: str, line: int, column: int) -> int:
    """Return the column in the source that became `column` when the macros were expanded.

    Code that a macro made has the column of the macro's name. The first byte of a line is column 1,
    and 0 means that the column is not known.
    """
    lines = (kernel.unit.file(file) or ("", ""))[1].split("\n")
    written = list(_TOKEN.finditer("".join(lines[line - 1 : line]).encode()))
    expanded = list(_TOKEN.finditer(_lines_of(kernel.text).get((file, line), "").encode()))
    if not (column and written):
        return 0
    wanted = next((at for at, x in enumerate(expanded) if x.end() >= column), -1)
    matcher = SequenceMatcher(None, [x[0] for x in expanded], [x[0] for x in written], False)
    for kind, start, end, its_start, _ in matcher.get_opcodes():
        if start <= wanted < end:
            at = its_start + (wanted - start if kind == "equal" else 0)
            return written[min(at, len(written) - 1)].start() + 1
    return 0


@lru_cache(maxsize=4)
def _lines_of(text: str) -> dict[tuple[str, int], str]:
    """Return clang's expanded lines by file and number. A line split by _Pragma keeps its end."""
    found, file, number = {}, "", 1
    for line in text.split("\n"):
        if marker := re.fullmatch(r'#(?:line)? (\d+) "(.*)"', line):
            file, number = marker[2], int(marker[1])
            continue
        if line.strip() and not line.lstrip().startswith("#"):
            found[file, number] = line
        number += 1
    return found
