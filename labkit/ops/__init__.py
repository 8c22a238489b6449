"""The operations: each checks its operands, and runs a kernel through a plan."""
