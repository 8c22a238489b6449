"""Rates and times as text."""

import re


def figure(value: float | None) -> str:
    """Write a number with about three significant digits, and never with an exponent."""
    if not value:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1e-3 else f"{value:.6f}"


def duration(seconds: float | None) -> str:
    if not seconds:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def about(text: str) -> str:
    """Remove the zeros that end each fraction in `text`, since an estimate is not so exact."""
    return re.sub(r"(\.\d*[1-9])0+\b|\.0+\b", r"\1", text)


def rounded(value: float) -> float:
    """Round an estimate to two significant digits."""
    return float(f"{value:.2g}")
