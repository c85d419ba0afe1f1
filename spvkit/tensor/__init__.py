"""Tensor primitives, their shape rules, and strided layouts."""
