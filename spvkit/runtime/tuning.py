"""Chooses a fused kernel's schedule by running its variants on made-up data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from spvkit.base.errors import BadValueError
from spvkit.base.target import Target
from spvkit.compiler.tensor.steps import Trial, Tuner
from spvkit.runtime.device import Device, devices
from spvkit.runtime.plans import compile_recipe
from spvkit.runtime.replay import Replay
from spvkit.runtime.search import Runner, fastest, winner
from spvkit.runtime.storage import View


def tuner_for(target: Target) -> Tuner:
    # Compiling for a named target must not load a driver.
    device = target.driver and next(
        (device for device in devices() if device.target.portable() == target.portable()), None
    )
    if not device:
        raise BadValueError(f"tuning runs on a device, and {target.name} is only a target")
    return partial(_choose, device, target)


def _choose(device: Device, target: Target, name: str, plain: Callable[[], Trial], trials: Mapping[str, Trial]) -> str:
    usual = next(iter(trials.values()))

    @cache
    def operands() -> list[View]:
        """Small whole numbers, whose sums are exact in any order."""
        random = np.random.default_rng(0)
        return [
            View.upload(device, random.integers(-2, 3, input.elements, np.int8).astype(input.dtype), input.dtype)
            for input in usual.plan.inputs[:-1]
        ]

    def runner(trial: Trial) -> Runner:
        plan, output = trial.plan, trial.plan.inputs[-1]
        replay = Replay(plan, [compile_recipe(*kernel, target) for kernel in trial.kernels], device)
        views = [*operands(), View.upload(device, np.zeros(output.elements, output.dtype), output.dtype)]
        scalars = [scalar.dtype.passed(1) for scalar in plan.scalars]

        def launch() -> None:
            replay([view.binding().range for view in views], scalars)

        launch()
        return Runner(launch, [views[-1].download()])

    candidates = {label: partial(runner, trial) for label, trial in trials.items()}
    work = repr((usual.kernels, [step._replace(lines=()) for step in usual.plan.steps], list(trials)))
    return winner(device, work, lambda: fastest(name, device, lambda: runner(plain()), candidates))
