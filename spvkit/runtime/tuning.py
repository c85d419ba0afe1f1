"""Chooses the schedules of composites and of fused kernels by running their variants on made-up data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError
from spvkit.base.target import Target
from spvkit.compiler.lower.strided import Strided
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.plan import Plan
from spvkit.compiler.tensor.program import plan_program
from spvkit.compiler.tensor.steps import LEAST_TO_TUNE, Kernel, Trial
from spvkit.ir.builder import Builder
from spvkit.ir.core import Constant, Function, Op, Value, constant
from spvkit.ir.types import tensor_type
from spvkit.runtime.device import Device, devices
from spvkit.runtime.plans import compile_recipe
from spvkit.runtime.replay import Replay
from spvkit.runtime.search import Runner, fastest, winner
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.primitives import SPLAT, VIEW, tensor_of


def plan_tuned(
    graph: Function, alignments: Mapping[int, int], target: Target, options: Options
) -> tuple[Plan, list[Kernel]]:
    # Compiling for a named target must not load a driver.
    device = target.driver and next(
        (device for device in devices() if device.target.portable() == target.portable()), None
    )
    if not device:
        raise BadValueError(f"tuning runs on a device, and {target.name} is only a target")
    tuner = _Tuner(device, target, options)
    return plan_program(graph, alignments, target, options, tuner.choose_for_kernel, tuner.choose_for_composite)


class _Tuner:
    def __init__(self, device: Device, target: Target, options: Options) -> None:
        self.device, self.target = device, target
        self.options = options._replace(reports_faults=False)

    def choose_for_kernel(self, name: str, plain: Callable[[], Trial], trials: Mapping[str, Trial]) -> str:
        usual, device = next(iter(trials.values())), self.device

        @cache
        def operands() -> list[View]:
            """Small whole numbers, whose sums are exact in any order."""
            random = np.random.default_rng(0)
            return [
                View.upload(device, random.integers(-2, 3, input.elements, np.int8).astype(input.dtype), input.dtype)
                for input in usual.plan.inputs[:-1]
            ]

        def runner(trial: Trial) -> Runner:
            output = trial.plan.inputs[-1]
            views = [*operands(), View.upload(device, np.zeros(output.elements, output.dtype), output.dtype)]
            (launch := self._launcher(trial, views))()
            return Runner(launch, [views[-1].download()])

        candidates = {label: partial(runner, trial) for label, trial in trials.items()}
        work = repr((usual.kernels, [step._replace(lines=()) for step in usual.plan.steps], list(trials)))
        return winner(device, work, lambda: fastest(name, device, lambda: runner(plain()), candidates))

    def choose_for_composite(self, op: Op, operands: Sequence[Strided], labels: Sequence[str]) -> int:
        """Each variant runs as a plan of its own, whose fused kernels have their default schedules."""
        # Signed integers are indices or lengths. They decide the time, and unchecked kernels rely on them.
        if any(x.dtype.is_integer and x.dtype.least < 0 and not _is_uniform(x) for x in operands):
            return 0
        function, layouts = _alone(op, operands)

        @cache
        def trial(at: int) -> Trial:
            def choose(inner: Op, *rest: Any) -> int:
                return at if inner is function.body.ops[-1] else self.choose_for_composite(inner, *rest)

            return Trial(*plan_program(function, {}, self.target, self.options, choose=choose))

        @cache
        def inputs() -> list[View]:
            random, pairs = np.random.default_rng(0), zip(function.body.arguments, layouts, strict=True)
            return [View.upload(self.device, _made_up(x.dtype, layout, random), x.dtype) for x, layout in pairs]

        def runner(at: int) -> Runner:
            plan, launch = trial(at).plan, self._launcher(trial(at), inputs())
            made = [None] * len(plan.inputs) + launch()
            pairs = zip(plan.outputs, op.results, strict=True)
            results = [View(made[slot][0], x.dtype, contiguous(tensor_of(x).shape)).download() for slot, x in pairs]
            return Runner(launch, results)

        def search() -> str:
            if sum(step.operations + step.traffic for step in trial(0).plan.steps) < LEAST_TO_TUNE:
                return labels[0]
            candidates = {label: partial(runner, at) for at, label in enumerate(labels)}
            return fastest(op.definition.name, self.device, partial(runner, 0), candidates)

        return labels.index(winner(self.device, repr((str(function), self.options, labels)), search))

    def _launcher(self, trial: Trial, inputs: Sequence[View]) -> Callable[[], Any]:
        plan = trial.plan
        replay = Replay(plan, [compile_recipe(*kernel, self.target) for kernel in trial.kernels], self.device)
        scalars = [scalar.dtype.passed(1) for scalar in plan.scalars]
        return lambda: replay([view.binding().range for view in inputs], scalars)


def _is_uniform(x: Strided) -> bool:
    return x.base.op is not None and x.base.op.definition is SPLAT


def _alone(op: Op, operands: Sequence[Strided]) -> tuple[Function, list[Layout]]:
    """A function of the op alone, and the layout in which it reads each parameter, which is that of the operand."""
    builder, values, layouts = Builder(), [], []
    for x in operands:
        if x.base.op and _is_uniform(x):
            number = x.base.op.operands[0]
            values.append(
                builder(SPLAT, number if isinstance(number, Constant) else constant(1, x.dtype), shape=x.shape)
            )
        else:
            layouts.append(layout := x.layout.shifted(-x.layout.span[0]))
            builder.region.arguments.append(parameter := Value(tensor_type(x.dtype, (layout.span[1],))))
            values.append(builder(VIEW, parameter, **layout._asdict()))
    builder.region.yields = list(builder.create(op.definition, values, op.attributes))
    return Function("trial", builder.region, {"writes": ()}), layouts


def _made_up(dtype: DType, layout: Layout, random: np.random.Generator) -> np.ndarray[Any, Any]:
    """Keys of any size, masks that hide little, and square matrices that every factorization takes."""
    count, shape = layout.span[1], layout.shape
    if dtype.is_integer:
        return random.integers(0, dtype.greatest, count, np.uint64, endpoint=True).astype(dtype.dtype)
    flat = random.random(count, np.float32) * 2 - 1
    if not dtype.part.is_float:
        return flat > -0.75
    if len(shape) > 1 and shape[-1] == shape[-2] and count:
        flat /= shape[-1]
        matrices = np.lib.stride_tricks.as_strided(flat[layout.offset :], shape, [4 * step for step in layout.strides])
        np.einsum("...ii->...i", matrices)[...] = 1
    return flat.astype(dtype.dtype)
