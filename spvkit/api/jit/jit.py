"""`@sk.jit`. Every array function that runs at once goes through it too."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, update_wrapper
from itertools import count, product
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from spvkit.api.array.arguments import as_target, common_device, export_options
from spvkit.api.array.binder import overlap
from spvkit.api.array.traced_lengths import TracedScope
from spvkit.api.calls.compiled import Argument, Compiled
from spvkit.api.calls.signature import Call, Given, Signature, length_names
from spvkit.api.jit.capture import Captured, capture
from spvkit.api.jit.generalizing import Axis, Generalizer
from spvkit.api.state.history import History
from spvkit.base.cache import BoundedCache
from spvkit.base.collector import full_collections_paused
from spvkit.base.dtypes import DEFAULTS
from spvkit.base.errors import ArgumentError, BadValueError, CompileError, Error
from spvkit.base.target import Target
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.plan import example_of
from spvkit.ir.core import Function
from spvkit.ir.lengths import varies
from spvkit.runtime.device import Device
from spvkit.runtime.storage import View
from spvkit.tensor.trace import Trace, active_trace

if TYPE_CHECKING:
    from spvkit.api.programs.program import Program
    from spvkit.api.state.watch import Watch

_MAX_VARIANTS = 64
"""Of one list of argument types, for different state."""
_MAX_HEAVY_VARIANTS = 4
_EXAMPLES = (5, 2), (37, 22), (96, 64), (512, 256)
"""The first named length of a program, and the step to the next."""
_LEAST_TO_SPECIALIZE = 1 << 24
"""In operations and bytes."""


class _Entry(NamedTuple):
    compiled: Compiled
    guard: Callable[..., Any] | None
    """Takes a call's leaves, arguments and keywords. Gives its values, or None if this does not hold for it."""
    device: Device | None
    """Where it must run, if it captured an array or named a device."""
    prepare: Callable[[], None] | None
    finish: Callable[..., Any] | None
    """These two change Python's objects, before the kernels and after them."""
    aliased: BoundedCache[Any, list[_Entry]]
    """What takes its place, for each way in which a written input has shared memory with another."""
    is_heavy: bool
    gains_from_constants: bool
    """Whether lengths vary, in work so large that kernels for one set of them would be noticeably faster."""


class Jit:
    """A function that is traced and compiled for the shapes and types of its arguments, then replayed.

    Once a length has changed, it is compiled for all values of that length that lead it the same way.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static: Collection[str],
        options: Options,
        watch: bool = True,
        compiler: Callable[[Captured, Target, Options], Compiled] = Captured.compile,
        is_implicit: bool = False,
    ) -> None:
        """spvkit's own functions need no `watch` on their Python state. A front end's `compiler` adds its settings.

        It `is_implicit` if the user did not ask for jit. Python may then see values, at the cost of tracing again.
        """
        if not callable(function):
            raise ArgumentError(f"jit takes a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function = function
        name = getattr(function, "__name__", "")
        self._signature = Signature(function, name if name.isidentifier() else "function", static, watch)
        self._static = static
        self._options = options
        self._watches = watch
        self._compiler = compiler
        self._is_implicit = is_implicit
        self._compiled: BoundedCache[Any, list[_Entry]] = BoundedCache(256)
        self._history = History()
        self._generalizer = Generalizer()
        self._has_lengths = not (is_implicit or options.dynamic_sizes)
        self._lock = threading.RLock()
        self.examples: Sequence[Sequence[int]] = ()
        """A front end's values for the named lengths of a program, with which it is traced first."""

    def expect_to_vary(self, axes: dict[int, frozenset[int]]) -> None:
        """For a front end that knows, by leaf, the axes whose lengths will change."""
        self._generalizer.varying = axes

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if active_trace():
            return self._function(*arguments, **keywords)
        return self.run(arguments, keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any], device: Device | None = None) -> Any:
        leaves, call = self._signature.split(arguments, keywords, True)
        chosen = common_device(leaves, device)
        for entry in self._compiled.get((call, chosen, DEFAULTS[float]), ()):
            if (values := entry.guard(leaves, arguments, keywords) if entry.guard else leaves) is not None:
                break
        else:
            entry, values = self._find(Given(leaves, arguments, keywords), call, chosen)
        compiled, bound = entry.compiled, None
        if compiled.writes and not (bound := compiled.bind_at_once(values)) and (sharing := _sharing(compiled, values)):
            given = Given(leaves, arguments, keywords)
            variants = entry.aliased.get(key := (sharing, call.with_any_instances())) or entry.aliased.keep(key, [])
            entry, values = _matching(variants, given) or self._compile(given, call, chosen, [variants], True)
        compiled, _, own, prepare, finish, _, _, _ = entry
        if own is not None and own is not chosen:
            chosen = common_device(leaves, own)
        if prepare:
            prepare()
        results = compiled.run(values, chosen, bound)
        return finish(values, results) if finish else results

    def _find(self, given: Given, call: Call, device: Device) -> tuple[_Entry, Sequence[Any]]:
        """A trace for other objects of the same classes may hold for these too."""
        generalizer, is_settled = self._generalizer, False
        general = generalizer.varying and self._compiled.get((generalizer.pattern(call), device, DEFAULTS[float]))
        if general and (found := _matching(general, given)):
            is_settled = found[0].gains_from_constants and generalizer.has_settled(call)
            if not is_settled:
                return found
        keys = [(each, device, DEFAULTS[float]) for each in dict.fromkeys((call.with_any_instances(), call))]
        if found := _matching(self._compiled.get(keys[0], ()), given):
            return found
        with self._lock:
            # Another thread may have compiled it meanwhile.
            again = [keys[-1], *[(generalizer.pattern(call), device, DEFAULTS[float])] * (not (general or is_settled))]
            if found := _matching((entry for key in again for entry in self._compiled.get(key, ())), given):
                return found
            may_vary = self._has_lengths and not (is_settled or self._chosen_options().tunes)
            if may_vary and (axes := generalizer.axes(call)) and (found := self._generalize(given, call, device, axes)):
                return found
            lists = [self._compiled.get(key) or self._compiled.keep(key, []) for key in keys]
            found = self._compile(given, call, device, lists)
            if may_vary and axes:
                generalizer.note(has_failed=True)
            return found

    def _generalize(
        self, given: Given, call: Call, device: Device, axes: Sequence[Axis], wanted: Sequence[Axis] = ()
    ) -> tuple[_Entry, Sequence[Any]] | None:
        """None if the function cannot be compiled so. If the fault is its own, the next trace shows that."""
        key = self._generalizer.pattern(call), device, DEFAULTS[float]
        with TracedScope(Trace(), given.leaves) as scope:
            for leaf, axis, _, _ in set(wanted or axes).difference(axes):
                scope.fix_axis(leaf, axis)
            try:
                entry, values = self._entry(given, call, device, scope, axes=axes)
            except Exception:
                free = [axis for axis in axes if varies(scope.substituted(scope.axes.get(axis[:2])))]
                is_worth_trying = 0 < len(free) < len(axes)
                return self._generalize(given, call, device, free, wanted or axes) if is_worth_trying else None
            is_general = scope.has_free_axes
        self._generalizer.note(has_failed=not is_general)
        key = key if is_general else (call, device, DEFAULTS[float])
        _add(entry, [self._compiled.get(key) or self._compiled.keep(key, [])] if entry.guard else [])
        return entry, values

    def _compile(
        self, given: Given, call: Call, device: Device, lists: list[list[_Entry]], is_aliased: bool = False
    ) -> tuple[_Entry, Sequence[Any]]:
        """Gives the entry and this call's values, and adds the entry to the lists if it may hold again."""
        found = None if self._has_lengths else self._entry(given, call, device, None, is_aliased)
        bounds_vary = not self._chosen_options().tunes
        while not found:
            with TracedScope(Trace(), given.leaves, bounds_vary) as scope:
                scope.may_stand_in &= not is_aliased
                try:
                    found = self._entry(given, call, device, scope, is_aliased)
                except Exception:
                    if not scope.atoms:
                        raise
                    bounds_vary = False
        _add(found[0], lists if found[0].guard or not self._watches else [])
        return found

    @full_collections_paused()
    def _entry(
        self,
        given: Given,
        call: Call,
        device: Device,
        scope: TracedScope | None,
        is_aliased: bool = False,
        axes: Sequence[Axis] = (),
    ) -> tuple[_Entry, Sequence[Any]]:
        captured, watch = self._capture(given, call, self._history, is_aliased, scope, axes)
        target = common_device(given.leaves, captured.device or device).target
        compiled = self._compiler(captured, target, self._chosen_options())
        formulas = compiled.routing.formulas
        if watch:
            guard, values, prepare, finish = watch.guard(formulas), watch.values(), watch.host_writes(), watch.finish
        else:
            guard, values, prepare, finish = formulas and formulas.unless_unexpected, list(given.leaves), None, None
        work = sum(example_of(step.operations) + example_of(step.traffic) for step in compiled.plan.steps)
        flags = bool(watch and watch.is_heavy), bool(axes) and work >= _LEAST_TO_SPECIALIZE
        entry = _Entry(compiled, guard, captured.device, prepare, finish, BoundedCache(256), *flags)
        return entry, formulas(values) if formulas else values

    def _capture(
        self,
        given: Given,
        call: Call,
        history: History | None,
        is_aliased: bool = False,
        scope: TracedScope | None = None,
        axes: Sequence[Axis] = (),
    ) -> tuple[Captured, Watch | None]:
        """Without `history`, for a program."""
        trace, leaves = scope.trace if scope else Trace(), given.leaves if history else None
        if self._is_implicit and leaves is not None:
            from spvkit.api.jit.evaluation import evaluate

            trace.evaluate = partial(evaluate, trace, call, leaves)
        watch = None
        if self._watches:
            from spvkit.api.state.watch import Watch

            watch = Watch(self._function, trace, given, history)
        try:
            with watch or nullcontext():
                captured = capture(self._function, self._signature, call, trace, leaves, is_aliased, watch, axes)
        except Exception as problem:
            if scope and scope.atoms:
                raise
            if not (history and watch and (simpler := history.after(problem, watch.passes_numbers))):
                raise
        else:
            if captured.guards.hold():
                return captured, watch
            raise CompileError("a kernel reads a variable that this jitted function changes; pass it as an argument")
        return self._capture(given, call, simpler, is_aliased, scope and TracedScope(Trace(), given.leaves, False))

    def _capture_for_good(self, given: Given, call: Call) -> Captured:
        """A function may fill a cache when it is first called. After that it must change nothing."""
        captured, watch = self._capture_with_names(given, call)
        if watch and watch.refusal:
            watch.apply_changes()
            captured, watch = self._capture_with_names(given, call)
        if watch and watch.refusal:
            raise watch.refusal
        return captured

    def _capture_with_names(self, given: Given, call: Call) -> tuple[Captured, Watch | None]:
        """A function may need its lengths to be short, long or divisible, so a few are tried."""
        problems: list[Error] = []
        usual = (count(*each) for each in (_EXAMPLES if length_names(call.kinds) else _EXAMPLES[:1]))
        for examples in (trials := [*self.examples, *usual]):
            scope = TracedScope(Trace(), given.leaves, is_universal=True)
            scope.examples = examples
            try:
                return self._capture(given, call, None, scope=scope)
            except Error as problem:
                problems.append(problem)
                trials[len(problems) : len(problems)] = scope.examples_that_agree(problem)
                scope.release()
        raise problems[0]

    def compile(self, /, *arguments: Any, target: Any = None, **keywords: Any) -> Program:
        """Takes arrays or ArraySpecs. With a named target it needs no device. `source` and `strip` are a kernel's."""
        own = [*self._signature.python.parameters][len(arguments) :]
        return self._export(arguments, keywords, target, export_options(self._chosen_options(), keywords, own))

    def _export(self, arguments: tuple[Any, ...], keywords: dict[str, Any], target: Any, options: Options) -> Program:
        from spvkit.api.programs.program import Program

        leaves, call = self._signature.split(arguments, keywords)
        given, call = Given(leaves, arguments, keywords), call.with_dense_arrays()
        target = None if target is None else as_target(target)
        captured = self._capture_for_good(given, call)
        target = target or common_device(leaves, captured.device).target
        options = options._replace(tunes=options.tunes and not captured.lengths)
        with captured.lengths or nullcontext() as scope:
            compiled, symbols = self._compiler(captured, target.portable(), options), scope and scope.program_symbols()
        return Program(compiled, (captured.function, options), self._signature, call, symbols or ())

    def lower(self, /, *arguments: Any, **keywords: Any) -> Function:
        """The function's logical IR, which is the same for every device."""
        with self._lowered(arguments, keywords) as function:
            return function

    @contextmanager
    def _lowered(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[Function]:
        """With named lengths, it can be compiled only until the block ends."""
        leaves, call = self._signature.split(arguments, keywords)
        captured = self._capture_for_good(Given(leaves, arguments, keywords), call)
        with captured.lengths or nullcontext():
            yield captured.solved_graph()

    def _chosen_options(self) -> Options:
        return self._options.with_environment()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where another process can import it; otherwise as its function, without what was compiled."""
        from spvkit.lang.pickling import importable_name

        if name := importable_name(self, self._function):
            return name
        state = self._function, self._static, self._options, self._watches, Captured.compile, self._is_implicit
        return object.__new__, (Jit,), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Jit.__init__(self, *state)

    def __repr__(self) -> str:
        return f"<spvkit jitted function {self._signature.name}>"


def implicitly_jitted(*static: str) -> Callable[[Callable[..., Any]], Jit]:
    """For a function that must run in a trace, and that calls one of the user's."""
    return partial(Jit, static=static, options=Options(), is_implicit=True)


class _Method:
    """A jitted function, bound to an object. All objects share its compilations."""

    _used_attributes = ("function", "instance")

    def __init__(self, function: Jit, instance: Any) -> None:
        self.function = function
        self.instance = instance

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(self.instance, *arguments, **keywords)

    def compile(self, /, *arguments: Any, **keywords: Any) -> Program:
        unbound = self.function
        bound = Jit(MethodType(unbound._function, self.instance), unbound._static, unbound._options)
        return bound.compile(*arguments, **keywords)


def _add(entry: _Entry, lists: Iterable[list[_Entry]]) -> None:
    for entries in lists:
        dropped = {id(old) for old in [old for old in entries if old.is_heavy][_MAX_HEAVY_VARIANTS - 1 :]}
        entries[:] = entry, *(old for old in entries[: _MAX_VARIANTS - 1] if id(old) not in dropped)


def _matching(entries: Iterable[_Entry], given: Given) -> tuple[_Entry, Sequence[Any]] | None:
    for entry in entries:
        if (values := entry.guard(*given) if entry.guard else given.leaves) is not None:
            return entry, values
    return None


def _sharing(compiled: Compiled, leaves: Sequence[Any]) -> tuple[Any, ...] | None:
    """How the inputs share memory, if one that is written shares any."""
    arrays = [leaves[source.leaf] if isinstance(source, Argument) else source for source in compiled.routing.inputs]
    hosts = [pair for pair in zip(compiled.plan.inputs, arrays, strict=True) if isinstance(pair[1], np.ndarray)]
    for (input, array), (other_input, other) in product((pair for pair in hosts if pair[0].written), hosts):
        # Each is uploaded by itself, so neither would see a write to the other.
        if array is not other and overlap(array, other):
            raise BadValueError(
                f"the argument {input.name} is written, and overlaps the NumPy array {other_input.name}; "
                "pass a copy, or views of one spvkit array"
            )
    owners = [id(array.storage if isinstance(array, View) else array) for array in arrays]
    counts = Counter(owners)
    if not any(input.written and counts[owner] > 1 for input, owner in zip(compiled.plan.inputs, owners, strict=True)):
        return None
    places = [(array.layout, array.storage.nbytes) if isinstance(array, View) else None for array in arrays]
    return tuple(zip(map(owners.index, owners), places, strict=True))


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    static_argnames: Any = ...,
    fast_math: bool = ...,
    schedule: str | None = ...,
    tune: bool = ...,
) -> Jit: ...
@overload
def jit(
    *, static_argnames: Any = ..., fast_math: bool = ..., schedule: str | None = ..., tune: bool = ...
) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(
    function: Any = None,
    /,
    *,
    static_argnames: Any = (),
    fast_math: bool = False,
    schedule: str | None = None,
    tune: bool = False,
) -> Any:
    """Traces a function of arrays, fuses its ops into few kernels, and replays them.

    Python numbers are run-time arguments unless `static_argnames` names them. `fast_math` takes the driver's own
    functions, with no accuracy promise. `schedule` is "software", "gpu" or "plain"; the default suits the device.
    `tune` times each kernel's variants on the first call, and keeps the fastest.
    """
    if not isinstance(static_argnames, Iterable | None):
        raise ArgumentError(f"static_argnames takes a name or several, not {type(static_argnames).__name__}")
    static = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames or ())
    make = partial(Jit, static=static, options=Options(fast_math=fast_math, schedule=schedule, tunes=bool(tune)))
    return make if function is None else make(function)
