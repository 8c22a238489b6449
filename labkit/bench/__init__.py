"""Timing kernels. Everything here returns plain data; `labkit.views` draws it."""
