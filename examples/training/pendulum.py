"""Finds a pendulum's length and damping from noisy measurements, by differentiating through its simulation."""

import argparse
from dataclasses import dataclass

import adam
import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import spvkit as sk

GRAVITY, TIME_STEP, TIME_STEPS = 9.81, 0.04, 75
RELEASES = np.array([0.5, 1.5, 2.5], np.float32)


@dataclass
class Pendulum:
    length: float
    damping: float


def swing(pendulum, release):
    """The angle at each time, by the semi-implicit Euler method."""

    def step(state, _):
        angle, speed = state
        speed = speed - TIME_STEP * (GRAVITY / pendulum.length * sk.sin(angle) + pendulum.damping * speed)
        return (angle + TIME_STEP * speed, speed), angle

    return sk.scan(step, (release, 0.0), length=TIME_STEPS)[1]


swings = sk.vmap(swing, in_axes=(None, 0))


@sk.jit
def fit_step(pendulum, state, measured, rate):
    loss, gradient = sk.value_and_grad(lambda own: sk.nn.mse_loss(swings(own, RELEASES), measured))(pendulum)
    return *adam.update(pendulum, gradient, state, rate), loss


def draw(path, measured, first, fitted):
    figure, times = Figure(layout="constrained"), TIME_STEP * np.arange(TIME_STEPS)
    axes = figure.subplots(subplot_kw={"xlabel": "seconds", "ylabel": "angle"})
    styles = {"measured": (measured, "k."), "first guess": (first, "C1:"), "fitted": (fitted, "C0-")}
    axes.legend([axes.plot(times, np.asarray(angles).T, style)[0] for angles, style in styles.values()], styles)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="pendulum.png")
    parser.add_argument("--steps", type=int, default=60)
    arguments = parser.parse_args()
    true, first = Pendulum(1.2, 0.5), Pendulum(sk.asarray(1.6), sk.asarray(1.0))
    measured = swings(true, RELEASES) + sk.random.default_rng(0).normal(0, 0.05, (len(RELEASES), TIME_STEPS))
    pendulum, state = first, adam.start(first)
    for step in (bar := trange(arguments.steps, unit="step", disable=None)):
        pendulum, state, loss = fit_step(pendulum, state, measured, 0.05 * (1 - step / arguments.steps))
        bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
    draw(arguments.picture, measured, swings(first, RELEASES), swings(pendulum, RELEASES))
    print(f"Length {pendulum.length:.3f} (truly {true.length}), damping {pendulum.damping:.3f} (truly {true.damping})")
    print(f"Drew {arguments.picture}")


if __name__ == "__main__":
    main()
