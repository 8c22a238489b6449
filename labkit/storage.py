"""Files that labkit keeps: compiled kernels, tuned settings and benchmark results."""

import json
import os
import uuid
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

SETTINGS_FORMAT = 1
stores = 0  #: how often this process has stored settings, for those who remember launches


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(text.encode())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cache_folder() -> Path:
    return platformdirs.user_cache_path("labkit")


def settings_path() -> Path:
    default = platformdirs.user_config_path("labkit") / "tuned.json"
    return Path(os.environ.get("LABKIT_TUNED") or default)


def tuned(device: str, rung: str, dtype: str) -> dict[str, int]:
    """The stored winner, or nothing."""
    return _read_settings().get((device, rung, dtype), {})


def store_tuned(device: str, rung: str, dtype: str, params: dict[str, int]) -> Path:
    global stores
    path, stores = settings_path(), stores + 1
    _read_settings.cache_clear()
    winners = _read_settings()
    if path.exists() and not winners:  # it could not be read, but it is still the user's
        path.replace(path.with_name(path.name + ".unreadable"))
    rows = [
        dict(zip(("device", "rung", "dtype"), key, strict=True), params=value)
        for key, value in (winners | {(device, rung, dtype): params}).items()
    ]
    write_atomically(path, json.dumps({"format": SETTINGS_FORMAT, "winners": rows}, indent=1))
    _read_settings.cache_clear()
    return path


def read_versioned(path: Path, version: int) -> Any:
    stored = json.loads(path.read_bytes())
    if stored["format"] != version:
        raise ValueError(f"it has format {stored['format']!r}, and this labkit reads {version}")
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
