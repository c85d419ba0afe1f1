"""Pickles functions that are compiled from source, for a process that may have neither their file nor their module.

What can be imported goes by name. Anything else goes as its Python function, which cloudpickle sends whole, with the
things that cloudpickle leaves behind: its file's name, its syntax tree, and the globals that only annotations name.
"""

from __future__ import annotations

import ast
import copyreg
import importlib
import pkgutil
import sys
from collections.abc import Mapping
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple

from spvkit import lang
from spvkit.lang.helpers import Func
from spvkit.lang.objects import Intrinsic
from spvkit.lang.source import Source


def importable_name(wrapper: Any, function: Any) -> str | None:
    """The name by which another process finds a decorator's result. Failing that, prepares `function` to be pickled."""
    name, module = getattr(wrapper, "__qualname__", ""), wrapper.__module__
    if reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)) is not wrapper:
        return None
    if module != "__main__":
        return name
    # The decorator took the function's name. This leads pickle to it, while cloudpickle still sends its code.
    function.__qualname__ = f"{name}.__wrapped__"
    return None


class _Imported(NamedTuple):
    """Pickles as a module, which plain pickle refuses."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.name,)


class Portable(NamedTuple):
    function: Any
    file: str
    tree: ast.FunctionDef | ast.Lambda
    annotations: Mapping[str, Any]
    """Evaluated, since their text may name the variables of a call that is over."""
    outside: Mapping[str, Any]

    def unpacked(self) -> Any:
        self.function.__code__ = self.function.__code__.replace(co_filename=self.file)
        self.function.__annotations__ = dict(self.annotations)
        for name, value in self.outside.items():
            self.function.__globals__.setdefault(name, value)
        return self.function


def portable(source: Source, annotations: Mapping[str, Any]) -> Portable:
    namespace = source.function.__globals__
    inner = [node.annotation for node in ast.walk(source.tree) if isinstance(node, ast.AnnAssign)]
    names = {node.id for annotation in inner for node in ast.walk(annotation) if isinstance(node, ast.Name)}
    values = {name: namespace[name] for name in sorted(names & namespace.keys())}
    outside = {name: _Imported(v.__name__) if isinstance(v, ModuleType) else v for name, v in values.items()}
    return Portable(source.function, source.file, source.tree, annotations, outside)


def _reduce_helper(helper: Func) -> Any:
    if name := importable_name(helper, helper.source.function):
        return name
    annotations = {name: helper.annotations[name] for name in helper.source.function.__annotations__}
    # As state, so that a helper may name itself.
    return object.__new__, (Func,), portable(helper.source, annotations), None, None, _restore_helper


def _restore_helper(helper: Func, state: Portable) -> None:
    Func.__init__(helper, state.unpacked())
    helper.source.tree = state.tree


def _reduce_intrinsic(intrinsic: Intrinsic) -> Any:
    public = (f"spvkit.lang:{name}" for name, value in vars(lang).items() if value is intrinsic)
    return pkgutil.resolve_name, (next(public, f"{intrinsic.__module__}:{intrinsic.description}"),)


copyreg.pickle(Func, _reduce_helper)
copyreg.pickle(Intrinsic, _reduce_intrinsic)
