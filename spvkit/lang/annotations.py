"""The annotations of kernel parameters: `Buffer[...]`, `Const[...]`, `SpecConstant[...]` and element types."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Annotated, Any, get_origin

import numpy as np

from spvkit.base.dtypes import OF_PYTHON, DType, kernel_dtype
from spvkit.base.errors import ArgumentError
from spvkit.base.location import user_frame
from spvkit.ir.core import Value
from spvkit.ir.scalar_ops import MULTIPLY
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.composites import Composite, like, with_origin
from spvkit.lang.element_types import ElementType, Record, Shaped, element_type, model
from spvkit.lang.objects import Context, describe, is_compile_time
from spvkit.lang.scalars import apply


@dataclass(frozen=True)
class Buffer:
    """`Buffer[dtype]` is an array of rank 1, `Buffer[dtype, rank]` one of any rank."""

    dtype: ElementType
    rank: int = 1

    def __class_getitem__(cls, item: Any) -> Buffer:
        dtype, *rest = item if isinstance(item, tuple) else (item,)
        if len(rest) > 1 or not all(type(rank) is int and rank >= 0 for rank in rest):
            raise ArgumentError("write Buffer[dtype] or Buffer[dtype, rank]")
        return cls(element_type(dtype), *rest)

    def __str__(self) -> str:
        return f"an array of {self.dtype} with rank {self.rank}"


@dataclass(frozen=True)
class Const:
    """`Const[int]` is a parameter known at compile time: each value gets a module of its own."""

    type: Any = object

    def __class_getitem__(cls, item: Any) -> Const:
        return cls(item)


@dataclass(frozen=True)
class SpecConstant:
    """`SpecConstant[int]` is a specialization constant: one module serves every value, and the driver folds it."""

    dtype: DType

    def __class_getitem__(cls, item: Any) -> SpecConstant:
        return cls(kernel_dtype(item))


def value_annotation(annotation: Any) -> ElementType | None:
    """The type of a number, a vector or a struct, if the annotation names one."""
    if isinstance(annotation, type) and not (annotation in OF_PYTHON or issubclass(annotation, np.generic)):
        return None
    return element_type(annotation) if isinstance(annotation, type | DType | Shaped | Record | np.dtype) else None


def conform(context: Context, value: Any, annotation: Any, what: str) -> Any:
    """Holds a value to its annotation. A Python number under a Python type stays known at compile time."""
    if get_origin(annotation) is Annotated:
        annotation = annotation.__origin__
    if isinstance(value, DeviceArray) and not value.rank and value_annotation(annotation):
        value = value.read(context)
    if isinstance(annotation, Buffer):
        found = Buffer(value.element_type, value.rank) if isinstance(value, DeviceArray) else describe(value)
        if str(found) != str(annotation):
            raise context.error(f"{what} must be {annotation}, not {found}")
    elif (annotation is Const or isinstance(annotation, Const)) and not (is_compile_time(value) or callable(value)):
        raise context.error(f"{what} must be known at compile time, but is {describe(value)}")
    elif isinstance(value, Value) and value in context.numbers.of and annotation in (value.dtype.python_type, float):
        return apply(context, MULTIPLY, value, annotation(1))
    elif (annotation, type(value)) in ((float, int), (complex, int), (complex, float)):
        return annotation(value)
    elif annotation is not None and (wanted := value_annotation(annotation)) and type(value) is not annotation:
        origin = value.origin if isinstance(value, Composite) else ""
        return with_origin(like(context, value, model(wanted), what), origin)
    return value


class Annotations:
    """A function's annotations. Those kept as text are evaluated on first use, where the function was defined."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._written = inspect.get_annotations(function)
        frame = user_frame() if any(isinstance(text, str) for text in self._written.values()) else None
        defined_here = frame is not None and frame.f_globals is function.__globals__
        self._locals: Mapping[str, Any] = dict(frame.f_locals) if frame and defined_here else {}

    def __getitem__(self, name: str) -> Any:
        """None where there is no annotation."""
        if isinstance(text := self._written.get(name), str):
            self._written[name] = eval(text, self._function.__globals__, self._locals)
        return self._written.get(name)
