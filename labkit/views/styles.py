"""What a colour means in a chart of speed, and labels that sit beside their data."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from labkit.bench.contenders import PEERS
from labkit.ladder import LADDER, RUNGS
from labkit.views.plot import as_text

#: Each colour has about the same contrast with a white page as with a dark one.
CPU, GPU, LIBRARY, YOURS = "#3D85C6", "#2A9D78", "#8C8C8C", "#E0457B"
#: The opacity of a kernel that a chart is not about.
QUIET = 0.45
_MARKERS = dict(zip("osv^DXP*<>", "●■▼▲◆✖✚★◀▶", strict=True))  # each with its sign for a label
_LABEL_HEIGHT = 0.15  # inches


class Style(TypedDict):
    color: str
    marker: str
    alpha: float


def colour(kernel: str) -> str:
    """Return the colour for a kernel's name or label.

    It is blue for a CPU rung, green for a GPU rung, grey for a library, and pink for your own.
    """
    name = _name(kernel)
    if name in RUNGS:
        return CPU if RUNGS[name].backend == "cpu" else GPU
    return CPU if name == "auto" else LIBRARY if name in PEERS else YOURS


def subjects(labels: Iterable[str]) -> set[str]:
    """Return the labels that a chart is about: a learner's kernels, or else the highest rung."""
    labels = list(labels)
    ranks = {name: rank for rank, name in enumerate([*(rung.name for rung in LADDER), "auto"])}
    top = max((ranks.get(_name(label), -1) for label in labels), default=-1)
    own = {label for label in labels if colour(label) == YOURS}
    return own or {label for label in labels if ranks.get(_name(label), -1) == top}


def styles(labels: Iterable[str]) -> dict[str, Style]:
    """Return a style for each line of a chart. Markers differ, so colour is not the only sign."""
    labels = list(dict.fromkeys(labels))
    strong = subjects(labels)
    return {
        label: Style(
            color=colour(label),
            marker=[*_MARKERS][number % len(_MARKERS)],
            alpha=1 if label in strong else QUIET + 0.15,
        )
        for number, label in enumerate(labels)
    }


def label_lines(ax: Axes) -> None:
    """Write each line's label at its right end, in place of a legend. Call it last."""
    lines = [x for x in ax.get_lines() if not str(x.get_label()).startswith("_")]
    ax.autoscale_view()
    ends = [(x.get_transform() - ax.transAxes).transform(x.get_xydata())[-1] for x in lines]
    labels = [f"{_MARKERS.get(str(x.get_marker()), '')} {x.get_label()}".strip() for x in lines]
    label_points(ax, ends, labels, [x.get_color() for x in lines])


def label_points(
    ax: Axes, points: Sequence[np.ndarray], labels: Sequence[str], colours: Sequence[ColorType],
    direction: Literal[1, -1] = 1,
) -> None:  # fmt: skip
    """Write labels to the right of points, which are in the axes' coordinates.

    So that none overlap, they are moved up, or down if `direction` is -1.
    """
    width, height = np.array(ax.bbox.size) / ax.figure.dpi
    gap, line = 0.09 / width, _LABEL_HEIGHT / height
    placed: list[tuple[float, float, float]] = []  # each label's left end, right end and level
    for at in sorted(range(len(points)), key=lambda at: direction * points[at][1]):
        (x, y), length = points[at], 0.075 * len(labels[at]) / width
        in_the_way = [px for px, py in points if px < x + 4 * gap and abs(py - y) < line]
        left = gap + max([x, *in_the_way])
        taken = [level for start, end, level in placed if left < end and start < left + length]
        level = direction * max([direction * y, *(direction * other + line for other in taken)])
        placed.append((left, left + length, level))
        link = {"arrowstyle": "-", "color": colours[at], "lw": 0.5, "relpos": (0, 0.5)}
        ax.annotate(
            labels[at], (x, y), (left, level), "axes fraction", color=colours[at], va="center",
            size=9, arrowprops=link if abs(level - y) > line / 2 or left > x + 2 * gap else None,
            annotation_clip=False,
        )  # fmt: skip


def short_name(processor: str) -> str:
    """Shorten a processor's name for a title, as in "NVIDIA H100" or "AMD EPYC 9R14, with PoCL"."""
    own = re.sub(r"^(cpu|pthread)-[\w-]*?-(?=[A-Z])", "", processor)
    name = re.sub(r"\((R|TM)\)| (Processor|CPU|\d+-Core)|(,| \(| @| \d+GB).*", "", own)
    with_pocl = ", with PoCL" if own != processor or "Portable Computing" in processor else ""
    return as_text(textwrap.shorten(name, 30, placeholder="…") + with_pocl)


def _name(label: str) -> str:
    return label.partition(" ")[0].rstrip(",")
