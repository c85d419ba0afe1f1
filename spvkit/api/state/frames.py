"""Follows the user's Python code while it is traced, to learn which state it uses.

Python runs the code as always, and `sys.settrace` reports each instruction before it runs. Beside each frame stands a
shadow of the top of its stack, which has the values that are known. An instruction that is not known here lets its
operands escape, so a new version of Python costs precision and not correctness.
"""

from __future__ import annotations

import contextlib
import dis
import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib.util import resolve_name
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array.array import Array, NumPyArgument
from spvkit.api.array.formulas import FUNCTIONS
from spvkit.api.array.traced_numbers import TracedNumber, compute, is_scalar, is_traced, value_of
from spvkit.api.calls import objects
from spvkit.api.calls.objects import ABSENT, UNKNOWN, Unknown, is_a
from spvkit.api.state import impurity
from spvkit.api.state.accesses import Accesses, Awaited
from spvkit.api.state.calls import MUTED, Calls, is_output
from spvkit.api.state.history import NeedsRealNumbers
from spvkit.api.state.loops import PlainLoops
from spvkit.api.state.tracer import Listener, Tracer, active_tracer
from spvkit.base.collector import collector_paused
from spvkit.ir.lengths import Length
from spvkit.tensor.trace import active_trace

_NULL: Any = object()
"""What Python puts beside a function that is about to be called."""
_NULL_IS_LAST = sys.version_info >= (3, 13)
_LEAVE_STACK = ("NOP", "RESUME", "PRECALL", "JUMP_FORWARD", "JUMP_BACKWARD", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS")
_KEEP_STACK = ("POP_JUMP", "JUMP_FORWARD")
"""After any other jump, what the shadow had escapes."""
_CALL_OF_TYPE = {id(type), id(_NULL)}
_FOLLOWED_FIRST = 200
"""The instructions that pay for a search for a plain loop."""
_ONLY_POP = ("STORE_", "DELETE_", "LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_", "JUMP_IF")
_USING = ("CALL", "BINARY", "COMPARE", "UNARY", "LOAD_ATTR", "LOAD_METHOD", "GET_ITER", "STORE_SUBSCR", "TO_BOOL")
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


def _taking_traced_numbers(name: str) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        is_plain = keywords or not all(map(is_scalar, arguments))
        return FUNCTIONS[name](*arguments, **keywords) if is_plain else compute(name, *arguments)

    return function


_MATH = {id(function): _taking_traced_numbers(name) for name, function in FUNCTIONS.items() if name.startswith("math.")}
"""These would need a traced number's value, so for one instruction their names are bound to ones that do not."""


def _len(value: Any, /) -> Any:
    """The built-in one would fix a length that varies."""
    return value.shape[0] if getattr(type(value), "__len__", None) is Array.__len__ and value.shape else len(value)


_REPLACEMENTS = frozenset(map(id, (*_MATH.values(), _len)))


@contextlib.contextmanager
def _no_traced_type() -> Iterator[None]:
    """Around a call of `type`. Its result is out of sight, but counts as a reference to the class that it gave."""
    # So does each traced number, and a collection could free those of earlier traces.
    with collector_paused():
        references = sys.getrefcount(TracedNumber) + sys.getrefcount(Length)
        yield
        if sys.getrefcount(TracedNumber) + sys.getrefcount(Length) > references:
            raise NeedsRealNumbers


class _Instruction(NamedTuple):
    name: str
    number: int
    value: Any
    text: str
    effect: int
    """On the depth of the stack, if it does not jump."""
    offset: int
    following: str
    end: int
    """The offset of the next."""
    follow: Callable[[_Shadow, _Instruction], None]


@lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> dict[int, _Instruction]:
    """A prefix stands for its instruction, since some versions report only the one and some both."""
    found: dict[int, _Instruction] = {}
    following, end = "", -1
    for each in reversed(list(dis.get_instructions(code))):
        if each.opname != "EXTENDED_ARG":
            name, effect = each.opname.replace("_BORROW", ""), dis.stack_effect(each.opcode, each.arg, jump=False)
            fields = each.arg or 0, each.argval, each.argrepr, effect, each.offset, following, end
            instruction = _Instruction(name, *fields, getattr(_Shadow, name, _Shadow._other))
            following, end = name, each.offset
        found[each.offset] = instruction
    return found


class Follower:
    def __init__(self, accesses: Accesses) -> None:
        self.accesses = accesses
        self.calls = Calls(accesses)
        self.loops = PlainLoops(accesses)
        self.tracer = Tracer()
        self.shadows: dict[FrameType, _Shadow] = {}
        self.followed = 0
        """The number of instructions so far."""
        self.is_muted = False
        """Whether the frames that start are left alone."""
        self.is_complete = False
        """Whether it saw the function to its end. A debugger may take a frame over."""
        self.failure: Exception | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        self.tracer = active_tracer() or Tracer()
        try:
            with self.tracer.reporting_to(self._start):
                try:
                    yield
                finally:
                    self.is_complete = active_tracer() is self.tracer and not self.shadows
        finally:
            for shadow in self.shadows.values():
                shadow.finish_instruction()
        if self.failure:
            raise self.failure

    def mute(self) -> Callable[[], None]:
        """Gives what ends that."""
        self.is_muted = True
        return partial(setattr, self, "is_muted", False)

    def _start(self, frame: FrameType) -> Listener | None:
        if self.is_muted:
            return self._start_memoized(frame) if frame.f_code in self.calls.memoized else None
        package = objects.package_of(frame.f_globals.get("__name__"))
        if package == "random" and impurity.takes_entropy(frame):
            self.accesses.refuse(impurity.RANDOM)
        caller = self.shadows.get(frame.f_back) if frame.f_back else None
        if package in objects.IGNORED or frame.f_code.co_filename.startswith("<frozen importlib"):
            return partial(self._at_return, self.mute())
        if package == "weakref" and frame.f_code.co_name == "remove":
            return None  # It runs wherever an object dies, such as a type of the IR, and is no part of the call.
        if package in objects.UNFOLLOWED or not (caller or package in self.accesses.outside.packages):
            return None
        shadow = self.shadows[frame] = _Shadow(self, frame, caller)
        shadow.report(frame, "call", None)
        return shadow.report

    def _start_memoized(self, frame: FrameType) -> Listener | None:
        """It runs at once, so that its cache never holds a traced array. A program may have no device for that."""
        outside, trace = self.accesses.outside, active_trace()
        given = (x for each in frame.f_locals.values() for x in (each.values() if type(each) is dict else (each,)))
        is_untraced = all(objects.is_constant(value_of(value)) or id(value) in outside.reached for value in given)
        return (
            partial(self._at_return, trace.suspend())
            if trace and trace.conditions is not None and is_untraced
            else None
        )

    def _at_return(self, finish: Callable[[], None], frame: FrameType, event: str, _: Any) -> None:
        frame.f_trace_opcodes = False
        if event == "return":
            finish()
            self.tracer.leave(frame)
            # It may have been `breakpoint`.
            self.tracer.resume()


class _Shadow:
    """Each method that is named after an instruction does to the stack what that does. Below it, all is unknown."""

    def __init__(self, follower: Follower, frame: FrameType, caller: _Shadow | None) -> None:
        self._follower, self._accesses, self._frame, self._caller = follower, follower.accesses, frame, caller
        self._instructions = _instructions(frame.f_code)
        self._stack: list[Any] = []
        self._last: _Instruction | None = None
        self._handed: list[Any] = []
        self._after: list[Callable[[], Any]] = []
        """What to do once the last instruction has run."""
        self._replaced = self._accesses.outside.replaced
        self._keywords: tuple[str, ...] = ()
        self._module: Callable[[], Any] = lambda: UNKNOWN
        self._iterables: dict[int, Any] = {}
        """What each `for` loop goes through, by its offset."""
        self._plain_loop, self._next_search = range(0), follower.followed + _FOLLOWED_FIRST

    def report(self, frame: FrameType, event: str, _: Any) -> None:
        if frame.f_lasti in self._plain_loop and event == "opcode":
            return
        try:
            self._follow(event)
        except Exception as problem:
            # Python stops reporting now, and the user's code may catch this.
            self._follower.failure = problem
            raise

    def _follow(self, event: str) -> None:
        frame, last, stack, hosts = self._frame, self._last, self._stack, self._accesses.hosts
        instruction = self._instructions.get(frame.f_lasti) if event == "opcode" else None
        if instruction and instruction is last and instruction.offset == frame.f_lasti:
            return
        replaced = len(self._replaced)
        if self._after:
            self.finish_instruction()
        if not (instruction and last and (last.end == instruction.offset or last.name.startswith(_KEEP_STACK))):
            self._accesses.escape(Unknown(*stack) if stack else None)
            stack.clear()
        if self._handed or hosts.handed:
            hosts.settle(self._handed, is_used=bool(last and last.name.startswith(_USING)))
            hosts.settle(hosts.handed, is_used=False)
            self._handed, hosts.handed = [], []
        if instruction and not (last and instruction.offset <= last.offset and self._enters_plain_loop()):
            self._last = instruction
            self._follower.followed += 1
            instruction.follow(self, instruction)
            if hosts.handed:
                self._handed, hosts.handed = hosts.handed, []
        elif event == "call":
            code = frame.f_code
            self._accesses.enter(code, frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None)
        elif event == "return":
            self._follower.shadows.pop(frame, None)
            self._follower.tracer.leave(frame)
        if len(self._replaced) > replaced:
            # Before 3.13, Python copies these back into the cells, which would undo a stand-in.
            frame.f_locals  # noqa: B018

    def _enters_plain_loop(self) -> bool:
        follower = self._follower
        if follower.followed > self._next_search and all(value is UNKNOWN for value in self._stack):
            self._plain_loop = follower.loops.around(self._frame, self._iterables)
            self._next_search = follower.followed + _FOLLOWED_FIRST + follower.loops.cost
        if self._plain_loop:
            self._last = None
            self._after += follower.mute(), partial(setattr, self, "_plain_loop", range(0))
        return bool(self._plain_loop)

    def finish_instruction(self) -> None:
        while self._after:
            self._after.pop()()

    def _other(self, instruction: _Instruction) -> None:
        name, effect = instruction.name, instruction.effect
        if name.startswith("POP_JUMP"):
            tested = self._pop()
            if "NONE" not in name:
                self._follower.calls.truth(tested)
        elif name.startswith("LOAD_") and effect == 1 and name != "LOAD_SPECIAL":
            self._stack.append(UNKNOWN)
        elif name.startswith(_ONLY_POP):
            self._escape(-effect)
        elif not name.startswith(_LEAVE_STACK):
            taken = 0 if name.startswith("BUILD_") and effect == 1 else max(1, 1 - effect)
            self._escape(taken)
            self._stack += [UNKNOWN] * (taken + effect)

    def _pop(self) -> Any:
        return self._stack.pop() if self._stack else UNKNOWN

    def _take(self, count: int) -> list[Any]:
        split = max(len(self._stack) - count, 0)
        taken, self._stack[split:] = self._stack[split:], ()
        return taken if len(taken) == count else [UNKNOWN] * (count - len(taken)) + taken

    def _escape(self, count: int) -> None:
        for value in self._take(count):
            self._accesses.escape(value)

    def _push(self, value: Any, is_called: bool = False) -> None:
        if value is MUTED:
            self._after.append(self._follower.mute())
        elif type(value) is Awaited:
            self._after.append(self._stop_waiting)
        value = UNKNOWN if value is ABSENT or value is MUTED else value
        self._stack += (value,) if not is_called else (value, _NULL) if _NULL_IS_LAST else (_NULL, value)

    def _stop_waiting(self) -> None:
        self._stack[-2:] = [UNKNOWN if type(value) is Awaited else value for value in self._stack[-2:]]

    def _rebind(self, namespace: dict[str, Any], name: str) -> None:
        """Of a function from `math`."""
        if self._accesses.outside.may_have_numbers and id(function := namespace.get(name)) in _MATH:
            namespace[name] = _MATH[id(function)]
            self._after.append(partial(namespace.__setitem__, name, function))

    def _hide_class(self, value: Any) -> None:
        """For an instruction that tests it."""
        if type(value) is NumPyArgument:
            self._after.append(value.hide_class())

    def _makes_text(self) -> None:
        """Text that goes straight to `print` or to a log does not make the trace depend on the numbers in it."""
        if calls := [at for at, value in enumerate(self._stack) if value is _NULL]:
            at = calls[-1] + (-1 if _NULL_IS_LAST else 1)
            if 0 <= at < len(self._stack) and is_output(self._stack[at]):
                self._prints()

    def _prints(self) -> None:
        if (trace := active_trace()) and not trace.is_printing:
            trace.is_printing = True
            self._after.append(partial(setattr, trace, "is_printing", False))

    def _refuse_if(self, has_drawn: Callable[[], bool]) -> None:
        self._accesses.refuse(impurity.RANDOM if has_drawn() else None)

    def _set_variable(self, name: str, value: Any) -> None:
        self._frame.f_locals[name] = value

    def _variable(self, name: str) -> Any:
        if is_a(value := self._frame.f_locals.get(name, UNKNOWN), np.generic):
            self._accesses.hosts.loaded(value)
        return value

    def LOAD_CONST(self, instruction: _Instruction) -> None:
        self._stack.append(instruction.value)

    LOAD_SMALL_INT = LOAD_CONST

    def PUSH_NULL(self, _: _Instruction) -> None:
        self._stack.append(_NULL)

    def POP_TOP(self, _: _Instruction) -> None:
        self._pop()

    STORE_FAST = STORE_DEREF = POP_TOP

    def STORE_FAST_STORE_FAST(self, _: _Instruction) -> None:
        self._take(2)

    def STORE_FAST_LOAD_FAST(self, instruction: _Instruction) -> None:
        self._pop()
        self._after.append(lambda: self._push(self._variable(instruction.value[1])))

    def COPY(self, instruction: _Instruction) -> None:
        taken = self._take(instruction.number)
        self._stack += *taken, taken[0]

    def SWAP(self, instruction: _Instruction) -> None:
        first, *between, last = self._take(instruction.number)
        self._stack += last, *between, first

    def LOAD_FAST(self, instruction: _Instruction) -> None:
        value, below = self._variable(name := instruction.value), self._stack[-2:]
        is_stand_in = is_traced(value) or type(value) is NumPyArgument
        if is_stand_in and instruction.following in ("PRECALL", "CALL") and {*map(id, below)} == _CALL_OF_TYPE:
            self._after.append(partial(self._set_variable, name, value))
            self._set_variable(name, value := value.value if is_traced(value) else np.empty(0))
        self._stack.append(value)

    LOAD_FAST_CHECK = LOAD_DEREF = LOAD_CLASSDEREF = LOAD_FAST

    def LOAD_FAST_LOAD_FAST(self, instruction: _Instruction) -> None:
        self._stack += map(self._variable, instruction.value)

    def LOAD_GLOBAL(self, instruction: _Instruction) -> None:
        frame, name, is_called = self._frame, instruction.value, instruction.effect == 2
        if id(frame.f_globals.get(name)) in _REPLACEMENTS:
            # Another follower has just bound it.
            self._push(len if frame.f_globals[name] is _len else UNKNOWN, is_called)
            return
        value = self._accesses.global_name(frame.f_globals, name)
        value = frame.f_builtins.get(name, ABSENT) if value is ABSENT else value
        if is_called:
            self._rebind(frame.f_globals, name)
        lengths = self._accesses.outside.trace.lengths
        if value is len and is_called and name not in frame.f_globals and lengths and lengths.atoms:
            frame.f_globals[name] = _len
            self._after.append(partial(frame.f_globals.pop, name, None))
        self._push(value, is_called)

    def LOAD_NAME(self, instruction: _Instruction) -> None:
        variables = self._frame.f_locals
        if instruction.value in variables and variables is not self._frame.f_globals:
            self._push(variables[instruction.value])
        else:
            self.LOAD_GLOBAL(instruction)

    def STORE_GLOBAL(self, instruction: _Instruction) -> None:
        outside = self._accesses.outside
        outside.will_write(outside.root(self._frame.f_globals).value, instruction.value)
        self._take(-instruction.effect)

    def DELETE_GLOBAL(self, instruction: _Instruction) -> None:
        self._accesses.global_name(self._frame.f_globals, instruction.value)
        self.STORE_GLOBAL(instruction)

    def IMPORT_NAME(self, instruction: _Instruction) -> None:
        level, _ = self._take(2)
        name, package = "." * level + instruction.value, self._frame.f_globals.get("__package__")
        self._module = lambda: sys.modules.get(resolve_name(name, package), UNKNOWN)
        self._push(UNKNOWN)

    def IMPORT_FROM(self, instruction: _Instruction) -> None:
        self._push(self._accesses.attribute(self._module(), instruction.value))

    def LOAD_ATTR(self, instruction: _Instruction) -> None:
        owner = self._pop()
        value = self._accesses.attribute(owner, instruction.value)
        if owner is math:
            self._rebind(vars(math), instruction.value)
        self._push(value, is_called=instruction.effect == 1)

    LOAD_METHOD = LOAD_ATTR

    def LOAD_SUPER_ATTR(self, instruction: _Instruction) -> None:
        owner = self._follower.calls.parent(*self._take(3)[1:])
        self._push(self._accesses.attribute(owner, instruction.value), is_called=instruction.effect == -1)

    def STORE_ATTR(self, instruction: _Instruction) -> None:
        self._accesses.set_attribute(self._pop(), instruction.value)
        self._escape(1)

    def DELETE_ATTR(self, instruction: _Instruction) -> None:
        self._follower.calls.call(delattr, [self._pop(), instruction.value], ())

    def BUILD_TUPLE(self, instruction: _Instruction) -> None:
        self._push(tuple(self._take(instruction.number)))

    def BUILD_LIST(self, instruction: _Instruction) -> None:
        self._push(Unknown(*self._take(instruction.number)))

    def BUILD_SLICE(self, instruction: _Instruction) -> None:
        self._push(slice(*map(value_of, self._take(instruction.number))))

    def BINARY_SLICE(self, _: _Instruction) -> None:
        container, start, stop = self._take(3)
        self._push(self._accesses.item(container, slice(value_of(start), value_of(stop))))

    def BINARY_SUBSCR(self, _: _Instruction) -> None:
        container, key = self._take(2)
        self._push(self._accesses.item(container, value_of(key)))

    def STORE_SUBSCR(self, _: _Instruction) -> None:
        container, key = self._take(2)
        self._follower.calls.set_item(container, value_of(key))
        self._escape(1)

    def BINARY_OP(self, instruction: _Instruction) -> None:
        if instruction.text == "[]":
            return self.BINARY_SUBSCR(instruction)
        a, b = map(value_of, self._take(2))
        result: Any = UNKNOWN
        if type(a) is str:
            self._makes_text()
        if instruction.text == "+=" and type(a) is list:
            self._accesses.outside.will_append(a)
            self._accesses.escape(b)
        elif type(a) is type(b) is int and instruction.text in _ARITHMETIC and b:
            result = _ARITHMETIC[instruction.text](a, b)
        else:
            self._accesses.escape(a)
            self._accesses.escape(b)
        return self._push(result)

    def CONTAINS_OP(self, _: _Instruction) -> None:
        key, container = self._take(2)
        self._follower.calls.contains(container, value_of(key))
        self._push(UNKNOWN)

    def IS_OP(self, _: _Instruction) -> None:
        self._follower.calls.identical(*self._take(2))
        self._push(UNKNOWN)

    def COMPARE_OP(self, instruction: _Instruction) -> None:
        for value in self._take(1 - instruction.effect):
            self._follower.calls.show(value)
        self._push(UNKNOWN)

    def FORMAT_VALUE(self, instruction: _Instruction) -> None:
        is_bare = instruction.name != "CONVERT_VALUE" and not (instruction.effect or instruction.number)
        if is_bare and self._stack and type(self._stack[-1]) in (int, str):
            self._push(str(self._pop()))
        else:
            self.COMPARE_OP(instruction)
            self._makes_text()

    FORMAT_SIMPLE = FORMAT_WITH_SPEC = CONVERT_VALUE = FORMAT_VALUE

    def BUILD_STRING(self, instruction: _Instruction) -> None:
        """Names and keys are often made so, and an unknown one would have all the others guarded."""
        parts = self._take(instruction.number)
        self._push("".join(parts) if all(type(part) is str for part in parts) else UNKNOWN)

    def TO_BOOL(self, _: _Instruction) -> None:
        self._follower.calls.truth(self._pop())
        self._push(UNKNOWN)

    UNARY_NOT = TO_BOOL

    def GET_ITER(self, instruction: _Instruction) -> None:
        self._follower.calls.iterate(iterable := self._pop())
        self._push(UNKNOWN)
        if instruction.following == "LOAD_FAST_AND_CLEAR":
            # From 3.12 a comprehension is inlined, and saves its variables first.
            later = (
                x.offset for x in self._instructions.values() if x.name == "FOR_ITER" and x.offset > instruction.offset
            )
            self._iterables[min(later)] = iterable
        elif getattr(self._instructions.get(instruction.offset - 2), "name", "") != "SWAP":
            self._iterables[instruction.end] = iterable

    def FOR_ITER(self, instruction: _Instruction) -> None:
        self._follower.calls.iterate(iterator := self._pop())
        self._stack += UNKNOWN, UNKNOWN
        if iterator is not UNKNOWN:
            self._iterables[instruction.offset] = iterator

    def UNPACK_SEQUENCE(self, instruction: _Instruction) -> None:
        whole, count = self._pop(), instruction.effect + 1
        if instruction.name == "UNPACK_SEQUENCE" and is_a(whole, tuple) and len(whole) == count:
            self._stack += reversed(whole)
            return
        self._follower.calls.iterate(whole)
        self._stack += [UNKNOWN if whole is UNKNOWN else Unknown(whole)] * count

    UNPACK_EX = UNPACK_SEQUENCE

    def MATCH_CLASS(self, _: _Instruction) -> None:
        self._accesses.all_attributes(subject := self._take(3)[0])
        self._hide_class(subject)
        self._push(UNKNOWN)

    def KW_NAMES(self, instruction: _Instruction) -> None:
        self._keywords = self._frame.f_code.co_consts[instruction.number]

    def CALL(self, instruction: _Instruction) -> None:
        keywords, self._keywords = self._pop() if instruction.name == "CALL_KW" else self._keywords, ()
        function, *arguments = (value for value in self._take(instruction.number + 2) if value is not _NULL)
        if function is super and not arguments and (code := self._frame.f_code).co_argcount:
            arguments = [self._frame.f_locals.get(name, UNKNOWN) for name in ("__class__", code.co_varnames[0])]
        if function is type and len(arguments) == 1:
            (check := contextlib.ExitStack()).enter_context(_no_traced_type())
            self._after.append(check.close)
        if function is globals:
            self._push(self._accesses.outside.root(self._frame.f_globals).value)
        else:
            self._called(function, self._follower.calls.call(function, arguments, keywords))
        if function is isinstance and arguments:
            self._hide_class(arguments[0])

    CALL_KW = CALL

    def CALL_FUNCTION_EX(self, instruction: _Instruction) -> None:
        function, *packed = (value for value in self._take(1 - instruction.effect) if value is not _NULL)
        self._called(function, self._follower.calls.call_with_packed(function, packed))

    def _called(self, function: Any, result: Any) -> None:
        if is_output(function):
            self._prints()
        elif function is str or (type(function) is BuiltinFunctionType and function.__name__ in ("format", "repr")):
            self._makes_text()
        elif "torch" in self._accesses.outside.packages and type(result) is not Awaited:
            self._after.append(partial(self._refuse_if, impurity.torch_draws()))
        self._push(result)

    def RETURN_VALUE(self, _: _Instruction) -> None:
        """The value stays in sight if the caller's instruction was a plain call of this function."""
        value, waiting = self._pop(), self._caller._stack if self._caller else []
        for position, awaited in enumerate(waiting[-2:], max(len(waiting) - 2, 0)):
            if type(awaited) is Awaited and awaited.function.__code__ is self._frame.f_code:
                waiting[position] = value
                return
        self._accesses.escape(value)
