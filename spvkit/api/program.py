"""`sk.Program`: what `compile` gives for a jitted function."""

from __future__ import annotations

from functools import cached_property
from pathlib import PurePath

from spvkit.api.compiled import Compiled
from spvkit.api.module import Module
from spvkit.api.signature import Call, Signature


class Program:
    """The kernels of a tensor function, and the plan that runs them."""

    def __init__(self, compiled: Compiled, signature: Signature, call: Call) -> None:
        self._compiled = compiled
        self._signature = signature
        self._call = call

    @cached_property
    def modules(self) -> list[Module]:
        """One for each distinct kernel, in the order of first use."""
        return list(map(Module, self._compiled.codes))

    def __str__(self) -> str:
        compiled, plan = self._compiled, self._compiled.plan
        names = [input.name for input in plan.inputs] + [f"temporary{at}" for at in range(len(plan.buffers))]
        for position, slot in enumerate(plan.outputs):
            names[slot] = f"result{position}"
        temporary = sum(plan.buffers) - sum(plan.buffers[slot - len(plan.inputs)] for slot in plan.outputs)
        count = len(plan.steps)
        lines = [
            f"{compiled.name} for {compiled.target.name}: "
            f"{count} dispatch{'es' * (count != 1)}, {temporary:,} bytes of temporaries"
        ]
        for position, step in enumerate(plan.steps):
            entry = self.modules[step.kernel].reflect().entry_points[0]
            groups = " x ".join(map(str, step.groups))
            lines += [
                f"  {position}: {entry.name}({', '.join(names[slot] for slot in step.slots)})",
                f"     {groups} groups, {step.operations:,} operations, {step.traffic:,} bytes",
            ]
            if step.lines:
                lines.append(
                    f"     from {', '.join(f'{PurePath(place.file).name}:{place.line}' for place in step.lines)}"
                )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<spvkit.Program {self._compiled.name}, {len(self._compiled.codes)} modules>"
