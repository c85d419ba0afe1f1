"""A kernel's parameters: which arguments each takes, and what the kernel is compiled for given one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from spvkit import lang as sl
from spvkit.api.array.arguments import ArraySpec, array_dtype, is_number, python_number, scalar_argument
from spvkit.api.array.images import Image, ImageUse, Sampler, sampler_word, size_in, view_for
from spvkit.api.array.struct_arrays import StructArray, record_of
from spvkit.api.array.uniforms import uniform_words
from spvkit.base import dtypes
from spvkit.base.cache import BoundedCache
from spvkit.base.dtypes import OF_PYTHON, DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.base.images import ImageView
from spvkit.lang.annotations import Buffer, Const, SpecConstant
from spvkit.lang.element_types import WORD, ElementType, Record, Shaped, model, split
from spvkit.lang.kernel import Declared
from spvkit.lang.parameters import (
    Argument,
    BufferArgument,
    ConstArgument,
    NumberArgument,
    RecordArgument,
    offset_alignment,
    scalar_members,
)
from spvkit.lang.resources import Resource
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout
from spvkit.tensor.trace import active_trace, require_untraced


class Binds(Protocol):
    """Gives what stands for each kind of argument: in a launch, as the Binder does, in a trace or in the checker."""

    def array(self, array: Any, what: str) -> tuple[Any, Layout]: ...
    def uniform(self, words: Any, what: str) -> Any: ...
    def image(self, image: Image, view: ImageView, what: str) -> Any: ...
    def sampler(self, word: int) -> Any: ...
    def address(self, value: Any, what: str) -> tuple[int, int]: ...
    def number(self, dtype: DType, number: Any, /) -> Any: ...


_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Parameter:
    def __init__(self, kernel: str, name: str, declared: Declared, keeps_digits: bool = True) -> None:
        self.name = name
        self._keeps_digits = keeps_digits
        self._functions: BoundedCache[Any, FunctionType] = BoundedCache(256)
        self._packed: BoundedCache[Any, Any] = BoundedCache(16)
        self.what = f"{kernel}'s parameter {name}"
        self.declared = declared = declared.dtype if isinstance(declared, SpecConstant) else declared
        self.takes_any_view = declared is None or (isinstance(declared, Buffer) and isinstance(declared.dtype, DType))
        """Whether a view's dtype and rank alone tell if it fits."""
        types = {type: dtype for type, dtype in OF_PYTHON.items() if dtype.is_basic and declared is None}
        if isinstance(declared, DType) and declared.is_basic:
            types = dict.fromkeys({declared.python_type, bool if declared.is_bool else int}, declared)
        self.numbers = {
            type: (
                self._number_kind(type(0)) if declared is None else dtype,
                max(dtype.least, -_FLOAT32_MAX),
                min(dtype.greatest, _FLOAT32_MAX),
            )
            for type, dtype in types.items()
        }
        """For each type of Python number that it takes: its kind, and a range in which it needs no conversion."""

    def fixed_kind(self) -> Argument:
        """For compiling without an argument."""
        if isinstance(self.declared, Buffer):
            element, shape = split(self.declared.dtype)
            rank = self.declared.rank + len(shape)
            return RecordArgument(element, rank) if isinstance(element, Record) else BufferArgument(element, rank)
        if self.declared is None or isinstance(self.declared, Const):
            raise ArgumentError(f"{self.what} has no fixed type or value, so compile() needs an argument for it")
        return self.declared

    def kind(self, value: Any) -> Argument:
        declared = self.declared
        if isinstance(declared, DType | Shaped | Record):
            return declared
        if isinstance(declared, Resource):
            return replace(declared, has_length=True) if isinstance(declared, sl.Pointer) else declared
        if declared is None and isinstance(value, Sampler):
            return sl.Sampler()
        if declared is None and isinstance(value, Image):
            raise ArgumentError(f"{self.what} takes an image only if it is annotated as sl.Texture or sl.Image")
        if isinstance(declared, Const) or (declared is None and (callable(value) or value is None)):
            return self._constant_kind(declared or Const(), value)
        if isinstance(value, View | np.ndarray | ArraySpec | StructArray):
            return self._array_kind(declared, value)
        if declared is None and isinstance(value, np.void) and value.dtype.names:
            return record_of(value.dtype, self.what)
        if declared is None and is_number(value):
            return as_dtype(value.dtype) if isinstance(value, np.generic) else self._number_kind(python_number(value))
        raise ArgumentError(f"{self.what} must be {declared or 'an array or a number'}, not {type(value).__name__}")

    def _number_kind(self, number: Any) -> NumberArgument | DType:
        if type(number) is bool or not self._keeps_digits:
            return OF_PYTHON[type(number)]
        return NumberArgument(type(number), type(number) is int and not -(2**31) <= number < 2**31)

    def _array_kind(self, declared: Buffer | None, value: Any) -> BufferArgument | RecordArgument:
        kind: BufferArgument | RecordArgument
        shape = value.layout.shape if isinstance(value, View) else value.shape
        if isinstance(value, View):
            require_untraced(value.storage)
            step = offset_alignment(value.dtype, split(declared.dtype)[1] if declared else ())
            is_plain = value.layout.is_contiguous and value.layout.offset % step == 0
            kind = BufferArgument(value.dtype, len(shape), not is_plain)
        elif getattr(value.dtype, "names", None):
            kind = RecordArgument(record_of(value.dtype, self.what), len(shape))
        else:
            kind = BufferArgument(array_dtype(value, self.what), len(shape))
        if declared:
            element, inner = split(declared.dtype)
            if kind.dtype != element if isinstance(element, Record) else kind.dtype is not element:
                more = " with other offsets" if str(kind.dtype) == str(element) else ""
                if kind.dtype is dtypes.int64 and element is dtypes.int32:
                    more = "; an array's integers are int64 by default, so make it with dtype=sk.int32, or cast it"
                raise DTypeError(f"{self.what} must be an array of {element}, not of {kind.dtype}{more}")
            if kind.rank != declared.rank + len(inner) or tuple(shape[declared.rank :]) != inner:
                wanted = f"rank {declared.rank + len(inner)}" + (f" and end in the extents {inner}" if inner else "")
                raise ShapeError(f"{self.what} must have {wanted}, but the array has the shape {shape}")
        return kind

    def _constant_kind(self, declared: Const, value: Any) -> ConstArgument:
        wanted = declared.type.python_type if isinstance(declared.type, DType) else declared.type
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, FunctionType) and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__):
            # A lambda is a new function each time that its line runs, and should not cost a compilation each time.
            key = value.__code__, value.__code__.co_filename, id(value.__globals__), repr(value.__annotations__)
            value = self._functions.get(key) or self._functions.keep(key, value)
        if wanted is float and type(value) is int:
            value = float(value)
        if isinstance(wanted, type) and not isinstance(value, wanted):
            raise ArgumentError(f"{self.what} must be {wanted.__name__}, not {type(value).__name__}")
        try:
            hash(value)
        except TypeError:
            raise ArgumentError(
                f"{self.what} is a Const, so it must be hashable, which a {type(value).__name__} is not"
            ) from None
        return ConstArgument(value, repr(value))

    def bind(self, kind: Argument, value: Any, binder: Binds) -> list[Any]:
        """The arguments of the kernel's IR for this parameter, whether it is launched, traced or checked.

        A layout is Python integers. A Python number stays one, since the kernel's arithmetic on it decides its type.
        """
        what = self.what
        if isinstance(kind, BufferArgument):
            memory, (shape, strides, offset) = binder.array(value, what)
            return [memory, offset, *shape, *strides * kind.strided]
        if isinstance(kind, DType):
            return [binder.number(kind, scalar_argument(value, kind, what))]
        if isinstance(kind, RecordArgument):
            return [binder.array(value, what)[0], *value.shape]
        if isinstance(kind, Shaped | Record):
            members = zip(scalar_members(self.name, model(kind)), self._numbers(kind, value), strict=True)
            return [binder.number(dtype, scalar_argument(number, dtype, what)) for (_, dtype), number in members]
        if isinstance(kind, sl.Texture | sl.Image):
            type = kind.type
            use = ImageUse(type.dimension, type.element, bool(type.format), (type.format,) * bool(type.format))
            view = view_for(value, use, what)
            return [binder.image(value, view, what), view.first_level, view.levels, *size_in(value, view)]
        if isinstance(kind, sl.Sampler):
            return [binder.sampler(sampler_word(value, what))]
        if isinstance(kind, sl.Uniform):
            return [binder.uniform(self._uniform_words(kind, value), what)]
        if isinstance(kind, sl.Pointer):
            return self._pointer(kind, value, binder)
        return [python_number(value)] if isinstance(kind, NumberArgument) else []

    def _uniform_words(self, kind: sl.Uniform, value: Any) -> Any:
        if not (isinstance(value, np.void | np.ndarray) and value.size == 1) or active_trace():
            return uniform_words(kind.layout, value, self.what)
        if (words := self._packed.get(key := (value.dtype, value.tobytes()))) is None:
            words = self._packed.keep(key, uniform_words(kind.layout, value, self.what))
        return words

    def _pointer(self, kind: sl.Pointer, value: Any, binder: Binds) -> list[Any]:
        (address, nbytes), (element, shape) = binder.address(value, self.what), split(kind.dtype)
        if isinstance(value, View | StructArray):
            given = record_of(value.dtype, self.what) if isinstance(value, StructArray) else value.dtype
            if given != element if isinstance(element, Record) else given is not element:
                raise DTypeError(f"{self.what} must point to {element}, not to {given}")
        if address % (alignment := WORD if isinstance(element, Record) else min(element.itemsize, 8)):
            raise BadValueError(f"{self.what} must be a multiple of {alignment}, not {address:#x}")
        return [binder.number(dtypes.uint64, address), min(nbytes // (element.itemsize * prod(shape)), 2**31 - 1)]

    def _numbers(self, type: ElementType, value: Any) -> Iterator[Any]:
        if isinstance(type, DType):
            yield value
            return
        if isinstance(type, Record):
            parts: list[ElementType] = [field.type for field in type.fields]
            if isinstance(value, np.void | np.ndarray) and value.dtype.names == type.names and not value.shape:
                value = [np.asarray(value)[name][()] for name in type.names]
        else:
            parts = [Shaped(type.element, type.shape[1:]) if type.shape[1:] else type.element] * type.shape[0]
        if not (isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)) or len(value) != len(
            parts
        ):
            raise ShapeError(f"{self.what} must be a {self.declared}, given as a tuple, a list or a NumPy value")
        for part, item in zip(parts, value, strict=True):
            yield from self._numbers(part, item)


def sampler_words(
    pairs: Sequence[tuple[str, str]], parameters: Sequence[Parameter], values: Sequence[Any]
) -> dict[str, int]:
    """By name, each sampler as it is encoded for its textures. `pairs` has the name of a texture and of a sampler."""
    given = {parameter.name: (value, parameter.what) for parameter, value in zip(parameters, values, strict=True)}
    return {
        sampler: sampler_word(*given[sampler], [given[texture] for texture, own in pairs if own == sampler])
        for _, sampler in pairs
    }
