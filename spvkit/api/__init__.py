"""What users hold: arrays and their functions, modules, kernels and jitted functions."""
