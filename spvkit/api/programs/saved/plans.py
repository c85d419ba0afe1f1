"""Reads a manifest's buffers, dispatches, flow and results, and refuses what does not fit the rest or the modules."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from spvkit.api.array.arguments import is_number
from spvkit.api.array.captured_storage import restored
from spvkit.api.array.formulas import FUNCTIONS, ITEM, Computation, Formulas
from spvkit.api.calls.compiled import Argument, Condition, Number, Result, Routing
from spvkit.api.calls.signature import has_names
from spvkit.api.modules.slots import Slot
from spvkit.api.programs.parameters import Fixed, Parameters, count_leaves
from spvkit.api.programs.saved.fields import Field
from spvkit.api.programs.saved.interfaces import Interface
from spvkit.api.programs.saved.values import MAX_DEPTH, decode_structure, decode_value
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.compiler.grid import Grid
from spvkit.compiler.tensor.plan import (
    Branch,
    Flow,
    Input,
    Loop,
    Plan,
    Scalar,
    Step,
    Varying,
    example_of,
    with_examples,
)
from spvkit.ir.types import Shape
from spvkit.runtime.sites import decode_sites
from spvkit.runtime.storage import Operand
from spvkit.spirv.records import Member
from spvkit.spirv.text import printable
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import MAX_INDEX

_MAX_RANK = 64
MAX_BUFFER_BYTES = 2**32 - 1
"""Vulkan's limit on a range is a 32-bit number."""
_ROLES = {role: role for role in ("argument", "constant", "temporary", "result")}
_SPARE_GROUPS = 1024
_LEAST_PAGE = 256
"""A multiple of every device's alignment for bindings."""


def read_shape(field: Field) -> Shape:
    shape = tuple(length.integer(0, MAX_INDEX) for length in field.items(most=_MAX_RANK))
    if prod(length or 1 for length in shape) > MAX_INDEX:
        field.refuse(f"has more than the limit of {MAX_INDEX:,} elements")
    return shape


def example_in(field: Field) -> Field:
    """A size that varies is checked here in its example, and again at each call."""
    return field.get("example") if isinstance(field.value, dict) and field.has("example") else field


class PlanReader:
    def __init__(
        self, manifest: Field, files: Mapping[str, bytes], parameters: Parameters, interfaces: Sequence[Interface]
    ) -> None:
        leaves, self._named = parameters.leaves, list(parameters.lengths)
        self._manifest, self._files, self._leaves, self._interfaces = manifest, files, leaves, interfaces
        self._inputs: list[Input] = []
        self._sources: list[Any] = []
        self._sizes: list[int] = []
        self._outputs: dict[int, int] = {}
        """For each slot that is a result, its position among them."""
        self._scalars: dict[tuple[int, DType], int] = {}
        self._names = [None if isinstance(leaf.kind, Operand | Fixed) else leaf.name for leaf in leaves]
        """For each of a call's values that is a number, the argument that it comes from."""
        self._names += self._named
        self._lengths: dict[int, int] = {}
        """For each of those that is a size, its position among them."""
        self._buffers: list[Any] = []
        self._defined: set[int] = set()
        """The slots that something has written so far."""

    def read(self) -> tuple[Plan, Routing]:
        manifest, buffers = self._manifest, self._manifest.get("buffers").items()
        if manifest.has("lengths") and manifest.get("lengths").value != self._named:
            manifest.get("lengths").refuse("must be the names in the arguments' shapes, in order")
        formulas = self._formulas() if manifest.has("computed") else None
        for buffer in buffers:
            self._add_buffer(buffer)
        steps = tuple(map(self._step, manifest.get("dispatches").items()))
        for slot, buffer in enumerate(buffers):
            if slot not in self._defined:
                buffer.refuse("is written by no dispatch")
        structure = decode_structure(manifest.get("returns"))
        results = tuple(map(self._result, manifest.get("results").items(count_leaves(structure))))
        plan = Plan(
            inputs=tuple(self._inputs),
            scalars=tuple(Scalar(self._names[leaf] or "", dtype) for leaf, dtype in self._scalars),
            buffers=tuple(self._buffers[len(self._inputs) :]),
            steps=steps,
            outputs=tuple(self._outputs),
        )
        if manifest.has("flow"):
            own = enumerate(plan.buffers, len(self._inputs))
            temporaries = {slot: size for slot, size in own if slot not in self._outputs}
            flow = _FlowReader(len(steps), self._sizes, temporaries, self._size).read(manifest.get("flow"))
            plan = plan._replace(flow=None if flow == tuple(range(len(steps))) else flow)
        if manifest.has("page_bytes"):
            if (page := manifest.get("page_bytes").integer(_LEAST_PAGE, 1 << 31)).bit_count() != 1:
                manifest.get("page_bytes").refuse("must be a power of two")
            plan = plan._replace(page_bytes=page)
        conditions = tuple(
            Condition(self.number(item.get("number")), item.get("text").name(), item.get("of_modules").flag())
            for item in (manifest.get("conditions").items() if manifest.has("conditions") else ())
        )
        scalars = tuple(at for at, _ in self._scalars)
        return plan, Routing(
            tuple(self._sources), scalars, results, structure, formulas, tuple(self._lengths), conditions
        )

    def _size(self, field: Field, least: int = 0, most: int = 2**63 - 1, key: str = "number") -> Any:
        """An integer, or one of the call's numbers."""
        example = (own := example_in(field)).integer(least, most)
        if own is field:
            return example
        return Varying(self._lengths.setdefault(self.number(field.get(key)), len(self._lengths)), example)

    def _formulas(self) -> Formulas | None:
        literals = list(map(decode_value, self._manifest.get("literals").items()))
        if not all(map(is_number, literals)):
            self._manifest.get("literals").refuse("must be numbers")
        self._names += [""] * len(literals)
        computations = []
        for field in self._manifest.get("computed").items():
            if (function := field.get("function").text()) == ITEM:
                operands = tuple(map(self._integer_array, field.get("operands").items(1)))
                name = self._leaves[operands[0]].name
            else:
                operands = tuple(map(self.number, field.get("operands").items(most=3)))
                name = next(filter(None, map(self._names.__getitem__, operands)), "")
                if function not in FUNCTIONS or not operands:
                    field.refuse("must be a known function of numbers")
            computations.append(Computation(function, operands, field.get("type").name()))
            self._names.append(name)
        return (
            Formulas(len(self._leaves) + len(self._named), literals, computations) if literals or computations else None
        )

    def _integer_array(self, field: Field) -> int:
        name, kind = self._leaves[leaf := field.position(len(self._leaves), "arguments")]
        if not (isinstance(kind, Operand) and kind.dtype.is_integer and set(kind.layout.shape) <= {1}):
            field.refuse(f"names {name}, which is not an array of one integer")
        return leaf

    def number(self, field: Field) -> int:
        position = field.position(len(self._names), "arguments and numbers")
        if self._names[position] is None:
            field.refuse(f"names {self._leaves[position].name}, which is not a number")
        return position

    def _add_buffer(self, field: Field) -> None:
        slot, role = len(self._sizes), field.get("role").choice(_ROLES)
        self._sizes.append(nbytes := example_in(field.get("bytes")).integer(0, MAX_BUFFER_BYTES))
        self._buffers.append(nbytes if role == "argument" else self._size(field.get("bytes"), 0, MAX_BUFFER_BYTES))
        if role in ("argument", "constant"):
            if slot > len(self._inputs):
                field.refuse("must stand before the temporaries and results")
            name, dtype, elements = (
                self._argument(field, nbytes) if role == "argument" else self._constant(field, nbytes)
            )
            if nbytes != elements * dtype.itemsize:
                field.get("bytes").refuse(f"is {nbytes:,}, but {name} has {elements:,} elements of {dtype}")
            self._inputs.append(Input(name, dtype, elements, field.get("written").flag()))
        if role == "result":
            self._outputs[slot] = len(self._outputs)
        if slot < len(self._inputs) or not nbytes:
            self._defined.add(slot)

    def _argument(self, field: Field, nbytes: int) -> tuple[str, DType, int]:
        leaf = field.get("argument").position(len(self._leaves), "arguments")
        name, kind = self._leaves[leaf]
        if not isinstance(kind, Operand):
            field.get("argument").refuse(f"names {name}, which is not an array")
        self._sources.append(Argument(leaf))
        return name, kind.dtype, nbytes // kind.dtype.itemsize if has_names(kind.layout.shape) else kind.layout.size

    def _constant(self, field: Field, nbytes: int) -> tuple[str, DType, int]:
        dtype = field.get("dtype").choice(BY_NAME)
        data = self._files[field.get("file").text()]
        elements = np.frombuffer(data, dtype.dtype.newbyteorder("<"), len(data) // dtype.itemsize)
        size, runs = len(elements), None
        if field.has("runs"):
            data = self._files[field.get("runs").get("file").text()]
            size, runs = nbytes // dtype.itemsize, np.frombuffer(data, "<u4", len(data) // 8 * 2)
            lengths = np.diff(runs.astype(np.int64), prepend=0, append=size)
            if lengths.min() < 0 or lengths[1::2].sum() != len(elements):
                field.get("runs").refuse(f"must lie in order in the buffer, and hold {len(elements):,} elements")
        if size > MAX_INDEX:
            field.refuse(f"has more than the limit of {MAX_INDEX:,} elements")
        self._sources.append(partial(restored, elements, runs, size, dtype))
        return f"constant{len(self._inputs)}", dtype, size

    def _step(self, field: Field) -> Step:
        kernel = field.get("module").position(len(self._interfaces), "modules")
        interface = self._interfaces[kernel]
        count = len(interface.slots)
        pages = tuple(n.integer(1, count) for n in field.get("pages").items(most=count)) if field.has("pages") else ()
        if pages and (sum(pages) != count or not self._manifest.has("page_bytes")):
            field.get("pages").refuse(f"must add up to the module's {count} buffers, and needs page_bytes")
        listed = field.get("buffers").items(len(pages) or count)
        bound = [item for item, n in zip(listed, pages or [1] * count, strict=True) for _ in range(n)]
        for item, wanted in zip(bound, interface.slots, strict=True):
            self._bind(item, wanted)
        slots = tuple(item.value for item in listed)
        constants: dict[str, Any] = {}
        scalars: dict[str, int] = {}
        for item, member in zip(field.get("scalars").items(len(interface.members)), interface.members, strict=True):
            name = item.get("name").text()
            if (name, item.get("offset").value) != (member.name, member.offset):
                item.refuse(f"must be {member.name!r} at offset {member.offset}, as the module has it")
            if item.has("word") and member.type in BY_NAME:
                bits = item.get("word").integer(0, 2**32 - 1).to_bytes(4, "little")
                (constants[name],) = struct.unpack("<" + BY_NAME[member.type].code, bits)
            elif item.has("example") and member.type == "int32":
                constants[name] = self._size(item, -MAX_INDEX, MAX_INDEX, "argument")
            else:
                scalars[name] = self._scalar(item, member)
        operations, traffic = self._size(field.get("operations")), self._size(field.get("traffic"))
        groups = self._groups(field.get("groups"), interface, slots, example_of(operations))
        sites = decode_sites((s.value for s in field.get("sites").items()), trusted=False) if field.has("sites") else ()
        return Step(kernel, slots, groups, constants, scalars, operations, traffic, pages=pages, sites=sites)

    def _bind(self, field: Field, wanted: Slot) -> None:
        slot = field.position(len(self._sizes), "buffers")
        if slot < len(self._inputs):
            input = self._inputs[slot]
            if wanted.written and not input.written:
                field.refuse(f"is {input.name}, which is not marked as written, but the module writes {wanted}")
            if wanted.own_dtype != input.dtype.name:
                field.refuse(f"is {input.name}, of {input.dtype}, but the module has another type in {wanted}")
        if self._sizes[slot] < wanted.size:
            field.refuse(f"has {self._sizes[slot]:,} bytes, but the module needs {wanted.size:,} in {wanted}")
        if wanted.written:
            self._defined.add(slot)
        elif slot not in self._defined:
            field.refuse("is read before any dispatch writes it")

    def _scalar(self, field: Field, member: Member) -> int:
        leaf, dtype = self.number(field.get("argument")), field.get("dtype").choice(BY_NAME)
        if member.type != dtype.passed_as:
            field.get("dtype").refuse(f"is {dtype}, but the module has {printable(member.type)}")
        return self._scalars.setdefault((leaf, dtype), len(self._scalars))

    def _groups(self, field: Field, interface: Interface, slots: tuple[int, ...], operations: int) -> Grid:
        pairs = zip(field.items(3), interface.workgroup_size, strict=True)
        x, y, z = map(example_of, groups := [self._size(count, 1, 2**31 // size) for count, size in pairs])
        # A workgroup exists to move or compute something, so a far larger grid could only keep the device busy.
        if x * y * z > max(sum(self._sizes[slot] for slot in slots), operations) + _SPARE_GROUPS:
            field.refuse(f"makes {x * y * z:,} workgroups, which is more than its buffers have bytes")
        return groups[0], groups[1], groups[2]

    def _result(self, field: Field) -> Any:
        if (kind := field.get("kind").choice({kind: kind for kind in ("array", "number", "value")})) != "array":
            return decode_value(field) if kind == "value" else Number(self.number(field.get("argument")))
        slot, dtype = field.get("buffer").position(len(self._sizes), "buffers"), field.get("dtype").choice(BY_NAME)
        of_input = slot < len(self._inputs)
        if not (self._inputs[slot].dtype is dtype if of_input else slot in self._outputs):
            field.get("buffer").refuse(f"must be a result, or an argument or constant of {dtype}")
        lengths = field.get("shape").items(most=_MAX_RANK)
        read_shape(field.get("shape")._replace(value=[example_in(length).value for length in lengths]))
        shape = [self._size(length, 0, MAX_INDEX) for length in lengths]
        strides = [self._size(stride, -MAX_INDEX, MAX_INDEX) for stride in field.get("strides").items(len(shape))]
        layout = strided(shape, strides, self._size(field.get("offset"), 0, MAX_INDEX))
        first, end = with_examples(layout).span
        if first < 0 or end > min(self._sizes[slot] // dtype.itemsize, MAX_INDEX):
            field.refuse(f"reaches outside the {self._sizes[slot]:,} bytes of its buffer")
        return Result(slot if of_input else self._outputs[slot], dtype, layout, of_input)


class _FlowReader:
    """`sizes` has the bytes of every slot, and `temporaries` those of the slots that may change places."""

    def __init__(
        self, steps: int, sizes: Sequence[int], temporaries: Mapping[int, int], size: Callable[..., Any]
    ) -> None:
        self._steps, self._sizes, self._temporaries, self._size = steps, sizes, temporaries, size
        self._next = 0

    def read(self, field: Field) -> Flow:
        flow = self._flow(field, 0)
        if self._next != self._steps:
            field.refuse(f"leaves out dispatch {self._next}")
        return flow

    def _flow(self, field: Field, depth: int) -> Flow:
        if depth == MAX_DEPTH:
            field.refuse(f"is nested more than the limit of {MAX_DEPTH} deep")
        return tuple(self._item(item, depth + 1) for item in field.items())

    def _item(self, field: Field, depth: int) -> int | Branch | Loop:
        if not isinstance(field.value, dict):
            if field.position(self._steps, "dispatches") != self._next:
                field.refuse(f"must be {self._next}: each dispatch stands once, in order")
            self._next += 1
            return self._next - 1
        if field.has("if"):
            arms = self._flow(field.get("then"), depth), self._flow(field.get("else"), depth)
            return Branch(self._truth(field.get("if")), *arms)
        test, body = self._flow(field.get("test"), depth), self._flow(field.get("do"), depth)
        swaps = tuple(map(self._swap, field.get("swap").items()))
        iterations = self._size(field.get("iterations"), 0, MAX_INDEX) if field.has("iterations") else None
        return Loop(test, self._truth(field.get("while")), body, swaps, iterations)

    def _truth(self, field: Field) -> int:
        slot = field.position(len(self._sizes), "buffers")
        if not self._sizes[slot]:
            field.refuse("names an empty buffer")
        return slot

    def _swap(self, field: Field) -> tuple[int, int]:
        a, b = (item.position(len(self._sizes), "buffers") for item in field.items(2))
        if self._temporaries.get(a, -1) != self._temporaries.get(b):
            field.refuse("must name two temporaries of one size")
        return a, b
