"""What stands for a Python number or a NumPy scalar in a trace, when each call may bring another."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeGuard

import numpy as np

from spvkit.api.array.arguments import array_dtype, is_number
from spvkit.api.array.array import Array
from spvkit.api.array.formulas import FUNCTIONS, Computation, Formulas, function_named
from spvkit.base.dtypes import DEFAULTS, DType, scalar_dtype
from spvkit.base.errors import CompileError
from spvkit.base.location import is_asked_by_spvkit
from spvkit.ir.lengths import Length
from spvkit.tensor.trace import UNKNOWN_VALUE, Trace, active_trace

_ARRAY_FUNCTIONS = {"truediv": "divide", "floordiv": "floor_divide", "mod": "remainder"}


def _operator(name: str, method: str | None = None, reflected: bool = False) -> Callable[..., Any]:
    def function(self: TracedNumber, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if all(map(is_scalar, others)):
            trace = active_trace()
            if name in _ARRAY_FUNCTIONS and trace and len(trace.regions) > 1 and all(map(is_weak, operands)):
                # The host computes it even if the branch is not taken, so a zero must not raise.
                return on_device_rules(_ARRAY_FUNCTIONS[name], operands, inexact=name == "truediv")
            return compute(f"operator.{name}", *operands)
        if isinstance(others[0], np.ndarray):
            return getattr(np, method or "")(*operands)
        if isinstance(others[0], Array | None):
            return NotImplemented
        return function_named(f"operator.{name}")(*map(known, operands))

    return function


def _operators(name: str, ufunc: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name, ufunc), _operator(name, ufunc, reflected=True)


class TracedNumber:
    """It records the arithmetic that is done on it, for the host to repeat, and has the value of the traced call.

    To the user's code it has the class and the attributes of that value. To spvkit's it is an Array of rank 0, so
    that array functions need no case for it.
    """

    __slots__ = ("function", "is_argument", "name", "operands", "position", "trace", "value")

    def __init__(
        self, trace: Trace, value: Any, name: str, function: str | int, operands: tuple[Any, ...], is_argument: bool
    ) -> None:
        self.trace = trace
        self.value = value
        self.name = name
        self.function = function
        """The name of what gives it from its operands; or, if it is given, its position among the call's leaves."""
        self.operands = operands
        self.is_argument = is_argument
        """Whether it depends on one. Other numbers come from state, and are compiled in where Python needs them."""
        self.position = len(trace.numbers)
        trace.numbers.append(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Array if is_asked_by_spvkit() and self.trace is active_trace() else type(self.value)

    def __getattr__(self, name: str) -> Any:
        if not (is_asked_by_spvkit() and self.trace is active_trace()):
            if name.startswith("__") or not hasattr(self.value, name) or name in ("dtype", "shape", "ndim", "size"):
                return getattr(type(self.value)() if name[0] != "_" else object(), name)
            if name in ("real", "imag"):
                return compute(f"attribute.{name}", self)
            if not (self.is_argument and isinstance(self.value, np.generic) and hasattr(Array, name)):
                return getattr(known(self), name)
        from spvkit.api.array.tracing import traced

        return getattr(traced(self), name)

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("__getitem__")(key) if is_asked_by_spvkit() else known(self)[key]

    __iter__ = None

    def __bool__(self) -> bool:
        return bool(pinned(converted(self, bool)))

    def __index__(self) -> int:
        return known(self).__index__()  # type: ignore[no-any-return]

    def __int__(self) -> int:
        return int(known(compute("builtins.int", self)))

    def __float__(self) -> float:
        return float(known(self))

    def __complex__(self) -> complex:
        return complex(known(self))

    def __hash__(self) -> int:
        return hash(known(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(known(self), dtype)

    def __format__(self, spec: str) -> str:
        return format(pinned(self), spec)

    def __repr__(self) -> str:
        return repr(pinned(self))

    def __str__(self) -> str:
        return str(pinned(self))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.value), (known(self),)

    def __copy__(self, memo: Any = None) -> TracedNumber:
        return self

    __deepcopy__ = __copy__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        name = f"numpy.{ufunc.__name__}"
        if method == "__call__" and not keywords and FUNCTIONS.get(name) is ufunc and all(map(is_scalar, inputs)):
            return compute(name, *inputs)
        if _needs_device(inputs):
            return Array.__array_ufunc__(self, ufunc, method, *inputs, **keywords)  # type: ignore[arg-type]
        return getattr(ufunc, method)(*map(known, inputs), **keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if _needs_device((*arguments, *keywords.values())):
            return Array.__array_function__(self, function, (), arguments, keywords)  # type: ignore[arg-type]
        return function._implementation(*map(known, arguments), **{key: known(x) for key, x in keywords.items()})

    def __abs__(self) -> Any:
        return compute("builtins.abs", self)

    def __round__(self, *digits: Any) -> Any:
        return compute("builtins.round", self, *digits)

    def __floor__(self) -> Any:
        return compute("math.floor", self)

    def __ceil__(self) -> Any:
        return compute("math.ceil", self)

    def __trunc__(self) -> Any:
        return compute("math.trunc", self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __neg__, __pos__, __invert__ = map(_operator, ("neg", "pos", "invert"))
    __add__, __radd__ = _operators("add", "add")
    __sub__, __rsub__ = _operators("sub", "subtract")
    __mul__, __rmul__ = _operators("mul", "multiply")
    __truediv__, __rtruediv__ = _operators("truediv", "divide")
    __floordiv__, __rfloordiv__ = _operators("floordiv", "floor_divide")
    __mod__, __rmod__ = _operators("mod", "remainder")
    __pow__, __rpow__ = _operators("pow", "power")
    __and__, __rand__ = _operators("and_", "bitwise_and")
    __or__, __ror__ = _operators("or_", "bitwise_or")
    __xor__, __rxor__ = _operators("xor", "bitwise_xor")
    __lshift__, __rlshift__ = _operators("lshift", "left_shift")
    __rshift__, __rrshift__ = _operators("rshift", "right_shift")
    __lt__, __le__ = _operator("lt", "less"), _operator("le", "less_equal")
    __gt__, __ge__ = _operator("gt", "greater"), _operator("ge", "greater_equal")
    __eq__, __ne__ = _operator("eq", "equal"), _operator("ne", "not_equal")


def _needs_device(operands: Iterable[Any]) -> bool:
    return any(x.is_argument if is_traced(x) else isinstance(x, Array) for x in operands)


def is_traced(value: Any) -> TypeGuard[TracedNumber]:
    """Another thread may find one in the state that they share. There it is only its value."""
    return type(value) is TracedNumber and value.trace is active_trace()


def is_scalar(value: Any) -> bool:
    return is_number(value_of(value))


def value_of(number: Any) -> Any:
    """For its type alone, since the next call may bring another value."""
    return number.value if type(number) is TracedNumber or type(number) is Length else number


def is_weak(number: Any) -> bool:
    """Whether it takes the type of the array that it meets. NumPy's float64 does, since `np.sqrt(2)` is one."""
    value = value_of(number)
    return not isinstance(value, np.generic) or not (isinstance(value, np.integer) or scalar_dtype(value))


def dtype_of(number: Any) -> DType:
    """A weak number has its default type."""
    value = value_of(number)
    if not is_weak(value):
        return array_dtype(value, "a NumPy scalar")
    return next(dtype for kind, dtype in DEFAULTS.items() if isinstance(value, kind))


def compute(name: str, *operands: Any) -> Any:
    """One of the FUNCTIONS, whose result is traced if an operand is."""
    operands = tuple(x.as_number() if type(x) is Length else x for x in operands)
    function, values = function_named(name), list(map(value_of, operands))
    if not (traced := list(filter(is_traced, operands))):
        return function(*values)
    trace, is_argument = traced[0].trace, any(number.is_argument for number in traced)
    try:
        value = function(*values)
    except (ArithmeticError, ValueError):
        if trace.conditions is not None:
            raise
        # The numbers that `compile` is given only show their types.
        value = function(*(type(number)(1) for number in values))
    operands = tuple(x if is_traced(x) else value_of(x) for x in operands)
    number = TracedNumber(trace, value, traced[0].name, name, operands, is_argument)
    if name == "operator.pow" and trace.conditions is not None and _may_change_type(*operands):
        pinned(compute("type", number))
    return pinned(number) if type(value) is bool and trace.conditions is not None else number


def _may_change_type(base: Any, exponent: Any) -> bool:
    """A negative power of an int is a float, and a fractional power of a negative number is complex."""
    if type(value_of(exponent)) is float:
        return is_traced(base) or (type(base) is not complex and base < 0)
    return is_traced(exponent) and type(value_of(base)) is int


def on_device_rules(name: str, operands: Iterable[Any], inexact: bool = False) -> Any:
    """A scalar op on weak numbers, in their common Python type."""
    operands = list(operands)
    kinds = {dtype_of(number).python_type for number in operands} | ({float} if inexact else set())
    kind = next(kind for kind in (complex, float, int, bool) if kind in kinds)
    return compute(f"spvkit.{name}", *(converted(number, kind) for number in operands))


def converted(number: Any, kind: type) -> Any:
    return number if type(value_of(number)) is kind else compute(f"builtins.{kind.__name__}", number)


def pinned(number: Any) -> Any:
    """The value. The trace then holds only for calls that bring the same."""
    if type(number) is Length:
        return number.scope.shown(number)
    if is_traced(number) and not number.trace.is_printing:
        if (conditions := number.trace.conditions) is None:
            raise CompileError(UNKNOWN_VALUE)
        conditions.append(TracedNumber(number.trace, None, number.name, "expect", (number, number.value), False))
    return value_of(number)


def known(number: Any) -> Any:
    """`pinned`, for a use that would need a trace for every value. An argument must be named static for that."""
    if is_traced(number) and number.is_argument and not number.trace.is_printing:
        raise CompileError(UNKNOWN_VALUE)
    return pinned(number)


def formulas_for(trace: Trace, wanted: Iterable[int], leaves: int) -> tuple[Formulas | None, dict[int, int]]:
    """What computes these numbers of the trace and its conditions, and where each then is among a call's values."""
    needed = {*wanted, *(number.position for number in trace.conditions or ())}
    for number in reversed(trace.numbers):
        if number.position in needed:
            needed.update(x.position for x in number.operands if type(x) is TracedNumber)
    numbers = [trace.numbers[position] for position in sorted(needed)]
    places = {number.position: number.function for number in numbers if isinstance(number.function, int)}
    computed = [number for number in numbers if number.position not in places]
    literals = [x for number in computed for x in number.operands if type(x) is not TracedNumber]
    places |= {number.position: at for at, number in enumerate(computed, leaves + len(literals))}
    unused = iter(range(leaves, leaves + len(literals)))
    steps = [
        Computation(
            number.function,
            tuple(places[x.position] if type(x) is TracedNumber else next(unused) for x in number.operands),
            type(number.value).__name__,
        )
        for number in computed
    ]
    return Formulas(leaves, literals, steps) if steps else None, places
