"""How a fused kernel's work is divided among invocations.

A schedule takes its loads and stores as functions, called hooks, and calls them only with indices that are in range.
Its sizes are Python ints, or device values in a kernel for many shapes. Each one adds itself to `registry`.
"""
