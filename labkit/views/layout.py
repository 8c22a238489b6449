"""Where each element lies: in a NumPy array's memory, and after a reshape or packing."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from labkit.core.errors import Unsupported
from labkit.core.integers import pieces
from labkit.core.machine import Order
from labkit.ops.pixelwise import vector_lanes
from labkit.ops.reshape import interleave_4x4, transpose_1xw
from labkit.planning.operands import on_host
from labkit.views.canvas import Canvas, Drawing
from labkit.views.panel import Panel, compact
from labkit.views.plot import COLOURS, Plot, grid, subplots
from labkit.views.stepper import ORDERS

_MOST_ELEMENTS = 1024
_ROW = 16  # elements of memory that are drawn in one row
_VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "x": lambda x: x,
    "x.T": lambda x: x.T,
    "x[1:, 1:]": lambda x: x[1:, 1:],
    "x[::2]": lambda x: x[::2],
    "x[:, ::2]": lambda x: x[:, ::2],
    "x[::-1]": lambda x: x[::-1],
}


class LinkedGrids(Drawing):
    """A matrix and a second grid of `shape`. Each link pairs a cell of one with the other's."""

    def __init__(
        self, name: str, values: np.ndarray, shape: tuple[int, ...], links: np.ndarray,
        titles: tuple[str, str], notes: list[str], legend: str, unlinked: str,
        row_names: list[str] | None = None, unused: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        # Each row has a shade of its own, which shows where it ends up.
        rows, cols = values.shape
        shades = (0.3 + 0.15 * (np.arange(rows) % 4)).repeat(cols)
        moved, moved_shades = np.full(np.prod(shape), np.nan), np.zeros(np.prod(shape))
        sources, targets = links.T
        moved[targets], moved_shades[targets] = values.flat[sources], shades[sources]
        if unused is not None:
            moved_shades[unused] = 0
        self.name, self.titles, self.link = name, titles, links[len(links) // 2]
        self.sides = [
            (values, shades.reshape(rows, cols)),
            (moved.reshape(shape), moved_shades.reshape(shape)),
        ]
        grids = [
            {
                "title": title, "rows": len(x), "cols": x.shape[1],
                "shades": shade.ravel().tolist(),
                "labels": ["" if np.isnan(value) else f"{value:.4g}" for value in x.flat],
                "rowNames": names or list(map(str, range(len(x)))),
            }
            for (x, shade), title, names in zip(self.sides, titles, (None, row_names), strict=True)
        ]  # fmt: skip
        words = {"notes": notes, "legend": legend, "unlinked": unlinked, "colour": COLOURS[name]}
        self.note = notes[self.link[0]]
        self._scene: dict[str, object] = {
            "kind": "layout", "grids": grids, "links": links.tolist(), "first": int(self.link[0]),
            **words,
        }  # fmt: skip

    def scene(self) -> dict[str, object]:
        return self._scene

    def still(self) -> Plot:
        widths = [x.shape[1] + 2 for x, _ in self.sides]
        heights = [len(x) + 2 for x, _ in self.sides]
        if sum(widths) <= 40:
            figure, axes = subplots(1, 2, min(4, 0.9 + 0.25 * max(heights)), width_ratios=widths)
        else:
            figure, axes = subplots(2, 1, min(5, 1 + 0.25 * sum(heights)), height_ratios=heights)
        for ax, (x, shade), title, cell in zip(
            axes, self.sides, self.titles, self.link, strict=True
        ):
            lit = np.arange(x.size).reshape(x.shape) == cell
            grid(ax, x, self.name, shade=shade, lit=lit, title=title)
        figure.supxlabel(self.note, size=9, wrap=True)
        return figure


def layout(array: ArrayLike | None = None) -> Canvas | Panel:
    """Show a NumPy array beside its memory. If no array is given, controls make one."""
    if array is not None:
        return Canvas(_in_memory(on_host("array", array), "x"))

    def draw(rows: int, columns: int, gap: int, order: Order, view: str) -> LinkedGrids:
        # With a gap, the matrix is the corner of a larger one, so its leading dimension is longer.
        shape = (rows, columns + gap) if order == "C" else (rows + gap, columns)
        x = np.zeros(shape, np.float32, order)[:rows, :columns]
        x[:] = np.arange(x.size).reshape(x.shape)
        return _in_memory(_VIEWS[view](x), view)

    sizes = {"rows": (range(2, 13), 4), "columns": (range(2, 13), 5), "gap": range(5)}
    return compact(draw, **sizes, order=ORDERS, view=list(_VIEWS))


def _in_memory(x: np.ndarray, name: str) -> LinkedGrids:
    if not x.ndim or not 0 < x.size <= _MOST_ELEMENTS:
        raise Unsupported(
            f"the layout view shows arrays of 1 to {_MOST_ELEMENTS:,} elements with at least one "
            f"axis, not shape {x.shape}. Show a slice, which keeps the strides"
        )
    indices = np.indices(x.shape).reshape(x.ndim, -1).T
    offsets = indices @ x.strides
    start = _first_byte(x)
    row, place = np.divmod((start + offsets) // x.itemsize, _ROW)
    shown, row = np.unique(row, return_inverse=True)  # unused rows of memory are left out
    notes = [
        f"Element {index} is at "
        + " + ".join(f"{i} × {stride}" for i, stride in zip(index, x.strides, strict=True))
        + f" = {offset} bytes from element {[0] * x.ndim}: each index times its stride."
        + (f" That is byte {start + offset} of the memory." if start else "")
        for index, offset in zip(indices.tolist(), offsets.tolist(), strict=True)
    ]
    legend = f"Shape {x.shape}, {x.dtype}, strides {x.strides} bytes"
    if start:
        legend += f", starting at byte {start}"
    if x.ndim == 2 and x.itemsize in x.strides and min(x.strides) > 0 and min(x.shape) > 1:
        order = "row" if x.strides[1] == x.itemsize else "column"
        legend += f": {order}-major with a leading dimension of {max(x.strides) // x.itemsize}"
    return LinkedGrids(
        "A", x.reshape(-1, x.shape[-1]).astype(float), (len(shown), _ROW),
        np.column_stack([np.arange(x.size), row * _ROW + place]),
        (name, f"Memory, {_ROW * x.itemsize} bytes to a row"), notes,
        f"{legend}. Each row has its own shade. Grey memory is not part of it. Click any cell.",
        "This memory is not part of the array.",
        row_names=list(map(str, shown * _ROW * x.itemsize)),
    )  # fmt: skip


def _first_byte(x: np.ndarray) -> int:
    """Return the offset of its first element in the memory of the array that it is a view of."""
    owner = x
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return x.ctypes.data - np.lib.array_utils.byte_bounds(owner)[0]


def reshapes(
    kind: str = "interleave_4x4", rows: int = 6, columns: int = 6, dtype: DTypeLike = "float32"
) -> Panel:
    """Show where a copy puts each element.

    `kind` is "interleave_4x4", "transpose_1xw", "A panels" or "B panels". It may also be
    "leftover", for the vectors that cover a row of `columns` elements.
    """
    name = np.dtype(dtype).name
    if kind == "leftover":
        integers = ["uint8", "int16", "int32"], name.replace("float", "int")
        return compact(_leftover, width=(range(1, 49), columns), dtype=integers)
    if kind not in _MOVES:
        raise ValueError(f"kind is one of {', '.join(_MOVES)} or leftover, not {kind!r}")
    sizes = {"rows": (range(1, 14), rows), "columns": (range(1, 19), columns)}
    types = ["uint8", "int16", "float32", "float64"], name
    return compact(_moved, **sizes, kind=(list(_MOVES), kind), dtype=types)


def _packed(block: np.ndarray, lanes: int) -> np.ndarray:
    from labkit.cpu.kernels.panels import pack  # here, since importing Numba takes a while

    panels = np.empty((pieces(block.shape[1], lanes) * len(block), lanes), block.dtype)
    pack.py_func(block, panels)
    return panels.reshape(-1, len(block) * lanes)


#: For each kind of copy: its operand, the real kernel, and the formula for an element's new place.
_MOVES: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray], str]] = {
    "interleave_4x4": ("A", interleave_4x4, "[{r} // 4, 4 × {c} + {r} % 4]"),
    "transpose_1xw": ("B", transpose_1xw, "[{c} // {w}, {w} × {r} + {c} % {w}]"),
    "A panels": ("A", lambda a: _packed(a.T, 6), "[{r} // 6, 6 × {c} + {r} % 6]"),
    "B panels": ("B", lambda b: _packed(b, 4), "[{c} // 4, 4 × {r} + {c} % 4]"),
}


def _moved(rows: int, columns: int, kind: str, dtype: str) -> LinkedGrids:
    name, move, rule = _MOVES[kind]
    # Moving each element's row number, and then its column number, shows where it went.
    row, col = (move((x + 1).astype(dtype)).astype(int) - 1 for x in np.indices((rows, columns)))
    targets = np.flatnonzero(row >= 0)
    links = np.column_stack([row.flat[targets] * columns + col.flat[targets], targets])
    links, w = links[links[:, 0].argsort()], 16 // np.dtype(dtype).itemsize
    places = [list(divmod(target, row.shape[1])) for target in links[:, 1].tolist()]
    notes = [
        f"{name}[{r}, {c}] goes to {rule.format(r=r, c=c, w=w)} = {place}."
        for (r, c), place in zip(np.ndindex(rows, columns), places, strict=True)
    ]
    legend = f"Shades follow {name}'s rows. Grey is padding: {row.size - len(links)} of {row.size}."
    values = np.arange(1.0, rows * columns + 1).reshape(rows, columns)
    titles = (name, f"{kind}, in memory order")
    legend, unlinked = f"{legend} Click any cell.", "This is padding, set to zero."
    return LinkedGrids(name, values, row.shape, links, titles, notes, legend, unlinked)


def _leftover(width: int, dtype: str) -> LinkedGrids:
    lanes = vector_lanes(width, np.dtype(dtype).itemsize)
    items, left = pieces(width, lanes), width % lanes
    starts = np.maximum(np.arange(items) * lanes - (lanes - left) % lanes, 0)
    loaded = (starts[:, None] + np.arange(lanes)).ravel()
    unused = np.arange(left or lanes, lanes)  # the lanes that item 0 does not store
    owners = np.delete(np.arange(items).repeat(lanes), unused).tolist()
    notes = [
        f"Item {item} stores element {at}. It loads a vector of {lanes} from element {starts[item]}"
        + (f", and stores only the first {left}." if left and not item else ".")
        for at, item in enumerate(owners)
    ]
    legend = f"V = {lanes}, with {left} left over. Grey lanes are loaded but not stored."
    return LinkedGrids(
        "C", np.arange(float(width))[None], (items, lanes),
        np.column_stack([loaded, np.arange(loaded.size)]), ("One row", "Each work-item's vector"),
        notes, f"{legend} Click any cell.", "", unused=unused,
    )  # fmt: skip
