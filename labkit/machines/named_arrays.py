"""The arrays of a checked run, by their names and shapes in the source."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labkit.compiler.debug import Field
from labkit.compiler.running import Run
from labkit.compiler.sites import PRIVATE
from labkit.core.machine import Array
from labkit.opencl.gpu import Launch
from labkit.opencl.program import Program

#: This pattern finds the variable that gets new memory.
_ALLOCATION = re.compile(r"(\w+)\s*=[^=;]*(?:alloc|memalign)|memalign\s*\([^&;]*&\s*(\w+)")


class NamedArray(NamedTuple):
    """An array of numbers in one of a run's regions. A struct has several."""

    region: int
    field: Field
    is_sized_by_launch: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.field.shape)


class RunArrays:
    """The named arrays of one run. `arrays` has each argument's layout, or None for a number."""

    def __init__(self, run: Run, launch: Launch, arrays: Sequence[Array | None]) -> None:
        self.run, self.launch, self.arrays = run, launch, arrays
        self.parameters = Program(launch.source).entry(launch.function).parameters
        traced = np.flatnonzero(run.regions["space"] != PRIVATE).tolist()
        self.parts = [part for region in traced for part in self._parts_of(region)]
        self._starts = np.array([(x.region << 40) + x.field.offset for x in self.parts], np.int64)

    def find(self, regions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the position in `parts` for each place, or of the nearest part before it."""
        firsts = np.searchsorted(self._starts, regions.astype(np.int64) << 40)
        places = (regions.astype(np.int64) << 40) + offsets
        return np.maximum(firsts, np.searchsorted(self._starts, places, "right") - 1)

    def argument(self, region: int) -> int | None:
        """Return the position of the argument that a region holds, or None if it holds none."""
        origins = self.run.origins[region : region + 1]
        return next((x for x in origins if isinstance(x, int)), None)

    def _parts_of(self, region: int) -> list[NamedArray]:
        code, facts = self.run.code, self.run.regions[region]
        room, variable = int(facts["room"]), None
        if (position := self.argument(region)) is not None:
            parameter, array = self.parameters[position], self.arrays[position]
            if array:
                return [NamedArray(region, Field(parameter.name, 0, array.shape, array.dtype))]
            return [self._flat(region, parameter.name, room, parameter.dtype, True)]
        if region < len(code.globals):
            variable = code.globals[region]
        elif facts["variable"] >= 0:
            variable = code.variables[facts["variable"]]
        if variable is None:
            site = code.sites[facts["site"]]
            found = _ALLOCATION.search(self.launch.source.unit.code(site.line, site.file))
            return [self._flat(region, (found[1] or found[2]) if found else "buffer", room, None)]
        fields = list(variable.type.arrays(variable.name))
        is_bytes = len(fields) == 1 and fields[0].dtype.itemsize == len(fields[0].shape) == 1
        if fields and variable.type.nbytes and not is_bytes:
            return [NamedArray(region, field) for field in fields]
        declared = fields[0].dtype if fields else None
        return [self._flat(region, variable.name, room, declared, variable.is_dynamic)]

    def _flat(
        self, region: int, name: str, room: int, declared: np.dtype | None, by_launch: bool = False
    ) -> NamedArray:
        """Return a region as one 1-D array. Plain bytes take the narrowest type that is used."""
        dtype = declared
        if dtype is None or dtype.itemsize == 1:
            log, sites = self.run.log, self.run.code.sites
            used = (sites[x].dtype for x in np.unique(log["site"][log["region"] == region]))
            known = sorted((x for x in used if x is not None), key=lambda x: (x.itemsize, x.kind))
            dtype = known[0] if known else declared or next(x.dtype for x in self.arrays if x)
        return NamedArray(region, Field(name, 0, (room // dtype.itemsize,), dtype), by_launch)
