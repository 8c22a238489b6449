"""Hopper's instructions for warpgroups and for the copy engine, from OpenCL.

They need the target sm_90a. NVIDIA's OpenCL driver compiles for sm_90, and no option changes that.
But its "binary" is PTX, a text, and it accepts that back. So the source hides those instructions
in comments, and `edit` uncovers them and changes the target. The driver also limits local memory to
48 KiB, so the source declares a small array, which `edit` enlarges.
"""

import re
from functools import cache

from labkit.core.errors import Unsupported
from labkit.opencl.source import Edit

_HIDDEN = "// sm_90a: "
_PLACEHOLDER = 12432  # a length that nothing else in the PTX has
#: Older versions cannot write a tensor map, or take its stride in other units.
_OLDEST_PTX = 8, 7


def macros(tile_n: int) -> dict[str, object]:
    """Return the macros that mark what `edit` changes, and that spell out wgmma's operands."""
    sums = tile_n // 2
    return {
        "HOPPER(text)": f'"\\n{_HIDDEN}" text "\\n"',
        "ENLARGED_LATER": _PLACEHOLDER,
        "SHAPE": f'"m64n{tile_n}k16"',
        "IN_SUMS": ", ".join(f'"+f"(sums[{i}])' for i in range(sums)),
        "REGISTERS": '"' + ", ".join(f"%{i}" for i in range(sums)) + '"',
        "A_AND_B": f'"%{sums}, %{sums + 1}"',
        "KEEP": f'"%{sums + 2}"',
    }


@cache
def edit(local_bytes: int) -> Edit:
    """Return the function that edits the PTX, for a kernel with this much local memory."""
    changes = {
        _HIDDEN: "",
        ".target sm_90": ".target sm_90a",
        f"[{_PLACEHOLDER}]": f"[{local_bytes}]",
    }

    def edited(binary: bytes) -> bytes:
        version = re.search(rb"\.version (\d+)\.(\d+)", binary)
        if version and tuple(map(int, version.groups())) < _OLDEST_PTX:
            raise Unsupported(
                "warpgroups need NVIDIA's driver 570 or later. cl.mma and cl.tensor do not"
            )
        for old, new in changes.items():
            if old.encode() not in binary:
                raise Unsupported(
                    f"for warpgroups, labkit edits the driver's PTX, and this one lacks "
                    f"`{old.strip()}`. cl.mma and cl.tensor need no such edit"
                )
            binary = binary.replace(old.encode(), new.encode())
        return binary

    return edited
