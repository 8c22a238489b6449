"""What all the pictures share: their colours, their frame, and a matrix drawn as a grid."""

import base64
import io
import textwrap
from typing import Any  # what pyplot.subplots returns depends on its arguments

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

#: These are from Okabe and Ito's palette, which suits the common kinds of colour blindness.
COLOURS = {"A": "#0072B2", "B": "#E69F00", "C": "#009E73", "other": "#CC79A7", "wrong": "#D55E00"}
#: The grey of text and lines. Its contrast is over 4 to 1 with a white page, and with a dark one.
INK = "#767676"
WIDTH = 8.2  # inches: a notebook's width on a 1280-pixel screen
#: What Jupyter displays: data and metadata, each by MIME type.
Bundle = tuple[dict[str, object], dict[str, object]]
SAVED_TEXT = "<interactive view: run this cell to use it>"
#: The words that mark an array's name as that of a copy of A, or of B.
_FROM_A, _FROM_B = ("a", "interleaved"), ("b", "bt", "bs", "transposed")


class Plot(Figure):
    """A figure that shows itself in a notebook, where it reads in a light theme and a dark one."""

    def __init__(self, height: float = 3.2) -> None:
        super().__init__((WIDTH, height), layout="constrained", facecolor="white")

    def png(self, transparent: bool = False) -> bytes:
        """Return the figure as a PNG file. A transparent one has grey in place of black."""
        if transparent:
            self._suit_both_themes()
        full = io.BytesIO()
        options = {"compress_level": 1}
        self.savefig(full, format="png", dpi=130, transparent=transparent, pil_kwargs=options)
        return _compressed(Image.open(full), self._description())

    def _suit_both_themes(self) -> None:
        """Turn dark text and lines grey, except those on an image or in a box of their own."""
        pictures = [ax for ax in self.axes if ax.images]
        kept = {x for ax in pictures for x in (*ax.texts, *ax.lines, *ax.patches)}
        for ax in self.axes:
            ax.tick_params(which="both", colors=INK, grid_color=INK, grid_alpha=0.18)
            ax.spines[:].set_edgecolor(INK)
        for x in set(self.findobj()) - kept:
            if isinstance(x, Line2D) or (isinstance(x, Text) and not x.get_bbox_patch()):
                if max(to_rgb(x.get_color())) < 0.45:
                    x.set(color=INK)
            elif isinstance(x, Rectangle) and x.get_edgecolor() == (0, 0, 0, 1):
                x.set_edgecolor(INK)

    def _description(self) -> str:
        said = [self.get_suptitle()]
        for ax in self.axes:
            labels = " against ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
            said += [ax.get_title("left"), ax.get_title(), labels]
            said.append(", ".join(ax.get_legend_handles_labels()[1]))
        return ". ".join(dict.fromkeys(" ".join(x.split()).rstrip(".") for x in said if x))

    def _repr_mimebundle_(self, **_: object) -> Bundle:
        return as_bundle(self.png(transparent=True))

    def __repr__(self) -> str:
        return "<plot>"


def alt_text(png: bytes) -> str:
    """Return a plot's titles and labels, which its PNG file carries."""
    return f"A plot. {Image.open(io.BytesIO(png)).info.get('Description', '')}".strip()


def _compressed(picture: Image.Image, description: str) -> bytes:
    """Return a PNG file with a palette, which makes it a third of the size."""
    if picture.mode == "RGBA" and picture.getchannel("A").getextrema() != (255, 255):
        palette = picture.quantize(256, Image.Quantize.FASTOCTREE)  # the one method that has alpha
    else:
        palette = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    (notes := PngImagePlugin.PngInfo()).add_text("Description", description)
    palette.save(small := io.BytesIO(), "png", pnginfo=notes)
    return small.getvalue()


def captioned(png: bytes, caption: str) -> bytes:
    """Return the picture with a line of text drawn above it."""
    picture = Image.open(io.BytesIO(png))
    band = picture.width // 36
    whole = Image.new("RGB", (picture.width, picture.height + band), "#E8E8E8")
    whole.paste("white", (0, band, *whole.size))
    whole.paste(clear := picture.convert("RGBA"), (0, band), clear)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 0.55 * band)
    ImageDraw.Draw(whole).text((band // 3, band // 2), caption, "black", font, anchor="lm")
    return _compressed(whole, picture.info.get("Description", ""))


def as_bundle(png: bytes) -> Bundle:
    return {"image/png": base64.b64encode(png).decode()}, {"image/png": {"width": int(100 * WIDTH)}}


def as_saved_view(png: bytes | None) -> Bundle:
    """Return what stands for a widget in a saved notebook. labkit.saving looks for its metadata."""
    caption = "A saved picture of an interactive view. Run the cell to use it."
    data, metadata = as_bundle(captioned(png, caption)) if png else ({}, {})
    data["text/plain"] = SAVED_TEXT
    return data, metadata | {"labkit": {"view": True}}


def subplots(
    rows: int = 1, cols: int = 1, height: float = 3.2, **options: object
) -> tuple[Plot, Any]:
    """Return a figure of a notebook's width and its axes. End a cell with the figure to show it."""
    figure = Plot(height)
    axes = figure.subplots(rows, cols, **options)  # type: ignore[call-overload]
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def warn(plot: Figure, *warnings: str) -> None:
    """Put the warnings that are not empty, such as `results.warning`, above the picture."""
    if text := " ".join(dict.fromkeys(filter(None, warnings))):
        ground = {"facecolor": "#FDE9DC", "edgecolor": COLOURS["wrong"], "pad": 2}
        lines = textwrap.wrap(text, 115)
        plot.set_figheight(plot.get_figheight() + 0.1 + 0.15 * len(lines))
        plot.suptitle(as_text("\n".join(lines)), size=9, bbox=ground)


def footnote(plot: Figure, *notes: str) -> None:
    """Put the notes below the picture, which grows to hold them."""
    if lines := textwrap.wrap(" ".join(filter(None, notes)), 125):
        plot.set_figheight(plot.get_figheight() + 0.1 + 0.14 * len(lines))
        plot.supxlabel(as_text("\n".join(lines)), x=0.01, ha="left", size=8.5, color=INK)


def colour_of(name: str) -> str:
    """Return an array's colour. A copy of an operand, such as a_tile, has that operand's colour."""
    words = set(name.lower().replace("_", " ").split())
    if name == "As" or words & set(_FROM_A):
        return COLOURS["A"]
    return COLOURS["B" if words & set(_FROM_B) else "C" if "c" in words else "other"]


def as_text(label: str) -> str:
    """Escape a user's text, so that matplotlib does not read it as mathematics."""
    return label.replace("$", r"\$")


def plain_ticks(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def grid(
    ax: Axes,
    values: ArrayLike,
    name: str = "",
    *,
    shade: ArrayLike = 0.25,
    lit: ArrayLike | None = None,
    title: str | None = None,
) -> None:
    """Draw a matrix in `name`'s colour. NaN is left blank. `shade`, from 0 to 1, is how strong
    each cell's colour is, and the cells where `lit` is true get an outline."""
    values = np.atleast_2d(np.asarray(values, float))
    strength = np.broadcast_to(shade, values.shape)[..., None]
    tint = np.array(to_rgb(COLOURS.get(name) or colour_of(name)))
    ax.imshow(1 - strength * (1 - tint), interpolation="nearest")
    (rows, cols), box = values.shape, ax.get_position(original=True)
    inches = np.array([box.width, box.height]) * ax.figure.bbox.size / ax.figure.dpi
    cell = 72 * min(inches[0] / cols, inches[1] / rows)
    labels = {at: f"{value:.4g}" for at, value in np.ndenumerate(values) if not np.isnan(value)}
    size = min(10, 0.8 * cell, 1.45 * cell / max(map(len, labels.values()), default=1))
    if size >= 4:
        style: dict = {"ha": "center", "va": "center_baseline", "size": size, "in_layout": False}
        for (row, col), label in labels.items():
            ink = "white" if (1 - strength[row, col] * (1 - tint)).mean() < 0.5 else "black"
            ax.text(col, row, label, color=ink, **style)
    if cell >= 4:
        ax.hlines(np.arange(rows + 1) - 0.5, -0.5, cols - 0.5, "0.75", lw=0.5, clip_on=False)
        ax.vlines(np.arange(cols + 1) - 0.5, -0.5, rows - 0.5, "0.75", lw=0.5, clip_on=False)
    if lit is not None:
        for row, col in np.argwhere(lit):
            corner, width = (col - 0.5, row - 0.5), min(2, cell / 6)
            ax.add_patch(Rectangle(corner, 1, 1, fill=False, lw=width, zorder=3, clip_on=False))
    ax.set_title(as_text(name if title is None else title), size=10)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, labelsize=7, labelcolor="0.4")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
