"""Runs statements at compile time, building IR for the parts that depend on device values.

The IR has no jumps. break, continue and return set the flags of `state`, and later code runs under them.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from spvkit.base import dtypes
from spvkit.base.location import UNKNOWN
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.lang import syntax
from spvkit.lang.annotations import conform
from spvkit.lang.branches import branch
from spvkit.lang.composites import Composite
from spvkit.lang.expressions import Evaluator
from spvkit.lang.loops import Loop
from spvkit.lang.objects import Context, Intrinsic
from spvkit.lang.places import resizable
from spvkit.lang.ranges import DeviceSequence
from spvkit.lang.scalars import apply, cast, negate
from spvkit.lang.scopes import Scope
from spvkit.lang.sequences import on_device, unrolled
from spvkit.lang.state import BROKEN, IRRELEVANT, RESULT, RETURNED, SKIPPING, KernelList, Slot, Unusable
from spvkit.lang.texts import assert_that

MAX_CALL_DEPTH = 32


def run_function(
    context: Context, tree: ast.FunctionDef | ast.Lambda, function: Any, outer: Scope | None, arguments: dict[str, Any]
) -> Any:
    """Inlines one call, and gives what it returns."""
    if context.call_depth >= MAX_CALL_DEPTH:
        raise context.error(f"calls are nested more than {MAX_CALL_DEPTH} deep; recursion must end at compile time")
    body, assigned = syntax.function_body(tree)
    scope = Scope(context, function, assigned | set(arguments), outer)
    scope.variables.update(arguments, **{SKIPPING: False, BROKEN: False, RETURNED: False, RESULT: IRRELEVANT})
    caller = context.builder.location
    if caller.caller and caller[:3] == caller.caller[:3]:
        caller = caller.caller  # A message shows a recursive call once.
    executor = Executor(context, scope, None if caller == UNKNOWN else caller, tree)
    context.call_depth += 1
    try:
        executor.block(body)
    finally:
        context.call_depth -= 1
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


class Executor(Evaluator):
    loop_depth = 0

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
            assert_that(self.context, condition, message, source)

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
        self._loop(node, runs_once=endless).conditional(test, partial(self._turn, node))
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
                self._unless(BROKEN, partial(self._turn, node, item))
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
            self._loop(node, span.is_never_empty).counted(count, lambda turn: self._turn(node, span.at(context, turn)))
            return
        counter = f"$turn{self.loop_depth}"

        def body() -> None:
            turn: Value = self.scope.variables[counter]
            # The maximum changes nothing, but tells the simplifier that the turn is not negative.
            self._turn(node, span.at(context, apply(context, ops.MAXIMUM, turn, 0)))
            self.scope.assign(counter, apply(context, ops.ADD, turn, 1))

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

    def _turn(self, node: ast.For | ast.While, item: Any = None) -> None:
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
            return run_function(context, node, scope.function, scope, bound)

        return Intrinsic(call, name)


def _item_slots(value: Any) -> Iterator[Slot]:
    if isinstance(value, KernelList):
        for position, item in enumerate(value):
            yield from _item_slots(item) if isinstance(item, KernelList) else [Slot(value, position)]
