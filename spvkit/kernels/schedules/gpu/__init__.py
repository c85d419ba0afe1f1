"""Schedules for GPUs, where neighbouring invocations should touch neighbouring memory."""

from . import attention, matmul_tiled, matvec, reductions, scan, stencil, transpose
