"""The onnx package's message classes, without the rest of it.

Importing that package imports ml_dtypes, which takes longer than loading most models. It waits until a model needs an
op's schema or a narrow type. Protobuf keeps one class for each message, so these are the package's own.
"""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from typing import TYPE_CHECKING

from spvkit.base.errors import MissingExtra

if TYPE_CHECKING:
    from onnx.onnx_ml_pb2 import *  # noqa: F403
elif (_package := find_spec("onnx")) and _package.origin:
    _generated = run_path(str(Path(_package.origin).with_name("onnx_ml_pb2.py")))
    globals().update({name: _generated[name] for name in _generated["DESCRIPTOR"].message_types_by_name})
else:
    raise MissingExtra("ONNX models need spvkit's extra onnx: pip install 'onnx>=1.24'")
