"""The settings that the tuner has stored for this user, and when each applies."""

import itertools
import json
import os
import time
import warnings
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from labkit.core import storage

FORMAT = 2
NEAR = 2  #: a winner applies where M, N and K are each within this factor of its own
#: Seconds between looks at the file for changes. A look takes longer than a small product.
_DELAY = 1
_revision: tuple[object, ...] = ()
_next_look = 0.0


class Winner(NamedTuple):
    device: str
    rung: str
    dtype: str
    params: dict[str, int]
    size: tuple[int, ...] | None = None  #: the M, N and K of its search. Format 1 lacks this

    def distance(self, size: tuple[int, ...]) -> float:
        """Return the largest factor between `size` and its own. With no size, it is always near."""
        if self.size is None:
            return NEAR
        return max(max(x, y) / max(1, min(x, y)) for x, y in zip(self.size, size, strict=True))

    def __str__(self) -> str:
        where = f"near {'×'.join(map(str, self.size))}" if self.size else "at every size"
        settings = ", ".join(f"{name}={x}" for name, x in self.params.items())
        return f"{self.rung} on {self.device}, {self.dtype}, {where}: {settings}"


def path() -> Path:
    default = platformdirs.user_config_path("labkit") / "tuned.json"
    return Path(os.environ.get("LABKIT_TUNED") or default)


def revision() -> tuple[object, ...]:
    """Return a value that changes soon after the file does, so that older plans are not used."""
    return _revision if time.monotonic() < _next_look else look()


def look() -> tuple[object, ...]:
    """Look at the file at once, and return its revision."""
    global _revision, _next_look
    file = path()
    try:
        about = file.stat()
        _revision = str(file), about.st_ino, about.st_mtime_ns, about.st_size
    except OSError:
        _revision = ()
    _next_look = time.monotonic() + _DELAY
    return _revision


def winners() -> list[Winner]:
    return _winners_at(revision())


def winner_for(device: str, rung: str, dtype: str, size: tuple[int, ...]) -> Winner | None:
    near = [x for x in winners() if x[:3] == (device, rung, dtype) and x.distance(size) <= NEAR]
    return min(near, key=lambda x: (x.size is None, x.distance(size)), default=None)


def store(winner: Winner) -> Path:
    """Store a winner, in the place of any for the same device, rung, type and size."""
    from filelock import FileLock  # slow to import

    file = path()
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(f"{file.name}.lock")):
        if (stored := _read(file)) is None:  # keep a damaged file under another name
            ends = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
            names = (file.with_name(f"{file.name}.unreadable{end}") for end in ends)
            file.replace(next(name for name in names if not name.exists()))
        kept = [x for x in stored or () if x._replace(params=winner.params) != winner]
        rows = [x._asdict() for x in (*kept, winner)]
        storage.write_atomically(file, json.dumps({"format": FORMAT, "winners": rows}, indent=1))
    _winners_at.cache_clear()
    look()
    return file


@lru_cache(maxsize=1)
def _winners_at(revision: tuple[object, ...]) -> list[Winner]:
    return _read(path()) or []


def _read(file: Path) -> list[Winner] | None:
    """Return the winners in a file. If it is damaged, warn and return None."""
    try:
        return [_checked(Winner(**row)) for row in storage.read_versioned(file, FORMAT)["winners"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        warnings.warn(f"ignoring the tuned settings in {file}: {error!r}", stacklevel=2)
        return None


def _checked(winner: Winner) -> Winner:
    size = None if winner.size is None else tuple(winner.size)
    if not all(type(x) is int and x >= 0 for x in (*winner.params.values(), *(size or ()))):
        raise ValueError("a size is not a whole number")
    if size is not None and len(size) != 3:
        raise ValueError(f"{size} is not M, N and K")
    return winner._replace(size=size)
