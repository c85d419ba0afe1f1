"""A compute entry point on one device. All that it knows of the module comes from reflection."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from math import prod
from typing import TypeAlias

from spvkit.base import dtypes
from spvkit.base.errors import InvalidModuleError
from spvkit.base.target import DESCRIPTOR_TYPES
from spvkit.compiler.emit.interface import ADDRESS, SPILLED
from spvkit.compiler.grid import Grid
from spvkit.ir.layouts import GRID
from spvkit.kernels import report_layout
from spvkit.kernels.report_layout import Site
from spvkit.runtime.device import Device
from spvkit.runtime.sites import DAMAGED, read_sites
from spvkit.runtime.storage import Range, Storage, padded
from spvkit.spirv.records import EntryPoint, Variable
from spvkit.spirv.reflection import Reflection, reflect
from spvkit.spirv.rewrite import allow_aliasing, for_metal, with_uniforms_for_push_constants, without_pointer_variables
from spvkit.spirv.tools import can_validate, validate
from spvkit.vulkan.batch import UNKNOWN_WORK, Indirect
from spvkit.vulkan.pipeline import Binding, Inspection, Pipeline, Source

_SUBGROUP_CAPABILITIES = "GroupNonUniform", "Subgroup", "CooperativeMatrix"
_pack_word = struct.Struct("<I").pack

Runner: TypeAlias = Callable[[tuple[Range, ...], bytes, Grid | Indirect, int], None]
"""Takes a range for each buffer, the packed scalars, the grid and an estimate of the work."""
_Pieces: TypeAlias = Iterable[tuple[bytes, Grid | Indirect, int]]
"""Dispatches, each with its scalars, its grid and its work."""


class Executable:
    def __init__(
        self,
        device: Device,
        code: bytes,
        reflection: Reflection | None = None,
        entry: EntryPoint | None = None,
        constants: Mapping[int, bytes] | None = None,
        robust: bool = False,
        guesses_work: bool = False,
        is_deferred: bool = False,
    ) -> None:
        """`robust` is for code that may overrun its buffers; spvkit's own never does.

        `guesses_work` is for code whose loops nobody has counted. `is_deferred` is for `build_together`.
        """
        self._reflection = reflection = reflection or reflect(code)
        self.device = device
        self.code = code
        self.entry = entry or reflection.entry_points[0]
        self._context = device.context
        self._constants = constants
        self.is_robust = robust
        self._guesses_work = guesses_work or robust
        self.invocations = prod(size or 1 for size in self.entry.workgroup_size or ())
        shared_bindings: dict[tuple[int, int], list[Variable]] = {}
        for variable in reflection.variables:
            if variable.descriptor in DESCRIPTOR_TYPES:
                shared_bindings.setdefault((variable.set or 0, variable.binding or 0), []).append(variable)
        self.buffers = [variables[0] for _, variables in sorted(shared_bindings.items())]
        """One variable for each resource to pass, in the order of set and binding."""
        self._spilled = bool(self.buffers) and self.buffers[-1].name == SPILLED
        pushed = (v for v in reflection.variables if v.storage_class == "PushConstant" and v.id in self.entry.variables)
        self.scalars = self.buffers.pop() if self._spilled else next(pushed, None)
        """The block that takes the launch's scalars, if there is one."""
        members = (self.scalars and self.scalars.members) or ()
        located = [m.name for m in members if m.name and m.name.startswith(ADDRESS) and not robust]
        self._members = members[: len(members) - len(located)]
        reports = bool(self.buffers) and self.buffers[-1].name == report_layout.BUFFER and self.buffers.pop()
        self.sites = read_sites(code, trusted=not robust) if reports else ()
        self._is_numbered = self.member_names[-1:] == [report_layout.LAUNCH]
        self._shares_report = self._is_numbered and all(site.kind != "print" for site in self.sites)
        self._bindings = [
            Binding(
                *place,
                written=any(v.writable for v in variables),
                kind=variables[0].descriptor or "",
                addressed=f"{ADDRESS}{place[1]}.low" in located,
                ordered=not (variables[0] is reports and self._shares_report),
                element=element,
            )
            for place, variables in sorted(shared_bindings.items())
            for element in range(variables[0].descriptor_count or 1)
        ]
        if reports and reports.descriptor != "storage_buffer" and not self._shares_report:
            raise InvalidModuleError(DAMAGED)
        self._is_indirect = not robust and bool(self.buffers) and self.buffers[-1].name == GRID
        self._follows_addresses = "PhysicalStorageBufferAddresses" in reflection.capabilities and not located
        self._draws_cubes = device.target.driver == "swiftshader" and any(
            "imageCube" in (variable.type or "") and variable.descriptor != "storage_image"
            for variable in reflection.variables
        )
        self._with_uniforms: dict[bool, Pipeline] = {}
        self._validate(code)
        # The defaults of specialization constants may never be used, so their pipeline waits for a launch.
        if not is_deferred and (constants is not None or not reflection.spec_constants):
            self._pipeline = self._build(code)

    def specialized(self, constants: Mapping[int, bytes]) -> Executable:
        """The same code with other values for its specialization constants."""
        return Executable(
            self.device, self.code, self._reflection, self.entry, constants, self.is_robust, self._guesses_work
        )

    @cached_property
    def member_names(self) -> list[str]:
        return [member.name or "" for member in self._members]

    @cached_property
    def packer(self) -> struct.Struct:
        """Packs a value for each of `member_names`, in a module of spvkit's own."""
        codes = (f"{m.size}s" if m.shape else dtypes.BY_NAME[m.type].code for m in self._members)
        return struct.Struct("<" + "".join(codes))

    @property
    def is_plain(self) -> bool:
        """Whether a launch is just one dispatch, with no buffer of its own for its scalars or for what it prints."""
        has_own_buffer = self._spilled or (self.sites and not self._shares_report)
        return not (has_own_buffer or self._is_indirect or self._follows_addresses or self._draws_cubes)

    def pipeline(self, aliased: bool, prefix: str) -> Pipeline:
        pipeline = self._aliasing_pipeline if aliased or self._follows_addresses else self._pipeline
        return pipeline.named(prefix + pipeline.name) if prefix else pipeline

    @cached_property
    def can_take_uniforms(self) -> bool:
        """In place of its push constants. An array among them would need another layout."""
        has_addresses = any(binding.addressed for binding in self._bindings)
        return not (self.is_robust or has_addresses or any(member.shape for member in self._members))

    def pipeline_with_uniforms(self, aliased: bool) -> Pipeline:
        """One that reads its scalars from one more buffer."""
        if aliased not in self._with_uniforms:
            set, last = max((binding[:2] for binding in self._bindings), default=(0, -1))
            code = with_uniforms_for_push_constants(allow_aliasing(self.code) if aliased else self.code, set, last + 1)
            self._validate(code)
            bindings = [*self._bindings, Binding(set, last + 1, written=False, kind="uniform_buffer")]
            source = self._source(code)._replace(bindings=bindings, push_bytes=0)
            self._with_uniforms[aliased] = self._context.pipeline(*source)
        return self._with_uniforms[aliased]

    def runner(self, aliased: bool = False, sites: Sequence[Site] = (), prefix: str = "") -> Runner:
        """`aliased` says that one array may stand behind several of the buffers. `sites` stand for the module's own.

        A profile shows the `prefix` before the entry point's name.
        """
        sites = sites or self.sites
        pipeline, dispatch = self.pipeline(aliased, prefix), self._context.dispatch
        if not self.is_plain:
            return lambda ranges, scalars, groups, work: self._run(pipeline, ranges, [(scalars, groups, work)], sites)
        if not self.sites:
            return partial(dispatch, pipeline)
        enter = self.device.reports.enter

        def run(ranges: tuple[Range, ...], scalars: bytes, groups: Grid | Indirect, work: int) -> None:
            report, number = enter(sites)
            dispatch(pipeline, (*ranges, report), numbered(scalars, number), groups, work)

        return run

    def run_pieces(self, ranges: tuple[Range, ...], pieces: _Pieces, aliased: bool, sites: Sequence[Site]) -> None:
        """One launch as several dispatches, which share one report."""
        self._run(self.pipeline(aliased, ""), ranges, pieces, sites)

    def _run(self, pipeline: Pipeline, ranges: tuple[Range, ...], pieces: _Pieces, sites: Sequence[Site]) -> None:
        report, number, dispatch = None, 0, self._context.dispatch
        if self._is_indirect:
            pieces = [(scalars, Indirect(*ranges[-1][:2]), UNKNOWN_WORK) for scalars, _, _ in pieces]
        if self._follows_addresses:
            reached = list(self.device.addressed.values())
            dispatch = partial(self._context.dispatch_reaching, [storage.allocation for storage in reached])
        if self._draws_cubes:
            dispatch = partial(self._context.dispatch_with_cubes, dispatch)
        if self.sites:
            shared, number = self.device.reports.enter(sites)
            report = None if self._shares_report else self.device.reports.open(self.sites, number)
            ranges = (*ranges, report.range if report else shared)
        for scalars, groups, work in pieces:
            scalars = numbered(scalars, number) if self._is_numbered else scalars
            if self._spilled:
                block = Storage(self.device, len(scalars))
                self._context.upload(block.allocation, 0, scalars)
                dispatch(pipeline, (*ranges, (block.allocation, 0, padded(len(scalars)))), b"", groups, work)
            else:
                dispatch(pipeline, ranges, scalars, groups, work)
        if report:
            self.device.reports.expect(report)

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self._build(self.code)

    @cached_property
    def _aliasing_pipeline(self) -> Pipeline:
        """A driver may move reads of a NonWritable buffer past writes to another, which is wrong if they are one."""
        code = allow_aliasing(self.code)
        self._validate(code)
        return self._build(code)

    def _validate(self, code: bytes) -> None:
        """A driver may crash on an invalid module, so one from elsewhere never reaches it unchecked."""
        if self.is_robust or can_validate():
            validate(code, self.device.target.environment, self.device.target.features)

    def inspect(self) -> Inspection:
        return self._context.inspect(self._source(self.code))

    def _build(self, code: bytes) -> Pipeline:
        return self._context.pipeline(*self._source(code))

    def _source(self, code: bytes) -> Source:
        push_bytes = 0 if self._spilled or not self.scalars else -(-(self.scalars.size or 0) // 4) * 4
        target, reflection = self.device.target, self._reflection
        # The MoltenVK that brought this feature was the first to leave fast math off for a module that keeps NaN.
        if target.driver == "moltenvk" and "shaderFloatControls2" in target.features:
            code = for_metal(code)
        if target.driver == "swiftshader" and self._follows_addresses and self.is_robust:
            self._validate(code := without_pointer_variables(code))
        return Source(
            code,
            self.entry.name,
            self._bindings,
            push_bytes,
            self._constants,
            self.is_robust,
            self._guesses_work,
            loop_bounds=self._loop_bounds() if self._guesses_work and reflection.has_loops else None,
            uses_subgroups=any(name.startswith(_SUBGROUP_CAPABILITIES) for name in reflection.capabilities),
            workgroup_width=(self.entry.workgroup_size or (1,))[0] or 1,
            reads_grid_size=any(variable.builtin == "NumWorkgroups" for variable in reflection.variables),
        )

    def _loop_bounds(self) -> list[int]:
        """Of the compiler's own scalars, whose names have a dot, only an array's lengths can be one."""
        return [
            member.offset or 0
            for member in (() if self._spilled else self._members)
            if member.type in ("int32", "uint32") and ("." not in (name := member.name or "") or ".shape" in name)
        ]


def numbered(scalars: bytes, number: int) -> bytes:
    """A launch that may fail has its number as its last scalar."""
    return scalars[:-4] + _pack_word(number)


def build_together(device: Device, executables: Sequence[Executable]) -> None:
    """Has the driver compile deferred executables at once."""
    pipelines = device.context.pipelines(*(executable._source(executable.code) for executable in executables))
    for executable, pipeline in zip(executables, pipelines, strict=True):
        executable._pipeline = pipeline
