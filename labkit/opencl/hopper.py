"""Hopper's warpgroup instructions, from OpenCL.

They need the target sm_90a. NVIDIA's OpenCL driver compiles for sm_90, and no option changes that.
But its "binary" is PTX, a text, and it accepts that back. So the source hides those instructions
in comments, and `edit` uncovers them and changes the target. The driver also limits local memory to
48 KiB, so the source declares a small array, which `edit` enlarges.
"""

from functools import cache

from labkit.core.errors import Unsupported
from labkit.opencl.source import Edit

_HIDDEN = "// sm_90a: "
_PLACEHOLDER = 12432  # a length that nothing else in the PTX has
#: The macros with which the source marks the hidden instructions and the array to enlarge.
MACROS = {"HOPPER(text)": f'"\\n{_HIDDEN}" text "\\n"', "ENLARGED_LATER": _PLACEHOLDER}


@cache
def edit(local_bytes: int) -> Edit:
    """Return the function that edits the PTX, for a kernel with this much local memory."""
    changes = {
        _HIDDEN: "",
        ".target sm_90": ".target sm_90a",
        f"[{_PLACEHOLDER}]": f"[{local_bytes}]",
    }

    def edited(binary: bytes) -> bytes:
        for old, new in changes.items():
            if old.encode() not in binary:
                raise Unsupported(
                    f"cl.warpgroup edits the driver's PTX, and this one lacks `{old.strip()}`. "
                    "cl.tensor needs no such edit"
                )
            binary = binary.replace(old.encode(), new.encode())
        return binary

    return edited
