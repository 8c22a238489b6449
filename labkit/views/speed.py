"""Views that measure: the running chart, and a benchmark with sliders."""

from collections.abc import Sequence
from dataclasses import replace

import ipywidgets as widgets
import traitlets

from labkit.bench.contenders import KernelChoice, contenders_for, fair_rivals
from labkit.bench.harness import benchmark, run
from labkit.bench.results import Results, recording
from labkit.builtin import Rung
from labkit.estimating.estimator import USUAL_SIZE, rate_or_reason
from labkit.ladder import LADDER
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.learner.own import OwnKernel
from labkit.opencl.discovery import devices
from labkit.opencl.driver import name_of
from labkit.views.charts import bars
from labkit.views.panel import Panel, explore
from labkit.views.plot import Plot

_SIZES = (1, 2, 4, 8, 16, 32, 64, 100, 128, 200, 256, 384, 500, 512, 768, 1000, 1024)
_FOR_ANY_SHAPE = [rung.name for rung in LADDER if rung.any_shape and not rung.dispatch]
_FIRST_CHOICE = ("cpu.naive", "cpu.reordered", "cpu.simd", "cpu.packed", "cl.naive", "cl.register")


def climb(
    upto: KernelLike = LADDER[-1].name,
    *,
    also: Sequence[KernelChoice] = (),
    n: int = 512,
    budget: float = 4.0,
) -> Plot:
    """Time every rung as far as `upto`, and the kernels in `also`, and plot the running chart.

    Once OpenCL rungs are among them, a GPU's recording is drawn too. If `upto` is a kernel of
    your own, it joins all the rungs of its kind, and its estimate joins the recording.
    """
    if not isinstance(top := find_kernel(upto), Rung):
        also = [top, *also]
        top = [x for x in LADDER if x.backend == top.backend and not x.tensor_cores][-1]
    names = [rung.name for rung in LADDER[: LADDER.index(top) + 1] if rung.name in _FOR_ANY_SHAPE]
    # What is too slow for the budget at n is shown at the largest size that it managed.
    contenders = contenders_for([*names, *also])
    results = [benchmark([*names, *also], n, budget=0.7 * budget)]
    for size in (n // 4, 32):
        slow = [x for x in contenders if x.label != "numpy" and _was_too_slow(results[0], x.label)]
        if slow and 0 < size < n:
            smaller = replace(results[0].cases[-1], m=size, n=size, k=size)
            results[0].timings[:0] = run(slow, [smaller], None, 0.15 * budget).timings
    estimates = {}
    if top.backend == "opencl":
        for label, kernel, settings, _ in contenders:
            if isinstance(kernel, OwnKernel) and kernel.backend != "cpu":
                estimates[label] = rate_or_reason(kernel, USUAL_SIZE, settings)
        peers = ["clblast", "cublas", *fair_rivals(names)] if top.tensor_cores else ["cublas"]
        results.append(recording("h100").select(*names, *peers, group="ladder"))
    return bars(*results, order=names, subject="" if also else top.name, estimates=estimates)


def _was_too_slow(results: Results, label: str) -> bool:
    return all(timing.too_slow for timing in results.select(label).timings)


def ladder(
    kernels: Sequence[KernelLike] = _FIRST_CHOICE,
    m: int = 256,
    n: int = 256,
    k: int = 256,
    *,
    menu: Sequence[KernelLike] = _FOR_ANY_SHAPE,
) -> Panel:
    """Pick rungs from `menu`, a device, a type and sizes, and see them timed beside NumPy."""
    offered = {getattr(x, "name", None) or find_kernel(x).name: x for x in [*menu, *kernels]}
    ticked = [find_kernel(x).name for x in kernels]
    controls: dict = {name: (_SIZES, size) for name, size in zip("mnk", (m, n, k), strict=True)}
    controls["dtype"] = ["float32", "float64"]
    if devices() and any(find_kernel(x).backend == "opencl" for x in offered.values()):
        controls["device"] = {f"{i}: {name_of(each)}": i for i, each in enumerate(devices())}

    def draw(
        m: int, n: int, k: int, rungs: tuple[str, ...], dtype: str, device: int | None = None
    ) -> Plot:
        chosen = [offered[name] for name in rungs]
        return bars(benchmark(chosen, (m, n, k), dtype=dtype, device=device, budget=1.5))

    return explore(draw, **controls, rungs=_Checkboxes(list(offered), ticked))


class _Checkboxes(widgets.Box):
    value = traitlets.Tuple()

    def __init__(self, names: list[str], ticked: Sequence[str]) -> None:
        style = {"indent": False, "layout": {"width": "128px", "height": "22px"}}
        boxes = [widgets.Checkbox(name in ticked, description=name, **style) for name in names]
        super().__init__(
            boxes, layout={"flex_flow": "row wrap", "width": "100%", "margin": "0 6px"}
        )
        self._gather()
        for box in boxes:
            box.observe(self._gather, "value")

    def _gather(self, _: object = None) -> None:
        self.value = tuple(box.description for box in self.children if box.value)
