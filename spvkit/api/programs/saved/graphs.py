"""The graph in a saved program, from which spvkit compiles for the device at hand what jit would.

It comes from a folder that anybody may have written, so three rules hold:

- It is used only if compiling it for the saved target gives exactly the saved plan and modules. So it cannot mean
  anything else than what other hosts run, even after the IR or the compiler has changed.
- spvkit's own kernels stay inside their buffers, given the type rules of the ops and `_require_traceable`. They alone
  run without the driver's bounds checks, and may load by address.
- It has no kernel's code. A launch only declares the kernel's parameters, and runs the saved module.
"""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from spvkit.api.array.traced_lengths import Symbol, by_name, declare
from spvkit.api.calls.compiled import Compiled
from spvkit.api.programs.lengths import Template
from spvkit.api.programs.saved.interfaces import Interface
from spvkit.base.collector import collector_paused
from spvkit.base.dtypes import DEFAULTS
from spvkit.base.errors import CompileError, Error
from spvkit.base.location import user_stack_level
from spvkit.base.target import Target
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.launched import Launched
from spvkit.compiler.tensor.plan import Plan, with_examples
from spvkit.compiler.tensor.program import plan_program
from spvkit.compiler.tensor.substitution import with_lengths
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.lengths import Scope, is_zero
from spvkit.ir.opdef import IllFormed, require
from spvkit.ir.parallel_ops import ID
from spvkit.ir.parser import parse_function
from spvkit.ir.printer import print_function
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import TensorType
from spvkit.runtime.disk_cache import cached
from spvkit.runtime.plans import compile_graph, compile_recipe
from spvkit.runtime.sites import made_safe
from spvkit.spirv.text import clipped, printable
from spvkit.tensor.opaque_ops import LAUNCHES, TARGET_HAS, KernelCode
from spvkit.tensor.shapes import MAX_ELEMENTS

MAX_GRAPH_BYTES = 16 << 20
_OPTIONS = "fast_math", "schedule", "emulate", "source", "strip"
"""Those that a user chooses."""


class SavedGraph(NamedTuple):
    text: bytes
    numbers: Sequence[int]
    """For each scalar parameter, its position among a call's values."""
    target: Any
    options: Any
    """These two are the JSON of what the modules were compiled with."""
    symbols: Sequence[Symbol] = ()

    @collector_paused()
    def compile(self, saved: Compiled, interfaces: Sequence[Interface], target: Target) -> Compiled | Template:
        """The program for this target. If the graph cannot be used, it warns and gives the saved one."""
        try:
            return self._compile(saved, interfaces, target)
        # The compiler trusts its input to be what tracing gives, so other text may raise anything.
        except Exception as problem:
            reason = clipped(problem.message if isinstance(problem, Error) else str(problem), 200)
            warnings.warn(
                f"{saved.name} runs its saved modules, which may be slower, since its graph cannot be used: "
                f"{printable(reason)}. If another version of spvkit saved it, compile and save it again; "
                "sk.load(..., recompile=False) does not look at the graph",
                RuntimeWarning,
                stacklevel=user_stack_level(),
            )
            return saved

    def _compile(self, saved: Compiled, interfaces: Sequence[Interface], target: Target) -> Compiled | Template:
        graph, expected = self._parsed(), _described(saved.plan, saved.routing.scalars, saved.codes, interfaces)
        key = repr((self, expected, saved.plan.outputs, DEFAULTS[float]))
        modules, outputs = json.loads(cached(key, lambda: json.dumps(self._match(graph, saved, interfaces)).encode()))
        kernels: dict[tuple[int, str], KernelCode] = {}
        for op, module in zip(_launches(graph), modules, strict=True):
            code = replace(op.attributes["kernel"], module=saved.codes[module])
            op.attributes = {**op.attributes, "kernel": kernels.setdefault((module, str(code)), code)}
        options, finish = self._options()._replace(source=False), partial(self._finish, saved, modules, outputs)
        if self.symbols:
            return Template(graph, options, {name: at for name, at, *_ in self.symbols}, finish)
        return finish(*compile_graph(graph, {}, target, options), target)

    def _finish(
        self,
        saved: Compiled,
        modules: Sequence[int],
        outputs: Sequence[int],
        plan: Plan,
        codes: Sequence[bytes],
        target: Target,
    ) -> Compiled:
        plan = plan._replace(
            inputs=saved.plan.inputs,
            scalars=tuple(scalar._replace(name=printable(scalar.name)) for scalar in plan.scalars),
            steps=tuple(step._replace(sites=tuple(map(made_safe, step.sites))) for step in plan.steps),
            outputs=tuple(plan.outputs[position] for position in outputs),
            prefix=saved.name,
        )
        sizes = [[each.sizes[slot] for slot in each.outputs] for each in (plan, saved.plan)]
        require(sizes[0] == sizes[1] or self.symbols, "it has results of other sizes on this device")
        foreign = {saved.codes[module] for module in modules}
        untrusted = {at for at, code in enumerate(codes) if code in foreign}
        return Compiled(saved.name, plan, codes, target, saved.routing._replace(scalars=tuple(self.numbers)), untrusted)

    def _parsed(self) -> Function:
        _require_traceable(graph := parse_function(self.text.decode(), lengths=_lengths(self.symbols)))
        scalars = [value for value in graph.body.arguments if not isinstance(value.type, TensorType)]
        require(len(scalars) == len(self.numbers), "it takes other numbers than the manifest lists")
        return graph

    def _options(self) -> Options:
        return Options(**{name: self.options[name] for name in _OPTIONS})

    def _match(
        self, graph: Function, saved: Compiled, interfaces: Sequence[Interface]
    ) -> tuple[list[int | None], list[int]]:
        """The saved module of each launch, and the position of each saved output among the graph's."""
        target = Target("")._replace(**{name: _frozen(x) for name, x in self.target.items()})
        differs = "it compiles to other ones"
        declared: dict[KernelCode, int | None] = {op.attributes["kernel"]: None for op in _launches(graph)}
        if self.symbols:
            graph = with_lengths(graph, by_name(_lengths(self.symbols)))
        plan, kernels = plan_program(graph, {}, target, self._options())
        require(len(plan.steps) == len(saved.plan.steps), differs)
        modules = {new.kernel: old.kernel for new, old in zip(plan.steps, saved.plan.steps, strict=True)}
        for at, (kernel, options) in enumerate(kernels):
            if isinstance(kernel, Launched) and kernel.code in declared:
                require(not options.pages, "a kernel's array takes several bindings")
                declared[kernel.code] = modules[at]
            else:
                require(compile_recipe(kernel, options, target) == saved.codes[modules[at]], differs)
        plan = plan._replace(steps=tuple(step._replace(kernel=modules[step.kernel]) for step in plan.steps))
        found, expected = (
            _described(*each, saved.codes, interfaces)
            for each in ((plan, self.numbers), (saved.plan, saved.routing.scalars))
        )
        require(found == expected, differs)
        require(None not in declared.values(), "it has a launch that never runs")
        return list(declared.values()), list(map(plan.outputs.index, saved.plan.outputs))


def saved_graph(
    graph: Function,
    options: Options,
    compiled: Compiled,
    interfaces: Sequence[Interface],
    symbols: Sequence[Symbol],
) -> SavedGraph | None:
    """None if it would not give the modules, as after tuning, or is past what a saved graph may hold."""
    try:
        graph = with_lengths(graph, by_name(_lengths(symbols))) if symbols else graph
    except CompileError:
        # Its shapes fit only by a condition that the trace has.
        return None
    text = print_function(_Exporting().function(graph), locations=not options.strip).encode()
    settings = compiled.target._asdict(), {name: getattr(options, name) for name in _OPTIONS}
    saved = SavedGraph(text, list(compiled.routing.scalars), *json.loads(json.dumps(settings)))._replace(
        symbols=symbols
    )
    try:
        require(len(text) <= MAX_GRAPH_BYTES, "it is too long")
        saved._match(saved._parsed(), compiled, interfaces)
    except (IllFormed, CompileError):
        return None
    return saved


def _lengths(symbols: Sequence[Symbol]) -> dict[str, Any]:
    for _, _, example, least, most in symbols:
        require(least <= example <= most, "a length's example is outside its range")
    return declare(Scope(is_universal=True), symbols, {})


class _Exporting(Rewriter):
    """Leaves out paths, and the code of kernels."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        self.builder.location = op.location.exported()
        if op.definition not in LAUNCHES:
            return super().rewrite(op, operands)
        kernel = op.attributes["kernel"].function
        body = kernel.body.empty_copy()
        # The plan passes the size of the grid to a kernel that reads it.
        body.ops += [id for id in kernel.body.walk() if id.definition is ID and id.attributes["kind"] == "num_groups"]
        declared = Function(kernel.name, body, {"workgroup_size": kernel.attributes["workgroup_size"]})
        return self.builder.create(op.definition, operands, {**op.attributes, "kernel": KernelCode(declared)})


def _require_traceable(graph: Function) -> None:
    """What tracing ensures and the compiler relies on, beyond the type rules."""
    body = graph.body
    for op in body.walk():
        has_hints = op.definition not in LAUNCHES and not op.attributes.keys().isdisjoint(op.definition.hints)
        require(not (has_hints or op.attributes.get("chunk")), "it has attributes that only the compiler sets")
        # Only one arm is compared with the saved modules, and the other's kernels have none.
        require(op.definition is not TARGET_HAS, "it depends on the target")
    for value in (*body.arguments, *(result for op in body.walk() for result in op.results)):
        shape = value.type.shape if isinstance(value.type, TensorType) and not value.type.format else ()
        size = prod(n for n in shape if not is_zero(n))
        require(all(n >= 0 for n in shape) and size <= MAX_ELEMENTS, f"it has a {value.type}")


def _described(plan: Plan, numbers: Sequence[int], codes: Sequence[bytes], interfaces: Sequence[Interface]) -> Any:
    """All that decides a plan's results."""
    plan = with_examples(plan)
    steps = [
        (step.kernel, step.slots, step.groups, step.pages, interfaces[step.kernel].scalars(plan, at, numbers))
        for at, step in enumerate(plan.steps)
    ]
    inputs = [(input.dtype, input.elements, input.written) for input in plan.inputs]
    page, digests = min(plan.page_bytes, max(plan.sizes, default=0)), [hashlib.sha256(c).digest() for c in codes]
    return inputs, plan.buffers, sorted(plan.outputs), plan.flow, page, steps, digests


def _launches(graph: Function) -> list[Op]:
    return [op for op in graph.body.walk() if op.definition in LAUNCHES]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
