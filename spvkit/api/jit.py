"""`@sk.jit`, and the same machinery behind every array function that runs at once."""

from __future__ import annotations

import contextlib
import dis
import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial, update_wrapper, wraps
from types import CodeType
from typing import Any, TypeVar, cast, overload

import spvkit as sk
from spvkit.api.arguments import as_target, common_device
from spvkit.api.capture import capture
from spvkit.api.compiled import Argument, Compiled
from spvkit.api.program import Program
from spvkit.api.signature import Call, Signature
from spvkit.base.errors import ArgumentError
from spvkit.base.guards import Guards
from spvkit.base.recent import Recent
from spvkit.compiler.options import Options
from spvkit.ir.core import Function
from spvkit.runtime.device import Device
from spvkit.runtime.storage import View
from spvkit.tensor.trace import active_trace

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SEQUENCES = frozenset((list, tuple))


class Jit:
    """A function that is traced and compiled once for each list of argument shapes and types, then replayed."""

    def __init__(
        self, function: Callable[..., Any], static: Collection[str], options: Options, watch: bool = True
    ) -> None:
        if not callable(function):
            raise ArgumentError(f"jit takes a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function = function
        name = getattr(function, "__name__", "")
        self._signature = Signature(function, name if name.isidentifier() else "function", static)
        self._options = options
        self._watches = watch
        self._compiled: Recent[Any, tuple[Compiled, Guards | None]] = Recent(256)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if active_trace():
            return self._function(*arguments, **keywords)
        return self.run(arguments, keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any], device: Device | None = None) -> Any:
        leaves, call = self._signature.split(arguments, keywords)
        chosen = common_device(leaves, device)
        compiled, guards = self._compiled.get((call, chosen)) or self._compile(leaves, call, chosen)
        if guards and not guards.hold():
            self._compiled.clear()
            compiled, _ = self._compile(leaves, call, chosen)
        if compiled.writes and (sharing := _sharing(compiled, leaves)):
            compiled, _ = self._compiled.get((call, chosen, sharing)) or self._compile(leaves, call, chosen, sharing)
        return compiled.run(leaves, chosen)

    def compile(self, /, *arguments: Any, target: Any = None, **keywords: Any) -> Program:
        """Takes arrays or ArraySpecs. With a named target it needs no device."""
        leaves, call = self._signature.split(arguments, keywords)
        call = call.with_dense_arrays()
        target = as_target(common_device(leaves) if target is None else target)
        compiled = capture(self._function, self._signature, call).compile(target, self._chosen_options())
        return Program(compiled, self._signature, call)

    def lower(self, /, *arguments: Any, **keywords: Any) -> Function:
        """The function's tensor IR, before any pass."""
        return capture(self._function, self._signature, self._signature.split(arguments, keywords)[1]).function

    def _compile(
        self, leaves: Sequence[Any], call: Call, device: Device, *sharing: Any
    ) -> tuple[Compiled, Guards | None]:
        captured = capture(self._function, self._signature, call, leaves if sharing else ())
        compiled = captured.compile(device.target, self._chosen_options())
        return self._compiled.keep(
            (call, device, *sharing), (compiled, _watch(self._function) if self._watches else None)
        )

    def _chosen_options(self) -> Options:
        return self._options.with_environment()

    def __repr__(self) -> str:
        return f"<spvkit jitted function {self._signature.name}>"


def _sharing(compiled: Compiled, leaves: Sequence[Any]) -> tuple[Any, ...] | None:
    """How the inputs share memory, if one that is written shares any."""
    arrays = [leaves[source.leaf] if isinstance(source, Argument) else source for source in compiled.routing.inputs]
    owners = [id(array.storage if isinstance(array, View) else array) for array in arrays]
    if not any(
        input.written and owners.count(owner) > 1 for input, owner in zip(compiled.plan.inputs, owners, strict=True)
    ):
        return None
    places = [(array.layout, array.storage.nbytes) if isinstance(array, View) else None for array in arrays]
    return tuple(zip(map(owners.index, owners), places, strict=True))


def _watch(function: Any) -> Guards:
    """Watches the globals and closure variables that the function names, so that rebinding one has it traced again."""
    guards = Guards()
    function = getattr(function, "__func__", function)
    if inspect.isfunction(function):
        codes, namespace = [function.__code__], function.__globals__
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            for name in (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"):
                if name in namespace and not inspect.ismodule(namespace[name]):
                    guards.read(name, partial(namespace.__getitem__, name))
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                guards.read(id(cell), partial(getattr, cell, "cell_contents"))
    return guards


@overload
def jit(
    function: Callable[..., Any], /, *, static_argnames: Any = ..., fast_math: bool = ..., schedule: str | None = ...
) -> Jit: ...
@overload
def jit(
    *, static_argnames: Any = ..., fast_math: bool = ..., schedule: str | None = ...
) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(
    function: Any = None, /, *, static_argnames: Any = (), fast_math: bool = False, schedule: str | None = None
) -> Any:
    """Traces a function of arrays, fuses its ops into few kernels, and replays them.

    Python numbers are run-time arguments unless `static_argnames` names them. `fast_math` takes the driver's own
    functions, with no accuracy promise. `schedule` is "software", "gpu" or "plain"; the default suits the device.
    """
    static = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    make = partial(Jit, static=static, options=Options(fast_math=fast_math, schedule=schedule))
    return make if function is None else make(function)


def fused(*operands: str) -> Callable[[_Function], _Function]:
    """Makes an array function of a body that runs in a trace. The parameters that are not operands are static.

    Outside a trace the function is jitted by itself, with kernels that serve many shapes.
    """

    def decorate(body: _Function) -> _Function:
        names = list(inspect.signature(body).parameters)
        assert names[: len(operands)] == list(operands), "operands come first"
        eager: list[Jit] = []

        @wraps(body)
        def function(*arguments: Any, **keywords: Any) -> Any:
            if not _SEQUENCES.isdisjoint(map(type, arguments)):
                arguments = (*map(_as_operand, arguments[: len(operands)]), *arguments[len(operands) :])
            if active_trace():
                return body(*arguments, **keywords)
            if not eager:
                eager.append(Jit(body, names[len(operands) :], Options(dynamic_sizes=True), watch=False))
            return eager[0].run(arguments, keywords)

        return cast(_Function, function)

    return decorate


def _as_operand(value: Any) -> Any:
    return sk.asarray(value) if type(value) in _SEQUENCES else value
