"""Recording every memory access of a kernel, from its real source."""
