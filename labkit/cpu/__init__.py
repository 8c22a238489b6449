"""The CPU rungs: their sources in `kernels/`, and what compiles and launches them."""
