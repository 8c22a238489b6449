"""Compiled code on disk. Whatever goes wrong here costs only the time to compile again."""

import atexit
import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from labkit.core.storage import write_atomically

UNUSED_DAYS = 30
MOST_BYTES = 128 << 20  # the limit for each folder of the cache


def folder() -> Path:
    return platformdirs.user_cache_path("labkit")


def read(name: str) -> bytes | None:
    """Return the content of an entry, or None if it is missing or damaged."""
    path = folder() / "kernels" / name
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        path.touch()  # it is in use, so it is not pruned
    checksum, content = stored[:32], stored[32:]
    return content if hashlib.sha256(content).digest() == checksum else None


def write(name: str, content: bytes) -> None:
    with suppress(OSError):
        _prune_once(folder() / "kernels")
    with suppress(OSError):
        write_atomically(folder() / "kernels" / name, hashlib.sha256(content).digest() + content)


@cache
def _prune_once(kernels: Path) -> None:
    prune(kernels.iterdir())


def prune(entries: Iterable[Path], damaged: Callable[[Path], bool] = lambda file: False) -> None:
    """Delete the entries that are damaged or long unused, and then the oldest beyond the limit."""
    found = []
    for entry in entries:
        files = [path for path in (entry, *entry.rglob("*")) if path.is_file()]
        stats = [path.stat() for path in files or [entry]]
        used = 0 if any(map(damaged, files)) else max(stat.st_mtime for stat in stats)
        found.append((used, sum(stat.st_size for stat in stats), entry))
    oldest, total = time.time() - UNUSED_DAYS * 86400, 0
    for used, size, entry in sorted(found, reverse=True):
        total += size
        if used < oldest or total > MOST_BYTES:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


def writable_folder(name: str) -> Path:
    """Return a folder for a compiler's own cache. It is temporary if our cache has no room."""
    try:
        (path := folder() / name).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path) as trial:
            trial.write(bytes(4 << 20))
    except OSError:
        path = Path(tempfile.mkdtemp(prefix=f"labkit-{name}-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path
