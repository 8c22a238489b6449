"""Judging a kernel, and naming what is wrong with it."""
