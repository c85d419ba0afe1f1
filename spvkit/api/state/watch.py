"""One trace of a user's function, with the state around it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from types import CellType
from typing import Any

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.captured_storage import CapturedStorage
from spvkit.api.array.formulas import Formulas
from spvkit.api.array.traced_numbers import TracedNumber, pinned
from spvkit.api.array.trees import MAX_DEPTH, Node
from spvkit.api.calls.compiled import Argument
from spvkit.api.calls.objects import container_type, contents, is_a, is_constant, is_transparent, memory_of
from spvkit.api.calls.signature import Given
from spvkit.api.state.accesses import Accesses, Awaited
from spvkit.api.state.changes import Changes
from spvkit.api.state.frames import Follower
from spvkit.api.state.history import History
from spvkit.api.state.host_arrays import Host, HostArrays
from spvkit.api.state.outside import Outside, Reached
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError
from spvkit.ir.lengths import Length
from spvkit.runtime.storage import Binding, Operand, Storage, View, padded
from spvkit.tensor.trace import Trace

_HEAVY_BYTES = 1 << 20
_LEAVES = (Array, np.ndarray, Node, TracedNumber, Length, int, float, complex, str, bytes, DType, np.generic)


class Run:
    """A function that is run while its use of outside objects is followed."""

    def __init__(self, trace: Trace, leaves: int = 0, history: History | None = None) -> None:
        self.outside = Outside(trace, leaves, history)
        self.hosts = HostArrays(self.outside)
        self.accesses = Accesses(self.outside, self.hosts)
        self.follower = Follower(self.accesses)

    def __call__(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], given: Sequence[Any]) -> Any:
        """`given` has the objects from outside among the arguments."""
        if type(self.follower.calls.call_with_packed(self.outside.root(function).value, [])) is not Awaited:
            self.accesses.escape(tuple(given))
        handed, self.hosts.handed = self.hosts.handed, []
        with self.follower.active():
            result = function(*arguments, **keywords)
        self.hosts.settle(handed, is_used=False)
        return result


def without_changes(trace: Trace, function: Any, operands: Sequence[Any], shared: Sequence[Any] = ()) -> Any:
    """Calls a function of a branch or a loop. It is traced once however often it will run, so it may change nothing."""
    if not trace.is_watched:
        return function(*operands)
    run = Run(trace)
    run.outside.check("", tuple(shared), 0)
    result = run(function, operands, {}, shared)
    changes = Changes(run.outside, run.hosts, {})
    if changes.fills_a_cache and not changes.traced:
        return result
    if changes.changed or run.hosts.changed():
        raise CompileError(
            "a function given to sk.scan, or under jit to sk.cond or sk.while_loop, cannot change a Python object from "
            "outside it; return the new value",
            next((reached.written_at for reached in changes.changed), None),
        )
    if run.accesses.impurity:
        raise run.accesses.impurity
    return result


class Watch:
    """Calls the function for `capture`. On leaving its `with` block, every object is as it was before."""

    def __init__(self, function: Any, trace: Trace, given: Given, history: History | None) -> None:
        """A program has no `history`: it takes its state as it is."""
        self._function, self._trace, self._given, self._leaves = function, trace, given, given.leaves
        self._history, self._run = history, Run(trace, len(given.leaves), history)
        self._outside, self._hosts = self._run.outside, self._run.hosts
        self._raised: Exception | None = None
        self._written_hosts: list[tuple[Host, Host]] = []
        self.finish: Callable[..., Any] | None = None
        """Makes the changes after a call and gives its result, unless the compiled function gives all."""
        self.refusal: CompileError | None = None
        """For a program: the change that it could not make."""

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self._outside.restore()
        self._hosts.restore()

    def __call__(self, stand_ins: list[Any], unflatten: Callable[..., Any]) -> Any:
        """Gives what the compiled function must give."""
        run, trace = self._run, self._trace
        trace.is_watched = True
        stand_ins = self._as_history_asks(stand_ins)
        run.outside.owners = tuple(
            id(leaf) for leaf, own in zip(self._leaves, stand_ins, strict=True) if own is leaf and not is_constant(leaf)
        )
        arguments, keywords = unflatten(stand_ins)
        self._add_containers("arguments", tuple(arguments), self._given.arguments)
        for name, value in keywords.items():
            self._add_containers(f"keywords[{run.outside.source.constant(name)}]", value, self._given.keywords[name])
        objects, names = [], {}
        for at, (stand_in, leaf) in enumerate(zip(stand_ins, self._leaves, strict=True)):
            if stand_in is not leaf:
                names[id(stand_in)] = f"values[{at}]"
                run.follower.calls.originals |= {id(stand_in): (f"leaves[{at}]", leaf)} if self._history else {}
            elif not is_constant(leaf):
                objects.append(run.outside.check_argument(f"leaves[{at}]", leaf, at))
        try:
            result = run(self._function, arguments, keywords, objects)
        except Exception as problem:
            is_symbolic = self.passes_numbers or (trace.lengths and trace.lengths.atoms)
            if isinstance(problem, CompileError) or not self._history or is_symbolic or not self._has_changed():
                raise
            # What the function did before it raised stays done, as in a plain call.
            self._raised, result = problem, None
        run.follower.calls.require_same_identities()
        trace.detach_hosts(lambda host: not run.hosts.is_outside(host))
        self._written_hosts = [(host, host.copy()) for host in run.hosts.changed()]
        names |= {id(each.array): f"values[{each.position}]" for each in run.outside.stand_ins.values()}
        changes = self._changes = Changes(run.outside, run.hosts, names)
        if run.accesses.impurity and not (changes.fills_a_cache or trace.evaluate):
            raise run.accesses.impurity
        self._require_apart(set(changes.written), run.follower.calls.compares_containers)
        if not self._history:
            self._refuse_changes(changes, result)
        elif self._raised or changes.written or not self._is_tree(result, set()):
            self.finish = changes.function(result, self._raised)
            return changes.traced
        return result

    def _as_history_asks(self, stand_ins: list[Any]) -> list[Any]:
        if self._history and not self._history.traces_arguments:
            stand_ins = list(map(pinned, stand_ins))
        firsts: dict[int, int] = {}
        for at, leaf in enumerate(self._leaves if self._history and self._history.shares_arrays else ()):
            if is_a(leaf, (Array, np.ndarray)) and (first := firsts.setdefault(id(leaf), at)) != at:
                self._outside.require(f"leaves[{at}] is leaves[{first}]")
                stand_ins[at] = stand_ins[first]
        return stand_ins

    def _has_changed(self) -> bool:
        is_written = any(cell.value is not cell.parameter for cell in self._trace.cells) or self._hosts.changed()
        return bool(is_written) or any(reached.is_changed for reached in self._outside.reached.values())

    def _add_containers(self, name: str, copy: Any, original: Any) -> None:
        """The function is given copies of the caller's lists and dicts, with stand-ins in them."""
        if copy is original or not is_a(copy, (list, tuple, dict)):
            return
        items = dict(enumerate(copy)) if is_a(copy, tuple) else contents(copy)
        if not is_a(copy, tuple):
            reached = self._outside.add(copy, name, 0)
            reached.keys, reached.before, reached.original = list(items), items, original
        for key, item in items.items():
            self._add_containers(f"{name}[{self._outside.source.constant(key)}]", item, original[key])

    def _is_tree(self, result: Any, seen: set[int], depth: int = 0) -> bool:
        """Whether it is arrays and numbers in containers that the function made, each in one place."""
        if not (type(result) in (list, dict, tuple) or (is_a(result, tuple) and hasattr(result, "_fields"))):
            return result is None or is_a(result, _LEAVES)
        if id(result) in seen or id(result) in self._outside.reached:
            return False
        seen.add(id(result))
        items = result.values() if type(result) is dict else result
        return depth < MAX_DEPTH and all(self._is_tree(item, seen, depth + 1) for item in items)

    def _refuse_changes(self, changes: Changes, result: Any) -> None:
        """A list or a dict that is both passed and returned is a new one, which the caller can keep."""
        returned: set[int] = set()
        pending = [result]
        while pending:
            if is_a(each := pending.pop(), (list, tuple, dict)) and id(each) not in returned:
                returned.add(id(each))
                pending += each.values() if is_a(each, dict) else each
        lost = [r for r in changes.changed if r.original is r.value or id(r.value) not in returned]
        if lost or self._written_hosts:
            self.refusal = CompileError(
                "a program cannot change Python objects, as this function does; return the new value, or write to an "
                "array in place. If this only sets something up, call the function once first",
                next((reached.written_at for reached in lost), None),
            )
            if changes.traced or (lost and not changes.fills_a_cache):
                raise self.refusal
            self.finish = changes.function(None)

    def _require_apart(self, written: Collection[Reached], compares_containers: bool) -> None:
        """The trace holds only where objects that were different still are, if it could have noticed."""
        outside, groups = self._outside, defaultdict(list)
        for reached in outside.reached.values():
            if (is_transparent(type(reached.value)) and not reached.is_namespace) or type(reached.value) is CellType:
                groups[type(reached.value)].append(reached)
        for kind, group in groups.items():
            matters = compares_containers or not container_type(kind)
            own = dict.fromkeys(r for r in group if (matters and r.original is r.value) or r in written)
            others = [reached for reached in group if reached not in own]
            if not own or len(group) == 1 or all(reached.is_pinned for reached in group):
                continue
            if _are_apart([r.original for r in own], [r.original for r in others]):
                lists = (f"[{', '.join(reached.name for reached in part)}]" for part in (own, others))
                pair = " is not ".join(reached.name for reached in group[:2])
                outside.require(pair if len(group) == 2 else outside.source.call(_are_apart, *lists))
            elif shared := [reached for reached in own if reached in written]:
                raise CompileError(
                    f"this changes a {kind.__name__} that is an argument, and that the jitted function also has by "
                    "another way; pass it once, and use it only by that name",
                    shared[0].written_at,
                )

    def take_inputs(self) -> int:
        """Has each call look up the captured arrays anew. Gives the number of values that the guard then finds."""
        trace, outside, hosts, arrays = self._trace, self._outside, self._hosts, defaultdict(list)
        for reached in outside.reached.values():
            if is_a(reached.value, Array):
                arrays[id(reached.value.storage)].append(reached)
        read = {id(memory_of(host)) for host in hosts.read.values()}
        for at, source in enumerate(trace.sources):
            if self._history is None:
                if is_a(source, np.ndarray) and id(memory_of(source)) in read:
                    # What NumPy computed from it is compiled in, so all of it must be.
                    trace.sources[at] = source if trace.has_written(source) else source.copy()
            elif is_a(source, np.ndarray):
                if found := outside.reached.get(id(source)):
                    trace.sources[at] = Argument(outside.position_of(found))
                else:
                    hosts.pin(source)
            elif type(source) is CapturedStorage and id(source.storage) in arrays:
                trace.sources[at] = Argument(self._storage_input(source, *arrays[id(source.storage)]))
        return len(self._leaves) + len(outside.exports)

    def _storage_input(self, whole: View, first: Reached, *others: Reached) -> int:
        outside, source, storage = self._outside, self._outside.source, whole.storage
        name, outside.form_of(first).memory = f"{first.name}.storage", (storage.nbytes, storage.device)
        for other in others:
            outside.require(f"{other.name}.storage is {name}")
        if (first.value.dtype, first.value.layout.span) == (whole.dtype, whole.layout.span):
            return outside.position_of(first)
        return outside.export(source.call(_view_of, name, source.constant(whole.binding().operand)), whole)

    def values(self) -> list[Any]:
        """What the guard would find for this call."""
        return [*self._leaves, *(value for _, value in self._outside.exports)]

    def host_writes(self) -> Callable[[], None] | None:
        """What Python wrote to NumPy arrays. That comes before the kernels, which may read them."""
        writes = [(np.asarray(host), elements) for host, elements in self._written_hosts]

        def write() -> None:
            for host, elements in writes:
                host[...] = elements

        return write if writes else None

    def apply_changes(self) -> None:
        """For a program, whose function has only filled a cache."""
        if write := self.host_writes():
            write()
        assert self.finish
        self.finish(self.values(), ())

    def guard(self, formulas: Formulas | None) -> Callable[..., Any] | None:
        """None if the trace holds for this call alone."""
        run, kernels = self._run, self._trace.guards
        if run.accesses.impurity or self._raised or not (run.follower.is_complete and self._changes.is_repeatable):
            return None
        if self._trace.is_for_one_call:
            return None
        for host, _ in self._written_hosts:
            run.hosts.pin(host)
        run.hosts.guard_elements()
        if kernels:
            self._outside.require(self._outside.source.call(kernels.hold))
        return self._outside.guard(formulas)

    @property
    def passes_numbers(self) -> bool:
        return bool(self._outside.replaced)

    @property
    def is_heavy(self) -> bool:
        """Whether the guard and the compiled function keep large NumPy arrays."""
        kept = (*self._hosts.read.values(), *(source for source in self._trace.sources if is_a(source, np.ndarray)))
        return sum(host.nbytes for host in kept) > _HEAVY_BYTES


def _are_apart(own: list[Any], others: list[Any]) -> bool:
    return len(identities := set(map(id, own))) == len(own) and identities.isdisjoint(map(id, others))


def _view_of(storage: Storage, whole: Operand) -> View:
    binding = tuple.__new__(Binding, ((storage.allocation, 0, padded(storage.nbytes)), 0, whole))
    return View(storage, whole.dtype, whole.layout, binding)
