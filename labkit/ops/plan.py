"""The plan: all that can be decided about a call before its elements are seen.

Every operation and every instrument gets its plan from `plan_for`, which remembers it.
"""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from types import MappingProxyType
from typing import Self, cast

import numpy as np

from labkit import ladder
from labkit.core import hardware, tuned
from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.kernel import Kernel, Params, whole_number
from labkit.core.machine import Array, Machine, Order, Shape, dense_strides
from labkit.core.recording import Recording
from labkit.core.semiring import OR_AND, Semiring, find_semiring
from labkit.cpu.host import Host, IdealHost
from labkit.cpu.threads import MOST_THREADS
from labkit.ladder import KernelLike
from labkit.machines.choice import gpu_for
from labkit.machines.simulator import Simulator
from labkit.opencl.device import Device, Place
from labkit.opencl.gpu import Gpu
from labkit.ops import operands
from labkit.ops.operands import Task

#: Shape, type, strides, and whether it is aligned. A plain tuple, since every call makes several.
Layout = tuple[Shape, np.dtype, Shape, bool]
#: Counting the usable cores takes microseconds. A plan for less work than this keeps its threads.
_LITTLE_WORK = 1 << 20


def layout_of(x: np.ndarray) -> Layout:
    return x.shape, x.dtype, x.strides, x.flags.aligned


def dense_layout(shape: Shape, dtype: np.dtype, order: Order = "C") -> Layout:
    """For planning with no array at hand."""
    return shape, dtype, dense_strides(shape, dtype.itemsize, order), True


def plan_for(
    kernel: KernelLike,
    layouts: tuple[Layout, ...],
    out: Layout | None = None,
    semiring: str | Semiring = "plus_times",
    threads: int | None = None,
    device: Place = None,
    params: Mapping[str, object] = MappingProxyType({}),
    for_trace: bool = False,
) -> "Plan":
    """The arguments are as in `matmul`. A kernel that is no product always needs `out`.

    `for_trace` changes only the defaults: they are small, and the same on every machine.
    """
    key = (kernel, layouts, out, semiring, threads, device, for_trace, tuned.revision())
    try:
        plan = _plan(*key, **params)
    except TypeError:  # an argument may be unhashable, and then its own error is the one to give
        plan = None
    if plan and plan.cores and plan.cores != hardware.default_threads():
        _plan.cache_clear()
        plan = None
    return plan if plan and plan.kernel.repeatable else _plan.__wrapped__(*key, **params)


@lru_cache(maxsize=1024, typed=True)
def _plan(
    kernel: KernelLike, layouts: tuple[Layout, ...], out: Layout | None, semiring: str | Semiring,
    threads: int | None, device: Place, for_trace: bool, revision: object, /, **params: object,
) -> "Plan":  # fmt: skip
    auto = isinstance(kernel, str) and kernel == "auto"
    if auto and params:
        raise TypeError(f'kernel="auto" takes no settings. Name a rung to set {", ".join(params)}')
    named = None if auto else ladder.find_kernel(kernel)
    if threads is not None:
        threads = whole_number("threads", threads, 1, MOST_THREADS)
    if named and named.backend == "cpu" and device is not None:
        raise Unsupported(
            f"{named.name} runs on the CPU, and takes neither device= nor device arrays. "
            'The cl.* rungs and "auto" do'
        )
    auto_device = Device(device) if auto and device is not None else None
    gpu: Gpu | None = auto_device
    if named and not named.is_python:
        gpu = Simulator() if for_trace else gpu_for(named, device)
    inputs = tuple(Array("", *layout[:3]) for layout in layouts)
    target = out and Array("", *out[:3])

    order: Order = "C"
    if named and not named.operation.is_product:
        assert target
        rung, task = named, Task(inputs, target.shape, target.dtype, target.dtype)
        asked = rung.check_params(params)
    else:
        task = operands.describe(inputs[0], inputs[1], find_semiring(semiring))
        if named and named.result_type:
            own = np.dtype(named.result_type)
            task = task._replace(work=own, result=own)
        if target:
            operands.check_out(target, task.shape, task.result, "same_kind")
            target = task.with_both_axes(target)
        rung = named or ladder.fastest(
            task.sizes, task.batch, task.work, task.given, task.semiring, auto_device
        )
        asked, order = rung.check_params(params), operands.order_of(*task.inputs, target)
        rung = _rung_for(rung, task, order)
    aligned = [layout[3] for layout in layouts]
    machine = gpu or (IdealHost if for_trace else Host)(threads=threads)
    if for_trace:
        asked = rung.check_params(rung.trace_settings) | asked
    return Plan(rung, task, aligned, target if out and out[3] else None, order, machine, asked)


def _rung_for(rung: Kernel, task: Task, order: Order) -> Kernel:
    """The rung that will run, once it is known to take the product."""
    m, n, k = task.sizes
    rung.check_algebra(task.semiring, task.work, task.given)
    rung = rung.dispatch(m, n, task.work, order) if rung.dispatch else rung
    if m and n and k:
        rung.check_size((m, n, k))
        rung.limit(m, n, k * math.prod(task.batch), task.semiring)
    return rung


class Plan:
    """One kernel's launch, recorded for one layout of its operands, and the copies round it."""

    def __init__(
        self, kernel: Kernel, task: Task, aligned: Sequence[bool], out: Array | None,
        order: Order, machine: Host | Gpu, asked: Params,
    ) -> None:  # fmt: skip
        self.kernel, self.task, self.machine = kernel, task, machine
        #: The order that the kernel gets its operands in. A learner's gets what it was promised.
        self.order = kernel.order if kernel.by_learner and kernel.order else order
        #: Whether its source assumes the other order, and so computes Cᵀ = BᵀAᵀ.
        self.swapped = kernel.order not in (None, self.order)
        machine.semiring = task.semiring.transposed() if self.swapped else task.semiring

        *names, result_name = kernel.operation.names
        given = [replace(x, name=name) for x, name in zip(task.inputs, names, strict=True)]
        #: For each input, the copy that the kernel needs of it. None if it reads the input itself.
        self.copies = [self._copy_of(*pair) for pair in zip(given, aligned, strict=True)]
        shape = task.with_both_axes(Array.dense("", task.shape, task.work)).shape
        #: The result as the kernel writes it: in the working type, and with both axes.
        self.result = Array.dense(result_name, shape, task.work, self.order)
        #: A product with no terms or no result, for which nothing is launched.
        self.is_empty = kernel.operation.is_product and 0 in (*task.sizes, *task.batch)
        self.writes_out = bool(
            out
            and out.dtype == task.work == task.result
            and self._can_use(out, any_strides=kernel.strided and kernel.order is None)
        )
        self._record([copy or x for copy, x in zip(self.copies, given, strict=True)], out, asked)

        on_every_core = isinstance(machine, Host) and kernel.threaded and not machine.threads
        self.cores = hardware.default_threads() if on_every_core and self.work > _LITTLE_WORK else 0
        self._prepares = any(self.copies) or any(task.vectors) or task.semiring.ordered
        self._is_final = self.result.shape == task.shape and task.work == task.result
        self._new_result = self.result.allocator()
        self._uploads_result = False

    def run(self, inputs: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
        """The result for these NumPy arrays, which have the layouts that were planned for."""
        result = self.compute(inputs, out)
        if self._is_final and (out is None or result is out):
            return result
        return deliver(result.reshape(self.task.shape), self.task.result, out, self.task.semiring)

    def compute(self, inputs: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
        """The result in the working type: in `out` if the kernel can write there, or else new."""
        if self._prepares:
            inputs = self.prepare(inputs)
        result = None
        if self.writes_out and out is not None:
            result = out if self._is_final else out.reshape(self.result.shape)
            owner = out.flags.owndata  # two owners share nothing, and that is quicker to ask
            for x in inputs:
                if x is out if owner and x.flags.owndata else np.may_share_memory(x, out):
                    result = None
        if result is None:
            result = self._new_result()
        self._on_host_arrays(*inputs, result)
        return result

    def compute_into(self, inputs: Sequence[np.ndarray], result: np.ndarray) -> np.ndarray:
        """`result` has the layout of `self.result`."""
        self._on_host_arrays(*self.prepare(inputs), result)
        return result

    def prepare(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inputs in the types and layouts that the kernel reads."""
        task, prepared = self.task, []
        for number, (x, wanted) in enumerate(zip(inputs, self.copies, strict=True)):
            x = x.reshape(task.inputs[number].shape)
            if task.semiring.ordered and (position := operands.find_nan(x)):
                raise task.nan_error(number, position)
            prepared.append(
                operands.convert(x, wanted.allocator()(), task.semiring) if wanted else x
            )
        return prepared

    @cached_property
    def launch(self) -> Callable[..., object]:
        """The recorded launch, as a function of the machine's own buffers."""
        return self.compile()

    def compile(self) -> Callable[..., object]:
        launch = self.recording.replay(cast(Machine, self.machine), self.work)
        if self.kernel.guard and isinstance(self.machine, Gpu) and not self.machine.checks_bounds:
            self.kernel.guard(self.recording, self.kernel.name)
        return launch

    def on(self, machine: Machine, uploads_result: bool = False) -> Self:
        """The same plan for another machine, such as a tracer. With `uploads_result`, the kernel
        starts from what `out` holds."""
        other = copy.copy(self)
        other.machine, other._uploads_result = machine, uploads_result  # type: ignore[assignment]
        for name in ("launch", "_on_host_arrays"):
            other.__dict__.pop(name, None)
        return other

    # Deciding

    def _copy_of(self, x: Array, aligned: bool) -> Array | None:
        kernel, task, dtype = self.kernel, self.task, x.dtype.newbyteorder("=")
        if kernel.operation.is_product and not kernel.reads(task.given):
            dtype = task.work
        usable = aligned and x.dtype == dtype and self._can_use(x, kernel.strided)
        is_exposed = kernel.by_learner and isinstance(self.machine, Host)  # others get uploads
        if usable and not is_exposed and task.semiring is not OR_AND:
            return None
        return Array.dense(x.name, x.shape, dtype, self.order)

    def _can_use(self, x: Array, any_strides: bool) -> bool:
        one = operands.last_axes(x, 2) if self.task.batch else x
        return any_strides or one.is_dense(self.order)

    def _record(self, inputs: list[Array], out: Array | None, asked: Params) -> None:
        """Record the launch with the first settings that fit."""
        kernel, machine, batch = self.kernel, self.machine, self.task.batch
        result = replace(out, name=self.result.name) if out and self.writes_out else self.result
        arrays = [*inputs, result]
        #: The leading axes that are looped over in Python, with a launch for each index.
        self.loop = batch
        if batch:
            stacks = [
                operands.last_axes(operands.broadcast(x, batch + x.shape[-2:]), 3) for x in arrays
            ]
            whole = kernel.takes_stack(*self._as_launched(stacks)[:2])
            self.loop = batch[:-1] if whole else batch
            arrays = stacks if whole else [operands.last_axes(x, 2) for x in stacks]
        self.recording: Recording = Recording(tuple(arrays))
        self.settings, self.work = asked, 0.0
        if self.is_empty:
            return
        if isinstance(machine, Gpu):
            for x in arrays:
                machine.check_room(x)

        def launch(machine: Host | Gpu, *arrays: Array) -> None:
            assert kernel.launch
            settings = dict(self.settings)
            if settings.pop("accumulate", kernel.accumulates):
                machine.clear(arrays[-1])
            kernel.launch(machine, *self._as_launched(arrays), **settings)

        candidates = [
            x | asked for x in kernel.candidates(machine, *self._as_launched(arrays)[:-1])
        ]
        refusals = []
        for self.settings in candidates:
            try:
                self.recording = machine.record(launch, *arrays)
                self.work = self._estimate_work(arrays)
                if self.settings != candidates[-1]:  # only the compiled kernel shows if it fits
                    self.launch = self.compile()
                    if isinstance(machine, Gpu):
                        machine.try_groups(cast(Recording, self.recording))
                return
            except DoesNotFit as refusal:
                refusals.append(refusal)
                self.__dict__.pop("launch", None)
        raise DoesNotFit(f"{kernel.name}: {refusals[0]}")

    def _as_launched(self, arrays: Sequence[Array]) -> Sequence[Array]:
        return [arrays[i].mT for i in (1, 0, 2)] if self.swapped else arrays

    def _estimate_work(self, arrays: Sequence[Array]) -> float:
        """Elements read in one launch. A learner's kernel is run as it is, however long."""
        if self.kernel.by_learner:
            return 0
        m, n, k = math.prod(arrays[-1].shape[:-1]), arrays[-1].shape[-1], arrays[0].shape[-1]
        return self.kernel.operation.flops(m, n, k) / 2 * self.kernel.traffic_with(self.settings)[0]

    # Running

    @cached_property
    def _on_host_arrays(self) -> Callable[..., object]:
        """The launch, inside whichever of the steps below it needs."""
        if self.is_empty:
            return self._fill
        step = self.launch if isinstance(self.machine, Host) else self._with_transfers
        return partial(self._for_each_product, step) if self.task.batch else step

    def _fill(self, *arrays: np.ndarray) -> None:
        arrays[-1][...] = self.task.semiring.zero(self.task.work)

    def _with_transfers(self, *arrays: np.ndarray) -> None:
        machine, planned = self.machine, self.recording.operands
        uploads = zip(planned, arrays if self._uploads_result else arrays[:-1], strict=False)
        buffers: list = [machine.upload(x.name, array, self.order) for x, array in uploads]
        if not self._uploads_result:
            buffers.append(machine.allocate(planned[-1]))
        self.launch(*buffers)
        machine.download(buffers[-1], arrays[-1])

    def _for_each_product(self, step: Callable[..., object], *arrays: np.ndarray) -> None:
        *inputs, result = arrays
        a, b = (np.broadcast_to(x, self.task.batch + x.shape[-2:]) for x in inputs)
        for index in np.ndindex(self.loop):
            step(a[index], b[index], result[index])


def apply(
    kernel: Kernel, inputs: Sequence[np.ndarray], out: np.ndarray, device: Place, **params: object
) -> np.ndarray:
    """Run a kernel that is no product."""
    if not out.size:
        return out
    layouts = tuple(map(layout_of, inputs))
    return plan_for(kernel, layouts, layout_of(out), device=device, params=params).run(inputs, out)


def deliver(
    result: np.ndarray, dtype: np.dtype, out: np.ndarray | None, semiring: Semiring
) -> np.ndarray:
    """`result` as the caller gets it: in `dtype`, and in `out` if there is one."""
    with np.errstate(over="ignore"):  # overflow gives infinity here, as it does in the kernels
        result = result.astype(dtype, copy=False)
    if out is None:
        return result if result.ndim else result[()]
    return operands.convert(result, out, semiring)
