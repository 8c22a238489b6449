"""A plan holds all that was decided about a call, and runs it on the elements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from labkit.core.kernel import Kernel, Params
from labkit.core.machine import Array, Order, SeparateMemory, Shape
from labkit.core.recording import Recording
from labkit.cpu.host import Host
from labkit.opencl.gpu import Gpu
from labkit.planning import operands
from labkit.planning.operands import Task

#: Takes the inputs and then the result, and fills the result.
Step = Callable[..., object]
#: A function that makes the result, and the step that fills it.
Shortcut = tuple[Callable[[], np.ndarray], Step]


@dataclass(frozen=True, eq=False)
class Plan:
    """One kernel's launch, recorded for one layout of the operands, and the copies it needs."""

    kernel: Kernel
    task: Task
    machine: Host | Gpu
    order: Order  #: the order in which the kernel gets its operands
    copies: tuple[Array, ...]  #: for each input, the layout that a copy of it has
    needs_copy: tuple[bool, ...]  #: for each input, whether the kernel cannot read it as it is
    result: Array  #: the result as the kernel writes it: in the working type, and with both axes
    writes_out: bool  #: whether the kernel can write straight into the caller's `out`
    loop: Shape  #: the leading axes of a stack that Python loops over, with a launch for each index
    recording: Recording
    settings: Params
    work: float = 0  #: about how many elements one launch reads
    cores: int = 0  #: how many cores the launch was divided among, if a change in that matters

    def run(self, inputs: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
        """Return the result for these arrays, which have the layouts that were planned for."""
        result = self.compute(inputs, out)
        if self._is_final and (out is None or result is out):
            return result
        return self.task.deliver(result, out)

    def compute(self, inputs: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
        """Return the result in the working type. It is in `out` if the kernel can write there."""
        if self._needs_preparing:
            inputs = self.prepare(inputs)
        result = None
        if self.writes_out and out is not None:
            result = out if self._is_final else out.reshape(self.result.shape)
            is_owner = out.flags.owndata  # two owners share nothing, and that is quicker to ask
            for x in inputs:
                if x is out if is_owner and x.flags.owndata else np.may_share_memory(x, out):
                    result = None
        if result is None:
            result = self._new_result()
        self._step(*inputs, result)
        return result

    def compute_from(
        self, inputs: Sequence[np.ndarray], start: np.ndarray | None,
        tracer: SeparateMemory | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Compute on copies of the inputs, into a new result that holds `start` at first.

        This is how a kernel is examined. A `tracer` takes the place of the plan's machine.
        """
        result = self._new_result()
        if start is not None:
            result[...] = start.reshape(result.shape)
        launch = self.recording.replay(tracer) if tracer else self.launch
        step = self._step_for(tracer or self.machine, launch, uploads_result=start is not None)
        step(*self.prepare(inputs, copy_all=True), result)
        return result

    def prepare(self, inputs: Sequence[np.ndarray], copy_all: bool = False) -> list[np.ndarray]:
        """Return the inputs in the types and layouts that the kernel reads."""
        task, prepared = self.task, []
        for number, x in enumerate(inputs):
            x = x.reshape(task.inputs[number].shape)
            if task.semiring.ordered and (position := operands.find_nan(x)):
                raise task.nan_error(number, position)
            if copy_all or self.needs_copy[number]:
                x = operands.convert(x, self.copies[number].allocator()(), task.semiring)
            prepared.append(x)
        return prepared

    def compile(self) -> Step:
        """Compile the recorded launch, and return it as a function of the machine's own buffers."""
        return self.recording.replay(self.machine, self.work)

    @cached_property
    def launch(self) -> Step:
        return self.compile()

    @property
    def is_empty(self) -> bool:
        """Whether it is a product with no terms or no result, for which nothing is launched."""
        return self.kernel.operation.is_product and 0 in (*self.task.sizes, *self.task.batch)

    @property
    def swapped(self) -> bool:
        """Whether the source assumes the other order, and so computes Cᵀ = BᵀAᵀ."""
        return self.kernel.order not in (None, self.order)

    # The launch on NumPy's arrays

    @cached_property
    def _step(self) -> Step:
        return self._step_for(self.machine, self.launch)

    def _step_for(
        self, machine: Host | SeparateMemory, launch: Step, uploads_result: bool = False
    ) -> Step:
        if self.is_empty:
            return self._fill_with_identity
        if not isinstance(machine, Host):
            launch = partial(self._with_transfers, machine, launch, uploads_result)
        return partial(self._for_each_product, launch) if self.task.batch else launch

    def _fill_with_identity(self, *arrays: np.ndarray) -> None:
        arrays[-1][...] = self.task.semiring.zero(self.task.work)

    def _with_transfers(
        self, machine: SeparateMemory, launch: Step, uploads_result: bool, *arrays: np.ndarray
    ) -> None:
        planned = self.recording.operands
        uploads = zip(planned, arrays if uploads_result else arrays[:-1], strict=False)
        buffers = [machine.upload(x.name, array, self.order) for x, array in uploads]
        if not uploads_result:
            buffers.append(machine.allocate(planned[-1]))
        launch(*buffers)
        machine.download(buffers[-1], arrays[-1])

    def _for_each_product(self, step: Step, *arrays: np.ndarray) -> None:
        *inputs, result = arrays
        a, b = (np.broadcast_to(x, self.task.batch + x.shape[-2:]) for x in inputs)
        for index in np.ndindex(self.loop):
            step(a[index], b[index], result[index])

    # A small product takes about a microsecond, so these are worked out only once.

    @cached_property
    def _needs_preparing(self) -> bool:
        return any(self.needs_copy) or any(self.task.vectors) or self.task.semiring.ordered

    @cached_property
    def is_one_launch(self) -> bool:
        """Whether `launch` on the operands as they lie is all the work."""
        return not (self._needs_preparing or self.task.batch or self.is_empty)

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """All that `run` does without `out`, if no copy or test is needed."""
        is_plain = self._is_final and not (self._needs_preparing or self.cores)
        return (self._new_result, self._step) if is_plain else None

    @cached_property
    def _is_final(self) -> bool:
        return self.result.shape == self.task.shape and self.task.work == self.task.result

    @cached_property
    def _new_result(self) -> Callable[[], np.ndarray]:
        return self.result.allocator()
