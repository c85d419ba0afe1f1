"""What kernels, modules and programs share in taking arguments: grids, targets, devices and numbers."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from spvkit.api.array.array import Element, ReadOnlyArray
from spvkit.base.dtypes import BY_NAME, OF_PYTHON, DType, Number, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DeviceError, DTypeError
from spvkit.base.promotion import promote_weak
from spvkit.base.target import Target, named_target
from spvkit.compiler.grid import Grid
from spvkit.compiler.options import Options
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.storage import Storage, View
from spvkit.tensor.shapes import as_integers, as_length, as_shape


class ArraySpec:
    """Stands for a contiguous array when compiling. A name in its shape is a length that each call may choose."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        given = shape if isinstance(shape, tuple | list) else (shape,) if isinstance(shape, str) else as_shape(shape)
        if bad := [n for n in given if isinstance(n, str) and not (n.isidentifier() and n.isascii())]:
            raise BadValueError(f"the name of a length is made of ASCII letters, digits and _, unlike {bad[0]!r}")
        numbers = as_shape([1 if isinstance(n, str) else n for n in given])
        self.shape: tuple[Any, ...] = tuple(
            n if isinstance(n, str) else own for n, own in zip(given, numbers, strict=True)
        )
        self.dtype = as_dtype(dtype)

    def __repr__(self) -> str:
        return f"ArraySpec({self.shape}, {self.dtype!r})"


def as_target(target: Any) -> Target:
    """From a name such as "vulkan1.1", a profile's path, a Device, a Target, or None for the default device."""
    if isinstance(target, Target):
        return target
    if isinstance(target, PathLike):
        return Target(target)
    return named_target(target) if isinstance(target, str) else as_device(target).target


def as_triple(value: Any, what: str, least: int) -> Grid:
    sizes = as_integers(value, what, as_length)
    if not 1 <= len(sizes) <= 3 or any(size < least for size in sizes):
        raise BadValueError(f"{what} takes one to three integers, each at least {least}, not {value!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def launch_grid(groups: Any, threads: Any, workgroup_size: Sequence[int]) -> tuple[Grid, Grid]:
    """The number of workgroups along each axis, and of the invocations that were asked for."""
    if groups is None and type(threads) is int and 0 <= threads < 2**30:
        return (-(-threads // workgroup_size[0]), 1, 1), (threads, 1, 1)
    if (groups is None) == (threads is None):
        raise ArgumentError("a launch needs either groups= or threads=")
    given = threads if groups is None else groups
    x, y, z = asked = (given, 1, 1) if type(given) is int and given >= 0 else as_triple(given, "groups or threads", 0)
    width, height, depth = workgroup_size
    if groups is None:
        x, y, z = -(-x // width), -(-y // height), -(-z // depth)
    whole = x * width, y * height, z * depth
    if any(count > 2**31 for count in whole):
        raise BadValueError(f"the grid {given} has more than 2**31 invocations along an axis, but ids are int32")
    return (x, y, z), asked if groups is None else whole


def export_options(options: Options, keywords: dict[str, Any], own: Container[str] = ()) -> Options:
    """Takes `source` and `strip` out of the keywords of a `compile`, unless they are for the function's `own`."""
    names = [name for name in ("source", "strip") if type(keywords.get(name)) is bool and name not in own]
    given = {name: keywords.pop(name) for name in names}
    if given.get("source") and given.get("strip"):
        raise BadValueError("strip=True leaves out the line numbers, so there can be no source with it")
    return options._replace(**given)


def common_device(values: Iterable[Any], wanted: Any = None) -> Device:
    """The one device of the arrays among the values and of `wanted`; else the default."""
    device = None if wanted is None else as_device(wanted)
    for value in values:
        if isinstance(value, View) and isinstance(storage := value.storage, Storage) and storage.device is not device:
            if device is not None:
                raise DeviceError(f"this mixes {device!r} with {storage.device!r}; move an array with .to_device()")
            device = storage.device
    return device or as_device(None)


def array_dtype(array: Any, what: str) -> DType:
    try:
        return as_dtype(array.dtype)
    except DTypeError as problem:
        advice = "; take one field, or upload the structs with sk.asarray" * bool(getattr(array.dtype, "names", None))
        raise DTypeError(f"{what}: {problem.message}{advice}") from None


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex) or (isinstance(value, np.generic) and value.dtype.name in BY_NAME)


def python_number(value: Any) -> Number:
    """A NumPy scalar, or an instance of a subclass such as an IntEnum, as a plain bool, int, float or complex."""
    if isinstance(value, np.generic):
        return as_dtype(value.dtype).python_type(value)
    return next(plain for plain in OF_PYTHON if isinstance(value, plain))(value)


def scalar_argument(value: Any, dtype: DType, what: str) -> Number:
    """The number that is passed for a scalar of this type. It is refused if it would change its value."""
    if not is_number(value):
        raise ArgumentError(f"{what} must be a number, not {type(value).__name__}")
    value = python_number(value)
    loses_a_part = promote_weak(dtype, OF_PYTHON[type(value)]) is not dtype
    if loses_a_part and not (dtype.is_bool and type(value) is int and value in (0, 1)):
        raise DTypeError(f"{what} must be {dtype}, not {value!r}")
    return dtype.fit(value, what)


def require_writable(view: View, what: str) -> None:
    if isinstance(view, Element):
        raise BadValueError(f"{what} is written, but it is a read-only copy of one element; x[i, ...] is a view")
    if isinstance(view, ReadOnlyArray):
        raise BadValueError(f"{what} is written, but it is read-only; copy it first")
    if view.layout.repeats_elements:
        raise BadValueError(f"{what} is written, but it is a broadcast view, which is read-only; copy it first")
