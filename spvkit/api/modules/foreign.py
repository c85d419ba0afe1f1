"""`Module.kernel()`: launches a compute entry point from any producer, by reflection."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from spvkit.api.array.arguments import launch_grid, scalar_argument
from spvkit.api.array.binder import Binder, device_of
from spvkit.api.array.images import Image, sampler_word, view_for
from spvkit.api.array.indirect import device_grid, is_on_device
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.array.uniforms import uniform_words
from spvkit.api.modules.notes import Notes, notes_of
from spvkit.api.modules.packing import (
    by_key,
    flattened,
    is_pointer,
    lies_otherwise,
    member_keys,
    pack_block,
    pack_number,
)
from spvkit.api.modules.slots import BUFFERS, Slot, arguments_of
from spvkit.base.dtypes import DType
from spvkit.base.errors import (
    ArgumentError,
    BadValueError,
    CompileError,
    DeviceError,
)
from spvkit.compiler.grid import exceeds
from spvkit.kernels.report_layout import LAUNCH, THREADS
from spvkit.lang.parameters import offset_alignment
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.executable import Executable
from spvkit.runtime.storage import Range, View
from spvkit.spirv.files import naming
from spvkit.spirv.reflection import Choices, reflect
from spvkit.spirv.requirements import problems
from spvkit.spirv.rewrite import for_driver
from spvkit.spirv.text import counted, printable
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.trace import active_trace, require_untraced
from spvkit.vulkan.batch import UNKNOWN_WORK, Indirect

if TYPE_CHECKING:
    from spvkit.api.modules.module import Module
    from spvkit.vulkan.pipeline import Inspection


def _as_words(constants: Choices, types: Mapping[str, DType]) -> dict[Any, Any]:
    """spvkit's own modules take a constant that is not of a basic type as the words of its bits."""
    given: dict[Any, Any] = {}
    for key, value in constants.items():
        if not isinstance(key, str) or key not in types:
            given[key] = value
            continue
        bits = types[key].encode(scalar_argument(value, types[key], f"the constant {key!r}"))
        words = struct.unpack(f"<{types[key].words}I", bits)
        given |= {f"{key}[{k}]": word for k, word in enumerate(words)} if len(words) > 1 else {key: words[0]}
    return given


class ModuleKernel:
    """The module is held to the universal rules here, and to a device's at the first launch on it."""

    def __init__(self, module: Module, entry_point: str | None = None, constants: Choices | None = None) -> None:
        module.validate()
        self._file = module.file
        self._code = for_driver(bytes(module))
        with naming(self._file):
            whole = reflect(self._code)
            self._notes = notes_of(whole)
        if not isinstance(constants, Mapping | None):
            raise ArgumentError(f"constants must be a dict by name or SpecId, not {type(constants).__name__}")
        self._made_from = module, entry_point, dict(constants or {})
        self._constants: dict[int, bytes] = {}
        constants = _as_words(constants or {}, self._notes.scalars)
        for key, value in constants.items():
            constant = whole.spec_constant(key)
            if constant.id in self._constants:
                raise ArgumentError(f"the specialization constant {key!r} is given twice")
            self._constants[constant.id] = pack_number(value, constant.type, f"the constant {key!r}")
        whole = whole.specialize(constants)
        self._entry = entry = whole.entry_point(entry_point)
        self.name = printable(entry.name)
        if entry.model != "GLCompute":
            raise BadValueError(f"{self.name} is a {entry.model} entry point; only GLCompute ones can be launched")
        self.workgroup_size = tuple(size for size in entry.workgroup_size or () if size is not None and size > 0)
        if len(self.workgroup_size) != 3:
            raise BadValueError(f"{self.name} cannot be launched with the workgroup size {entry.workgroup_size}")
        self._reflection = whole.narrowed(entry)
        self.slots, self._block, _ = arguments_of(whole, self._reflection)
        self.members = member_keys((self._block and self._block.members) or ())
        """The name, or else the position, of each push constant."""
        self._composites = {str(key).partition("[")[0] for key in self.members if "[" in str(key)}
        pairs = zip(self.members, (self._block and self._block.members) or (), strict=True)
        self._pointers = {key for key, member in pairs if is_pointer(member) and not member.shape} | {
            *self._notes.pointers
        }
        read = self._reflection.accessed_members(self._block) if self._block and self._notes.arrays else ()
        unread = (str(key) for at, key in enumerate(self.members) if at not in read)
        self._unread = {key: 0 for key in unread if key.rpartition(".")[0] in self._notes.arrays}
        """The members that describe an array and only keep their place."""
        by_id = {variable.id: slot for slot in self.slots for variable in slot.variables}
        pairs_of_ids = self._reflection.sampled_pairs() if any(slot.image for slot in self.slots) else ()
        self._samples = [(by_id[texture], by_id[sampler]) for texture, sampler in pairs_of_ids]
        self._executables: dict[Device, Executable] = {}

    def __call__(
        self,
        /,
        *buffers: Any,
        groups: Any = None,
        threads: Any = None,
        device: Any = None,
        push: Any = None,
        **named: Any,
    ) -> None:
        """Takes resources in (set, binding) order or by name, and push constants by name or as `push`."""
        if active_trace():
            raise CompileError(f"the kernel {self.name} cannot be launched inside a jitted function; launch it outside")
        members: dict[str, Any] = {}
        for name in [name for name in named if self.is_member(name)]:
            members |= flattened(name, named.pop(name), self.members)
        given = self.match_buffers(buffers, named)
        counts = None
        if is_on_device(groups if threads is None else threads):
            counts, grid, threads = (
                device_grid(groups, threads, self.workgroup_size, self.name),
                (1, 1, 1),
                (2**31,) * 3,
            )
        else:
            grid, threads = launch_grid(groups, threads, self.workgroup_size)
        values = [each for _, value in given for each in _nested(value)]
        device = device_of([*values, *members.values(), counts], device)
        executable = self._executables.get(device) or self._executables.setdefault(device, self._build(device))
        if exceeds(grid, device.target):
            raise DeviceError(
                f"{self.name} cannot run {grid} workgroups: {device.name} allows {device.target.max_groups}"
            )
        launch = _Launch(device, self.members, self._notes)
        elements = {slot: list(_elements(slot, value, self.name)) for slot, value in given}
        for slot, own in elements.items():
            textures = [each for texture, sampler in self._samples if sampler is slot for each in elements[texture]]
            for value, what in own:
                launch.add(slot, value, what, [each for each in textures if isinstance(each[0], Image)])
        reporting = zip((*THREADS, LAUNCH), (*threads, 0), strict=True)
        layouts = self._unread | launch.layouts | {key: n for key, n in reporting if key in self.members}
        scalars = self._pack(push, members, layouts, launch.binder)
        if count := prod(grid):
            aliased = len({allocation for allocation, _, _ in launch.ranges}) < len(launch.ranges)
            run = partial(executable.runner(aliased), tuple(launch.ranges), scalars)
            if counts is None:
                run(grid, count * executable.invocations)
            else:
                run(Indirect(counts.storage.allocation, 0), UNKNOWN_WORK)
            launch.binder.copy_back()

    def __reduce__(self) -> tuple[Any, ...]:
        return ModuleKernel, self._made_from

    def is_member(self, name: str) -> bool:
        return name in self.members or name in self._composites

    def match_buffers(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[tuple[Slot, Any]]:
        """A launch gives every buffer that the module declares, or just those that the entry point uses."""
        chosen: dict[Slot, Any] = {}
        for name, value in named.items():
            matches = [slot for slot in self.slots if slot.name == name]
            if len(matches) != 1:
                raise ArgumentError(f"{self._usage()}: it has no {'single buffer' if matches else 'argument'} {name!r}")
            chosen[matches[0]] = value
        rest = [slot for slot in self.slots if slot not in chosen]
        if len(positional) != len(rest):
            rest = [slot for slot in rest if slot.used or _is_described(slot, set(self.members) - self._unread.keys())]
        if len(positional) != len(rest):
            count = counted(len(positional) + len(named), "buffer")
            raise ArgumentError(f"{self._usage()}: it was given {count}; push constants go by name")
        chosen.update(zip(rest, positional, strict=True))
        return [(slot, chosen[slot]) for slot in self.slots if slot in chosen]

    def _pack(self, push: Any, members: dict[str, Any], layouts: dict[str, int], binder: Binder) -> bytes:
        block, what = self._block, f"{self.name}'s push"
        size = (block and block.size) or 0
        if isinstance(push, bytes | bytearray | memoryview):
            data = bytes(push)
            if members or not size <= len(data) <= -(-size // 16) * 16:
                raise ArgumentError(f"{what}, as bytes, must be the whole block of {counted(size, 'byte')} and no more")
            return data.ljust(size + 3, b"\0")[: -(-size // 4) * 4]
        asked = [key for key in self.members if key not in layouts]
        values = {} if push is None else by_key(push, asked, what)
        if twice := (values.keys() & members.keys()) or (values | members).keys() & layouts.keys():
            raise ArgumentError(f"{what}.{printable(min(twice))} is given twice, or comes from an array already")
        values |= members | layouts
        for name in values.keys() & self._pointers:
            values[name] = binder.address(values[name], f"{what}.{printable(str(name))}")[0]
        for name in values.keys() & self._notes.scalars.keys():
            dtype = self._notes.scalars[name]
            words = memoryview(dtype.encode(scalar_argument(values[name], dtype, f"{what}.{printable(name)}"))).cast(
                "I"
            )
            values[name] = words.tolist() if dtype.words > 1 else words[0]
        return pack_block((block and block.members) or (), size, values, what)

    def inspect(self, device: Any = None) -> Inspection:
        """What the driver makes of it, without the bounds checks that spvkit's own kernels do not get."""
        return self._build(as_device(device), robust=False, is_deferred=True).inspect()

    def _build(self, device: Device, robust: bool = True, is_deferred: bool = False) -> Executable:
        # What the device lacks goes first: the validator would refuse the same things without naming the device.
        if lacking := problems(self._reflection, device.target):
            raise DeviceError("\n  ".join([f"{self.name} cannot run on {device.name}:", *lacking]))
        with naming(self._file):
            return Executable(
                device, self._code, self._reflection, self._entry, self._constants, robust, is_deferred=is_deferred
            )

    def _usage(self) -> str:
        buffers = [printable(slot.name or str(slot)) for slot in self.slots]
        scalars = [f"{printable(key)}=" for key in self.members if isinstance(key, str) and "." not in key]
        unnamed = ["push="] * any(isinstance(key, int) for key in self.members)
        return f"{self.name}({', '.join([*buffers, *scalars, *unnamed])})"

    def __repr__(self) -> str:
        return f"<spvkit kernel {self._usage()}>"


def _is_described(slot: Slot, members: Collection[str | int]) -> bool:
    """A kernel of spvkit's may read an array's length and none of its elements."""
    return any(str(key).startswith(f"{slot.name}.") for key in members)


def _nested(value: Any) -> list[Any]:
    """The resources in an array of descriptors, or in a pair of an image and a sampler."""
    parts = value if isinstance(value, tuple | list) else [value]
    return [each for part in parts for each in (part if isinstance(part, tuple | list) else [part])]


def _elements(slot: Slot, value: Any, kernel: str) -> Iterator[tuple[Any, str]]:
    """The value for each of the slot's descriptors, with its description."""
    kind = "buffer" if slot.descriptor in BUFFERS else "sampler" if slot.descriptor == "sampler" else "image"
    what, count = f"{kernel}'s {kind} {slot}", slot.variables[0].descriptor_count or 1
    if count == 1 and not (isinstance(value, list) and len(value) == 1 and "[" in (slot.variables[0].type or "")):
        yield value, what
    elif slot.used:
        if not isinstance(value, tuple | list) or len(value) != count:
            raise ArgumentError(f"{what} is an array of descriptors, so it needs a list of {count}")
        yield from ((each, f"element {at} of {what}") for at, each in enumerate(value))


class _Launch:
    """`members` has the names in the module's block of scalars, where spvkit's own kernels ask for layouts."""

    def __init__(self, device: Device, members: Collection[str | int], notes: Notes) -> None:
        self.ranges: list[Range] = []
        self.layouts: dict[str, int] = {}
        """A value for each member that describes an array."""
        self._members = members
        self._notes = notes
        self.binder = Binder(device)

    def add(self, slot: Slot, value: Any, what: str, textures: Sequence[tuple[Image, str]]) -> None:
        """`textures` are those that a sampler is used with."""
        binder, layout = self.binder, self._notes.uniforms.get(slot.name)
        if slot.descriptor in BUFFERS and (not layout or isinstance(value, bytes | bytearray | View)):
            self._add_buffer(slot, value, what)
        elif not slot.used:
            return
        elif layout and slot.descriptor in BUFFERS:
            self.ranges.append(binder.uniform(uniform_words(layout, value, what), what))
        elif not slot.image:
            self.ranges.append(binder.sampler(sampler_word(value, what, textures)))
        elif slot.descriptor != "combined_image_sampler":
            self.ranges.append(binder.image(value, view_for(value, slot.image, what), what))
        elif isinstance(value, tuple | list) and len(value) == 2:
            view = view_for(value[0], slot.image, what)
            word = sampler_word(value[1], f"the sampler of {what}", [(value[0], what)])
            self.ranges.append(binder.image(value[0], view, what, word))
        else:
            raise ArgumentError(f"{what} is a combined image sampler, so it needs a pair: (image, sampler)")

    def _add_buffer(self, slot: Slot, value: Any, what: str) -> None:
        array = _as_array(slot, value, what)
        dtype, shape = np.dtype(array.dtype), array.layout.shape if isinstance(array, View) else array.shape
        layout = contiguous(shape)
        if declared := self._notes.arrays.get(slot.name):
            declared.require(dtype, shape, what)
        if slot.used:
            slot.require_dtype(dtype, what)
            slot.require_size(nbytes := layout.size * dtype.itemsize, what)
            view = self.binder.buffer(array, what, isinstance(array, View) and not self._takes_layout(slot, array))
            if slot.written:
                self.binder.will_write(array, what)
            (allocation, start, reach), in_binding = view.bound()
            layout = in_binding if isinstance(array, View) else layout
            if reach > (limit := (device := view.storage.device).target.max_binding_bytes):
                raise DeviceError(
                    f"{what} spans {reach:,} bytes, but {device.name} can bind at most {limit:,}; pass parts of it"
                )
            # An exact range is what the shader's own length and the driver's bounds checks go by. None can be empty.
            is_exact = not slot.own_dtype and slot.variables[0].descriptor == "storage_buffer"
            self.ranges.append((allocation, start, max(nbytes, 1) if is_exact else reach))
        self._describe(slot, layout)

    def _takes_layout(self, slot: Slot, view: View) -> bool:
        step = offset_alignment(view.dtype, view.layout.shape[-1:])
        is_plain = view.layout.is_contiguous and view.layout.offset % step == 0
        strides = [] if is_plain else [f"stride{axis}" for axis in range(len(view.layout.shape))]
        has_members = all(f"{slot.name}.{part}" in self._members for part in ("offset", *strides))
        return bool(slot.own_dtype) and has_members and not view.is_split

    def _describe(self, slot: Slot, layout: Layout) -> None:
        values = {f"{slot.name}.offset": layout.offset}
        for axis, (length, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
            values |= {f"{slot.name}.shape{axis}": length, f"{slot.name}.stride{axis}": stride}
        self.layouts |= {name: value for name, value in values.items() if name in self._members}


def _as_array(slot: Slot, value: Any, what: str) -> Any:
    if isinstance(value, View):
        require_untraced(value.storage)
        return value
    if isinstance(value, StructArray):
        return value
    block = slot.variables[0]
    is_members = isinstance(value, Mapping | tuple) or lies_otherwise(value, block.members or ())
    if is_members and not slot.written and not block.runtime_array:
        value = pack_block(block.members or (), slot.size, value, what)
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray | np.void):
        return np.asarray(value)
    raise ArgumentError(f"{what} must be an array, not {type(value).__name__}")
