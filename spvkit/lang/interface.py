"""What a kernel's signature fixes in its module: the names of its structs, its bindings and its offsets."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

import numpy as np

from spvkit.base.errors import CompileError
from spvkit.ir.core import Value
from spvkit.ir.layouts import Places, StructLayout
from spvkit.ir.types import MemoryType
from spvkit.lang.blocks import buffer_layout, struct_name, uniform_layout
from spvkit.lang.parameters import Argument, RecordArgument
from spvkit.lang.resources import Uniform, binding, offset
from spvkit.lang.source import Source

_OF_ARRAYS = "offset", "shape", "stride"
"""The hidden scalars that another host must pass. An exported kernel asks an image for its own size."""


def struct_layouts(source: Source, arguments: Mapping[str, Argument], is_exported: bool) -> dict[str, StructLayout]:
    """By parameter. A launch leaves buffers as words, which the compiler can merge and page."""
    layouts = {}
    for name, kind in arguments.items():
        if isinstance(kind, Uniform) or (isinstance(kind, RecordArgument) and is_exported):
            names = _dtype_variables(source.function)
            own = _annotated_name(source, name) or struct_name(kind.dtype, name, names)
            if layout := (uniform_layout if isinstance(kind, Uniform) else buffer_layout)(kind.dtype, own, names):
                layouts[name] = layout
    return layouts


def _dtype_variables(function: Any) -> dict[tuple[str, ...], str]:
    """The first global that holds each structured dtype, by its fields."""
    found = reversed(list(function.__globals__.items()))
    return {value.names: name for name, value in found if isinstance(value, np.dtype) and value.names}


def _annotated_name(source: Source, parameter: str) -> str | None:
    """The `Camera` of `sl.Uniform[Camera]`."""
    arguments = (node for node in ast.walk(source.tree.args) if isinstance(node, ast.arg) and node.arg == parameter)
    annotation = next(arguments).annotation
    for node in ast.walk(annotation) if annotation else ():
        if isinstance(node, ast.Subscript) and _last_name(node.value) in ("Buffer", "Uniform"):
            return _last_name(node.slice.elts[0] if isinstance(node.slice, ast.Tuple) else node.slice)
    return None


def _last_name(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def places(
    parameters: Sequence[Value], chosen: Mapping[str, binding | offset], error: Callable[[str, str], CompileError]
) -> Places:
    """`parameters` are those of the IR, without specialization constants."""
    resources = [value.name for value in parameters if isinstance(value.type, MemoryType)]
    scalars = [value for value in parameters if not isinstance(value.type, MemoryType)]
    own = [value for value in scalars if "." not in value.name]
    for name, place in chosen.items():
        if isinstance(place, binding) and name not in resources:
            raise error(name, f"{name} has no binding: only a buffer, an image, a sampler or a uniform block does")
        if isinstance(place, offset) and name not in map(_owner, own):
            raise error(name, f"{name} has no offset: only a push constant does")
    hidden = [value for value in scalars if value.name.partition(".")[2].startswith(_OF_ARRAYS)]
    has_offsets = any(isinstance(place, offset) for place in chosen.values())
    return Places(_bindings(resources, chosen, error), _offsets(own, hidden, chosen, error), has_offsets)


def _owner(scalar: Value) -> str:
    return scalar.name.partition("[")[0]


def _bindings(
    names: Sequence[str], chosen: Mapping[str, Any], error: Callable[[str, str], CompileError]
) -> dict[str, tuple[int, int]]:
    """Those that are not chosen take the free bindings of set 0, in order."""
    taken: dict[tuple[int, int], str] = {}
    for name in filter(chosen.__contains__, names):
        place = chosen[name].set, chosen[name].number
        if taken.setdefault(place, name) != name:
            raise error(name, "{} and {} both have set {}, binding {}".format(taken[place], name, *place))
    free = ((0, number) for number in count() if (0, number) not in taken)
    return {name: (chosen[name].set, chosen[name].number) if name in chosen else next(free) for name in names}


def _offsets(
    own: Sequence[Value], hidden: Sequence[Value], chosen: Mapping[str, Any], error: Callable[[str, str], CompileError]
) -> dict[str, int]:
    """As in GLSL, one that is not chosen follows the one before it. The hidden ones follow them all."""
    spans: list[tuple[int, int, str, str]] = []
    for scalar in own:
        _, end, previous, _ = spans[-1] if spans else (0, 0, "", "")
        owner = _owner(scalar)
        start = chosen[owner].bytes if owner in chosen and owner != previous else end
        spans.append((start, start + 4 * scalar.dtype.words, owner, scalar.name))
    spans.sort()
    for (_, end, first, _), (start, _, second, _) in pairwise(spans):
        if start < end:
            raise error(second, f"the push constants {first} and {second} both take byte {start}")
    end = spans[-1][1] if spans else 0
    return {name: start for start, _, _, name in spans} | {value.name: end + 4 * at for at, value in enumerate(hidden)}
