"""Makes a kernel of a learner's Python, OpenCL C, CUDA or C, and runs it where it does no harm."""
