"""Compiling OpenCL, CUDA and C with clang, into code that checks and records its accesses."""
