"""Runs a plan on a device. All that does not depend on the arguments is worked out once, and its commands recorded.

A recording is right for the very buffers and scalars that it was made with. So a plan asks the heap for the temporaries
that it had before, and its steps are cut into segments where they start or stop using what changes from call to call.
Scalars that keep changing move to a table, which the recordings read.
"""

from __future__ import annotations

import marshal
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import partial
from itertools import count, groupby
from struct import Struct as Packer
from typing import Any, NamedTuple

from spvkit.base.cache import BoundedCache
from spvkit.base.images import ImageView
from spvkit.compiler.grid import Grid
from spvkit.compiler.tensor.plan import Branch, Flow, Loop, Plan, Step, Varying, example_of
from spvkit.kernels.report_layout import Site
from spvkit.runtime.device import Device
from spvkit.runtime.executable import Executable, build_together
from spvkit.runtime.picking import picker
from spvkit.runtime.scalar_table import Passed, Row, ScalarTable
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
_CHANGES_FOR_A_TABLE = 16
"""Scalars that change so often are worth having the driver compile their kernels again, to read them from a buffer."""
_LEAST_GROWTH_BITS = 12
_NO_REPORT: Range = None, 0, 0
_FIRST_NUMBER = -1
"""Among a call's values: that of the first step of a stretch that may fault."""


class _Dispatch(NamedTuple):
    run: Callable[..., None]
    pick: Callable[[list[Range]], tuple[Range, ...]]
    push: bytes | Callable[[Sequence[Any]], bytes]
    groups: Grid
    work: int
    resize: Callable[[Sequence[Any]], tuple[Grid, int]] | None
    """Gives the groups and the work, where they vary."""
    pipeline: Pipeline | None
    """None if a launch is more than one dispatch, and so cannot be recorded."""
    sites: Sequence[Site]
    uses: frozenset[int]
    """Positions among a call's values: its ranges, its report, its scalars, its lengths and `_FIRST_NUMBER`."""
    row: Row
    from_table: Callable[[], Pipeline] | None
    """Gives the pipeline that reads its scalars from a table, if there can be one."""
    table: ScalarTable | None = None
    """Set if its recordings do so."""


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
        self._device, self._dispatches, self._plan = device, dispatches, plan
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
        """By the id of a flow: its items, with steps in a row as one `_Stretch`, or a list if none is recorded."""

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
        ranges.append(_NO_REPORT)
        # Bytes tell apart what Python finds equal, such as 0.0 and -0.0. Later versions depend on reference counts.
        self._follow(self._flow, ranges, scalars, [marshal.dumps(scalar, 2) for scalar in scalars])
        return owned

    def _follow(self, flow: Flow, ranges: list[Range], scalars: Sequence[Any], exact: list[Any]) -> None:
        for item in self._blocks.get(id(flow)) or self._blocks.setdefault(id(flow), self._grouped(flow)):
            if isinstance(item, _Stretch):
                item.run(ranges, scalars, exact)
            elif isinstance(item, list):
                _launch(item, ranges, scalars)
            elif isinstance(item, Branch):
                self._follow(item.then if self._holds(ranges[item.truth]) else item.otherwise, ranges, scalars, exact)
            else:
                turns = item.iterations
                turns = scalars[self._first_length + turns.position] if isinstance(turns, Varying) else turns
                for _ in self._tested(item, ranges, scalars, exact) if turns is None else range(turns):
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
            items += self._stretches([self._dispatches[at] for at in own]) if are_steps else own
        return items

    def _stretches(self, dispatches: Sequence[_Dispatch]) -> Iterator[_Stretch | list[_Dispatch]]:
        for can_record, group in groupby(dispatches, lambda dispatch: bool(dispatch.pipeline)):
            steps = list(group)
            yield _Stretch(self._device, steps, self._plan) if can_record and len(steps) >= LEAST_TO_RECORD else steps

    def _holds(self, truth: Range) -> bool:
        self._device.context.download(truth[0], truth[1], byte := bytearray(1))
        self._device.collect_reports()
        return bool(byte[0])


class _Stretch:
    """Recordable steps that run one after another. It learns which of their values change, and cuts them by those."""

    def __init__(self, device: Device, dispatches: Sequence[_Dispatch], plan: Plan) -> None:
        self._device, self._outputs, self._slots = device, frozenset(plan.outputs), len(plan.sizes)
        self._sites = [dispatch.sites for dispatch in dispatches if dispatch.sites]
        positions = count(-1, -1)
        self._dispatches = [
            _numbered(dispatch, device, self._slots, next(positions)) if dispatch.sites else dispatch
            for dispatch in dispatches
        ]
        self._segments: list[_Segment] = []
        self._table: ScalarTable | None = None
        self._uses = frozenset[int]().union(*(dispatch.uses for dispatch in self._dispatches))
        self._steady: dict[int, Any] | None = None
        """The values that have not changed, by position."""
        self._misses, self._patience = 0, _FIRST_PATIENCE
        """The calls in a row in which most steps met new values. After too many it starts afresh, ever more seldom."""
        self._pause = 0
        """The calls until then."""
        self._numbers = frozenset(at for at in self._uses if not 0 <= at <= self._slots)
        self._pick_numbers = picker(list(self._numbers))
        self._last_numbers: tuple[Any, ...] = ()
        self._calm = self._changes = 0
        """The calls since a scalar changed, and how often one has since they last settled."""

    def run(self, ranges: list[Range], scalars: Sequence[Any], exact: list[Any]) -> None:
        first = 0
        if self._sites:
            ranges[-1], first = self._device.reports.enter_all(self._sites)
            scalars = [*scalars, *reversed(range(first, first + len(self._sites)))]
        values = [*ranges, *exact, first]
        self._follow_numbers(values)
        if self._pause:
            self._pause -= 1
            return _launch(self._dispatches, ranges, scalars)
        if self._steady is None:
            self._steady, self._segments = {at: values[at] for at in self._uses - self._outputs}, []
            return _launch(self._dispatches, ranges, scalars)
        if not self._segments or self._pick_steady(values) != self._steady_values:
            self._cut({at: value for at, value in self._steady.items() if values[at] == value})
        missed, limits = 0, self._table and self._table.write(scalars)
        for segment in self._segments:
            missed += segment.run(ranges, scalars, values, limits)
        self._misses = self._misses + 1 if 2 * missed > len(self._dispatches) else 0
        # What changed once, such as weights that were loaded anew, must not count as changing for ever.
        if self._misses and self._misses >= min(self._patience, 2 * _VERSIONS):
            self._pause = self._patience - self._misses
            self._steady, self._misses, self._patience = None, 0, min(2 * self._patience, _LAST_PATIENCE)
        return None

    def _follow_numbers(self, values: list[Any]) -> None:
        if (numbers := self._pick_numbers(values)) == self._last_numbers:
            self._calm += 1
            if self._calm == _CALLS_TO_SETTLE:
                self._settle(values)
            return
        # What has held for long, as a length that grows in steps does, is taken to hold for long again.
        if self._calm >= 2 * _CALLS_TO_SETTLE:
            self._settle(values)
        self._last_numbers, self._calm, self._changes = numbers, 0, self._changes + 1
        if self._changes == _CHANGES_FOR_A_TABLE and gains_from_a_table(self._device):
            self._segments, self._pause, self._misses = [], 0, 0

    def _settle(self, values: list[Any]) -> None:
        """A launch's number that has changed will again, at any call without a wait before it."""
        self._changes, steady = 0, self._steady
        now = {at: values[at] for at in self._numbers if at != _FIRST_NUMBER}
        if steady is not None and (self._table or any(steady.get(at) != value for at, value in now.items())):
            self._segments = []
            self._steady = steady | now

    def _cut(self, steady: dict[int, Any]) -> None:
        dispatches, numbers, table = self._dispatches.copy(), self._numbers, None
        wants_table = self._changes >= _CHANGES_FOR_A_TABLE and gains_from_a_table(self._device)
        fitting = {at: each for at, each in enumerate(dispatches) if each.from_table and each.uses & numbers}
        changed = numbers.difference(steady)
        if wants_table and sum(bool(each.uses & changed) for each in fitting.values()) >= LEAST_TO_RECORD:
            # It takes the steady ones too: a count of tiles changes seldom, and would have all recorded anew.
            table = ScalarTable(self._device, [each.row for each in fitting.values()])
            steady = {at: value for at, value in steady.items() if at not in numbers}
            for at, each in fitting.items():
                dispatches[at] = each._replace(uses=each.uses - numbers, table=table)
        changing = self._uses.difference(steady)
        groups: list[tuple[set[bool], list[_Dispatch]]] = []
        # Buffers come back where scalars may never, so steps that use them are kept apart.
        for own, group in groupby(dispatches, lambda dispatch: {at in numbers for at in dispatch.uses & changing}):
            steps = list(group)
            # A few steady steps are not worth a segment, nor cutting their neighbours' in two.
            if groups and (own == groups[-1][0] or (not own and len(steps) < LEAST_TO_RECORD)):
                groups[-1][1].extend(steps)
            elif len(groups) == 1 and not groups[0][0] and len(groups[0][1]) < LEAST_TO_RECORD:
                groups[0] = own, groups[0][1] + steps
            else:
                groups.append((own, steps))
        # Ctrl-C must not leave segments that rely on other values than those that are checked.
        self._segments, self._table = [], table
        self._steady, self._pick_steady, self._steady_values = steady, picker(list(steady)), tuple(steady.values())
        self._segments = [_Segment(self._device, steps, changing, steps is groups[-1][1]) for _, steps in groups]


def gains_from_a_table(device: Device) -> bool:
    """A software driver takes long to compile a kernel again, and longer to run one than Python takes to launch it."""
    return device.target.kind != "software"


class _Segment:
    """Steps with a recording for each of the few sets of values that they have met twice."""

    def __init__(
        self, device: Device, dispatches: Sequence[_Dispatch], changing: frozenset[int], is_last: bool
    ) -> None:
        self._context, self._dispatches, self._is_last = device.context, dispatches, is_last
        used = {at for dispatch in dispatches for at in dispatch.uses & changing}
        self._pick = picker(list(used))
        self._reads_table = any(dispatch.table for dispatch in dispatches)
        self._versions: BoundedCache[Hashable, list[Launch | Recording]] = BoundedCache(_VERSIONS)
        """An empty list stands for values that were met once, or whose recording no longer holds."""
        self._versions[(), False] = []
        self._replays, self._review = 0, 2

    def run(self, ranges: list[Range], scalars: Sequence[Any], values: list[Any], limits: Hashable) -> int:
        """Gives the number of steps that it launched one by one, as their values were new."""
        parts = self._versions.get(key := (self._pick(values), self._reads_table and limits))
        if parts is None:
            self._versions.keep(key, [])
            _launch(self._dispatches, ranges, scalars)
            return len(self._dispatches)
        self._replays += 1
        if not parts or (self._replays == self._review and self._has_sped_up(parts)):
            launches = [_to_record(dispatch, ranges, scalars) for dispatch in self._dispatches]
            parts = self._versions[key] = self._context.record(launches)
        if self._replays >= self._review:
            self._review *= 2
        end = 0
        for part in parts:
            if isinstance(part, Launch):
                start, end = end, end + 1
            else:
                start, end = end, end + len(part.launches)
                if self._context.replay(part, self._is_last and part is parts[-1]):
                    continue
                self._versions[key] = []
            _launch(self._dispatches[start:end], ranges, scalars)
        return 0

    @staticmethod
    def _has_sped_up(parts: Sequence[Launch | Recording]) -> bool:
        """A new pipeline is taken to be slow, so the first recordings are shorter than they need be."""

        def cost(parts: Sequence[object]) -> int:
            return sum(1 + isinstance(part, Launch) for part in parts)

        launches = [launch for part in parts for launch in ([part] if isinstance(part, Launch) else part.launches)]
        return 4 * cost(divided(launches)) <= 3 * cost(parts)


def _launch(dispatches: Sequence[_Dispatch], ranges: list[Range], scalars: Sequence[Any]) -> None:
    for run, pick, push, groups, work, resize, _, _, _, _, _, _ in dispatches:
        if resize:
            groups, work = resize(scalars)
            if 0 in groups:
                continue
        run(pick(ranges), push if isinstance(push, bytes) else push(scalars), groups, work)


def _to_record(dispatch: _Dispatch, ranges: list[Range], scalars: Sequence[Any]) -> Launch:
    pipeline, buffers, push, row = dispatch.pipeline, dispatch.pick(ranges), dispatch.push, dispatch.row
    assert pipeline
    push = push if isinstance(push, bytes) else push(scalars)
    groups, work = dispatch.resize(scalars) if dispatch.resize else (dispatch.groups, dispatch.work)
    pace = pipeline.loop_paces.of(push) if pipeline.loop_paces else pipeline.pace
    if not (dispatch.table and dispatch.from_table):
        return Launch(pipeline, buffers, push, groups, work, pace)
    members, grid, work = dispatch.table.find(row)
    if Passed in map(type, row.members):
        pipeline, buffers, push = dispatch.from_table(), (*buffers, members), b""
    return Launch(pipeline, buffers, push, grid if Passed in map(type, row.groups) else groups, work, pace)


def _numbered(dispatch: _Dispatch, device: Device, report: int, position: int) -> _Dispatch:
    """For a step that may fault, in a stretch. It takes its report from the ranges and its number from the scalars."""
    assert dispatch.pipeline
    pick, row = dispatch.pick, dispatch.row._replace(members=(*dispatch.row.members[:-1], Passed(position)))
    return dispatch._replace(
        run=partial(device.context.dispatch, dispatch.pipeline),
        pick=lambda ranges: (*pick(ranges), ranges[report]),
        push=_pusher(row),
        uses=dispatch.uses | {report, _FIRST_NUMBER},
        row=row,
    )


def _varying(plan: Plan, sizes: Sequence[Any]) -> list[tuple[int, int]]:
    """The position of each one that varies, and that of its value among a call's scalars."""
    return [(at, len(plan.scalars) + size.position) for at, size in enumerate(sizes) if isinstance(size, Varying)]


def _passed(items: Sequence[Any]) -> list[tuple[int, int]]:
    return [(at, item.position) for at, item in enumerate(items) if type(item) is Passed]


def _pusher(row: Row) -> bytes | Callable[[Sequence[Any]], bytes]:
    members, passed, pack = list(row.members), _passed(row.members), Packer(row.format).pack

    def push(scalars: Sequence[Any]) -> bytes:
        values = members.copy()
        for member, position in passed:
            values[member] = scalars[position]
        return pack(*values)

    return push if passed else pack(*members)


def _prepare(step: Step, executable: Executable, sizes: Sequence[int], plan: Plan) -> _Dispatch:
    def given(number: Any) -> Any:
        return Passed(len(plan.scalars) + number.position) if isinstance(number, Varying) else number

    members = [
        Passed(step.scalars[name]) if name in step.scalars else given(step.constants.get(name, 0))
        for name in executable.member_names
    ]
    amounts = [*map(given, (*step.groups, step.operations, step.traffic))]
    resized = _passed(amounts)

    def resize(scalars: Sequence[Any]) -> tuple[Grid, int]:
        values = amounts.copy()
        for at, position in resized:
            values[at] = scalars[position]
        return (values[0], values[1], values[2]), values[3] + values[4]

    slots, page = step.slots, plan.page_bytes
    pick = whole = picker(slots)
    # A small tensor may lie in a slot that a large one had.
    if step.pages or step.starts or any(sizes[slot] > page for slot in slots):
        pages = step.pages or [1] * len(slots)
        pick = lambda ranges: paged(whole(ranges), pages, page, step.starts)  # noqa: E731
    if step.views:
        pick = partial(_with_views, pick, step.views)
    aliased, prefix = len(set(slots)) < len(slots), "" if step.is_hand_written else plan.prefix
    pipeline = executable.pipeline(aliased, prefix) if executable.is_plain else None
    row = Row(executable.packer.format, members, amounts[:3], amounts[3:], pipeline.loop_paces if pipeline else None)
    return _Dispatch(
        executable.runner(aliased, step.sites, prefix),
        pick,
        _pusher(row),
        step.groups,
        example_of(step.operations) + example_of(step.traffic),
        resize if resized else None,
        pipeline,
        executable.sites and (step.sites or executable.sites),
        frozenset((*slots, *(len(sizes) + 1 + position for _, position in (*_passed(members), *resized)))),
        row,
        partial(executable.pipeline_with_uniforms, aliased) if executable.can_take_uniforms else None,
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
