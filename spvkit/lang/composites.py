"""Vectors, matrices and structs. Each is an immutable value made of scalars, so the IR never sees one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.promotion import float_of
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.report_ops import ASSERT
from spvkit.lang.objects import Context, KernelObject, describe
from spvkit.lang.scalars import apply, as_index, assignable, cast, from_python, is_scalar, scalar_type, select, widened

_COMPONENTS = ("xyzw", "rgba", "stpq")

Origin: TypeAlias = Literal["", "copy", "hidden copy"]
"""In NumPy a copy would be a view. It is hidden if a loop or a call made it, and no assignment. See `copies`."""


@dataclass(frozen=True, eq=False)
class Composite(KernelObject):
    parts: tuple[Any, ...]
    origin: Origin = field(default="", kw_only=True)

    def with_parts(self, parts: Iterable[Any]) -> Self:
        return replace(self, parts=tuple(parts))

    def items(self, context: Context) -> Iterable[Any]:
        return self.parts

    def length(self, context: Context) -> int:
        return len(self.parts)

    def replaced(self, context: Context, key: Any, value: Any) -> Self:
        """A copy with a new value for one item, component or field."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Vector(Composite):
    """Its parts are alike: device scalars of one type, structs, or vectors, which makes it a matrix of rows."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.parts), *shape_of(self.parts[0])

    @property
    def description(self) -> str:  # type: ignore[override]
        return describe_shape(self.shape)

    def attribute(self, context: Context, name: str) -> Any:
        if name == "shape":
            return self.shape
        if name == "dtype":
            return leaves(self)[0].dtype
        if name == "T" and len(self.shape) == 2:
            return Vector(tuple(map(Vector, zip(*(row.parts for row in self.parts), strict=True))))
        picked = tuple(self.parts[position] for position in self._swizzle(context, name))
        return picked[0] if len(picked) == 1 else Vector(picked)

    def _swizzle(self, context: Context, name: str) -> list[int]:
        positions = swizzle(name, len(self.parts)) if len(self.shape) == 1 else []
        if not positions:
            super().attribute(context, name)
        return positions

    def item(self, context: Context, index: Any) -> Any:
        if isinstance(index, tuple):
            found: Any = self
            for position in self._positions(context, index):
                found = found.item(context, position)
            return found
        if isinstance(index, slice):
            return vector(context, self.parts[index])
        if not isinstance(index, Value):
            return self.parts[static_position(context, index, len(self.parts))]
        self._assert_holds(context, index, "read of")
        found = map_leaves(context, lambda leaf: cast(context, 0, leaf.dtype), self.parts[0])
        for position, part in enumerate(self.parts):
            found = _where(context, index, position, part, found)
        return found

    def replaced(self, context: Context, key: Any, value: Any) -> Self:
        parts = list(self.parts)
        if isinstance(key, str):
            positions = self._swizzle(context, key)
            for position, part in zip(positions, components(context, key, value), strict=True):
                parts[position] = like(context, part, parts[position], self.description)
        elif isinstance(key, tuple):
            first, *rest = self._positions(context, key)
            inner = self.item(context, first).replaced(context, tuple(rest), value) if rest else value
            return self.replaced(context, first, inner)
        elif isinstance(key, Value):
            self._assert_holds(context, key, "write to")
            new = like(context, value, parts[0], self.description)
            parts = [_where(context, key, position, new, part) for position, part in enumerate(parts)]
        else:
            parts[static_position(context, key, len(parts))] = like(context, value, parts[0], self.description)
        return self.with_parts(parts)

    def _assert_holds(self, context: Context, index: Value, action: str) -> None:
        if context.bounds == "raise":
            index = as_index(context, index)
            holds = apply(context, ops.LESS, cast(context, index, dtypes.uint32), len(self.parts))
            text = f"bad index {{}} in a {action} {self.description}"
            context.builder.do(ASSERT, holds, index, text=text, error="index")

    def _positions(self, context: Context, index: tuple[Any, ...]) -> tuple[Any, ...]:
        if not 1 <= len(index) <= len(self.shape) or any(isinstance(position, slice) for position in index):
            raise context.error(f"{self.description} takes at most {len(self.shape)} integer indices")
        return index


@dataclass(frozen=True, eq=False)
class WorkgroupValue(Composite):
    """A tile, as far as branches, loops and operators know it. Its one part stands for all its elements."""

    shape: tuple[int, ...]

    def mapped(self, context: Context, function: Callable[..., Any], *operands: Any) -> Any:
        raise NotImplementedError

    def product(self, context: Context, a: Any, b: Any) -> Any:
        raise NotImplementedError


def tile_among(values: Iterable[Any]) -> WorkgroupValue | None:
    return next((value for value in values if isinstance(value, WorkgroupValue)), None)


@dataclass(frozen=True, eq=False)
class Struct(Composite):
    names: tuple[str, ...]

    @property
    def description(self) -> str:  # type: ignore[override]
        return describe_fields(self.names)

    def item(self, context: Context, index: Any) -> Any:
        return self.parts[field_position(context, self.names, index)]

    def attribute(self, context: Context, name: str) -> Any:
        return self.item(context, name)

    def replaced(self, context: Context, key: Any, value: Any) -> Self:
        parts, position = list(self.parts), field_position(context, self.names, key)
        parts[position] = like(context, value, parts[position], f"the field {key}")
        return self.with_parts(parts)


def with_origin(value: Any, origin: Origin) -> Any:
    return replace(value, origin=origin) if isinstance(value, Composite) and value.origin != origin else value


def describe_shape(shape: Sequence[int]) -> str:
    return f"a vector of {shape[0]}" if len(shape) == 1 else f"a {'x'.join(map(str, shape))} matrix"


def describe_fields(names: Sequence[str]) -> str:
    return f"a struct of {', '.join(names)}"


def shape_of(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, Vector) else ()


def swizzle(name: str, length: int) -> list[int]:
    """The positions that a name such as `zyx` picks from a vector; none if it is no swizzle."""
    letters = next((letters for letters in _COMPONENTS if set(name) <= set(letters[:length])), None)
    return list(map(letters.index, name)) if letters else []


def components(context: Context, name: str, value: Any) -> Sequence[Any]:
    """What an assignment to a swizzle gives each of its components."""
    if len(set(name)) < len(name):
        raise context.error(f"{name} cannot be assigned to, since it names a component twice")
    return [value] if len(name) == 1 else as_parts(context, value, len(name), f"the components {name}")


def static_position(context: Context, index: Any, length: int) -> int:
    if type(index) is not int or not -length <= index < length:
        found = index if type(index) is int else describe(index)
        raise context.error(f"the index of this vector must be an integer from {-length} to {length - 1}, not {found}")
    return index % length


def field_position(context: Context, names: Sequence[str], name: Any) -> int:
    if name not in names:
        raise context.error(f"{describe_fields(names)} has no field {name if type(name) is str else describe(name)}")
    return names.index(name)


def _where(context: Context, index: Value, position: int, a: Any, b: Any) -> Any:
    matches = apply(context, ops.EQUAL, as_index(context, index), position)
    return map_leaves(context, lambda x, y: select(context, matches, x, y), a, b)


def structure(value: Any) -> object:
    """Equal for two values whose parts correspond; None for a value without parts."""
    if isinstance(value, Struct):
        return value.names
    if isinstance(value, WorkgroupValue):
        return WorkgroupValue, value.shape
    return (type(value), len(parts_of(value))) if isinstance(value, tuple | list | Vector) else None


def parts_of(value: Any) -> Sequence[Any]:
    return value.parts if isinstance(value, Composite) else value


def rebuilt(context: Context, model: Any, parts: Iterable[Any]) -> Any:
    """A value with the model's structure and these parts."""
    if isinstance(model, Composite):
        return model.with_parts(parts)
    return context.new_list(parts) if isinstance(model, list) else getattr(model, "_make", tuple)(parts)


def leaves(value: Any) -> list[Any]:
    return [value] if structure(value) is None else [leaf for part in parts_of(value) for leaf in leaves(part)]


def map_leaves(context: Context, function: Callable[..., Any], *values: Any) -> Any:
    """The values have one structure, which the result has too."""
    if structure(values[0]) is None:
        return function(*values)
    columns = zip(*map(parts_of, values), strict=True)
    return rebuilt(context, values[0], [map_leaves(context, function, *column) for column in columns])


def broadcast(context: Context, function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a function of scalars to each element. As in NumPy, shapes are matched from their last axes."""
    if tile := tile_among(operands):
        return tile.mapped(context, function, *operands)
    if not any(isinstance(operand, Vector) for operand in operands):
        return function(*operands)
    shapes = list(map(shape_of, operands))
    widest = max(shapes, key=len)
    if any(shape != widest[len(widest) - len(shape) :] for shape in shapes):
        raise context.error(f"{' and '.join(map(describe, operands))} do not match")
    columns = [v.parts if shape == widest else [v] * widest[0] for v, shape in zip(operands, shapes, strict=True)]
    return Vector(tuple(broadcast(context, function, *row) for row in zip(*columns, strict=True)))


def as_parts(context: Context, value: Any, count: int, destination: str) -> Sequence[Any]:
    """The value as that many parts. One number stands for all."""
    if is_scalar(value):
        return [value] * count
    if not isinstance(value, tuple | list | Vector) or len(parts_of(value)) != count:
        raise context.error(f"{destination} needs {count} values, not {describe(value)}")
    return parts_of(value)


def like(context: Context, value: Any, model: Any, destination: str) -> Any:
    """The value with the model's structure and types, under the rules of assignment."""
    if isinstance(model, Value | DType):
        return assignable(context, value, model if isinstance(model, DType) else model.dtype, destination)
    same_struct = isinstance(value, Struct) and structure(value) == structure(model)
    given = value.parts if same_struct else as_parts(context, value, len(model.parts), destination)
    return model.with_parts(like(context, *pair, destination) for pair in zip(given, model.parts, strict=True))


def vector(context: Context, items: Sequence[Any]) -> Vector:
    """A vector of numbers, or a matrix of rows, in their common type."""

    def nested(value: Any) -> Any:
        value = list(value) if isinstance(value, np.ndarray) else from_python(value)
        if not isinstance(value, tuple | list | Vector):
            return value
        parts = tuple(map(nested, parts_of(value)))
        if len(set(map(shape_of, parts))) != 1:
            raise context.error("a vector needs at least one element, and a matrix needs rows of one length")
        return Vector(parts)

    untyped = nested(tuple(items))
    dtype = scalar_type(context, leaves(untyped), "a vector")
    typed: Vector = broadcast(context, lambda leaf: cast(context, leaf, dtype), untyped)
    return typed


def typed(context: Context, value: Any, user: str = "this") -> Value:
    """A number as a device value of its own type."""
    return cast(context, value, scalar_type(context, [value], user))


def counted(context: Context, value: Any, user: str) -> Value:
    """Like `typed`, but a truth value is 0 or 1."""
    value = typed(context, value, user)
    return cast(context, value, dtypes.int32) if value.dtype.is_bool else value


# Products and lengths of vectors and small matrices


def dot(context: Context, a: Any, b: Any) -> Any:
    """The sum of the products of two vectors' elements, or the product of two numbers."""
    if is_scalar(a) and is_scalar(b):
        return apply(context, ops.MULTIPLY, a, b)
    if len(shape_of(a)) != 1 or shape_of(a) != shape_of(b):
        raise context.error(f"dot needs two vectors of one length, not {describe(a)} and {describe(b)}")
    dtype = scalar_type(context, [*a.parts, *b.parts])
    left, right = ([widened(context, cast(context, part, dtype)) for part in v.parts] for v in (a, b))
    total = reduce(partial(apply, context, ops.ADD), map(partial(apply, context, ops.MULTIPLY), left, right))
    return total if dtype.is_bool else cast(context, total, dtype)


def matmul(context: Context, a: Any, b: Any) -> Any:
    if tile := tile_among((a, b)):
        return tile.product(context, a, b)
    left, right = shape_of(a), shape_of(b)
    if len(left) not in (1, 2) or len(right) not in (1, 2) or left[-1] != right[0]:
        raise context.error(f"@ cannot multiply {describe(a)} by {describe(b)}")
    if len(left) == 2:
        return Vector(tuple(matmul(context, row, b) for row in a.parts))
    if len(right) == 2:
        return Vector(tuple(dot(context, a, column) for column in b.attribute(context, "T").parts))
    return dot(context, a, b)


def refuse_glsl_product(context: Context, a: Any, b: Any) -> None:
    """`*` is elementwise, which is never what GLSL means by a matrix times a vector or a matrix of another shape."""
    left, right = shape_of(a), shape_of(b)
    if left != right and {len(left), len(right)} in ({1, 2}, {2}):
        raise context.error(
            f"* is elementwise, so it does not multiply {describe(a)} by {describe(b)}; write GLSL's m * v as v @ m, "
            "and its a * b as b @ a. To scale each row by a vector, use sl.matrix_comp_mult"
        )


def cross(context: Context, a: Any, b: Any) -> Vector:
    """The cross product of two vectors of three."""
    if not shape_of(a) == shape_of(b) == (3,):
        raise context.error(f"cross needs two vectors of 3, not {describe(a)} and {describe(b)}")

    def minor(i: int, j: int) -> Any:
        products = (apply(context, ops.MULTIPLY, a.parts[m], b.parts[n]) for m, n in ((i, j), (j, i)))
        return apply(context, ops.SUBTRACT, *products)

    return Vector((minor(1, 2), minor(2, 0), minor(0, 1)))


def norm(context: Context, v: Any) -> Any:
    """The Euclidean length of a vector, or the size of a number."""
    if is_scalar(v):
        return apply(context, ops.ABS, cast(context, v, float_of(scalar_type(context, [v]))))
    if len(shape_of(v)) != 1:
        raise context.error(f"norm needs a vector, not {describe(v)}")
    dtype = float_of(scalar_type(context, v.parts))
    parts = [cast(context, part, dtype.accumulator) for part in v.parts]
    sizes = Vector(tuple(apply(context, ops.ABS, part) if dtype.is_complex else part for part in parts))
    return cast(context, apply(context, REGISTRY["sqrt"], dot(context, sizes, sizes)), dtype.part)


def normalize(context: Context, v: Any) -> Any:
    """The vector divided by its length."""
    return broadcast(context, partial(apply, context, ops.DIVIDE), v, norm(context, v))
