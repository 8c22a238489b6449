"""Checking and rounding whole numbers."""

from numbers import Integral


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as an int, or raise an error that gives its name and its range."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least or (most is not None and int(value) > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return int(value)


def pieces(length: int, size: int) -> int:
    """Return how many pieces of `size` it takes to cover `length`."""
    return -(-length // size)


def round_up(length: int, size: int) -> int:
    return pieces(length, size) * size
