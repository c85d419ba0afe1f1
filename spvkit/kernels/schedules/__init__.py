"""How a fused kernel's work is spread over invocations.

A schedule takes its loads and stores as functions, and calls them only with indices that are in range. Its sizes are
Python ints, or device values in a kernel for many shapes. Software drivers want few loads and no barriers; GPUs want
neighbouring invocations to read neighbouring memory. Each file's `choose` picks a variant and its parameters.
"""
