"""A launch is run once, on arrays with no elements. The calls that it makes are then replayed."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from labkit.core.machine import Array, Buffer, Local, Machine

Code = TypeVar("Code", bound=Hashable)
Argument = Array | Local | int | np.generic


class Clear(NamedTuple):
    """The program that fills an array with zeros."""

    nbytes: int


class Call(NamedTuple, Generic[Code]):
    program: Code
    arguments: tuple[Argument, ...]


@dataclass
class Recording(Generic[Code]):
    """All that one launch asked of its machine."""

    operands: tuple[Array, ...]
    temporaries: list[Array] = field(default_factory=list)
    calls: list[Call[Code]] = field(default_factory=list)

    def add_call(self, program: Code, *arguments: Argument) -> None:
        self.calls.append(Call(program, arguments))

    def add_temporary(self, array: Array) -> Array:
        self.temporaries.append(array)
        return array

    def replay(self, machine: Machine[Code, Buffer], work: float = 0) -> Callable[..., object]:
        """Return a function of the operands' buffers that makes the same calls on `machine`.

        It returns what the last call does. On an OpenCL device, that is an event or None.
        """
        kernels = [machine.bind(call.program, work) for call in self.calls]
        if [[*map(id, call.arguments)] for call in self.calls] == [[*map(id, self.operands)]]:
            return kernels[0]

        # A run keeps its arguments in one list: the operands, the numbers, the temporaries, and
        # the transposes of any of those. Each call picks its own by position.
        arguments = [x for call in self.calls for x in call.arguments]
        numbers = [x for x in arguments if not isinstance(x, Array)]
        views = [x for x in arguments if isinstance(x, Array) and x.transpose_of]
        everything = (*self.operands, *numbers, *self.temporaries, *views)
        position = {id(x): i for i, x in enumerate(everything)}
        allocations = [partial(machine.allocate, array) for array in self.temporaries]
        transposed = [position[id(view.transpose_of)] for view in views]
        picks = [_picker([position[id(x)] for x in call.arguments]) for call in self.calls]
        steps = list(zip(kernels, picks, strict=True))

        def run(*operands: Buffer) -> object:
            values: list = [*operands, *numbers]
            for allocate in allocations:
                values.append(allocate())
            for i in transposed:
                values.append(machine.transpose(values[i]))
            last = None
            for kernel, pick in steps:
                last = kernel(*pick(values))
            return last

        return run


def _picker(positions: list[int]) -> Callable[[list], Sequence]:
    """Return a function that picks these positions. itemgetter is quick, but needs at least two."""
    return itemgetter(*positions) if len(positions) > 1 else lambda x: [x[i] for i in positions]


class Recorder(Generic[Code]):
    """A machine that a launch can be given. While it records, it runs and allocates nothing."""

    recording: Recording[Code] | None = None

    def record(self, launch: Callable[..., None], *operands: Array) -> Recording[Code]:
        recorder = copy.copy(self)  # other threads may be using this machine
        recorder.recording = Recording(operands)
        launch(recorder, *operands)
        return recorder.recording

    def clear(self, array: Array) -> None:
        """Fill an array with zeros."""
        assert self.recording
        self.recording.add_call(cast(Code, Clear(array.nbytes)), array)
