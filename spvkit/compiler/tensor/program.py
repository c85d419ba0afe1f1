"""The steps from a traced tensor function to a plan and the recipes of its kernels, in order."""

from __future__ import annotations

from collections.abc import Mapping

from spvkit.base.dtypes import int32
from spvkit.base.location import UNKNOWN
from spvkit.base.target import Target
from spvkit.compiler import grid
from spvkit.compiler.natives import natives_of
from spvkit.compiler.options import Options
from spvkit.compiler.simplify import simplify
from spvkit.compiler.tensor.buffers import BufferPlan, nbytes
from spvkit.compiler.tensor.decompose import decompose
from spvkit.compiler.tensor.fusion import Group, fuse
from spvkit.compiler.tensor.plan import Input, Plan, Scalar, Step
from spvkit.compiler.tensor.recipe import Recipe
from spvkit.compiler.tensor.scalar_code import Place, ScalarCode
from spvkit.compiler.tensor.scheduling import family_for, schedule
from spvkit.ir.affine import variable
from spvkit.ir.builder import Builder
from spvkit.ir.core import Function, Value
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.scalar_ops import FLOAT_FUNCTIONS, POW
from spvkit.ir.types import TensorType
from spvkit.ir.verifier import verify
from spvkit.tensor.layout import contiguous
from spvkit.tensor.primitives import CONTRACT, MAP, REDUCE, VIEW, tensor_of

_LEAST_BINDINGS = 4


def plan_program(
    function: Function, alignments: Mapping[int, int], target: Target, options: Options
) -> tuple[Plan, list[tuple[Recipe, Options]]]:
    """The plan, and its kernels.

    The function yields its results, then the last value of each parameter listed in its attribute `writes`.
    `alignments` is for the parameters that do not start their binding: a number that divides the distance.
    """
    function = simplify(decompose(function))
    _separate_results(function)
    verify(function)
    # One binding is for the result, and one for scalars that overflow the push constants.
    groups = fuse(function, max(target.max_storage_buffers - 2, _LEAST_BINDINGS - 1), target.max_loop_turns is not None)
    return _Planner(function, groups, alignments, target, options).finish()


def _results(function: Function) -> list[Value]:
    return function.body.yields[: len(function.body.yields) - len(function.attributes["writes"])]


def _separate_results(function: Function) -> None:
    """The caller may write to any result, so none can be a parameter or another result."""
    body = function.body
    taken = {*body.arguments, *body.yields[len(_results(function)) :]}
    for position, result in enumerate(_results(function)):
        if result in taken:
            builder = Builder(body, result.op.location if result.op else UNKNOWN)
            body.yields[position] = builder(VIEW, result, **contiguous(tensor_of(result).shape)._asdict())
        taken.add(result)


class _Planner:
    def __init__(
        self, function: Function, groups: list[Group], alignments: Mapping[int, int], target: Target, options: Options
    ) -> None:
        self.name, self.target, self.options = function.name, target, options
        self.family = family_for(target, options.schedule)
        parameters = function.body.arguments
        self.results = _results(function)
        finals = function.body.yields[len(self.results) :]
        self.written = {parameters[at]: last for at, last in zip(function.attributes["writes"], finals, strict=True)}
        self.inputs = [parameter for parameter in parameters if isinstance(parameter.type, TensorType)]
        self.leads = {
            parameters[at]: (Value(int32, name=f"{parameters[at].name}.lead"), n) for at, n in alignments.items()
        }
        self.scalars = [p for p in parameters if not isinstance(p.type, TensorType)] + [
            v for v, _ in self.leads.values()
        ]
        self.buffers = BufferPlan(groups, self.inputs, self.results, self.written)
        self.places = {tensor: self._place(slot) for tensor, slot in self.buffers.slots.items()}
        self.kernels: dict[tuple[Recipe, Options], int] = {}

    def finish(self) -> tuple[Plan, list[tuple[Recipe, Options]]]:
        steps = [step for run in self.buffers.runs for step in self._steps(run)]
        inputs = []
        for tensor in self.inputs:
            lead, alignment = self.leads.get(tensor, (None, 1))
            position = self.scalars.index(lead) if lead else None
            inputs.append(
                Input(tensor.name, tensor.dtype, tensor_of(tensor).size, tensor in self.written, position, alignment)
            )
        scalars = tuple(Scalar(scalar.name, scalar.dtype) for scalar in self.scalars)
        outputs = tuple(self.buffers.slots[result] for result in self.results)
        return Plan(tuple(inputs), scalars, tuple(self.buffers.sizes), tuple(steps), outputs), list(self.kernels)

    def _place(self, slot: int) -> Place:
        if slot < len(self.inputs):
            return Place(slot, self.inputs[slot].name, *self.leads.get(self.inputs[slot], ()))
        return Place(slot, "")

    def _steps(self, run: Group | tuple[Value, Value]) -> list[Step]:
        group, places = (run, self.places) if isinstance(run, Group) else self._copy(*run)
        code = ScalarCode(group, places, self.options.dynamic_sizes)
        choice, hooks = schedule(code, self.target, "plain" if self._is_bulky(group) else self.family)
        splits = grid.exceeds(choice.groups, self.target)
        output = places[group.root].slot
        names = [
            name or ("out" if slot == output else f"in{at}")
            for at, (slot, (name, _)) in enumerate(code.buffers.items())
        ]
        recipe = Recipe(
            f"{self.name}_{choice.schedule.description}",
            choice.schedule,
            tuple((hooks | choice.parameters).items()),
            choice.workgroup_size,
            None if self.options.dynamic_sizes else choice.groups,
            tuple(zip(names, (dtype for _, dtype in code.buffers.values()), strict=True)),
            tuple((name, dtype) for name, dtype, _ in code.scalars),
            tuple(code.nodes),
        )
        kernel = self.kernels.setdefault((recipe, self.options._replace(split_grid=splits)), len(self.kernels))
        constants = {name: source for name, _, source in code.scalars if not isinstance(source, Value)}
        scalars = {name: self.scalars.index(source) for name, _, source in code.scalars if isinstance(source, Value)}
        traffic = group.size * group.root.dtype.itemsize + sum(map(nbytes, group.loads))
        lines = tuple(sorted({op.location for op in group.ops} - {UNKNOWN}))
        return [
            Step(kernel, tuple(code.buffers), piece, constants | members, scalars, _operations(group), traffic, lines)
            for piece, members in (grid.pieces(choice.groups, self.target) if splits else [(choice.groups, {})])
        ]

    def _is_bulky(self, group: Group) -> bool:
        """Whether its ops become so much code that a schedule's unrolled copies would take too long to compile."""
        natives = natives_of(self.target, self.options)
        for op in group.ops:
            for dtype in {value.dtype.part for value in (*op.operands, *op.results)}:
                is_function = op.definition is MAP and REGISTRY[op.attributes["op"]] in (*FLOAT_FUNCTIONS, POW)
                if dtype.bits == 64 and op.definition is not VIEW and (is_function or not natives.has(dtype)):
                    return True
        return any(op.results[0].dtype.is_complex and op.definition is not VIEW for op in group.ops)

    def _copy(self, source: Value, target: Value) -> tuple[Group, Mapping[Value, Place]]:
        size = tensor_of(source).size
        root = Builder()(VIEW, source, **contiguous((size,))._asdict())
        group = Group(root, size, variable(0, 0, size - 1), loads={source: set()})
        return group, {source: self.places[source], root: self.places[target]}


def _operations(group: Group) -> int:
    """Arithmetic on elements, counting a multiply-add as two."""
    total = 0
    for op in group.ops:
        if op.definition is CONTRACT:
            total += 2 * tensor_of(op.results[0]).size * tensor_of(op.operands[0]).shape[2]
        elif op.definition in (MAP, REDUCE):
            total += tensor_of(op.operands[0]).size
    return total
