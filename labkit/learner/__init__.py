"""Makes a kernel of a learner's OpenCL C, CUDA or plain C."""
