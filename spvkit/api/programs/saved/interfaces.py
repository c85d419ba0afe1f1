"""What a saved program's module takes, which must be no more than the manifest can describe."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from spvkit.api.modules.module import Module
from spvkit.api.modules.slots import Slot, arguments_of, slots_of
from spvkit.base.dtypes import BY_NAME
from spvkit.base.errors import BadValueError, InvalidModuleError
from spvkit.compiler.tensor.plan import Plan, Varying
from spvkit.ir.layouts import GRID
from spvkit.kernels.report_layout import LAUNCH, WORDS_BY_KIND
from spvkit.runtime.sites import read_sites
from spvkit.spirv.binary import little_endian
from spvkit.spirv.records import Member

_WORDS = {dtype.passed_as for dtype in BY_NAME.values()}


class Interface(NamedTuple):
    entry_point: str
    workgroup_size: tuple[int, ...]
    slots: list[Slot]
    members: tuple[Member, ...]
    """Of its block of scalars."""
    spilled: bool
    reports: frozenset[str]
    """The kinds of site for which it takes a buffer: that the driver cut a loop short, a fault, or a print."""
    has_texel_report: bool

    def summary(self) -> dict[str, Any]:
        """As the manifest has it, for a host that does not read SPIR-V."""
        words = max(map(WORDS_BY_KIND.__getitem__, self.reports), default=0)
        return {
            **({"report_bytes": 4 * words} if self.reports - {"cut"} else {}),
            **({"report_in": "texel_buffer"} if self.has_texel_report else {}),
            "entry_point": self.entry_point,
            "buffers": len(self.slots),
            "loop_guard": "cut" in self.reports,
            "scalar_bytes": sum(member.size or 0 for member in self.members),
            "scalars_in": "buffer" if self.spilled else "push_constants",
        }

    def scalars(
        self, plan: Plan, number: int, positions: Sequence[int], lengths: Sequence[int] = ()
    ) -> list[dict[str, Any]]:
        """Those of one dispatch. `positions` has the place of each of the plan's scalars among a call's values."""
        step, scalars = plan.steps[number], []
        constants = step.constants | {LAUNCH: number + 1}
        for member in self.members:
            name = member.name or ""
            if (at := step.scalars.get(name)) is not None:
                source = {"argument": positions[at], "dtype": plan.scalars[at].dtype.name}
            elif isinstance(size := constants.get(name), Varying):
                source = {"argument": lengths[size.position], "dtype": "int32", "example": size.example}
            else:
                bits = struct.pack("<" + BY_NAME[member.type].code, constants.get(name, 0))
                source = {"word": int.from_bytes(bits, "little")}
            scalars.append({"name": name, "offset": member.offset, **source})
        return scalars


def interface_of(module: Module) -> Interface:
    reflection = module.reflect()
    _require(little_endian(bytes(module)) == bytes(module), "be little-endian")
    _require([entry.model for entry in reflection.entry_points] == ["GLCompute"], "have one entry point, for compute")
    (entry,) = reflection.entry_points
    size = tuple(length for length in entry.workgroup_size or () if length and length > 0)
    _require(len(size) == 3, "have a workgroup size")
    try:
        every = [slot.variables[0] for slot in slots_of(reflection, reflection)]
        slots, block, reports = arguments_of(reflection, reflection)
    except BadValueError as problem:
        raise InvalidModuleError(problem.message) from None
    if any(variable.name == GRID for variable in every):
        raise InvalidModuleError("a saved program's module must not be dispatched indirectly")
    places = [(variable.descriptor, variable.set, variable.binding) for variable in every]
    wanted = [("storage_buffer", 0, binding) for binding in range(len(places))]
    has_texel_report = reports and every[len(slots)].descriptor == "storage_texel_buffer"
    if has_texel_report:
        wanted[len(slots)] = "storage_texel_buffer", 0, len(slots)
    _require(bool(every) and places == wanted, "have only storage buffers, in set 0 and bound from 0 without a gap")
    members = (block and block.members) or ()
    starts = accumulate((member.size or 0 for member in members), initial=0)
    are_words = all(
        m.name and m.type in _WORDS and m.offset == start for m, start in zip(members, starts, strict=False)
    )
    _require(
        are_words and len({member.name for member in members}) == len(members), "have named scalars of whole words"
    )
    _require(block is None or bool(members), "have scalars in its block of them")
    kinds = {site.kind for site in read_sites(bytes(module), trusted=False)} if reports else set()
    return Interface(
        entry.name,
        size,
        slots,
        members,
        block is not None and block.descriptor is not None,
        frozenset(kinds),
        has_texel_report,
    )


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise InvalidModuleError(f"a saved program's module must {what}")
