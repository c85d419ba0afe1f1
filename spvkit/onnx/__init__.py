"""Runs ONNX models: `load(path)` gives a callable that takes inputs by name."""

import spvkit.onnx.protos  # noqa: F401 (first, since it says what to install)
from spvkit.onnx.model import Model, load

__all__ = ["Model", "load"]
