"""The one way from a traced graph to a plan and its modules, and the cache of those plans.

The key is the graph's structure, so equal graphs share a plan whichever function, layer or front end traced them.
What is cached has placeholders for source lines, and no names. Each caller gets its own put back.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from spvkit.base.cache import BoundedCache
from spvkit.base.dtypes import DEFAULTS
from spvkit.base.errors import DeviceError, Error
from spvkit.base.location import UNKNOWN, Location, call_site
from spvkit.base.target import Target
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.launched import Launched
from spvkit.compiler.tensor.plan import Plan, Step
from spvkit.compiler.tensor.program import plan_program
from spvkit.compiler.tensor.recipe import Recipe, check_text
from spvkit.ir.core import Function, Op, Region, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import TensorType
from spvkit.kernels.report_layout import SITE_PREFIX, Site
from spvkit.runtime.disk_cache import cached
from spvkit.runtime.sites import read_sites, with_source
from spvkit.tensor.opaque_ops import KernelCode

Progress: TypeAlias = Callable[[int, int], None]
"""Is told how many kernels are compiled, and of how many, before the first and after each."""

_PLACEHOLDER = "<graph>"
"""The file of a location whose line is an op's position in the graph."""

_plans: BoundedCache[Hashable, tuple[Plan, list[bytes]]] = BoundedCache(256)
_modules: BoundedCache[tuple[Recipe | Launched, Options, Target], bytes] = BoundedCache(1024)


def compile_graph(
    graph: Function,
    alignments: Mapping[int, int],
    target: Target,
    options: Options,
    progress: Progress | None = None,
    is_exported: bool = False,
    has_lengths: bool = False,
) -> tuple[Plan, Sequence[bytes]]:
    """The plan and its modules. The types of the graph's parameters and `alignments` describe the inputs.

    Modules that are exported carry the names of the graph and its parameters, which are then part of the key.
    A graph that `has_lengths` that vary is never cached, since compiling it adds to their conditions.
    """
    parameters, ops = graph.body.arguments, list(graph.body.walk())
    # The tuner shows the names of the kernels that it times.
    names = (graph.name, *(value.name for value in parameters)) if is_exported or options.tunes else None
    settings = tuple(alignments.items()), target, options, DEFAULTS[float]
    key = None if has_lengths else (_structure(graph.body, {}), graph.attributes["writes"], names, settings)

    def own(place: Location | None) -> Location | None:
        place = ops[place.line].location if place and place.file == _PLACEHOLDER else place
        return None if place == UNKNOWN else place

    def with_own_lines(step: Step) -> Step:
        lines = sorted(set(filter(None, map(own, step.lines))), key=lambda place: place[:3])
        sites = (site._replace(location=own(site.location)) for site in step.sites)
        return step._replace(lines=tuple(lines), sites=tuple(sites))

    if not (found := _plans.get(key)):
        shared = _WithPlaceholders(ops).function(graph)
        if not names:
            shared.name = ""
            for position, value in enumerate(shared.body.arguments):
                value.name = "" if isinstance(value.type, TensorType) else f"number{position}"
        try:
            found = _compile(shared, alignments, target, options, progress)
        except Error as error:
            error.location = own(error.location) or call_site()
            raise
        if key:
            _plans.keep(key, found)
    plan, codes = found
    arrays = iter(value.name for value in parameters if isinstance(value.type, TensorType))
    numbers = iter(value.name for value in parameters if not isinstance(value.type, TensorType))
    return plan._replace(
        inputs=tuple(input._replace(name=next(arrays)) for input in plan.inputs),
        scalars=tuple(scalar._replace(name=next(numbers, scalar.name)) for scalar in plan.scalars),
        steps=tuple(map(with_own_lines, plan.steps)),
        prefix="" if names else graph.name,
    ), codes


def _structure(region: Region, numbers: dict[Value, int]) -> Hashable:
    """Everything but names and locations. A value goes by the order of its definition, and a constant by itself."""
    parts: list[Hashable] = [tuple(value.type for value in region.arguments)]
    for value in region.arguments:
        numbers[value] = len(numbers)
    for op in region.ops:
        parts += op.definition, tuple(map(numbers.get, op.operands, op.operands))
        parts += map(_exact, op.attributes.items())
        parts += (_structure(inner, numbers) for inner in op.regions)
        for value in op.results:
            numbers[value] = len(numbers)
    return *parts, tuple(map(numbers.get, region.yields, region.yields))


def _exact(attribute: tuple[str, Any]) -> Hashable:
    """Text tells apart what Python finds equal, such as 0.0 and -0.0. A kernel goes by its identity."""
    return attribute if isinstance(attribute[1], KernelCode) else repr(attribute)


class _WithPlaceholders(Rewriter):
    def __init__(self, ops: Sequence[Op]) -> None:
        super().__init__()
        self.positions = {op: position for position, op in enumerate(ops)}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        self.builder.location = Location(_PLACEHOLDER, self.positions[op])
        return super().rewrite(op, operands)


def _compile(
    graph: Function, alignments: Mapping[int, int], target: Target, options: Options, progress: Progress | None
) -> tuple[Plan, list[bytes]]:
    if options.tunes:
        from spvkit.runtime.tuning import plan_tuned

        plan, kernels = plan_tuned(graph, alignments, target, options._replace(tunes=False))
    else:
        plan, kernels = plan_program(graph, alignments, target, options)
    codes: list[bytes] = []
    progress = progress or (lambda done, total: None)
    progress(0, len(kernels))
    for recipe, own_options in kernels:
        codes.append(compile_recipe(recipe, own_options, target))
        progress(len(codes), len(kernels))
    sites = [_sites(kernel, code) for (kernel, _), code in zip(kernels, codes, strict=True)]

    def completed(step: Step) -> Step:
        """A module does not know the texts and places of the checks of a step that uses it."""
        checks = {check_text(at): site for at, site in enumerate(step.sites)}
        return step._replace(sites=tuple(checks.get(site.text, site) for site in sites[step.kernel]))

    return plan._replace(steps=tuple(map(completed, plan.steps))), codes


def _sites(kernel: Recipe | Launched, code: bytes) -> Sequence[Site]:
    sites = read_sites(code, trusted=True) if SITE_PREFIX.encode() in code else ()
    return with_source(sites, kernel.code.function) if isinstance(kernel, Launched) else sites


def compile_recipe(recipe: Recipe | Launched, options: Options, target: Target) -> bytes:
    def compile() -> bytes:
        from spvkit.compiler.pipeline import compile_kernel

        return compile_kernel(recipe.build(target), target, options)

    if isinstance(recipe, Launched) and recipe.code.module:
        if options.pages:
            raise DeviceError(f"{recipe.code.function.name} was compiled for arrays that take one binding each")
        return recipe.code.module
    key = recipe, options, target
    if known := _modules.get(key):
        return known
    if isinstance(recipe, Recipe):
        return _modules.keep(key, cached(repr(key), compile))
    from spvkit.runtime.launch import compile_cached

    return _modules.keep(key, compile_cached(recipe.build(target), target, options))
