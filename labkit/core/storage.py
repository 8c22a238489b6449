"""Writing and reading the files that labkit keeps for the user."""

import json
import uuid
from pathlib import Path


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader sees the old content or the new, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_versioned(path: Path, newest: int) -> dict:
    """Read a JSON file. Raise ValueError unless its format is from 1 to `newest`."""
    stored = json.loads(path.read_bytes())
    if stored["format"] not in range(1, newest + 1):
        raise ValueError(
            f"it has format {stored['format']!r}, and this labkit reads up to {newest}"
        )
    return stored
