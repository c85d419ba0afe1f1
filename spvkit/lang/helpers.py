"""`@sl.func`: a Python function that kernels inline."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any

from spvkit.lang.annotations import Annotations, conform
from spvkit.lang.evaluator import bind, run_function
from spvkit.lang.objects import Context, KernelObject
from spvkit.lang.scalars import from_python
from spvkit.lang.source import Source


class Func(KernelObject):
    """A helper for kernels. It is compiled anew at each call, so it takes any types, and functions too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        self.annotations = Annotations(self.source.function)
        self.description = self.source.function.__name__
        update_wrapper(self, function)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.source.function)

    def call(self, context: Context, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        context.outside.watch(self.source.function.__defaults__)
        given = bind(context, self.description, self.signature, arguments, keywords)
        bound = {
            name: conform(context, from_python(value), self.annotations[name], f"{self.description}'s parameter {name}")
            for name, value in given.items()
        }
        result = run_function(context, self.source.tree, self.source.function, None, bound, given)
        return conform(context, result, self.annotations["return"], f"the result of {self.description}")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Outside a kernel it is the plain Python function."""
        return self.source.function(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<spvkit helper {self.description}>"
