"""Rates and times as text."""

import re


def figure(value: float | None) -> str:
    """Three digits, and never an exponent."""
    if not value:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1e-3 else f"{value:.6f}"


def duration(seconds: float | None) -> str:
    if not seconds:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def about(text: str) -> str:
    """A figure without the zeros that end its fraction, which an estimate does not know."""
    return re.sub(r"(\.\d*[1-9])0+\b|\.0+\b", r"\1", text)


def rounded(value: float) -> float:
    """To two digits, for an estimate."""
    return float(f"{value:.2g}")
