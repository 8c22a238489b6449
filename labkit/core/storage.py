"""Files that labkit keeps for the user: tuned settings and benchmark results."""

import json
import os
import uuid
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import platformdirs

SETTINGS_FORMAT = 1
revision = 0  #: goes up when settings are stored, so that older plans are not used


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def settings_path() -> Path:
    default = platformdirs.user_config_path("labkit") / "tuned.json"
    return Path(os.environ.get("LABKIT_TUNED") or default)


def tuned(device: str, rung: str, dtype: str) -> dict[str, int]:
    """The stored winner, or nothing."""
    return _read_settings().get((device, rung, dtype), {})


def store_tuned(device: str, rung: str, dtype: str, params: Mapping[str, int | str]) -> Path:
    global revision
    path = settings_path()
    _read_settings.cache_clear()
    winners = _read_settings()
    if path.exists() and not winners:  # it could not be read, but it is still the user's
        path.replace(path.with_name(path.name + ".unreadable"))
    rows = [
        dict(zip(("device", "rung", "dtype"), key, strict=True), params=value)
        for key, value in (winners | {(device, rung, dtype): dict(params)}).items()
    ]
    write_atomically(path, json.dumps({"format": SETTINGS_FORMAT, "winners": rows}, indent=1))
    _read_settings.cache_clear()
    revision += 1
    return path


def read_versioned(path: Path, newest: int) -> dict:
    """A JSON file of any format from 1 to `newest`."""
    stored = json.loads(path.read_bytes())
    if stored["format"] not in range(1, newest + 1):
        raise ValueError(
            f"it has format {stored['format']!r}, and this labkit reads up to {newest}"
        )
    return stored


@cache
def _read_settings() -> dict[tuple[str, str, str], dict[str, int]]:
    path = settings_path()
    try:
        rows = read_versioned(path, SETTINGS_FORMAT)["winners"]
        if not all(type(size) is int and size >= 0 for r in rows for size in r["params"].values()):
            raise ValueError("a size is not a whole number")
        return {(row["device"], row["rung"], row["dtype"]): row["params"] for row in rows}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        warnings.warn(f"ignoring the tuned settings in {path}: {error!r}", stacklevel=2)
        return {}
