"""Running clang, which comes in the `ziglang` package. What it prints is cached."""

import hashlib
import platform
import subprocess
import sys
from functools import cache
from importlib import metadata, util
from pathlib import Path

from labkit.core import cache as disk
from labkit.core import hardware, isolation
from labkit.core.errors import Unsupported

FOLDER = Path(__file__).parent
IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_SYSTEM = {"darwin": "apple-macosx", "win32": "pc-windows-elf"}.get(sys.platform, "linux-gnu")
#: The flags that compile for this machine. Even on Windows the code is in an ELF file, which LLVM
#: loads most reliably.
HOST = (
    f"--target={'aarch64' if IS_ARM else 'x86_64'}-{_SYSTEM}",
    "-mcpu=native" if IS_ARM else "-march=native",
)
#: The flags that make an object file, which `loading` can put anywhere in memory.
OBJECT = (
    "-c", "-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables",
    *(() if sys.platform == "darwin" else ("-mcmodel=large", "-fno-pic")),
)  # fmt: skip
IR = ("-S", "-emit-llvm", "-fno-discard-value-names")


class Failure(Exception):
    """clang refused its input. The message is what it printed."""


def run(text: str, *flags: str) -> bytes:
    """Return clang's output for this input. Raise Failure if clang refuses it."""
    cpu = (hardware.cpu_name(), hardware.cpu_flags()) if HOST[-1] in flags else ()
    key = hashlib.sha256(repr((_version(), cpu, flags, text)).encode()).hexdigest()
    if (output := disk.read(f"clang-{key}")) is None:
        disk.write(f"clang-{key}", output := _run(text, flags))
    return output


def _run(text: str, flags: tuple[str, ...]) -> bytes:
    package = util.find_spec("ziglang")
    if not (package and package.origin):
        raise Unsupported("this needs the compiler clang. Install it: pip install ziglang")
    home = Path(package.origin).parent
    command = [
        home / "zig", "clang", *flags, "-nostdinc", "-isystem", home / "lib" / "include", "-w",
        "-ferror-limit=1", "-fno-caret-diagnostics", "-fno-crash-diagnostics", "-o", "-", "-",
    ]  # fmt: skip
    with isolation.compiling():
        done = subprocess.run(
            [*map(str, command)], input=text.encode(errors="replace"), capture_output=True,
            cwd=FOLDER / "headers", creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )  # fmt: skip
    if done.returncode:
        raise Failure(done.stderr.decode(errors="replace").replace("\r\n", "\n"))
    return done.stdout


@cache
def _version() -> str:
    """Return a text that changes when clang or one of labkit's headers changes."""
    headers = b"".join(path.read_bytes() for path in sorted((FOLDER / "headers").iterdir()))
    versions = [package.version for package in metadata.distributions(name="ziglang")]
    return f"{versions} {hashlib.sha256(headers).hexdigest()}"
