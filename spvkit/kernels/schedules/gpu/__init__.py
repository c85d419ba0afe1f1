"""Schedules for GPUs, where neighbouring invocations should touch neighbouring memory."""

from . import matmul_cooperative, matmul_tiled, matvec, reductions, scan, stencil, transpose
