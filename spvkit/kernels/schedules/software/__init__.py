"""Schedules for drivers that run a subgroup as one SIMD thread, where loads and barriers are expensive."""

from . import blocked, matmul_microkernel, matmul_panels, matmul_registers, reductions, sweep
