"""Describes a module's entry points."""

from __future__ import annotations

from collections import defaultdict

from spvkit.spirv.binary import Op
from spvkit.spirv.constants import Constants
from spvkit.spirv.declarations import VARIABLES, Declarations, builtin, enum_name
from spvkit.spirv.layouts import Types, round_up
from spvkit.spirv.operands import Words, string
from spvkit.spirv.records import EntryPoint, Variable
from spvkit.spirv.variables import contents, is_block

_HAS_WORKGROUPS = ("GLCompute", "Kernel", "TaskNV", "MeshNV", "TaskEXT", "MeshEXT")


class EntryPoints:
    def __init__(self, declarations: Declarations, constants: Constants, types: Types) -> None:
        self._declarations = declarations
        self._constants = constants
        self._types = types
        self._modes: defaultdict[int, dict[str, Words]] = defaultdict(dict)
        for op in declarations.all("OpExecutionMode", "OpExecutionModeId"):
            self._modes[op.words[0]][enum_name("ExecutionMode", op.words[1])] = op.words[2:]
        self._frames: dict[int, int] = {}
        self._builtin_size = self._find_builtin_size()

    def describe(self, op: Op, variables: list[Variable], reached: set[int]) -> EntryPoint:
        """`variables` are the ones that it uses, and `reached` has the ids of the functions that it calls."""
        model, modes = enum_name("ExecutionModel", op.words[0]), self._modes[op.words[1]]
        size: tuple[int | None, ...] | None = None
        spec_ids: tuple[int | None, ...] | None = None
        if model in _HAS_WORKGROUPS:
            # A constant decorated WorkgroupSize overrides either execution mode.
            if ids := self._builtin_size or modes.get("LocalSizeId", ())[:3]:
                size, spec_ids = tuple(map(self._constants.integer, ids)), tuple(map(self._constants.spec_id, ids))
            elif "LocalSize" in modes:
                size, spec_ids = modes["LocalSize"][:3], (None, None, None)
        pushed = [variable.size or 0 for variable in variables if variable.storage_class == "PushConstant"]
        return EntryPoint(
            name=string(op.words[2:]),
            model=model,
            workgroup_size=size,
            workgroup_size_spec_ids=spec_ids,
            modes=tuple(modes),
            variables=tuple(variable.id for variable in variables),
            push_constant_bytes=max(pushed, default=0),
            shared_bytes=self._shared_bytes(variables),
            local_bytes=sum(variable.size or 0 for variable in variables if variable.storage_class == "Private")
            + sum(map(self._frame_bytes, reached & self._declarations.functions.keys())),
        )

    def _frame_bytes(self, function: int) -> int:
        if function not in self._frames:
            variables = [op for op in self._declarations.functions[function].ops if op.name in VARIABLES]
            self._frames[function] = sum(contents(op, self._types).size or 0 for op in variables)
        return self._frames[function]

    def _find_builtin_size(self) -> Words:
        for id in self._constants.values:
            if builtin(self._declarations.decorations(id)) == "WorkgroupSize":
                op = self._declarations.definitions[id]
                if op.name.endswith("ReplicateEXT"):
                    return op.words[2:3] * 3
                if op.name.endswith("Composite") and len(op.words) == 5:
                    return op.words[2:]
        return ()

    def _shared_bytes(self, variables: list[Variable]) -> int:
        """Workgroup blocks overlap; other variables follow one another, each aligned."""
        end = 0
        for variable in variables:
            if variable.storage_class == "Workgroup":
                type = contents(self._declarations.definitions[variable.id], self._types)
                start = 0 if is_block(type, self._declarations) else round_up(end, type.alignment)
                end = max(end, start + (type.size or 0))
        return end
