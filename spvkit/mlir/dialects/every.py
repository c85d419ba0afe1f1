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
    vectors,
)
from spvkit.mlir.dialects.registry import TRANSLATIONS

__all__ = ["TRANSLATIONS"]
