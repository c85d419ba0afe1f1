"""Runs a plan on a device. All that does not depend on the arguments is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from spvkit.compiler.grid import Grid
from spvkit.compiler.tensor.plan import Branch, Flow, Plan, Step
from spvkit.runtime.device import Device
from spvkit.runtime.executable import Executable, build_together
from spvkit.runtime.picking import picker
from spvkit.runtime.storage import Range, Storage, padded, paged


class _Dispatch(NamedTuple):
    run: Callable[..., None]
    pick: Callable[[list[Range]], tuple[Range, ...]]
    push: bytes | Callable[[Sequence[Any]], bytes]
    groups: Grid
    work: int


class Replay:
    def __init__(self, plan: Plan, modules: Sequence[bytes], device: Device, untrusted: Container[int] = ()) -> None:
        """The modules at the positions `untrusted` may leave their buffers, so the driver checks their bounds."""
        self.device = device
        self._sizes = [(size, padded(size)) for size in plan.buffers]
        self._flow = plan.flow
        known = device.executables
        guessed = {step.kernel for step in plan.steps if step.is_hand_written}
        found = [known.get((code, at in untrusted)) for at, code in enumerate(modules)]
        executables = [
            old or Executable(device, code, robust=at in untrusted, guesses_work=at in guessed, is_deferred=True)
            for at, (old, code) in enumerate(zip(found, modules, strict=True))
        ]
        if new := [executable for executable, old in zip(executables, found, strict=True) if not old]:
            build_together(device, new)
        for executable in new:
            known.keep((executable.code, executable.is_robust), executable)
        sizes = plan.sizes
        self._dispatches = [_prepare(step, executables[step.kernel], sizes, plan) for step in plan.steps]
        written = [slot for slot, input in enumerate(plan.inputs) if input.written]
        self._results = [*written, *plan.outputs] if any(executable.sites for executable in executables) else []
        """The slots whose reader must wait for all the steps, since any may find that the call has failed."""

    def __call__(self, ranges: list[Range], scalars: Sequence[Any]) -> list[tuple[Storage, Range]]:
        """Takes a range for each input, and extends that list. Gives the new storage of each later slot."""
        device, owned = self.device, []
        for size, bound in self._sizes:
            storage = Storage(device, size)
            ranges.append(whole := (storage.allocation, 0, bound))
            owned.append((storage, whole))
        if self._flow is None:
            for run, pick, push, groups, work in self._dispatches:
                run(pick(ranges), push if isinstance(push, bytes) else push(scalars), groups, work)
        else:
            self._follow(self._flow, ranges, scalars)
        if self._results:
            device.context.mark_used([ranges[slot][0] for slot in self._results])
        return owned

    def _follow(self, flow: Flow, ranges: list[Range], scalars: Sequence[Any]) -> None:
        for item in flow:
            if isinstance(item, int):
                run, pick, push, groups, work = self._dispatches[item]
                run(pick(ranges), push if isinstance(push, bytes) else push(scalars), groups, work)
            elif isinstance(item, Branch):
                self._follow(item.then if self._holds(ranges[item.truth]) else item.otherwise, ranges, scalars)
            else:
                self._follow(item.test, ranges, scalars)
                while self._holds(ranges[item.truth]):
                    self._follow(item.body, ranges, scalars)
                    for a, b in item.swaps:
                        ranges[a], ranges[b] = ranges[b], ranges[a]
                    self._follow(item.test, ranges, scalars)

    def _holds(self, truth: Range) -> bool:
        self.device.context.download(truth[0], truth[1], byte := bytearray(1))
        self.device.collect_reports()
        return bool(byte[0])


def _prepare(step: Step, executable: Executable, sizes: Sequence[int], plan: Plan) -> _Dispatch:
    names, pack = executable.member_names, executable.packer.pack
    fixed = [step.constants.get(name, 0) for name in names]
    passed = [(at, step.scalars[name]) for at, name in enumerate(names) if name in step.scalars]

    def push(scalars: Sequence[Any]) -> bytes:
        values = fixed.copy()
        for member, position in passed:
            values[member] = scalars[position]
        return pack(*values)

    slots, page = step.slots, plan.page_bytes
    pick = whole = picker(slots)
    # A small tensor may lie in a slot that a large one had.
    if step.pages or any(sizes[slot] > page for slot in slots):
        pick = lambda ranges: paged(whole(ranges), step.pages or [1] * len(slots), page)  # noqa: E731
    run = executable.runner(len(set(slots)) < len(slots), step.sites, "" if step.is_hand_written else plan.prefix)
    return _Dispatch(run, pick, push if passed else pack(*fixed), step.groups, step.operations + step.traffic)
