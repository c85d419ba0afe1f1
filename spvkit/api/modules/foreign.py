"""`Module.kernel()`: launches a compute entry point from any producer, by reflection."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from spvkit.api.array.arguments import common_device, launch_grid, scalar_argument
from spvkit.api.modules.declared_arrays import declared_arrays, declared_scalars
from spvkit.api.modules.foreign_buffers import LaunchBuffers
from spvkit.api.modules.packing import by_key, flattened, member_keys, pack_block, pack_number
from spvkit.api.modules.slots import Slot, arguments_of
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, CompileError, DeviceError
from spvkit.compiler.grid import exceeds
from spvkit.kernels.report_layout import LAUNCH, THREADS
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.executable import Executable
from spvkit.spirv.files import naming
from spvkit.spirv.reflection import Choices, reflect
from spvkit.spirv.requirements import problems
from spvkit.spirv.rewrite import for_driver
from spvkit.spirv.text import counted, printable
from spvkit.tensor.trace import active_trace

if TYPE_CHECKING:
    from spvkit.api.modules.module import Module
    from spvkit.vulkan.inspection import Inspection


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
            self._declared = declared_arrays(whole)
            self._in_words = declared_scalars(whole)
        if not isinstance(constants, Mapping | None):
            raise ArgumentError(f"constants must be a dict by name or SpecId, not {type(constants).__name__}")
        self._made_from = module, entry_point, dict(constants or {})
        self._constants: dict[int, bytes] = {}
        constants = _as_words(constants or {}, self._in_words)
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
        """Takes buffers in (set, binding) order or by name, and push constants by name or as `push`."""
        if active_trace():
            raise CompileError(f"the kernel {self.name} cannot be launched inside a jitted function; launch it outside")
        members: dict[str, Any] = {}
        for name in [name for name in named if self.is_member(name)]:
            members |= flattened(name, named.pop(name), self.members)
        given = self.match_buffers(buffers, named)
        grid, threads = launch_grid(groups, threads, self.workgroup_size)
        device = common_device([getattr(value, "words", value) for _, value in given], device)
        executable = self._executables.get(device) or self._executables.setdefault(device, self._build(device))
        if exceeds(grid, device.target):
            raise DeviceError(
                f"{self.name} cannot run {grid} workgroups: {device.name} allows {device.target.max_groups}"
            )
        launch = LaunchBuffers(device, self.members, self._declared)
        for slot, value in given:
            launch.add(slot, value, f"{self.name}'s buffer {slot}")
        reporting = zip((*THREADS, LAUNCH), (*threads, 0), strict=True)
        scalars = self._pack(push, members, launch.layouts | {key: n for key, n in reporting if key in self.members})
        if count := prod(grid):
            aliased = len({allocation for allocation, _, _ in launch.ranges}) < len(launch.ranges)
            executable.runner(aliased)(tuple(launch.ranges), scalars, grid, count * executable.invocations)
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
            rest = [slot for slot in rest if slot.used or _is_described(slot, self.members)]
        if len(positional) != len(rest):
            count = counted(len(positional) + len(named), "buffer")
            raise ArgumentError(f"{self._usage()}: it was given {count}; push constants go by name")
        chosen.update(zip(rest, positional, strict=True))
        return [(slot, chosen[slot]) for slot in self.slots if slot in chosen]

    def _pack(self, push: Any, members: dict[str, Any], layouts: dict[str, int]) -> bytes:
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
        for name in values.keys() & self._in_words.keys():
            dtype = self._in_words[name]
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


def _is_described(slot: Slot, members: Sequence[str | int]) -> bool:
    """A kernel of spvkit's may read an array's length and none of its elements."""
    return any(str(key).startswith(f"{slot.name}.") for key in members)
