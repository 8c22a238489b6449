"""Arithmetic on small integers: fixed point, and element-wise multiplies."""
