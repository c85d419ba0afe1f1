"""Questions about Python syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache

_NEW_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)

_CONSTRUCTS = {
    ast.AsyncFunctionDef: "async def",
    ast.Await: "await",
    ast.ClassDef: "a class definition",
    ast.Delete: "del",
    ast.Dict: "a dict",
    ast.DictComp: "a dict",
    ast.Global: "global",
    ast.Import: "import",
    ast.ImportFrom: "import",
    ast.Match: "match",
    ast.NamedExpr: "the := operator",
    ast.Nonlocal: "nonlocal",
    ast.Raise: "raise",
    ast.Set: "a set",
    ast.SetComp: "a set",
    ast.Try: "try",
    ast.TryStar: "try",
    ast.With: "with",
    ast.Yield: "yield",
    ast.YieldFrom: "yield",
}


def unsupported(node: ast.AST) -> str:
    return f"{_CONSTRUCTS.get(type(node), type(node).__name__)} is not supported in a kernel"


def _own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """In source order, leaving out what is inside nested functions and comprehensions."""
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _NEW_SCOPES):
            pending += reversed(list(ast.iter_child_nodes(node)))


def assignments(nodes: Sequence[ast.AST]) -> list[str]:
    names = [
        node.name if isinstance(node, ast.FunctionDef) else node.id
        for node in _own_nodes(nodes)
        if isinstance(node, ast.FunctionDef) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    ]
    return list(dict.fromkeys(names))


def assigned_names(nodes: Sequence[ast.AST]) -> set[str]:
    return set(assignments(nodes))


@lru_cache(maxsize=1024)
def function_body(function: ast.FunctionDef | ast.Lambda) -> tuple[list[ast.stmt], set[str]]:
    """Its statements, and the names that they assign."""
    body = function.body
    statements: list[ast.stmt] = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
    return statements, assigned_names(statements)


def containers_assigned_into(nodes: Sequence[ast.AST]) -> list[str]:
    """The `a` of each `a[i] = ...` and `a[i].x += ...`."""
    names = []
    for node in _own_nodes(nodes):
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            while isinstance(node, ast.Subscript | ast.Attribute):
                node = node.value
            if isinstance(node, ast.Name):
                names.append(node.id)
    return list(dict.fromkeys(names))


def names_read_outside(root: ast.AST, loop: ast.stmt) -> set[str]:
    """The names read after the loop, except where a later loop has them as its own variable."""
    names: set[str] = set()
    if root is not loop:
        if isinstance(root, ast.Name) and isinstance(root.ctx, ast.Load) and root.lineno > loop.lineno:
            names.add(root.id)
        if isinstance(root, ast.AugAssign) and isinstance(root.target, ast.Name) and root.lineno > loop.lineno:
            names.add(root.target.id)
        names.update(*(names_read_outside(child, loop) for child in ast.iter_child_nodes(root)))
        if isinstance(root, ast.For) and root.lineno > loop.lineno:
            names -= assigned_names([root.target]) - names_read_outside(root.iter, loop)
    return names


def returns(statements: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for node in _own_nodes(statements))


def returned_value(statements: Sequence[ast.stmt]) -> ast.Return | None:
    """The first return statement that has a value other than a plain None."""
    found = (node for node in _own_nodes(statements) if isinstance(node, ast.Return) and node.value)
    return next((node for node in found if getattr(node.value, "value", ...) is not None), None)


def _assigned_at_breaks(
    statements: Sequence[ast.stmt], before: frozenset[str] = frozenset()
) -> Iterator[frozenset[str]]:
    """For each break that leaves the loop with this body, the names that its iteration has surely assigned."""
    for statement in statements:
        if isinstance(statement, ast.Break):
            yield before
        elif isinstance(statement, ast.Assign):
            before |= assigned_names(statement.targets)
        elif isinstance(statement, ast.If | ast.For | ast.While):
            yield from _assigned_at_breaks(statement.body if isinstance(statement, ast.If) else [], before)
            yield from _assigned_at_breaks(statement.orelse, before)


def assigned_for_breaks(body: Sequence[ast.stmt], runs_once: bool) -> list[str]:
    """The names that are assigned before every break, but for those that the loop assigns in any case."""
    at_breaks = list(_assigned_at_breaks(body))
    always = assigned_names([statement for statement in body if runs_once and isinstance(statement, ast.Assign)])
    return sorted(frozenset.intersection(*at_breaks) - always) if at_breaks else []


def breaks(statements: Sequence[ast.stmt]) -> bool:
    """Whether a break leaves the loop that has these statements as its body."""
    return next(_assigned_at_breaks(statements), None) is not None
