"""Runs a plan on a device. All that does not depend on the arguments is worked out once, and its commands recorded.

A recording is right for the very buffers and scalars that it was made with. So a plan asks the heap for the temporaries
that it had before, and its steps are cut into segments where they start or stop using what changes from call to call.
"""

from __future__ import annotations

import marshal
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from spvkit.base.cache import BoundedCache
from spvkit.base.images import ImageView
from spvkit.compiler.grid import Grid
from spvkit.compiler.tensor.plan import Branch, Flow, Loop, Plan, Step, Varying, example_of
from spvkit.kernels.report_layout import Site
from spvkit.runtime.device import Device
from spvkit.runtime.executable import Executable, build_together, numbered
from spvkit.runtime.picking import picker
from spvkit.runtime.storage import Range, Storage, padded, paged
from spvkit.vulkan.pipeline import Pipeline
from spvkit.vulkan.recording import Launch, Recording, divided

LEAST_TO_RECORD = 4
"""Fewer steps are launched sooner than their recording is found."""
_VERSIONS = 8
"""Of one segment. Results take turns among a few allocations."""
_FIRST_PATIENCE, _LAST_PATIENCE = 4, 256
_CALLS_TO_SETTLE = 32
"""Scalars that stay the same for so many count as steady again, and their steps rejoin the others."""
_LEAST_GROWTH_BITS = 12


class _Dispatch(NamedTuple):
    run: Callable[..., None]
    pick: Callable[[list[Range]], tuple[Range, ...]]
    push: bytes | Callable[[Sequence[Any]], bytes]
    groups: Grid
    work: int
    pipeline: Pipeline | None
    """None if a launch is more than one dispatch, and so cannot be recorded."""
    sites: Sequence[Site]
    uses: frozenset[int]
    """Positions among a call's values, which are its ranges, its scalars and then its lengths."""
    resize: Callable[[Sequence[Any]], tuple[Grid, int]] | None
    """Gives the groups and the work, where they vary."""


class Replay:
    def __init__(self, plan: Plan, modules: Sequence[bytes], device: Device, untrusted: Container[int] = ()) -> None:
        """The modules at the positions `untrusted` may leave their buffers, so the driver checks their bounds."""
        self.device = device
        self._plan = plan
        self._sizes = [(size, padded(size)) for size in map(example_of, plan.buffers)]
        self._varying = _varying(plan, plan.buffers)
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
        self._key = None if plan.flow is None and len(plan.steps) < LEAST_TO_RECORD else object()
        if self._key:
            weakref.finalize(self, device.context.kept.pop, self._key, None).atexit = False

    def __call__(self, ranges: list[Range], scalars: Sequence[Any]) -> list[tuple[Storage, Range]]:
        """Takes a range for each input, and extends that list. The lengths follow the plan's scalars.

        Gives the storage of each later slot, of which the caller may keep only the outputs'.
        """
        device, sizes = self.device, self._sizes
        if self._varying:
            sizes = sizes.copy()
            for at, position in self._varying:
                sizes[at] = scalars[position], padded(scalars[position])
        if self._key:
            # Whoever takes it has it alone. Another thread, or a call after an error, starts afresh.
            workspace = device.context.kept.pop(self._key, None) or _Workspace(device, self._plan, self._dispatches)
            owned = workspace.run(ranges, scalars, sizes)
            device.context.kept[self._key] = workspace
        else:
            owned = []
            for size, bound in sizes:
                storage = Storage(device, size)
                ranges.append(whole := (storage.allocation, 0, bound))
                owned.append((storage, whole))
            _launch(self._dispatches, ranges, scalars)
        if self._results:
            device.context.mark_used([ranges[slot][0] for slot in self._results])
        return owned


class _Workspace:
    """A plan's temporaries, and what was recorded with them. Between calls the heap has it, and may drop it."""

    def __init__(self, device: Device, plan: Plan, dispatches: Sequence[_Dispatch]) -> None:
        self._device, self._dispatches, self._outputs = device, dispatches, plan.outputs
        self._first_length = len(plan.scalars)
        self._flow = tuple(range(len(dispatches))) if plan.flow is None else plan.flow
        slots = list(enumerate(plan.buffers, len(plan.inputs)))
        self._owned: list[Any] = [
            (None, None) if slot in plan.outputs or isinstance(size, Varying) else self._allocate(size)
            for slot, size in slots
        ]
        self._results = [at for at, (slot, _) in enumerate(slots) if slot in plan.outputs]
        self._growing = [at for at, _ in _varying(plan, plan.buffers) if at not in self._results]
        self.nbytes = sum(storage.allocation.nbytes for storage, _ in self._owned if storage)
        self._blocks: dict[int, list[Any]] = {}
        """By the id of a flow: its items, with each stretch of steps as one `_Stretch`."""

    def _allocate(self, size: int) -> tuple[Storage, Range]:
        storage = Storage(self._device, size)
        return storage, (storage.allocation, 0, padded(size))

    def _grow(self, at: int, size: int) -> None:
        """With room to spare, since the recordings that use it do not outlive it."""
        step = 1 << max(size.bit_length() - 2, _LEAST_GROWTH_BITS)
        self._owned[at] = None, None
        self._owned[at] = self._allocate(-(-size // step) * step)
        self.nbytes = sum(storage.allocation.nbytes for storage, _ in self._owned if storage)

    def run(
        self, ranges: list[Range], scalars: Sequence[Any], sizes: Sequence[tuple[int, int]]
    ) -> list[tuple[Storage, Range]]:
        for at in self._growing:
            if not (storage := self._owned[at][0]) or storage.nbytes < sizes[at][0]:
                self._grow(at, sizes[at][1])
        owned, self.is_idle = self._owned.copy(), False
        for at in self._results:
            owned[at] = self._allocate(sizes[at][0])
        ranges += [whole for _, whole in owned]
        # Bytes tell apart what Python finds equal, such as 0.0 and -0.0. Later versions depend on reference counts.
        self._follow(self._flow, ranges, scalars, [marshal.dumps(scalar, 2) for scalar in scalars])
        return owned

    def _follow(self, flow: Flow, ranges: list[Range], scalars: Sequence[Any], exact: list[Any]) -> None:
        for item in self._blocks.get(id(flow)) or self._blocks.setdefault(id(flow), self._grouped(flow)):
            if isinstance(item, _Stretch):
                item.run(ranges, scalars, ranges + exact)
            elif isinstance(item, Branch):
                self._follow(item.then if self._holds(ranges[item.truth]) else item.otherwise, ranges, scalars, exact)
            else:
                count = item.iterations
                count = scalars[self._first_length + count.position] if isinstance(count, Varying) else count
                for _ in self._tested(item, ranges, scalars, exact) if count is None else range(count):
                    self._follow(item.body, ranges, scalars, exact)
                    for a, b in item.swaps:
                        ranges[a], ranges[b] = ranges[b], ranges[a]

    def _tested(self, loop: Loop, ranges: list[Range], scalars: Sequence[Any], exact: list[Any]) -> Iterator[None]:
        """Yields for as long as the loop's test holds."""
        self._follow(loop.test, ranges, scalars, exact)
        while self._holds(ranges[loop.truth]):
            yield
            self._follow(loop.test, ranges, scalars, exact)

    def _grouped(self, flow: Sequence[Any]) -> list[Any]:
        items: list[Any] = []
        for are_steps, group in groupby(flow, lambda item: isinstance(item, int)):
            own = list(group)
            items += [_Stretch(self._device, [self._dispatches[at] for at in own], self._outputs)] if are_steps else own
        return items

    def _holds(self, truth: Range) -> bool:
        self._device.context.download(truth[0], truth[1], byte := bytearray(1))
        self._device.collect_reports()
        return bool(byte[0])


class _Stretch:
    """Steps that run one after another. It learns which of their values change, and cuts its segments by those."""

    def __init__(self, device: Device, dispatches: Sequence[_Dispatch], outputs: Sequence[int]) -> None:
        self._device, self._dispatches, self._outputs = device, dispatches, frozenset(outputs)
        self._segments: list[_Segment] = []
        self._uses = frozenset[int]().union(*(dispatch.uses for dispatch in dispatches))
        self._steady: dict[int, Any] | None = None
        """The values that have not changed, by position."""
        self._misses, self._patience = 0, _FIRST_PATIENCE
        """The calls in a row in which most steps met new values. After too many it starts afresh, ever more seldom."""
        self._pause = 0
        """The calls until then."""
        self._numbers: dict[int, Any] = {}
        self._calm = 0
        """The scalars that have changed, as they were in the last call, and the calls since one did."""

    def run(self, ranges: list[Range], scalars: Sequence[Any], values: list[Any]) -> None:
        if len(self._dispatches) < LEAST_TO_RECORD:
            return _launch(self._dispatches, ranges, scalars)
        if self._pause:
            self._pause -= 1
            return _launch(self._dispatches, ranges, scalars)
        if self._steady is None:
            self._steady, self._segments = {at: values[at] for at in self._uses - self._outputs}, []
            return _launch(self._dispatches, ranges, scalars)
        if not self._segments or self._pick_steady(values) != self._steady_values:
            self._cut({at: value for at, value in self._steady.items() if values[at] == value}, len(ranges))
        elif self._numbers:
            now = {at: values[at] for at in self._numbers}
            self._numbers, self._calm = now, self._calm + 1 if now == self._numbers else 0
            if self._calm == _CALLS_TO_SETTLE:
                self._cut(self._steady | now, len(ranges))
        missed = sum([segment.run(ranges, scalars, values) for segment in self._segments])
        self._misses = self._misses + 1 if 2 * missed > len(self._dispatches) else 0
        # What changed once, such as weights that were loaded anew, must not count as changing for ever.
        if self._misses >= min(self._patience, 2 * _VERSIONS):
            self._pause = self._patience - self._misses
            self._steady, self._misses, self._patience = None, 0, min(2 * self._patience, _LAST_PATIENCE)
        return None

    def _cut(self, steady: dict[int, Any], slots: int) -> None:
        changing = self._uses.difference(steady)
        self._numbers, self._calm = {at: None for at in changing if at >= slots}, 0

        def kind(dispatch: _Dispatch) -> tuple[set[bool], bool, bool]:
            """Buffers come back where scalars may never, so steps that use them are kept apart."""
            return {at < slots for at in dispatch.uses & changing}, not dispatch.sites, not dispatch.pipeline

        groups: list[tuple[Any, list[_Dispatch]]] = []
        for own, group in groupby(self._dispatches, kind):
            steps, (last, before) = list(group), groups[-1] if groups else ((), [])
            # A few steady steps are not worth a segment, nor cutting their neighbours' in two.
            if own == last or (not own[0] and len(steps) < LEAST_TO_RECORD and own[1:] == last[1:]):
                before += steps
            else:
                groups.append((own, steps))
        # Ctrl-C must not leave segments that rely on other values than those that are checked.
        self._segments = []
        self._steady, self._pick_steady, self._steady_values = steady, picker(list(steady)), tuple(steady.values())
        self._segments = [_Segment(self._device, steps, changing) for _, steps in groups]


class _Segment:
    """Steps with a recording for each of the few sets of values that they have met twice."""

    def __init__(self, device: Device, dispatches: Sequence[_Dispatch], changing: frozenset[int]) -> None:
        self._device, self._dispatches = device, dispatches
        used = {at for dispatch in dispatches for at in dispatch.uses & changing}
        self._pick = picker(list(used))
        self._sites = [dispatch.sites for dispatch in dispatches if dispatch.sites]
        self._versions: BoundedCache[Hashable, list[Launch | Recording]] = BoundedCache(_VERSIONS)
        """An empty list stands for values that were met once, or whose recording no longer holds."""
        self._versions[(), None] = []
        self._replays, self._review = 0, 2

    def run(self, ranges: list[Range], scalars: Sequence[Any], values: list[Any]) -> int:
        """Gives the number of steps that it launched one by one, as their values were new."""
        if not self._dispatches[0].pipeline:
            _launch(self._dispatches, ranges, scalars)
            return 0
        context = self._device.context
        report = self._device.reports.enter_all(self._sites) if self._sites else None
        parts = self._versions.get(key := (self._pick(values), report))
        if parts is None:
            self._versions.keep(key, [])
            if report:
                for launch in self._launches(ranges, scalars, report):
                    context.dispatch(*launch)
            else:
                _launch(self._dispatches, ranges, scalars)
            return len(self._dispatches)
        self._replays += 1
        if not parts or (self._replays == self._review and self._has_sped_up(parts)):
            parts = self._versions[key] = context.record(self._launches(ranges, scalars, report))
        if self._replays >= self._review:
            self._review *= 2
        for part in parts:
            if isinstance(part, Launch):
                context.dispatch(*part)
            elif not context.replay(part):
                self._versions[key] = []
                for launch in part.launches:
                    context.dispatch(*launch)
        return 0

    def _launches(self, ranges: list[Range], scalars: Sequence[Any], report: tuple[Range, int] | None) -> list[Launch]:
        launches = []
        for at, (_, pick, push, groups, work, pipeline, _, _, resize) in enumerate(self._dispatches):
            assert pipeline
            buffers, pushed = pick(ranges), push if isinstance(push, bytes) else push(scalars)
            if report:
                buffers, pushed = (*buffers, report[0]), numbered(pushed, report[1] + at)
            launches.append(Launch(pipeline, buffers, pushed, *(resize(scalars) if resize else (groups, work))))
        return launches

    @staticmethod
    def _has_sped_up(parts: Sequence[Launch | Recording]) -> bool:
        """A new pipeline is taken to be slow, so the first recordings are shorter than they need be."""

        def cost(parts: Sequence[object]) -> int:
            return sum(1 + isinstance(part, Launch) for part in parts)

        launches = [launch for part in parts for launch in ([part] if isinstance(part, Launch) else part.launches)]
        return 4 * cost(divided(launches)) <= 3 * cost(parts)


def _launch(dispatches: Sequence[_Dispatch], ranges: list[Range], scalars: Sequence[Any]) -> None:
    for run, pick, push, groups, work, _, _, _, resize in dispatches:
        if resize:
            groups, work = resize(scalars)
        run(pick(ranges), push if isinstance(push, bytes) else push(scalars), groups, work)


def _varying(plan: Plan, sizes: Sequence[Any]) -> list[tuple[int, int]]:
    """The position of each one that varies, and that of its value among a call's scalars."""
    return [(at, len(plan.scalars) + size.position) for at, size in enumerate(sizes) if isinstance(size, Varying)]


def _prepare(step: Step, executable: Executable, sizes: Sequence[int], plan: Plan) -> _Dispatch:
    names, pack = executable.member_names, executable.packer.pack
    fixed = [step.constants.get(name, 0) for name in names]
    passed = [(at, step.scalars[name]) for at, name in enumerate(names) if name in step.scalars]
    passed += _varying(plan, fixed)
    amounts = [*step.groups, step.operations, step.traffic]
    resized = _varying(plan, amounts)

    def resize(scalars: Sequence[Any]) -> tuple[Grid, int]:
        values = amounts.copy()
        for at, position in resized:
            values[at] = scalars[position]
        return (values[0], values[1], values[2]), values[3] + values[4]

    def push(scalars: Sequence[Any]) -> bytes:
        values = fixed.copy()
        for member, position in passed:
            values[member] = scalars[position]
        return pack(*values)

    slots, page = step.slots, plan.page_bytes
    pick = whole = picker(slots)
    # A small tensor may lie in a slot that a large one had.
    if step.pages or any(sizes[slot] > page for slot in slots):
        pages = step.pages or [1] * len(slots)
        pick = lambda ranges: paged(whole(ranges), pages, page, step.first_pages)  # noqa: E731
    if step.views:
        pick = partial(_with_views, pick, step.views)
    aliased, prefix = len(set(slots)) < len(slots), "" if step.is_hand_written else plan.prefix
    return _Dispatch(
        executable.runner(aliased, step.sites, prefix),
        pick,
        push if passed else pack(*fixed),
        step.groups,
        example_of(step.operations) + example_of(step.traffic),
        executable.pipeline(aliased, prefix) if executable.is_plain else None,
        executable.sites and (step.sites or executable.sites),
        frozenset((*slots, *(len(sizes) + position for _, position in (*passed, *resized)))),
        resize if resized else None,
    )


def _with_views(
    pick: Callable[[list[Range]], tuple[Range, ...]], views: Sequence[tuple[int, ImageView | int]], ranges: list[Range]
) -> tuple[Range, ...]:
    bound = list(pick(ranges))
    for position, view in views:
        if isinstance(view, int):
            bound.insert(position, (view, 0, 0))
        else:
            bound[position] = bound[position][0], view, 0
    return tuple(bound)
