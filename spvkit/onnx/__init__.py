"""Runs ONNX models: `load(path)` gives a callable that takes inputs by name."""

from importlib.util import find_spec

from spvkit.base.errors import Error


class _MissingExtra(Error, ImportError):
    pass


if find_spec("onnx") is None:
    raise _MissingExtra("ONNX models need the onnx package: pip install 'spvkit[onnx]'")

from spvkit.onnx.model import Model, load  # noqa: E402

__all__ = ["Model", "load"]
