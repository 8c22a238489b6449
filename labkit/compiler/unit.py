"""A source as the compiler gets it: with its macros and its own headers in one text."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from labkit.core.errors import CompileError
from labkit.core.kernel import CLanguage

Headers = tuple[tuple[str, str], ...]  #: the name and the text of each header
#: What the compiler's messages and records call the source itself.
MAIN = "<source>"
#: Replaces an #include of a file that is not the learner's own. The preprocessor keeps this line.
INCLUDE_MARK = "#pragma labkit include "
LONGEST_SOURCE = 200_000
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]')
_ONCE = re.compile(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b")


class Unit(NamedTuple):
    language: CLanguage
    name: str
    text: str
    macros: tuple[tuple[str, object], ...] = ()
    headers: Headers = ()
    prelude: str = ""  #: code that comes between the macros and the text

    def flattened(self, mark: str = INCLUDE_MARK, first_line: int = 1) -> str:
        """Return the text with its own headers pasted in. `mark` replaces any other #include."""
        headers, done = dict(self.headers), set()

        def expanded(file: str, text: str, first: int, within: tuple[str, ...]) -> str:
            def included(found: re.Match[str]) -> str:
                name = next((x for x in _places(file, found[1]) if x in headers), None)
                if name is None:
                    return f"{mark}{found[1]} "
                if name in within or (name in done and _ONCE.search(headers[name])):
                    return ""
                done.add(name)
                line = first + text.count("\n", 0, found.start())
                header = expanded(name, headers[name], 1, (*within, name))
                return f'#line 1 "{name}"\n{header}\n#line {line} "{file}"\n'

            return _INCLUDE.sub(included, _ONCE.sub("", text))

        return expanded(MAIN, self.text, first_line, ())

    def file(self, name: str) -> tuple[str, str] | None:
        """Return the name and text of the source or one of its headers. None for any other file."""
        if name == MAIN:
            return self.name, self.text
        return next((header for header in self.headers if header[0] == name), None)

    def code(self, line: int, file: str = MAIN) -> str:
        text = (self.file(file) or ("", ""))[1]
        return "".join(text.split("\n")[line - 1 : line]).strip()

    def error(self, line: int, complaint: str, file: str = MAIN, hint: str = "") -> CompileError:
        code = self.code(line, file)
        where = f"line {line}" if file == MAIN else f"line {line} of {file}"
        said = f"{self.name} did not compile:\n{where}: {complaint}\n    {code}\n{hint}"
        return CompileError(said.rstrip(), line if file == MAIN else None, complaint)


def plain_text(text: str) -> str:
    """Remove a byte order mark, and use Unix's line ends. Raise ValueError for a long source."""
    if len(text) > LONGEST_SOURCE:
        raise ValueError(
            f"the source has {len(text):,} characters; the limit is {LONGEST_SOURCE:,}"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_headers(text: str, folder: Path) -> Headers:
    """Read the files in `folder` that the text includes, and the files that those include."""
    found: dict[str, str] = {}
    waiting = [(MAIN, text)]
    for file, contents in waiting:
        for wanted in _INCLUDE.findall(contents):
            name = next((x for x in _places(file, wanted) if (folder / x).is_file()), None)
            if name and name not in found:
                found[name] = plain_text((folder / name).read_text("utf-8", "replace"))
                waiting.append((name, found[name]))
    return tuple(found.items())


def _places(file: str, wanted: str) -> Iterator[str]:
    """Yield the paths to try for a header: beside the file that includes it, then the source."""
    yield posixpath.normpath(posixpath.join(posixpath.dirname(file), wanted))
    yield posixpath.normpath(wanted)
