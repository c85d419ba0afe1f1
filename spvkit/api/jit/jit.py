"""`@sk.jit`. Every array function that runs at once goes through it too."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import nullcontext
from functools import partial, update_wrapper
from itertools import product
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from spvkit.api.array.arguments import as_target, common_device, export_options
from spvkit.api.array.binder import overlap
from spvkit.api.calls.compiled import Argument, Compiled
from spvkit.api.calls.signature import Call, Given, Signature
from spvkit.api.jit.capture import Captured, capture
from spvkit.api.state.history import History
from spvkit.base.cache import BoundedCache
from spvkit.base.dtypes import DEFAULTS
from spvkit.base.errors import ArgumentError, BadValueError, CompileError
from spvkit.base.target import Target
from spvkit.compiler.options import Options
from spvkit.ir.core import Function
from spvkit.runtime.device import Device
from spvkit.runtime.storage import View
from spvkit.tensor.trace import Trace, active_trace

if TYPE_CHECKING:
    from spvkit.api.programs.program import Program
    from spvkit.api.state.watch import Watch

_MAX_VARIANTS = 64
"""Of one list of argument types, for different state."""
_MAX_HEAVY_VARIANTS = 4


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


class Jit:
    """A function that is traced and compiled once for each list of argument shapes and types, then replayed."""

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
        self._lock = threading.RLock()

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
        if entry.compiled.writes and (sharing := _sharing(entry.compiled, values)):
            given = Given(leaves, arguments, keywords)
            variants = entry.aliased.get(sharing) or entry.aliased.keep(sharing, [])
            entry, values = _matching(variants, given) or self._compile(given, call, chosen, [variants], True)
        compiled, _, own, prepare, finish, _, _ = entry
        if own is not None and own is not chosen:
            chosen = common_device(leaves, own)
        if prepare:
            prepare()
        return finish(values, compiled.run(values, chosen)) if finish else compiled.run(values, chosen)

    def _find(self, given: Given, call: Call, device: Device) -> tuple[_Entry, Sequence[Any]]:
        """A trace for other objects of the same classes may hold for these too."""
        keys = [(each, device, DEFAULTS[float]) for each in dict.fromkeys((call.with_any_instances(), call))]
        if found := _matching(self._compiled.get(keys[0], ()), given):
            return found
        with self._lock:
            lists = [self._compiled.get(key) or self._compiled.keep(key, []) for key in keys]
            return _matching(lists[-1], given) or self._compile(given, call, device, lists)

    def _compile(
        self, given: Given, call: Call, device: Device, lists: list[list[_Entry]], is_aliased: bool = False
    ) -> tuple[_Entry, Sequence[Any]]:
        """Gives the entry and this call's values, and adds the entry to the lists if it may hold again."""
        captured, watch = self._capture(given, call, self._history, is_aliased)
        target = common_device(given.leaves, captured.device or device).target
        compiled, formulas = self._compiler(captured, target, self._chosen_options()), captured.routing.formulas
        if watch:
            guard, values, prepare, finish = watch.guard(formulas), watch.values(), watch.host_writes(), watch.finish
        else:
            guard, values, prepare, finish = formulas and formulas.unless_unexpected, list(given.leaves), None, None
        entry = _Entry(
            compiled, guard, captured.device, prepare, finish, BoundedCache(256), bool(watch and watch.is_heavy)
        )
        for entries in lists if guard or not watch else ():
            dropped = {id(old) for old in [old for old in entries if old.is_heavy][_MAX_HEAVY_VARIANTS - 1 :]}
            entries[:] = entry, *(old for old in entries[: _MAX_VARIANTS - 1] if id(old) not in dropped)
        return entry, formulas(values) if formulas else values

    def _capture(
        self, given: Given, call: Call, history: History | None, is_aliased: bool = False
    ) -> tuple[Captured, Watch | None]:
        """Without `history`, for a program."""
        trace, leaves = Trace(), given.leaves if history else None
        if self._is_implicit and leaves is not None:
            from spvkit.api.jit.evaluation import evaluate

            trace.evaluate = partial(evaluate, trace, call, leaves)
        watch = None
        if self._watches:
            from spvkit.api.state.watch import Watch

            watch = Watch(self._function, trace, given, history)
        try:
            with watch or nullcontext():
                captured = capture(self._function, self._signature, call, trace, leaves, is_aliased, watch)
        except Exception as problem:
            if not (history and watch and (simpler := history.after(problem, watch.passes_numbers))):
                raise
        else:
            if captured.guards.hold():
                return captured, watch
            raise CompileError("a kernel reads a variable that this jitted function changes; pass it as an argument")
        return self._capture(given, call, simpler, is_aliased)

    def _capture_for_good(self, given: Given, call: Call) -> Captured:
        """A function may fill a cache when it is first called. After that it must change nothing."""
        captured, watch = self._capture(given, call, None)
        if watch and watch.refusal:
            watch.apply_changes()
            captured, watch = self._capture(given, call, None)
        if watch and watch.refusal:
            raise watch.refusal
        return captured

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
        return Program(
            self._compiler(captured, target.portable(), options), (captured.function, options), self._signature, call
        )

    def lower(self, /, *arguments: Any, **keywords: Any) -> Function:
        """The function's logical IR, which is the same for every device."""
        leaves, call = self._signature.split(arguments, keywords)
        return self._capture_for_good(Given(leaves, arguments, keywords), call).function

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


def _matching(entries: Iterable[_Entry], given: Given) -> tuple[_Entry, Sequence[Any]] | None:
    found = ((entry, entry.guard(*given) if entry.guard else given.leaves) for entry in entries)
    return next((pair for pair in found if pair[1] is not None), None)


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
    if not any(
        input.written and owners.count(owner) > 1 for input, owner in zip(compiled.plan.inputs, owners, strict=True)
    ):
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
