"""A write to a vector or a struct that NumPy would make in the original is made there, or refused.

They are values, so a variable holds a copy. After an assignment that is plain to see, and only a write that nothing
reads is refused. A loop's variable looks like the original, so it must be stored or returned. So does a helper's
parameter: if the helper does neither, its changes are copied back to the argument, as for GLSL's `inout`.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from spvkit.lang.composites import Composite, Struct
from spvkit.lang.objects import Context
from spvkit.lang.syntax import assigned_names


def require_kept(context: Context, function: ast.AST, write: ast.Name, value: Any) -> None:
    """`write` is the variable at the root of a target, and `value` what it holds."""
    if context.builder.location.is_internal:
        return
    parents, name, is_listed = _index(function)[0], write.id, isinstance(value, list)
    if is_listed and value and isinstance(parents[parents[write]], ast.Subscript | ast.Attribute):
        value = value[0]
    if not isinstance(value, Composite) or not value.origin:
        return
    reads = later_reads(function, write)
    if value.origin == "hidden copy":
        is_kept = any(_is_handed_on(read, parents) for read in reads)
    else:
        field = _field(write, parents) if isinstance(value, Struct) and not is_listed else None
        is_kept = any(field is None or _field(read, parents) in (None, field) for read in reads)
    if not is_kept:
        raise context.error(
            f"{name} is a copy, so this write would not reach the original; write to the element itself, as in "
            f"a[i].x = ..., or store or return {name}. To change only a copy, assign {name} to a new name first"
        )


def changes_argument(function: ast.AST, write: ast.Name) -> bool:
    """Whether a write to a parameter is meant for the caller: the name keeps its object, which is not handed on."""
    parents, names = _index(function)
    if any(isinstance(use.ctx, ast.Store) and not isinstance(parents[use], ast.AugAssign) for use in names[write.id]):
        return False
    field = _field(write, parents)
    reads = (read for read in later_reads(function, write) if field is None or _field(read, parents) in (None, field))
    return not any(_is_handed_on(read, parents) for read in reads)


def written_field(function: ast.AST, write: ast.Name, value: Any) -> str | None:
    """None for a write to a vector, or to more than one known field of a struct."""
    field = _field(write, _index(function)[0])
    return field if isinstance(value, Struct) and field in value.names else None


def is_statement(function: ast.AST, node: ast.expr) -> bool:
    return isinstance(_index(function)[0][node], ast.Expr)


def later_reads(function: ast.AST, use: ast.Name) -> Iterator[ast.Name]:
    """The reads of the variable that may follow the statement of this use."""
    parents, names = _index(function)
    ancestors = list(_ancestors(use, parents))
    statement = next((node for node in ancestors if isinstance(node, ast.stmt)), use)
    loops = [node for node in ancestors if isinstance(node, ast.For | ast.While)]
    again = {loop for loop in loops if use.id not in _rebound(loop)}
    end = statement.end_lineno or 0, statement.end_col_offset or 0
    for read in names[use.id]:
        around = list(_ancestors(read, parents))
        is_in_closure = any(isinstance(node, ast.Lambda | ast.FunctionDef) and node not in ancestors for node in around)
        is_later = (read.lineno, read.col_offset) >= end or is_in_closure or not again.isdisjoint(around)
        if is_later and not _is_target(read, parents):
            yield read


@lru_cache(maxsize=256)
def _index(function: ast.AST) -> tuple[dict[ast.AST, ast.AST], dict[str, list[ast.Name]]]:
    """Each node's parent, and the uses of each name."""
    parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
    names = defaultdict(list)
    for node in parents:
        if isinstance(node, ast.Name):
            names[node.id].append(node)
    return parents, names


def _rebound(loop: ast.For | ast.While) -> set[str]:
    """The names that each iteration gives a new value."""
    targets = [target for node in loop.body if isinstance(node, ast.Assign) for target in node.targets]
    return assigned_names([*targets, loop.target] if isinstance(loop, ast.For) else targets)


def _ancestors(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> Iterator[ast.AST]:
    while node in parents:
        yield (node := parents[node])


def _is_target(node: ast.expr, parents: dict[ast.AST, ast.AST]) -> bool:
    while isinstance(parent := parents[node], ast.Subscript | ast.Attribute) and parent.value is node:
        node = parent
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _is_handed_on(read: ast.Name, parents: dict[ast.AST, ast.AST]) -> bool:
    """As a whole, or as in `a[i].x = p.x`."""
    user = next(node for node in _ancestors(read, parents) if not isinstance(node, ast.Tuple | ast.List | ast.IfExp))
    if isinstance(user, ast.Attribute) and isinstance(statement := parents[user], ast.Assign):
        return any(isinstance(target, ast.Attribute) and target.attr == user.attr for target in statement.targets)
    return isinstance(user, ast.Return | ast.Assign | ast.AnnAssign)


def _field(name: ast.Name, parents: dict[ast.AST, ast.AST]) -> Any:
    parent = parents[name]
    if isinstance(parent, ast.Subscript) and isinstance(parent.slice, ast.Constant):
        return parent.slice.value
    return parent.attr if isinstance(parent, ast.Attribute) else None
