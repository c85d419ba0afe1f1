"""The resources that a module's entry point takes, and which arrays fit each buffer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array.images import ImageUse
from spvkit.base.dtypes import BY_NAME
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.base.images import DIMENSIONS, FORMATS
from spvkit.base.target import DESCRIPTOR_TYPES
from spvkit.compiler.emit.interface import SPILLED
from spvkit.kernels.report_layout import BUFFER as REPORT
from spvkit.spirv.records import Member, Variable
from spvkit.spirv.reflection import Reflection
from spvkit.spirv.text import counted, printable

BUFFERS = ("storage_buffer", "uniform_buffer")
_OWN_BLOCK = re.compile(r"(?:ReadOnly)?Buffer_(\w+?)(?:(?<!_)x\d)?")


class Slot(NamedTuple):
    """One set and binding."""

    variables: tuple[Variable, ...]
    """Several are views of the same bytes."""
    used: bool
    image: ImageUse | None = None

    @property
    def descriptor(self) -> str:
        return self.variables[0].descriptor or ""

    @property
    def name(self) -> str | None:
        """A block without an instance name has the name of its type."""
        return self.variables[0].name

    @property
    def written(self) -> bool:
        return self.used and any(variable.writable for variable in self.variables)

    @property
    def size(self) -> int:
        return max(variable.size or 0 for variable in self.variables)

    @property
    def own_dtype(self) -> str | None:
        """The element type, if spvkit compiled the module."""
        found = _OWN_BLOCK.fullmatch(self.variables[0].type or "")
        return found[1] if found else None

    def __str__(self) -> str:
        return _placed(self.variables[0])

    def require_dtype(self, dtype: np.dtype[Any], what: str) -> None:
        if dtype.hasobject:
            raise DTypeError(f"{what} cannot hold Python objects")
        if dtype.kind == "V" and dtype.name not in BY_NAME:
            self._require_stride(dtype, what)
        elif dtype.name not in (wanted := self._dtypes()):
            shown = self.own_dtype or " or ".join(sorted(self._scalars()))
            hint = "; to pass its bytes as they are, use .view(np.uint8)" if "uint8" in wanted else ""
            raise DTypeError(f"{what} must be an array of {printable(shown)}, not of {dtype.name}{hint}")

    def require_size(self, nbytes: int, what: str) -> None:
        if nbytes < self.size:
            raise ShapeError(f"{what} needs at least {counted(self.size, 'byte')}, but the array has {nbytes:,}")

    def _scalars(self) -> set[str]:
        return {scalar for variable in self.variables for scalar in _leaves(variable.members or ())}

    def _dtypes(self) -> set[str]:
        if self.own_dtype:
            return {BY_NAME[self.own_dtype].host if self.own_dtype in BY_NAME else self.own_dtype}
        scalars = self._scalars()
        integers = {name.removeprefix("u") for name in scalars if "int" in name}
        pairs = {f"complex{2 * bits}" for bits in (32, 64) if f"float{bits}" in scalars}
        # Words are how HLSL's ByteAddressBuffer and its kin spell memory of any type.
        words = {"float32"} if "uint32" in scalars else set()
        return scalars | integers | {f"u{name}" for name in integers} | pairs | words | {"uint8"}

    def _require_stride(self, dtype: np.dtype[Any], what: str) -> None:
        """Catches the commonest mistake with structures: a host type that lacks the shader's padding."""
        if self.own_dtype not in (None, "uint32"):
            raise DTypeError(f"{what} must be an array of {self.own_dtype}, not of structures")
        first, *others = self.variables[0].members or (None,)
        is_array_of_structures = first and not others and first.members and len(first.shape) == 1
        if first and is_array_of_structures and dtype.itemsize not in (first.array_stride, first.size):
            raise DTypeError(
                f"{what} has a structure every {first.array_stride} bytes, but the array's take {dtype.itemsize}; "
                "`spvkit dump` shows the offsets"
            )


def slots_of(whole: Reflection, narrow: Reflection) -> list[Slot]:
    """Every resource that the module declares, by set and binding. `narrow` has what the entry point uses."""
    for variable in narrow.variables:
        if variable.descriptor and (problem := _unbindable(variable, narrow)):
            raise BadValueError(f"cannot bind {_placed(variable)}: it is {problem}, which spvkit does not have")
    used = _by_place(narrow.variables)
    for variables in used.values():
        kinds = sorted({_spelled(variable) for variable in variables})
        if len(kinds) > 1 or len({(v.descriptor_count, v.descriptor in BUFFERS or v.type) for v in variables}) > 1:
            raise BadValueError(f"cannot bind {_placed(variables[0])}: it is both {kinds[0]} and {kinds[-1]}")
    return [
        Slot(variables, place in used, _image_use(variables[0], narrow) if place in used else None)
        for place, variables in sorted((_by_place(whole.variables) | used).items())
    ]


class Arguments(NamedTuple):
    """What a launch passes. spvkit's own modules may end in two more buffers, which the runtime fills."""

    slots: list[Slot]
    block: Variable | None
    """The push constants, or the buffer that stands in for them."""
    reports: bool


def arguments_of(whole: Reflection, narrow: Reflection) -> Arguments:
    slots = slots_of(whole, narrow)
    used = narrow.variables_of(narrow.entry_points[0])
    blocks = [variable for variable in used if variable.storage_class == "PushConstant"]
    if slots and slots[-1].name == SPILLED and not blocks:
        blocks = [slot.variables[0] for slot in [slots.pop()] if slot.used]
    reports = bool(slots) and slots[-1].name == REPORT and slots.pop().used
    if misplaced := [slot for slot in slots if slot.name in (SPILLED, REPORT)]:
        raise BadValueError(f"cannot bind {misplaced[0]}: spvkit's own buffer of that name has no place there")
    return Arguments(slots, blocks[0] if blocks else None, reports)


def _is_bound(variable: Variable) -> bool:
    return variable.descriptor in DESCRIPTOR_TYPES and (
        variable.descriptor != "storage_texel_buffer" or variable.name == REPORT
    )


def _spelled(variable: Variable) -> str:
    kind = (variable.descriptor or "").replace("_", " ")
    return f"{'an' if kind[0] in 'ai' else 'a'} {kind}"


def _unbindable(variable: Variable, reflection: Reflection) -> str | None:
    if not _is_bound(variable):
        return _spelled(variable)
    if not variable.descriptor_count:
        return "an array of descriptors without a length"
    if not (use := _image_use(variable, reflection)):
        return None
    fields = reflection.image_of(variable)
    is_unknown = use.dimension not in DIMENSIONS or (fields.format != "Unknown" and use.is_storage and not use.formats)
    return printable(variable.type or "") if is_unknown or fields.multisampled or fields.depth else None


def _image_use(variable: Variable, reflection: Reflection) -> ImageUse | None:
    if "image" not in (variable.descriptor or ""):
        return None
    fields, is_storage = reflection.image_of(variable), variable.descriptor == "storage_image"
    names = [name for name, format in FORMATS.items() if format.spirv == fields.format != "Unknown"]
    dimension = fields.dim.lower() + "_array" * fields.arrayed
    return ImageUse(dimension, BY_NAME.get(fields.scalar, BY_NAME["bool"]), is_storage, tuple(names))


def _by_place(variables: Sequence[Variable]) -> dict[tuple[int, int], tuple[Variable, ...]]:
    places: dict[tuple[int, int], tuple[Variable, ...]] = {}
    for variable in variables:
        if _is_bound(variable):
            place = variable.set or 0, variable.binding or 0
            places[place] = (*places.get(place, ()), variable)
    return places


def _placed(variable: Variable) -> str:
    return f"{printable(variable.name or f'%{variable.id}')} (set {variable.set}, binding {variable.binding})"


def _leaves(members: Sequence[Member]) -> Iterator[str]:
    for member in members:
        yield from [member.scalar] if member.scalar else _leaves(member.members or ())
