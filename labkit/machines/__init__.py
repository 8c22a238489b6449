"""Where CUDA and plain C run, and OpenCL without a driver."""
