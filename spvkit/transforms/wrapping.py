"""What the public transformations share in taking a function and its values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import is_scalar
from spvkit.api.jit.jit import Jit, implicitly_jitted
from spvkit.base.errors import ArgumentError
from spvkit.ir.core import Value


def transformed(name: str, transformation: Callable[..., Any], f: Any, *settings: Any) -> Jit:
    """A function with the signature of `f`, which calls the transformation with `f`, the settings and its arguments."""
    if not callable(f):
        raise ArgumentError(f"{name} takes a function, not {type(f).__name__}")
    return implicitly_jitted()(update_wrapper(partial(transformation, f, *settings), f, updated=()))


def is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray) or is_scalar(leaf)


def as_tensor(leaf: Any, what: str) -> Value:
    if not is_tensor(leaf):
        raise ArgumentError(
            f"{what} must be arrays and numbers, in tuples, lists, dicts and dataclasses; not a {type(leaf).__name__}"
        )
    return tracing.tensor(leaf)
