"""Runs a plan on a device. All that does not depend on the arguments is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from spvkit.base.recent import Recent
from spvkit.base.target import Target
from spvkit.compiler.grid import Grid
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.plan import Plan, Step
from spvkit.compiler.tensor.recipe import Recipe
from spvkit.runtime.device import Device
from spvkit.runtime.disk_cache import cached
from spvkit.runtime.executable import Executable
from spvkit.runtime.storage import Range, Storage, padded, require_bindable

_modules: Recent[tuple[Recipe, Options, Target], bytes] = Recent(1024)


def compile_recipe(recipe: Recipe, options: Options, target: Target) -> bytes:
    def compile() -> bytes:
        from spvkit.compiler.pipeline import compile_kernel

        return compile_kernel(recipe.build(), target, options)

    key = recipe, options, target
    return _modules.get(key) or _modules.keep(key, cached(repr(key), compile))


class _Dispatch(NamedTuple):
    run: Callable[..., None]
    pick: Callable[[list[Range]], tuple[Range, ...]]
    push: bytes | Callable[[Sequence[Any]], bytes]
    groups: Grid
    work: int


class Replay:
    def __init__(self, plan: Plan, modules: Sequence[bytes], device: Device, trusted: bool = True) -> None:
        """Modules that are not `trusted` to stay inside their buffers run with the driver's own bounds checks."""
        self.device = device
        self._sizes = [(size, padded(size)) for size in plan.buffers]
        for _, size in self._sizes:
            require_bindable(size, device)
        self._outputs = [slot - len(plan.inputs) for slot in plan.outputs]
        known = device.executables
        executables = [
            known.get((code, trusted)) or known.keep((code, trusted), Executable(device, code, robust=not trusted))
            for code in modules
        ]
        self._dispatches = [_prepare(step, executables[step.kernel]) for step in plan.steps]

    def __call__(self, ranges: list[Range], scalars: Sequence[Any]) -> list[tuple[Storage, Range]]:
        """Takes a range for each input, and extends that list. Gives the outputs, which are new at every call."""
        device, owned = self.device, []
        for size, bound in self._sizes:
            storage = Storage(device, size)
            ranges.append(whole := (storage.allocation, 0, bound))
            owned.append((storage, whole))
        for run, pick, push, groups, work in self._dispatches:
            run(pick(ranges), push if isinstance(push, bytes) else push(scalars), groups, work)
        return list(map(owned.__getitem__, self._outputs))


def _prepare(step: Step, executable: Executable) -> _Dispatch:
    names, pack = executable.member_names, executable.packer.pack
    fixed = [step.constants.get(name, 0) for name in names]
    passed = [(at, step.scalars[name]) for at, name in enumerate(names) if name in step.scalars]

    def push(scalars: Sequence[Any]) -> bytes:
        values = fixed.copy()
        for member, position in passed:
            values[member] = scalars[position]
        return pack(*values)

    slots = step.slots
    pick: Any = itemgetter(*slots) if len(slots) > 1 else lambda ranges: (ranges[slots[0]],)
    return _Dispatch(
        executable.run, pick, push if passed else pack(*fixed), step.groups, step.operations + step.traffic
    )
