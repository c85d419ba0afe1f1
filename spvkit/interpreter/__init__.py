"""Runs the compiler's own IR in NumPy, one lane an invocation, and checks kernels for races and other faults."""
