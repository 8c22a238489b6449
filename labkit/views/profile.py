"""An estimate, line by line."""

import html
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from labkit.core.figures import figure, rounded
from labkit.core.kernel import Size
from labkit.core.spec import Spec
from labkit.estimating.advice import LIMITS
from labkit.estimating.estimator import USUAL_SIZE, Estimate, LineCost, estimate
from labkit.learner.adoption import KernelLike
from labkit.views.styles import GPU

_CELL = "padding: 0 6px; border: 0; white-space: nowrap; line-height: 17px"
_CODE = (
    "white-space: pre-wrap; word-break: normal; text-indent: -2ch; margin: 0; font-size: 12px; "
    "line-height: 17px; background: none"
)
_FAULT = "color: #D55E00; font-weight: bold"
#: How many lines are shown before the first one with a cost, and after the last.
_CONTEXT = 3


@dataclass(repr=False)
class Profile:
    estimate: Estimate

    def __repr__(self) -> str:
        limits = (f"{name} {figure(rounded(x))}" for name, x in self.estimate.limits.items())
        lines = [f"{self.estimate}", f"Each limit alone would allow: {', '.join(limits)}."]
        for text, costs in self._files():
            for number in sorted(x for x in costs if _share(costs[x]) >= 0.005):
                code = text.split("\n")[number - 1].strip()
                lines.append(f"{_share(costs[number]):4.0%} {number:4}  {code}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        first, limit, *_, cause = map(html.escape, self.estimate.sentences())
        line = f" Line {self.estimate.line} is most responsible." if self.estimate.line else ""
        tables = "".join(_source_table(text, costs) for text, costs in self._files())
        return f"<p><b>{first}</b><br>{limit}{line}<br>{cause}</p>{self._limits_table()}{tables}"

    def _files(self) -> Iterator[tuple[str, dict[int, list[LineCost]]]]:
        """Yield the text of each source file, with the costs of its lines."""
        found: dict[str, dict[int, list[LineCost]]] = defaultdict(lambda: defaultdict(list))
        for cost in self.estimate.lines():
            source, file, line = cost.place
            found[(source.unit.file(file) or ("", ""))[1]][line].append(cost)
        yield from ((text, costs) for text, costs in found.items() if text)

    def _limits_table(self) -> str:
        """Return a table of the limits. The one that takes the most time has the longest bar."""
        found, rows = self.estimate, []
        words = found.parts[0].work.places[0].source.words._asdict()
        for name, rate in found.limits.items():
            share, weight = found.rate / rate, "bold" if name == found.limit else "normal"
            if share >= 0.02:
                cells = name, _bar(share, 220), figure(rounded(rate)), LIMITS[name].format(**words)
                rows.append(_row(cells, "llrl", f"font-weight: {weight}"))
        head = "limit", "share of the time that it is busy", f"{found.unit} alone", ""
        return _table([_row(head, "llrl", tag="th"), *rows])


def profile(
    kernel: KernelLike,
    size: int | Size = USUAL_SIZE,
    *,
    spec: str | Spec | None = None,
    **settings: object,
) -> Profile:
    """Show `lk.estimate` with its limits side by side, and the source with each line's costs.

    The costs are a line's share of the time, its sectors for each request to global memory, and its
    bank conflicts.
    """
    return Profile(estimate(kernel, size, spec=spec, **settings))


def _share(costs: list[LineCost]) -> float:
    return sum(cost.share for cost in costs)


def _source_table(text: str, costs: dict[int, list[LineCost]]) -> str:
    lexer = get_lexer_by_name("c", stripnl=False)
    indents = [(len(line) - len(line.lstrip())) // 2 for line in text.expandtabs(4).split("\n")]
    text = "\n".join(line.strip() for line in text.split("\n"))
    lines = str(highlight(text, lexer, HtmlFormatter(nowrap=True))).split("\n")
    costly = [
        number for number in costs if _share(costs[number]) >= 0.001 or any(_traffic(costs[number]))
    ]
    if not costly:
        return ""
    head = "share", "", "sectors /<br>request", "conflicts /<br>request", "", ""
    rows = [_row(head, "lrrrrl", tag="th")]
    first, end = max(1, min(costly) - _CONTEXT), min(len(indents), max(costly) + _CONTEXT + 1)
    for number in range(first, end):
        share = _share(costs.get(number, []))
        style = f"{_CODE}; padding: 0 0 0 {indents[number - 1] + 2}ch"
        code = f'<div class="highlight"><pre style="{style}">{lines[number - 1]}</pre></div>'
        shown = (_bar(share, 50), f"{share:.0%}") if share >= 0.005 else ("", "")
        rows.append(_row((*shown, *_traffic(costs.get(number, [])), str(number), code), "lrrrrl"))
    return _table(rows)


def _traffic(costs: list[LineCost]) -> tuple[str, str]:
    """Return the sectors for each global request, and the conflicts for each local one, as HTML."""

    def total(name: str) -> float:
        return float(np.sum([cost.counts[name] for cost in costs]))

    def each(name: str, requests: str, is_fault: bool) -> str:
        text = f"{total(name) / total(requests):.3g}" if total(requests) else ""
        return f'<span style="{_FAULT}">{text}</span>' if text and is_fault else text

    return (
        each("sectors", "global_requests", total("sectors") >= 1.9 * total("needed_sectors")),
        each("conflicts", "local_requests", total("conflicts") >= 0.5 * total("local_requests")),
    )


def _bar(share: float, width: int) -> str:
    """Return a bar as HTML. Its edge is dashed, like that of an estimate in a chart."""
    style = f"width: {share * width:.0f}px; height: 10px; background-color: {GPU}66"
    return f'<div style="{style}; border: 1px dashed {GPU}"></div>'


def _row(cells: tuple[str, ...], alignments: str, style: str = "", tag: str = "td") -> str:
    aligned = (
        f'<{tag} style="{_CELL}; text-align: {"left" if side == "l" else "right"}">{cell}</{tag}>'
        for cell, side in zip(cells, alignments, strict=True)
    )
    return f'<tr style="background: none; {style}">{"".join(aligned)}</tr>'


def _table(rows: list[str]) -> str:
    return f'<table style="margin: 8px 0; table-layout: auto">{"".join(rows)}</table>'
