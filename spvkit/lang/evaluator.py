"""The partial evaluator: what is known at compile time runs in Python, and what depends on device values builds IR.

The IR has no jumps. break, continue and return set the flags of `state`, and later code runs under them.
"""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import Parameter, Signature
from types import FunctionType
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, Error
from spvkit.base.location import UNKNOWN, Location
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.opdef import OpDef
from spvkit.lang import python_builtins, syntax, texts
from spvkit.lang.annotations import conform
from spvkit.lang.branches import branch
from spvkit.lang.composites import Composite, Origin, broadcast, matmul, refuse_glsl_product, with_origin
from spvkit.lang.copies import changes_argument, is_statement, later_reads, require_kept, written_field
from spvkit.lang.element_types import Record, Shaped
from spvkit.lang.loops import Loop
from spvkit.lang.objects import Context, Intrinsic, KernelObject, is_compile_time
from spvkit.lang.places import Place, attribute_place, item_place, resizable, temporary
from spvkit.lang.scalars import apply, cast, from_python, negate, truth
from spvkit.lang.sequences import DeviceSequence, on_device, unrolled
from spvkit.lang.state import BROKEN, IRRELEVANT, RESULT, RETURNED, SKIPPING, KernelList, Slot, Unusable, Variables

MAX_CALL_DEPTH = 32
_OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], OpDef | None]] = {
    ast.Add: (operator.add, ops.ADD),
    ast.Sub: (operator.sub, ops.SUBTRACT),
    ast.Mult: (operator.mul, ops.MULTIPLY),
    ast.Div: (operator.truediv, ops.DIVIDE),
    ast.FloorDiv: (operator.floordiv, ops.FLOOR_DIVIDE),
    ast.Mod: (operator.mod, ops.REMAINDER),
    ast.Pow: (operator.pow, ops.POW),
    ast.LShift: (operator.lshift, ops.SHIFT_LEFT),
    ast.RShift: (operator.rshift, ops.SHIFT_RIGHT),
    ast.BitAnd: (operator.and_, ops.AND),
    ast.BitOr: (operator.or_, ops.OR),
    ast.BitXor: (operator.xor, ops.XOR),
    ast.MatMult: (operator.matmul, None),
    ast.USub: (operator.neg, ops.NEGATIVE),
    ast.Invert: (operator.invert, ops.INVERT),
    ast.Eq: (operator.eq, ops.EQUAL),
    ast.NotEq: (operator.ne, ops.NOT_EQUAL),
    ast.Lt: (operator.lt, ops.LESS),
    ast.LtE: (operator.le, ops.LESS_EQUAL),
    ast.Gt: (operator.gt, ops.GREATER),
    ast.GtE: (operator.ge, ops.GREATER_EQUAL),
}
_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}


class Scope:
    """Looks up a call's own variables, then those of enclosing functions, then the function's closure and module."""

    def __init__(self, context: Context, function: FunctionType, names: set[str], outer: Scope | None = None) -> None:
        """`names` are those that the code assigns, which are local from its first line, as in Python."""
        self.context = context
        self.function = function
        self.names = names
        self.outer = outer
        self.variables = Variables(context.journal.now)
        self.changes: dict[str, dict[str | None, None]] = {}
        """For each parameter whose argument can be changed, the fields to copy back; None stands for all."""

    def assign(self, name: str, value: Any) -> None:
        self.context.journal.write(self.variables, name, value)

    def look_up(self, name: str) -> Any:
        if name in self.names:
            value = self.variables[name]
            if isinstance(value, Unusable):
                raise self.context.error(f"{name} {value.reason}")
            return value
        if self.outer:
            return self.outer.look_up(name)
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return from_python(self.context.outside.attribute(cell, "cell_contents"))
        if name in function.__globals__:
            return from_python(self.context.outside.global_name(function.__globals__, name))
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise self.context.error(f"{name} is not defined")


def run_function(
    context: Context,
    tree: ast.FunctionDef | ast.Lambda,
    function: Any,
    outer: Scope | None,
    arguments: dict[str, Any],
    given: Mapping[str, Any] = {},
) -> Any:
    """Inlines one call, and gives what it returns. `given` has the arguments as the caller passed them."""
    if context.call_depth >= MAX_CALL_DEPTH:
        raise context.error(f"calls are nested more than {MAX_CALL_DEPTH} deep; recursion must end at compile time")
    body, assigned = syntax.function_body(tree)
    scope = Scope(context, function, assigned | set(arguments), outer)
    scope.variables.update(arguments, **{SKIPPING: False, BROKEN: False, RETURNED: False, RESULT: IRRELEVANT})
    homes = {name: context.homes[x] for name, x in given.items() if isinstance(x, Composite) and x in context.homes}
    scope.changes = {name: {} for name in homes}
    caller = context.builder.location
    if caller.caller and caller[:3] == caller.caller[:3]:
        caller = caller.caller  # A message shows a recursive call once.
    evaluator = Evaluator(context, scope, None if caller == UNKNOWN else caller, tree)
    context.call_depth += 1
    try:
        evaluator.block(body)
    finally:
        context.call_depth -= 1
    for name, fields in scope.changes.items():
        if fields:
            homes[name](scope.look_up(name), None if None in fields else list(filter(None, fields)))
    result = scope.variables[RESULT]
    if result is IRRELEVANT or result is None:
        return None
    name = getattr(tree, "name", "the lambda")
    if isinstance(result, Unusable):
        raise context.error(f"what {name} returns {result.reason}")
    if scope.variables[RETURNED] is not True:
        raise context.error(f"{name} does not return a value on every path")
    return result


def bind(context: Context, name: str, signature: Signature, arguments: Any, keywords: Any) -> dict[str, Any]:
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as mismatch:
        raise context.error(f"{name}(): {mismatch}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


class Evaluator:
    """Walks the code of one call. The method for a node is named after the node's class."""

    def __init__(self, context: Context, scope: Scope, caller: Location | None, tree: ast.AST) -> None:
        self.tree = tree
        self.context = context
        self.scope = scope
        self.file = scope.function.__code__.co_filename
        self.caller = caller
        self.loop_depth = 0

    def visit(self, node: ast.expr | ast.stmt, method: Callable[[Any], Any] | None = None) -> Any:
        builder = self.context.builder
        outer = builder.location
        builder.location = Location(self.file, node.lineno, node.col_offset + 1, self.caller)
        try:
            self.context.step()
            method = method or getattr(self, "on_" + type(node).__name__, None)
            if method is None:
                raise self.context.error(syntax.unsupported(node))
            return method(node)
        except (CompileError, RecursionError):
            raise
        except Exception as problem:
            message = problem.message if isinstance(problem, Error) else f"{type(problem).__name__}: {problem}"
            raise self.context.error(message) from problem
        finally:
            builder.location = outer

    def condition(self, node: ast.expr) -> bool | Value:
        """The truth of an expression. Here the operands of `and` and `or` may differ in type."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, node.values, self.condition)  # type: ignore[no-any-return]
        return truth(self.context, self.visit(node))

    def operate(self, symbol: ast.AST, *operands: Any) -> Any:
        in_python, definition = _OPERATORS[type(symbol)]
        is_sequence_op = isinstance(symbol, ast.Add | ast.Mult)
        on_sequences = is_sequence_op and all(isinstance(x, tuple | list | int) for x in operands)
        if on_sequences or is_compile_time(operands) or any(isinstance(x, DType | Shaped | Record) for x in operands):
            result = self.context.outside.call(in_python, *operands)
            return self.context.new_list(result) if type(result) is list else from_python(result)
        if definition is None:
            return matmul(self.context, *operands)
        if isinstance(symbol, ast.Mult):
            refuse_glsl_product(self.context, *operands)
        return broadcast(self.context, partial(apply, self.context, definition), *operands)

    def place(self, node: ast.expr) -> Place:
        """Evaluates a target's indices, once, without reading it."""
        if isinstance(node, ast.Name):
            return Place(partial(self.visit, node), partial(self._assign_name, node.id))
        if isinstance(node, ast.Subscript):
            return item_place(self.context, self.place(node.value), self.visit(node.slice))
        if isinstance(node, ast.Attribute):
            return attribute_place(self.context, self.place(node.value), node.attr)
        return temporary(self.context, self.visit(node))

    def changed_place(self, target: ast.expr) -> Place:
        """`place`, for a write that changes an object in Python."""
        self._note_change(target)
        return self.place(target)

    def _note_change(self, target: ast.expr, fields: Iterable[str] | None = None, may_be_lost: bool = False) -> None:
        """`fields` are all that changes of the target. `may_be_lost` lets it be a copy that is plain to see."""
        root = target
        while isinstance(root, ast.Subscript | ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name):
            return
        value = self.scope.variables[root.id]
        if root.id not in self.scope.names:
            if isinstance(self.visit(root), Composite):
                raise self.context.error(f"{root.id} is a copy in this function; pass it in, or give it a new name")
        elif root.id in self.scope.changes and changes_argument(self.tree, root):
            changed = fields if fields and root is target else [written_field(self.tree, root, value)]
            self.scope.changes[root.id].update(dict.fromkeys(changed))
        elif not (may_be_lost and isinstance(value, Composite) and value.origin == "copy"):
            require_kept(self.context, self.tree, root, value)

    def assign(self, target: ast.expr, value: Any, is_hidden: bool = False) -> None:
        if isinstance(target, ast.Name):
            origin: Origin = (
                "hidden copy" if is_hidden else "copy" if isinstance(value, Composite) and value.origin else ""
            )
            self._assign_name(target.id, with_origin(value, origin))
            return
        if not isinstance(target, ast.Tuple | ast.List):
            self.changed_place(target).set(value)
            return
        items, parts = unrolled(self.context, value), list(target.elts)
        for position, part in enumerate(parts):
            if isinstance(part, ast.Starred) and (end := position + len(items) - len(parts) + 1) >= position:
                items[position:end], parts[position] = [self.context.new_list(items[position:end])], part.value
        if len(items) != len(parts):
            raise self.context.error(f"cannot unpack {len(items)} values into {len(parts)} names")
        for part, item in zip(parts, items, strict=True):
            self.assign(part, item, is_hidden)

    def _assign_name(self, name: str, value: Any) -> None:
        if isinstance(value, KernelObject):
            value.take_name(name)
        elif isinstance(value, Value) and value.op and not value.name:
            value.name = name
        self.scope.assign(name, value)

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        return self.scope.look_up(node.id)

    def on_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._unpacked(node.elts, self.visit))

    def on_List(self, node: ast.List) -> Any:
        return self.context.new_list(self._unpacked(node.elts, self.visit))

    def on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        names = syntax.assigned_names([clause.target for clause in node.generators])
        scope = Scope(self.context, self.scope.function, names, self.scope)
        inner = Evaluator(self.context, scope, self.caller, self.tree)
        return self.context.new_list(inner._comprehend(node.elt, node.generators))

    on_GeneratorExp = on_ListComp

    def _comprehend(self, element: ast.expr, clauses: list[ast.comprehension]) -> Iterator[Any]:
        if not clauses:
            yield self.visit(element)
            return
        for item in unrolled(self.context, self.visit(clauses[0].iter)):
            self.assign(clauses[0].target, item)
            filters = [self.condition(test) for test in clauses[0].ifs]
            if not is_compile_time(filters):
                raise self.context.error("the condition of a comprehension must be known at compile time")
            if all(filters):
                yield from self._comprehend(element, clauses[1:])

    def on_BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.visit(node.left), self.visit(node.right))

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return negate(self.context, self.condition(node.operand))
        operand = self.visit(node.operand)
        return operand if isinstance(node.op, ast.UAdd) else self.operate(node.op, operand)

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node.op, node.values, self.visit)

    def _short_circuit(self, symbol: ast.boolop, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Any]) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        go_on, stop = lambda: self._short_circuit(symbol, nodes[1:], evaluate), lambda: first
        arms = (go_on, stop) if isinstance(symbol, ast.And) else (stop, go_on)
        return branch(self.context, truth(self.context, first), *arms)

    def on_Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, position: int) -> Any:
            right = self.visit(node.comparators[position])
            holds = self._compare(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return holds
            return branch(self.context, truth(self.context, holds), lambda: chain(right, position + 1), lambda: False)

        return chain(self.visit(node.left), 0)

    def _compare(self, symbol: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(symbol, ast.Is | ast.IsNot):
            if any(isinstance(a, Value) and b is not None for a, b in ((left, right), (right, left))):
                raise self.context.error("compare device values with ==, not with is")
            return (left is right) == isinstance(symbol, ast.Is)
        if isinstance(symbol, ast.In | ast.NotIn):
            if is_compile_time([left, right]):
                return self.context.outside.call(operator.contains, right, left) == isinstance(symbol, ast.In)
            matches = [self._compare(ast.Eq(), left, item) for item in unrolled(self.context, right)]
            found = python_builtins.call(self.context, any, [matches], {})
            return found if isinstance(symbol, ast.In) else negate(self.context, found)
        if isinstance(symbol, ast.Eq | ast.NotEq) and isinstance(left, tuple) and isinstance(right, tuple):
            equal = len(left) == len(right) and python_builtins.call(
                self.context, all, [[self._compare(ast.Eq(), *pair) for pair in zip(left, right, strict=True)]], {}
            )
            return equal if isinstance(symbol, ast.Eq) else negate(self.context, equal)
        return self.operate(symbol, left, right)

    def on_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        return branch(self.context, condition, lambda: self.visit(node.body), lambda: self.visit(node.orelse))

    def on_Subscript(self, node: ast.Subscript | ast.Attribute) -> Any:
        return self.place(node).get()

    on_Attribute = on_Subscript

    def on_JoinedStr(self, node: ast.JoinedStr) -> Any:
        text = texts.joined(map(self.visit, node.values))
        return text if text.values else text.template.format()

    def on_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, specification = self.visit(node.value), self.visit(node.format_spec) if node.format_spec else ""
        if not isinstance(specification, str):
            raise self.context.error("a format must be known at compile time")
        if node.conversion != -1 and is_compile_time(value):
            value = self.context.outside.call(_CONVERSIONS[chr(node.conversion)], value)
        return texts.shown(self.context, value, specification)

    def on_Slice(self, node: ast.Slice) -> Any:
        parts = [part and self.visit(part) for part in (node.lower, node.upper, node.step)]
        if not is_compile_time(parts):
            raise self.context.error("a slice in a kernel must be known at compile time")
        return slice(*parts)

    def on_Call(self, node: ast.Call) -> Any:
        argument = partial(self._argument, node)
        callee, arguments = self.visit(node.func), self._unpacked(node.args, argument)
        if any(keyword.arg is None for keyword in node.keywords):
            raise self.context.error("** in a call is not supported in a kernel")
        keywords = {str(keyword.arg): argument(keyword.value) for keyword in node.keywords}
        result = python_builtins.call(self.context, callee, arguments, keywords)
        for value in (*arguments, *keywords.values()):
            if isinstance(value, Composite):
                self.context.homes.pop(value, None)
        return result

    def _argument(self, call: ast.Call, node: ast.expr) -> Any:
        """A vector or struct that has a place gets a home there, for the changes that a helper makes to it."""
        if not isinstance(node, ast.Name | ast.Subscript | ast.Attribute):
            return with_origin(self.visit(node), "")
        place, value = self.visit(node, self._read_place)
        if not isinstance(value, Composite):
            return value

        def store(new: Any, fields: Iterable[str] | None) -> None:
            self._note_change(node, fields, may_be_lost=not is_statement(self.tree, call))
            if fields is None:
                place.set(with_origin(new, value.origin))
            for field in fields or ():
                attribute_place(self.context, place, field).set(new.item(self.context, field))

        # A new object, which stands for this argument alone.
        is_seen = not isinstance(node, ast.Name) or any(later_reads(self.tree, node))
        argument = replace(value, origin="hidden copy" if is_seen else value.origin)
        self.context.homes[argument] = store
        return argument

    def _read_place(self, node: ast.expr) -> tuple[Place, Any]:
        place = self.place(node)
        return place, place.get()

    def _unpacked(self, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Any]) -> list[Any]:
        values = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            values += unrolled(self.context, self.visit(node.value)) if is_starred else [evaluate(node)]  # type: ignore[attr-defined]
        return values

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for position, statement in enumerate(statements):
            if self.scope.variables[SKIPPING] is not False:
                self._unless(SKIPPING, partial(self.block, statements[position:]))
                return
            self.visit(statement)

    def _unless(self, flag: str, run: Callable[[], None]) -> None:
        """Runs code where the flag is not set. Each arm learns what that says about the other flags."""

        def skip() -> None:
            self._set(True, SKIPPING, flag, *(() if self.loop_depth else (RETURNED,)))

        def go_on() -> None:
            self._set(False, SKIPPING, BROKEN, RETURNED)
            run()

        branch(self.context, negate(self.context, self.scope.variables[flag]), go_on, skip)

    def _set(self, value: Any, *flags: str) -> None:
        for flag in flags:
            self.scope.assign(flag, value)

    def on_Pass(self, node: ast.Pass) -> None:
        pass

    def on_Expr(self, node: ast.Expr) -> None:
        if isinstance(value := self.visit(node.value), Composite) and value.origin == "hidden copy":
            raise self.context.error("the result is a copy of the argument, so a write to it is lost; store the result")

    def on_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.visit(node.value)
            self.assign(node.target, conform(self.context, value, self.visit(node.annotation), "this variable"))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        place = self.changed_place(node.target)
        before = place.get()
        after = self.operate(node.op, before, self.visit(node.value))
        if isinstance(before, KernelList):
            resizable(self.context, before)[:] = after
        else:
            place.set(after)

    def on_Assert(self, node: ast.Assert) -> None:
        condition = self.condition(node.test)
        if condition is not True:
            message, source = (self.visit(node.msg), None) if node.msg else (None, ast.unparse(node.test))
            texts.assert_that(self.context, condition, message, source)

    def on_If(self, node: ast.If) -> None:
        condition = self.condition(node.test)
        branch(self.context, condition, partial(self.block, node.body), partial(self.block, node.orelse))

    def on_Continue(self, node: ast.Continue) -> None:
        self._set(True, SKIPPING)

    def on_Break(self, node: ast.Break) -> None:
        self._set(True, SKIPPING, BROKEN)

    def on_Return(self, node: ast.Return) -> None:
        self.scope.assign(RESULT, node.value and self.visit(node.value))
        self._set(True, SKIPPING, BROKEN, RETURNED)

    def on_While(self, node: ast.While) -> None:
        endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
        test = partial(self._goes_on, partial(self.condition, node.test))
        awaited = self._await_breaks(node, endless) if endless or node.orelse else {}
        self._loop(node, runs_once=endless).conditional(test, partial(self._iteration, node))
        if endless and not syntax.breaks(node.body) and syntax.returns(node.body):
            self._set(True, BROKEN, RETURNED)
        self._after_loop(node, awaited)

    def on_For(self, node: ast.For) -> None:
        iterable = self.visit(node.iter)
        sequence = on_device(self.context, iterable)
        awaited = self._await_breaks(node, not sequence or sequence.is_never_empty) if node.orelse else {}
        if sequence:
            self._for_on_device(node, sequence)
        else:
            self.loop_depth += 1
            for item in unrolled(self.context, iterable):
                self._unless(BROKEN, partial(self._iteration, node, item))
            self.loop_depth -= 1
        self._after_loop(node, awaited)

    def _await_breaks(self, node: ast.For | ast.While, runs_once: bool) -> dict[str, Unusable]:
        """Variables that every break assigns need no value before a loop that only a break or its else can end."""
        names, variables = syntax.assigned_for_breaks(node.body, runs_once), self.scope.variables
        awaited = {name: variables[name] for name in names if isinstance(variables[name], Unusable)}
        self._set(IRRELEVANT, *awaited)
        return awaited

    def _for_on_device(self, node: ast.For, span: DeviceSequence) -> None:
        context, count = self.context, cast(self.context, span.length(self.context), dtypes.int32)
        if not (syntax.breaks(node.body) or syntax.returns(node.body)):
            loop = self._loop(node, span.is_never_empty)
            loop.counted(count, lambda iteration: self._iteration(node, span.at(context, iteration)))
            return
        counter = f"$iteration{self.loop_depth}"

        def body() -> None:
            iteration: Value = self.scope.variables[counter]
            # The maximum changes nothing, but tells the simplifier that the iteration is not negative.
            self._iteration(node, span.at(context, apply(context, ops.MAXIMUM, iteration, 0)))
            self.scope.assign(counter, apply(context, ops.ADD, iteration, 1))

        self.scope.assign(counter, cast(context, 0, dtypes.int32))
        test = partial(self._goes_on, lambda: apply(context, ops.LESS, self.scope.variables[counter], count))
        self._loop(node, span.is_never_empty, counter).conditional(test, body)

    def _loop(self, node: ast.For | ast.While, runs_once: bool, *hidden: str) -> Loop:
        variables = self.scope.variables
        names = [*syntax.assignments([node.target] if isinstance(node, ast.For) else []), *hidden]
        names += syntax.assignments(node.body)
        names += [BROKEN, RETURNED] if syntax.returns(node.body) else [BROKEN] if syntax.breaks(node.body) else []
        assigned = [Slot(variables, name) for name in names]
        for name in syntax.containers_assigned_into(node.body):
            if isinstance(variables[name], Composite):
                assigned.append(Slot(variables, name))
            elif name not in names:
                assigned += _item_slots(variables[name])
        kept = syntax.names_read_outside(self.tree, node) if runs_once else set()
        return Loop(self.context, assigned, {Slot(variables, name) for name in kept})

    def _goes_on(self, test: Callable[[], Any]) -> Any:
        return branch(self.context, negate(self.context, self.scope.variables[BROKEN]), test, lambda: False)

    def _iteration(self, node: ast.For | ast.While, item: Any = None) -> None:
        self._set(False, SKIPPING, BROKEN, RETURNED)
        if isinstance(node, ast.For):
            self.assign(node.target, item, is_hidden=True)
        self.loop_depth += 1
        try:
            self.block(node.body)
        finally:
            self.loop_depth -= 1
        self._set(False, SKIPPING)

    def _after_loop(self, node: ast.For | ast.While, awaited: dict[str, Unusable]) -> None:
        variables = self.scope.variables
        broken = variables[BROKEN]
        self._set(variables[RETURNED], SKIPPING, BROKEN)

        def finish() -> None:
            self._set(False, SKIPPING, BROKEN, RETURNED)
            for name, before in awaited.items():
                self.scope.assign(name, before)
            self.block(node.orelse)

        if node.orelse:
            branch(self.context, negate(self.context, broken), finish, lambda: None)

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise self.context.error("a function defined inside a kernel takes no decorator")
        self.scope.assign(node.name, self.on_Lambda(node))

    def on_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Intrinsic:
        listed, scope, name = node.args, self.scope, getattr(node, "name", "lambda")
        if listed.posonlyargs or listed.kwonlyargs or listed.vararg or listed.kwarg:
            raise self.context.error("a function defined inside a kernel takes plain parameters only")
        defaults = [Parameter.empty] * (len(listed.args) - len(listed.defaults)) + [*map(self.visit, listed.defaults)]
        parameters = zip(listed.args, defaults, strict=True)
        signature = Signature([Parameter(p.arg, Parameter.POSITIONAL_OR_KEYWORD, default=d) for p, d in parameters])

        def call(context: Context, /, *arguments: Any, **keywords: Any) -> Any:
            bound = bind(context, name, signature, arguments, keywords)
            return run_function(context, node, scope.function, scope, bound, bound)

        return Intrinsic(call, name)


def _item_slots(value: Any) -> Iterator[Slot]:
    if isinstance(value, KernelList):
        for position, item in enumerate(value):
            yield from _item_slots(item) if isinstance(item, KernelList) else [Slot(value, position)]
