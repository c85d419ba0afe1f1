"""Evaluates expressions: in Python where every operand is known at compile time, and as IR otherwise."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, Error
from spvkit.base.location import Location
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.opdef import OpDef
from spvkit.lang import python_builtins, texts
from spvkit.lang.branches import branch
from spvkit.lang.composites import Composite, Origin, broadcast, with_origin
from spvkit.lang.copies import later_reads, require_kept
from spvkit.lang.element_types import Record, Shaped
from spvkit.lang.linear_algebra import matmul
from spvkit.lang.objects import Context, KernelObject, is_compile_time
from spvkit.lang.places import Place, attribute_place, item_place, temporary
from spvkit.lang.scalars import apply, from_python, negate, truth
from spvkit.lang.scopes import Scope
from spvkit.lang.sequences import unrolled
from spvkit.lang.syntax import assigned_names, unsupported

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


class Evaluator:
    """Walks the code of one call. The method for a node is named after the node's class."""

    def __init__(self, context: Context, scope: Scope, caller: Location | None, tree: ast.AST) -> None:
        self.tree = tree
        self.context = context
        self.scope = scope
        self.file = scope.function.__code__.co_filename
        self.caller = caller

    def visit(self, node: ast.expr | ast.stmt) -> Any:
        builder = self.context.builder
        outer = builder.location
        builder.location = Location(self.file, node.lineno, node.col_offset + 1, self.caller)
        try:
            self.context.step()
            method = getattr(self, "on_" + type(node).__name__, None)
            if method is None:
                raise self.context.error(unsupported(node))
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
        on_sequences = isinstance(symbol, ast.Add | ast.Mult) and all(
            isinstance(x, tuple | list | int) for x in operands
        )
        if on_sequences or is_compile_time(operands) or any(isinstance(x, DType | Shaped | Record) for x in operands):
            result = self.context.outside.call(in_python, *operands)
            return self.context.new_list(result) if type(result) is list else from_python(result)
        if definition is None:
            return matmul(self.context, *operands)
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
        root = target
        while isinstance(root, ast.Subscript | ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name) and root.id in self.scope.names:
            require_kept(self.context, self.tree, root, self.scope.variables[root.id])
        elif isinstance(root, ast.Name) and isinstance(self.visit(root), Composite):
            raise self.context.error(f"{root.id} is a copy in this inner function; pass it in, and return the new one")
        return self.place(target)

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
        return tuple(self._spread(node.elts, self.visit))

    def on_List(self, node: ast.List) -> Any:
        return self.context.new_list(self._spread(node.elts, self.visit))

    def on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        names = assigned_names([clause.target for clause in node.generators])
        inner = type(self)(
            self.context, Scope(self.context, self.scope.function, names, self.scope), self.caller, self.tree
        )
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
        callee, arguments = self.visit(node.func), self._spread(node.args, self._argument)
        if any(keyword.arg is None for keyword in node.keywords):
            raise self.context.error("** in a call is not supported in a kernel")
        keywords = {str(keyword.arg): self._argument(keyword.value) for keyword in node.keywords}
        return python_builtins.call(self.context, callee, arguments, keywords)

    def _argument(self, node: ast.expr) -> Any:
        """A helper's write to it is lost only if the caller could see it."""
        value = self.visit(node)
        if not isinstance(value, Composite):
            return value
        if isinstance(node, ast.Name):
            return with_origin(value, "hidden copy") if any(later_reads(self.tree, node)) else value
        return with_origin(value, "hidden copy" if isinstance(node, ast.Subscript | ast.Attribute) else "")

    def _spread(self, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Any]) -> list[Any]:
        values = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            values += unrolled(self.context, self.visit(node.value)) if is_starred else [evaluate(node)]  # type: ignore[attr-defined]
        return values
