"""The steps from a traced tensor function to a plan and its kernels, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from spvkit.base.dtypes import int32
from spvkit.base.target import Target
from spvkit.compiler.lower.lowering import Chooser, lower, settled
from spvkit.compiler.options import Options
from spvkit.compiler.simplify import simplify
from spvkit.compiler.tensor.buffers import BufferPlan, Copy, nbytes
from spvkit.compiler.tensor.decompose import decompose
from spvkit.compiler.tensor.fusion import Group, fuse
from spvkit.compiler.tensor.launched import Launched
from spvkit.compiler.tensor.packing import pack_operands
from spvkit.compiler.tensor.pieces import slack
from spvkit.compiler.tensor.plan import Branch, Flow, Input, Loop, Plan, Scalar
from spvkit.compiler.tensor.regions import localize, separated
from spvkit.compiler.tensor.scalar_code import Place
from spvkit.compiler.tensor.steps import Kernel, Steps, Tuner
from spvkit.ir.control_ops import IF, WHILE
from spvkit.ir.core import Function, Op, Region, Value
from spvkit.ir.opdef import require
from spvkit.ir.types import TensorType
from spvkit.ir.verifier import verify
from spvkit.kernels.schedules.registry import family_for
from spvkit.tensor.opaque_ops import history, is_empty, outer_tensors, truth_of
from spvkit.tensor.primitives import tensor_of

_LEAST_BINDINGS = 4
_PAGES_OF_A_PIECE = 2


def plan_program(
    function: Function,
    alignments: Mapping[int, int],
    target: Target,
    options: Options,
    tuner: Tuner | None = None,
    choose: Chooser | None = None,
) -> tuple[Plan, list[Kernel]]:
    """The plan, and its kernels.

    The function yields its results, then the last value of each parameter listed in its attribute `writes`.
    `alignments` is for the parameters that do not start their binding: a number that divides the distance.
    """
    family = family_for(target, options.schedule)
    function = lower(function, target, family, choose)
    function = settled(simplify(decompose(function, target.busy_groups if family == "gpu" else 0)))
    if family == "software" and target.loads_by_address:
        function = pack_operands(function, target, options.dynamic_sizes)
    localize(function.body)
    verify(function)
    return _Planner(function, alignments, target, options, tuner).finish()


class _Planner:
    def __init__(
        self, function: Function, alignments: Mapping[int, int], target: Target, options: Options, tuner: Tuner | None
    ) -> None:
        self.function, self.target = function, target
        self.is_gpu = family_for(target, options.schedule) == "gpu"
        parameters = function.body.arguments
        self.inputs = [parameter for parameter in parameters if isinstance(parameter.type, TensorType)]
        self.base_offsets = {
            parameters[at]: (Value(int32, name=f"{parameters[at].name}.base_offset"), n) for at, n in alignments.items()
        }
        self.scalars = [parameter for parameter in parameters if not isinstance(parameter.type, TensorType)]
        self.scalars += [base_offset for base_offset, _ in self.base_offsets.values()]
        self.steps = Steps(function.name, self.scalars, target, options, tuner)
        self.sizes: list[int] = []
        """Of the slots after the inputs."""
        self.taken: list[tuple[int, int]] = []
        self.spare: dict[int, list[int]] = defaultdict(list)
        """By size, the slots of the branches and loops that have ended."""

    def finish(self) -> tuple[Plan, list[Kernel]]:
        body, writes = self.function.body, self.function.attributes["writes"]
        count = len(body.yields) - len(writes)
        written = {body.arguments[at]: last for at, last in zip(writes, body.yields[count:], strict=True)}
        # A saved graph may come from anywhere, and no op's type rule sees this.
        for old, new in written.items():
            require(old.dtype is new.dtype and nbytes(old) == nbytes(new), "it writes another type")
        given = {
            tensor: Place(slot, tensor.name, *self.base_offsets.get(tensor, ()))._replace(pages=self._pages(tensor))
            for slot, tensor in enumerate(self.inputs)
        }
        flow, outputs = self._region(body, given, body.yields[:count], written)
        inputs = [
            Input(
                tensor.name,
                tensor.dtype,
                tensor_of(tensor).size,
                tensor in written,
                self.steps.scalars[place.base_offset] if place.base_offset else None,
                place.alignment,
            )
            for tensor, place in given.items()
        ]
        kernels = list(self.steps.kernels)
        plan = Plan(
            tuple(inputs),
            tuple(Scalar(scalar.name, scalar.dtype) for scalar in self.scalars),
            tuple(self.sizes),
            tuple(self.steps.steps),
            tuple(place.slot for place in outputs),
            None if all(isinstance(item, int) for item in flow) else flow,
            self.target.page_bytes,
            tuple(
                at for at, (kernel, _) in enumerate(kernels) if isinstance(kernel, Launched) and kernel.is_open_ended
            ),
        )
        return plan, kernels

    def _region(
        self,
        region: Region,
        given: Mapping[Value, Place],
        results: Sequence[Value],
        written: Mapping[Value, Value],
        destinations: Sequence[Place] = (),
    ) -> tuple[Flow, list[Place]]:
        """Plans its ops, and says where its results are: in the `destinations`, if there are any."""
        results = separated(region, results, {*given, *written.values()})
        # One binding is for scalars that overflow the push constants.
        bindings = max(self.target.max_storage_buffers - 1, _LEAST_BINDINGS)
        limits_loops = self.target.max_loop_iterations is not None

        def bound(tensor: Value) -> int:
            """Work on many pages is cut into pieces that bind a few. A program that has any cannot be saved."""
            pages, most = self._pages(tensor), bindings // 2 if self.target.part_bytes else bindings
            return pages if pages <= most else _PAGES_OF_A_PIECE

        runs = fuse(region, [*results, *written.values()], bindings, bound, limits_loops, self.is_gpu)
        buffers = BufferPlan(
            runs, list(given), results, written, [t for t, place in given.items() if place.base_offset]
        )
        homes = dict(enumerate(given.values()))
        homes.update((buffers.slots[result], place) for result, place in zip(results, destinations, strict=False))
        for slot, size in enumerate(buffers.sizes, len(given)):
            homes[slot] = homes.get(slot) or self._temporary(size)
        places = {
            tensor: homes[slot] if slot < len(given) else homes[slot]._replace(pages=self._pages(tensor))
            for tensor, slot in buffers.slots.items()
        }
        flow: list[int | Branch | Loop] = []
        for run in buffers.runs:
            if isinstance(run, Group):
                flow += self.steps.group(run, places)
            elif isinstance(run, Copy):
                flow += self.steps.copy(run.source, places[run.source], places[run.target])
            else:
                outer = len(self.taken)
                flow += self._opaque(run.op, places | {old: places[new] for old, new in run.stand_ins.items()})
                while len(self.taken) > outer:
                    size, slot = self.taken.pop()
                    self.spare[size].append(slot)
        return tuple(flow), [places[result] for result in results]

    def _opaque(self, op: Op, places: Mapping[Value, Place]) -> Flow:
        if op.definition is IF:
            targets = [places[result] for result in op.results]
            arms = (self._region(arm, _outer(arm, places), arm.yields, {}, targets)[0] for arm in op.regions)
            return (Branch(places[truth_of(op.operands[0])].slot, *arms),)
        if op.definition is WHILE:
            return self._loop(op, places)
        written = dict(zip(op.attributes["writes"], op.results, strict=True))
        return tuple(self.steps.launch(op, [written.get(at, v) for at, v in enumerate(op.operands)], places))

    def _loop(self, op: Op, places: Mapping[Value, Place]) -> Flow:
        """An iteration changes what it carries in place, in the result's slot, or fills a temporary to swap with."""
        test, body = op.regions
        successors = dict(zip(body.arguments, body.yields, strict=True))
        in_place = {old: new for old, new in successors.items() if history(new)[-1] is old}
        replaced = {old: new for old, new in successors.items() if old not in in_place}
        carried = [
            places[result] if old in in_place else self._temporary(nbytes(old))._replace(pages=self._pages(old))
            for old, result in zip(body.arguments, op.results, strict=True)
        ]
        flow: list[int | Loop] = []
        for first, place in zip(op.operands, carried, strict=True):
            flow += () if is_empty(first) else self.steps.copy(first, places[first], place)
        given = [dict(zip(region.arguments, carried, strict=True)) | _outer(region, places) for region in op.regions]
        testing, (truth,) = self._region(test, given[0], [truth_of(test.yields[0])], {})
        iteration, made = self._region(body, given[1], list(replaced.values()), in_place)
        swaps = tuple((given[1][old].slot, new.slot) for old, new in zip(replaced, made, strict=True))
        flow.append(Loop(testing, truth.slot, iteration, swaps, op.attributes.get("count")))
        for result, place in zip(op.results, carried, strict=True):
            flow += () if place == places[result] else self.steps.copy(result, place, places[result])
        return tuple(flow)

    def _temporary(self, size: int) -> Place:
        if self.spare[size]:
            slot = self.spare[size].pop()
        else:
            slot = len(self.inputs) + len(self.sizes)
            self.sizes.append(size)
        self.taken.append((size, slot))
        return Place(slot, "")

    def _pages(self, tensor: Value) -> int:
        size, page = nbytes(tensor) + slack(self.target) * (tensor in self.base_offsets), self.target.page_bytes
        return 1 if size <= page else int(-(-size // page))


def _outer(region: Region, places: Mapping[Value, Place]) -> dict[Value, Place]:
    return {tensor: places[tensor] for tensor in outer_tensors(region)}
