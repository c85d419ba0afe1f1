"""Fills the registry."""

from spvkit.mlir.dialects import (  # noqa: F401
    affine,
    constants,
    control,
    floats,
    integers,
    linalg,
    memrefs,
    shapes,
    tensors,
    transfers,
    vector_reductions,
    vectors,
)
from spvkit.mlir.dialects.registry import TRANSLATIONS

__all__ = ["TRANSLATIONS"]
