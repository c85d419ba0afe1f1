"""`sk.Program`: what `compile` gives for a jitted function, and `sk.load` for a saved one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from spvkit.api.array.arguments import common_device
from spvkit.api.array.binder import Binder, is_dense, overlap
from spvkit.api.array.formulas import call_within_limit
from spvkit.api.array.traced_lengths import Symbol
from spvkit.api.calls.compiled import Argument, Compiled
from spvkit.api.calls.signature import Call, Signature
from spvkit.api.modules.module import Module
from spvkit.api.programs.lengths import Template, Variants, require_conditions, require_possible
from spvkit.api.programs.needs import Needs, needs_of, require_device
from spvkit.api.programs.parameters import parameters_of
from spvkit.api.programs.saved.interfaces import Interface, interface_of
from spvkit.base.errors import BadValueError, CompileError
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.plan import Branch, Flow, Plan, with_examples
from spvkit.ir.core import Function
from spvkit.ir.layouts import GRID
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.plans import compile_graph
from spvkit.runtime.storage import View
from spvkit.spirv.files import AnyPath
from spvkit.tensor.trace import active_trace

if TYPE_CHECKING:
    from spvkit.api.programs.saved.graphs import SavedGraph


class Program:
    """The kernels of a tensor function, and the plan that runs them. It is called as the function was."""

    _device: Device | None = None
    """Where it was loaded."""
    _traced: tuple[Function, Options] | None = None
    """What it was compiled from. One that was loaded or unpickled has only `_saved_graph`."""
    _symbols: Sequence[Symbol] = ()
    """Those in the graph that was traced."""
    _recompiles = True
    _owns_hosts = False
    """Whether nobody can change the NumPy arrays that it captured, so that they are uploaded only once."""

    def __init__(
        self,
        compiled: Compiled,
        traced: tuple[Function, Options],
        signature: Signature,
        call: Call,
        symbols: Sequence[Symbol] = (),
    ) -> None:
        """The call's arrays must be dense, so that any other can be copied to fit."""
        self._compiled, self._traced, self._symbols = compiled, traced, symbols
        self._on_device: dict[Device, Compiled | Variants] = {}
        self.parameters = parameters_of(signature, call)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Runs the plan, and gives what the function returns."""
        compiled = self._compiled
        if active_trace():
            raise CompileError(
                f"the program {compiled.name} cannot be called inside a jitted function; call it outside"
            )
        leaves = self.parameters.bind(arguments, keywords)
        device = common_device([*leaves, *compiled.routing.inputs], self._device)
        if device not in self._on_device:
            if device.target.portable() != compiled.target:
                require_device(compiled, self.modules, self._needs, device.target)
            self._on_device[device] = self._compile_for(device)
        binder = Binder(device)
        staged = [binder.buffer(leaf, "", needs_dense=True) if isinstance(leaf, View) else leaf for leaf in leaves]
        if compiled.writes:
            self._prepare_writes(leaves, binder)
        if formulas := compiled.routing.formulas:
            try:
                staged = formulas(staged, call_within_limit)
            except (ArithmeticError, ValueError, TypeError) as problem:
                raise BadValueError(f"{compiled.name} cannot compute with these numbers: {problem}") from None
        own = self._on_device[device]
        if compiled.routing.conditions or compiled.routing.lengths:
            require_conditions(compiled, staged, self.parameters, of_plan=isinstance(own, Compiled))
        if isinstance(own, Variants):
            own, staged = own.find(staged)
        if own.routing.lengths and not self._traced:
            require_possible(own, staged, device.target)
        results = own.run(staged, device)
        binder.copy_back()
        return binder.with_views_of_originals(results)

    def _compile_for(self, device: Device) -> Compiled | Variants:
        """The modules are portable, and so slower than jit's. They run only where the user asked for just those."""
        compiled, target = self._compiled, device.target
        if self._owns_hosts:
            compiled = compiled.with_hosts_on(device)
        if self._traced and target.portable() == compiled.target and self._symbols:
            finish = partial(Compiled, compiled.name, routing=compiled.routing)
            template = Template(*self._traced, {name: at for name, at, *_ in self._symbols}, finish)
            return Variants(template, compiled, target, self.parameters)
        if self._traced and target.portable() == compiled.target:
            graph, options = self._traced
            compiled = Compiled(compiled.name, *compile_graph(graph, {}, target, options), target, compiled.routing)
        elif not self._traced and self._recompiles and self._saved_graph:
            found = self._saved_graph.compile(compiled, self._interfaces, target)
            return Variants(found, compiled, target, self.parameters) if isinstance(found, Template) else found
        return compiled

    def _prepare_writes(self, leaves: list[Any], binder: Binder) -> None:
        """The kernels order their reads and writes as if no two inputs shared memory."""
        inputs, sources = self._compiled.plan.inputs, self._compiled.routing.inputs
        arrays = [leaves[source.leaf] if isinstance(source, Argument) else source for source in sources]
        # Any two NumPy arrays may overlap, but only views of one storage can.
        owners = [array.storage if isinstance(array, View) else None for array in arrays]
        neighbours: dict[Any, list[int]] = {}
        for slot, owner in enumerate(owners):
            neighbours.setdefault(owner, []).append(slot)
        for slot, (input, array) in enumerate(zip(inputs, arrays, strict=True)):
            if not input.written:
                continue
            for other in neighbours[owners[slot]]:
                if other != slot and overlap(array, arrays[other]):
                    raise BadValueError(
                        f"{self._compiled.name} writes {input.name}, which shares memory with {inputs[other].name}; "
                        "a program is compiled for separate arrays, so pass a copy"
                    )
            if isinstance(array, View) and not is_dense(array):
                binder.will_write(array, f"the argument {input.name}")

    def save(self, folder: AnyPath) -> None:
        """Writes a folder that `sk.load` runs with no source. Captured arrays are saved as they are now."""
        from spvkit.api.programs.saved.writer import save

        save(folder, self._compiled, self._interfaces, self.parameters, self._needs, self._saved_graph)

    @property
    def written_leaves(self) -> list[int]:
        pairs = zip(self._compiled.plan.inputs, self._compiled.routing.inputs, strict=True)
        return [source.leaf for input, source in pairs if input.written and isinstance(source, Argument)]

    @cached_property
    def _needs(self) -> Needs:
        return needs_of(self._compiled, self.modules)

    @cached_property
    def _interfaces(self) -> list[Interface]:
        """Saving and pickling start here."""
        for step in self._compiled.plan.steps:
            reflection = self.modules[step.kernel].reflect()
            if step.views or any(variable.name == GRID for variable in reflection.variables):
                raise CompileError(
                    f"{self._compiled.name} cannot be saved or pickled: {reflection.entry_points[0].name} "
                    f"{'takes an image or a sampler' if step.views else 'is dispatched indirectly'}, which a saved "
                    "program cannot describe; export that kernel with its own compile()",
                    step.lines[0] if step.lines else None,
                )
        return list(map(interface_of, self.modules))

    @cached_property
    def _saved_graph(self) -> SavedGraph | None:
        from spvkit.api.programs.saved.graphs import saved_graph

        return self._traced and saved_graph(*self._traced, self._compiled, self._interfaces, self._symbols)

    @cached_property
    def modules(self) -> list[Module]:
        """One for each distinct kernel, in the order of first use."""
        return list(map(Module, self._compiled.codes))

    def __str__(self) -> str:
        compiled, kernels = self._compiled, [module.reflect().entry_points[0].name for module in self.modules]
        text = _plan_text(f"{compiled.name} for {compiled.target.name}", with_examples(compiled.plan), kernels)
        for who, of_plan in ("These sizes are examples. The function needs", False), ("These modules need", True):
            if needs := [each.text for each in compiled.routing.conditions if each.is_of_plan == of_plan]:
                text += f"\n  {who} {', '.join(needs)}"
        return text

    def __getstate__(self) -> dict[str, Any]:
        """Like an array, it arrives on the default device, which its first call checks."""
        kept = "_compiled", "parameters", "_needs", "_saved_graph", "_recompiles", "_owns_hosts"
        return {name: getattr(self, name) for name in kept} | {"_on_device": {}}

    def _repr_html_(self) -> str:
        from spvkit.api.modules.display import program_html

        return program_html(str(self), self.modules)

    def __repr__(self) -> str:
        return f"<spvkit.Program {self._compiled.name}, {len(self._compiled.codes)} modules>"


def load_program(folder: AnyPath, device: Any, recompile: bool) -> Program:
    from spvkit.api.programs.saved.reader import read_program

    saved = read_program(folder, lambda: as_device(device).target)
    chosen, compiled = as_device(device), saved.compiled
    sources: Sequence[Any] = compiled.routing.inputs
    inputs = tuple(source if isinstance(source, Argument) else source(chosen) for source in sources)
    compiled.routing, compiled.untrusted = compiled.routing._replace(inputs=inputs), range(len(compiled.codes))
    program = Program.__new__(Program)
    program._compiled, program._device, program._recompiles = compiled, chosen, recompile
    program.modules, program.parameters, program._needs = saved.modules, saved.parameters, saved.needs
    program._interfaces, program._saved_graph = saved.interfaces, saved.graph
    program._on_device = {chosen: program._compile_for(chosen)}
    return program


def _plan_text(title: str, plan: Plan, kernels: Sequence[str]) -> str:
    names = [input.name for input in plan.inputs] + [f"temporary{at}" for at in range(len(plan.buffers))]
    for position, slot in enumerate(plan.outputs):
        names[slot] = f"result{position}"

    def lines(flow: Flow, indent: str) -> Iterator[str]:
        for item in flow:
            if isinstance(item, int):
                step, head = plan.steps[item], f"{indent}{item}: "
                yield f"{head}{kernels[step.kernel]}({', '.join(names[slot] for slot in step.slots)})"
                groups = " x ".join(map(str, step.groups))
                yield f"{indent}   {groups} groups, {step.operations:,} operations, {step.traffic:,} bytes"
                if step.lines:
                    yield f"{indent}   from {', '.join(f'{PurePath(at.file).name}:{at.line}' for at in step.lines)}"
            elif isinstance(item, Branch):
                yield from (f"{indent}if {names[item.truth]}:", *lines(item.then, indent + "  "))
                yield from (f"{indent}else:", *lines(item.otherwise, indent + "  "))
            else:
                yield from (f"{indent}loop:", *lines(item.test, indent + "  "))
                yield from (f"{indent}  leave unless {names[item.truth]}", *lines(item.body, indent + "  "))
                yield from (f"{indent}  swap {names[a]} and {names[b]}" for a, b in item.swaps)

    temporary = sum(plan.buffers) - sum(plan.buffers[slot - len(plan.inputs)] for slot in plan.outputs)
    count = len(plan.steps)
    heading = f"{title}: {count} dispatch{'es' * (count != 1)}, {temporary:,} bytes of temporaries"
    return "\n".join([heading, *lines(plan.flow or tuple(range(count)), "  ")])
