"""The pass itself. Movement becomes strides, and a composite becomes the best of its schedules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from spvkit.base.errors import CompileError
from spvkit.base.location import Location
from spvkit.base.target import Target
from spvkit.compiler.lower.loops import as_while
from spvkit.compiler.lower.rules import RULES
from spvkit.compiler.lower.strided import Strided, StridedBuilder
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Attributes, Function, Op, Region, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import TensorType
from spvkit.kernels.schedules.registry import variants
from spvkit.tensor.composite import decomposition, is_composite
from spvkit.tensor.indexed_ops import SCATTER, SORT
from spvkit.tensor.movement import VIEWS
from spvkit.tensor.opaque_ops import LAUNCHES, OPAQUE, SCAN_LOOP, TARGET_HAS, truth_of
from spvkit.tensor.primitives import UPDATE, VIEW, tensor_of
from spvkit.tensor.transform_ops import BARRIER, CHECKPOINT, IDENTITIES, NO_DERIVATIVE

_SCHEDULES = {"nn.attention": "attention", "sparse.segment_sums": "segments", "tensor.sort": "sorting"}
_SCHEDULES |= {"array.least": "sorting", "fft.direct": "fourier", "quantization.matmul": "packed"}
_SCHEDULES |= {f"linalg.{name}": "factorizations" for name in ("cholesky", "det", "qr", "solve", "solve_triangular")}
"""The modules of this package that register schedules. Each is imported when its op is first met."""


class OpWork(NamedTuple):
    """What the schedules of a logical op are given. Each gives the op's results."""

    operands: Sequence[Strided]
    attributes: Attributes
    builder: StridedBuilder
    decompose: Any
    """Call it to lower the op's decomposition."""
    family: str


Chooser: TypeAlias = Callable[[Op, Sequence[Strided], Sequence[str]], int]
"""Takes an op, its operands, and a label for each variant with the default first. Gives the best one's position."""


def lower(function: Function, target: Target, family: str, choose: Chooser | None = None) -> Function:
    return function.with_body(_Lowering(target, family, choose).region(function.body, None, is_outermost=True))


def settled(function: Function) -> Function:
    """Once equal ops are shared and dead ones removed, barriers go, and a missing derivative is an error."""
    marks = [op for op in function.body.walk() if op.definition in (BARRIER, NO_DERIVATIVE)]
    for op in marks:
        if op.definition is NO_DERIVATIVE:
            raise CompileError(op.attributes["text"], op.location)
    return _WithoutBarriers().function(function) if marks else function


class _WithoutBarriers(Rewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        return operands if op.definition is BARRIER else super().rewrite(op, operands)


class _Lowering:
    def __init__(self, target: Target, family: str, choose: Chooser | None) -> None:
        self.builder, self.family, self.choose = StridedBuilder(target), family, choose
        self.lowered: dict[Value, Any] = {}
        """A Strided for each dense tensor, and a Value for anything else."""

    def region(self, region: Region, site: Location | None, is_outermost: bool = False) -> Region:
        """`site` is that of the composite that this is part of."""
        with self.builder.inside(region.empty_copy()) as copy:
            results = self._inline(region, list(map(_held, copy.arguments)), site)
            # A caller takes only the memory of a result, so one that is stored anyway needs no copy to reshape it.
            copy.yields = [x.base if is_outermost and _is_stored_whole(x) else self._value(x) for x in results]
        return copy

    def _inline(self, region: Region, arguments: Sequence[Any], site: Location | None) -> list[Any]:
        lowered = self.lowered
        lowered.update(zip(region.arguments, arguments, strict=True))
        used = {*region.yields, *(x for op in region.ops if op.definition not in VIEWS for x in op.operands)}
        for op in region.ops:
            self.builder.location = site or op.location
            results = self._op(op, [lowered.get(operand, operand) for operand in op.operands], site)
            lowered.update(zip(op.results, results, strict=True))
            if op.definition in (*VIEWS, VIEW) and op.results[0] in used:
                # Were it stored only where it is used, a write to its base in between could not be in place.
                self.builder.value(results[0])
        return [lowered.get(value, value) for value in region.yields]

    def _op(self, op: Op, operands: list[Any], site: Location | None) -> Sequence[Any]:
        builder, definition = self.builder, op.definition
        if rule := RULES.get(definition):
            return [rule(builder, *operands, **op.attributes)]
        if definition in IDENTITIES:
            return operands[: len(op.results)]
        if definition in (SCAN_LOOP, CHECKPOINT):
            return self._inline(as_while(op) if definition is SCAN_LOOP else op.regions[0], [], site)
        if is_composite(definition) or definition is SORT:
            return self._scheduled(op, operands)
        if definition is IF and (test := truth_of(op.operands[0]).op) and test.definition is TARGET_HAS:
            return self._inline(op.regions[0 if getattr(builder.target, test.attributes["field"]) else 1], [], site)
        # These see only memory, and their results have the shapes of the operands that they write.
        flat = len(operands) if definition in LAUNCHES else definition in (UPDATE, SCATTER)
        values = [x.base if at < flat and _is_whole(x) else self._value(x) for at, x in enumerate(operands)]
        regions = [self.region(region, site) for region in op.regions]
        results = builder.create(definition, values, op.attributes, regions)
        return [_held(new, old) for old, new in zip(op.results, results, strict=True)]

    def _scheduled(self, op: Op, operands: list[Strided]) -> Sequence[Strided]:
        def decompose() -> list[Strided]:
            body = decomposition(op.definition, list(map(tensor_of, op.operands)), op.attributes).body
            return self._inline(body, operands, self.builder.location)

        if (name := op.definition.name) in _SCHEDULES:
            import_module(f"{__package__}.{_SCHEDULES[name]}")
        work = OpWork(operands, op.attributes, self.builder, decompose, self.family)
        schedule, setting = first = next(found := variants(name, self.family, work))
        if self.choose and (every := [first, *found])[1:]:
            labels = [each.name if own is None else f"{each.name}, {own}" for each, own in every]
            schedule, setting = every[self.choose(op, operands, labels)]
        results: Sequence[Strided] = schedule.apply(work, setting)
        return results

    def _value(self, x: Any) -> Value:
        value: Value = self.builder.value(x) if isinstance(x, Strided) else x
        return value


def _held(value: Value, shaped_as: Value | None = None) -> Any:
    if not isinstance(value.type, TensorType) or value.type.format:
        return value
    return Strided(value, Strided.of(shaped_as or value).layout)


def _is_whole(x: Any) -> bool:
    return isinstance(x, Strided) and x.is_whole


def _is_stored_whole(x: Strided) -> bool:
    return x.is_whole and (op := x.base.op) is not None and op.definition in (*OPAQUE, UPDATE, SCATTER)
