"""Compiles MLIR in upstream's dialects, and runs it."""

from spvkit.mlir.function import load

__all__ = ["load"]
