"""The stepper with its controls."""

import math
from collections.abc import Mapping, Sequence

from labkit.core.integers import round_up, whole_number
from labkit.core.kernel import PRODUCT, Kernel, Size
from labkit.core.spec import Spec, find_spec
from labkit.ladder import LADDER
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.ops import catalogue
from labkit.tracing.record import Trace
from labkit.tracing.tracer import trace
from labkit.views.canvas import Canvas
from labkit.views.panel import Panel, compact
from labkit.views.playback import CACHE, Playback

ORDERS = {"row-major": "C", "column-major": "F"}
#: Up to 16 × 16 × 16, every rung's trace fits the stepper.
_LARGEST = 16
_TILES = (2, 4, 8, 16)


def stepper(
    kernel: KernelLike | Trace = "cpu.naive",
    m: int = 4,
    n: int = 4,
    k: int = 4,
    *,
    kernels: Sequence[KernelLike] | None = None,
    order: str = "C",
    cache: tuple[int, int, int] = CACHE,
    step: int = 0,
    spec: str | Spec | None = None,
    **options: object,
) -> Canvas | Panel:
    """Step through a kernel's real source, or through a trace that you already have.

    `kernels` fills the menu, by default with every rung. `cache` is (size, line, ways) in bytes.
    It opens at the access `step`, a position in the trace's events. A kernel that is not a product
    needs its `spec`. That and the `options` go to `lk.trace`.
    """
    if isinstance(kernel, Trace):
        return Canvas(Playback(kernel, step, cache))
    first = catalogue.find(kernel, dict(options))
    if not first.operation.is_product or spec is not None:
        sizes = size_controls([first], (m, n, k))
        if not first.square:
            for name in _unused_sizes(first, spec):
                del sizes[name]

        def draw_other(**size: int) -> Playback:
            chosen = size if first.square else {"m": 1, "n": 1, "k": 1} | size
            found = labelled_trace(kernel, {}, **fitted(first, chosen), spec=spec, **options)
            return Playback(found, step, cache)

        return compact(draw_other, **sizes)

    if kernels is None:
        kernels = [x.name for x in LADDER if not x.untraceable]
    menu = {rung.name: rung for rung in map(find_kernel, kernels)}
    menu[first.name] = first
    settings = {name for rung in menu.values() for name in rung.choices}
    controls: dict[str, object] = {"kernel": (menu, first), "order": (ORDERS, order)}
    for rung in menu.values():  # a setting that is a word gets a menu
        for name, words in rung.choices.items():
            if isinstance(words[0], str):
                controls[name] = words, options.pop(name, rung.trace_settings[name])
    tiles: dict = {name: rung.trace_settings.get("tile", 4) for name, rung in menu.items()}
    if "tile" in settings:
        tiles[first.name] = options.pop("tile", tiles[first.name])
        controls["tile"] = sorted({*_TILES, *tiles.values()}), tiles[first.name]
    if "threads" in options:
        controls["threads"] = range(1, 9), options.pop("threads")

    def draw(kernel: Kernel, **chosen: object) -> Playback:
        given = {
            x: v for x, v in (options | chosen).items() if x in kernel.choices or x not in settings
        }
        return Playback(labelled_trace(kernel, {}, **fitted(kernel, given)), step, cache)

    def suit_kernel(_: object = None) -> None:
        """Show only the controls of the chosen kernel's settings, and go back to its own tile."""
        chosen = panel.controls["kernel"].value
        for name in settings & set(controls):
            panel.controls[name].layout.display = None if name in chosen.choices else "none"
        if "tile" in chosen.choices:
            panel.controls["tile"].value = tiles[chosen.name]

    panel = compact(draw, **size_controls([first], (m, n, k)), **controls)
    panel.controls["kernel"].layout.display = None if len(menu) > 1 else "none"
    panel.controls["kernel"].observe(suit_kernel, "value")
    suit_kernel()
    return panel


def labelled_trace(
    kernel: KernelLike, settings: Mapping[str, object], /, *sizes: int, **options: object
) -> Trace:
    """Return a trace whose name includes the `settings`."""
    keywords: dict = {**options, **settings}
    found = trace(kernel, *sizes, **keywords)
    found.kernel = " ".join([found.kernel, *(f"{name}={x}" for name, x in settings.items())])
    return found


def size_controls(
    kernels: Sequence[Kernel], size: Size, tile: Size = (1, 1, 1), largest: int = _LARGEST
) -> dict[str, tuple[Sequence[int], int]]:
    """Return sliders over the sizes that all these kernels take. Square sizes have only N.

    Beyond the small sizes, they stop only at whole tiles.
    """
    multiples = [math.lcm(*each) for each in zip(*(x.multiple for x in kernels), strict=True)]
    axes = dict(zip("mnk", zip(size, multiples, tile, strict=True), strict=True))
    if any(x.square for x in kernels):
        axes = {"n": (max(size), math.lcm(*multiples), math.lcm(*tile))}
    controls: dict[str, tuple[Sequence[int], int]] = {}
    for name, (length, multiple, side) in axes.items():
        whole = math.lcm(multiple, side)
        large = range(whole, max(largest, 3 * multiple, 2 * whole) + 1, whole)
        stops = {
            *range(multiple, _LARGEST + 1, multiple),
            *(x for x in large if whole > 4 or x % 8 == 0),
        }
        controls[name] = sorted(stops), round_up(length, multiple)
    return controls


def fitted(kernel: Kernel, chosen: Mapping[str, object]) -> dict[str, object]:
    """Return `chosen` with an M, N and K that the kernel takes. A missing size is taken from N."""
    m, n, k = (whole_number(name, chosen.get(name, chosen["n"]), 1) for name in "mnk")
    return {**chosen, **dict(zip("mnk", kernel.fit((m, n, k)), strict=True))}


def _unused_sizes(kernel: Kernel, spec: str | Spec | None) -> list[str]:
    """Return the sizes, among "m", "n" and "k", on which no shape depends."""
    if spec is None:
        return [] if kernel.operation.flops is PRODUCT.flops else ["k"]
    shapes = find_spec(spec).shapes
    larger = {"m": (5, 3, 4), "n": (2, 5, 4), "k": (2, 3, 5)}
    return [name for name, size in larger.items() if list(shapes(*size)) == list(shapes(2, 3, 4))]
