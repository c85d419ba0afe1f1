"""The onnx package's message classes, without the rest of it.

Importing that package imports ml_dtypes, which takes longer than loading most models. It waits until a model needs an
op's schema or a narrow type. Protobuf keeps one class for each message, so these are the package's own.
"""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from typing import TYPE_CHECKING

from spvkit.base.errors import Error


class MissingExtra(Error, ImportError):
    """The onnx package is not installed."""


def _messages() -> dict[str, type]:
    package = find_spec("onnx")
    if not (package and package.origin):
        raise MissingExtra("ONNX models need spvkit's extra onnx: pip install 'onnx>=1.24'")
    return run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))


__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "SparseTensorProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
]

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    globals().update({name: message for name, message in _messages().items() if name in __all__})
