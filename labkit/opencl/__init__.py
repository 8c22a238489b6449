"""The OpenCL rungs: their sources in `kernels/`, and what builds and launches them."""
