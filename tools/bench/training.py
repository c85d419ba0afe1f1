"""Training: what a gradient costs beside the value alone, a whole step beside peers, and memory over many steps."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, closing

import numpy as np
from harness import Contender, error_of, figure, race, table
from peer_process import PeerError, PeerProcess, use_only_the_default_driver
from training_models import MODELS
from training_peers import PEERS
from workloads import Workload

import spvkit as sk


def gradient_cost(kind: str, rounds: int) -> list[str]:
    model = MODELS[kind]
    operands = sk.nn, *sk.tree.map(sk.asarray, model.arrays())
    functions = sk.jit(model.loss), sk.jit(sk.value_and_grad(model.loss, 1))
    np.testing.assert_allclose(functions[0](*operands), functions[1](*operands)[0], rtol=1e-4)
    runs = (Contender(lambda f=f: (f(*operands), sk.synchronize()), np.ndarray) for f in functions)  # type: ignore[misc]
    value, both = race(dict(enumerate(runs)), rounds).values()
    return [model.name, figure(1e3 * value), figure(1e3 * both), f"{both / value:.1f}"]


def beside_peers(kind: str, peers: list[str], rounds: int) -> Iterator[str]:
    """PyTorch's step is the answer that all must give."""
    workload = Workload("PyTorch", kind, [MODELS[kind].input])
    expected = PEERS["PyTorch"](MODELS[kind], workload, *MODELS[kind].arrays()).fetch()
    contenders, failures = {}, {}
    with ExitStack() as processes:
        for name in "spvkit", *peers:
            try:
                process = PeerProcess("training_peers", Workload(name, kind, workload.shapes))
                processes.enter_context(closing(process))
                # Where an activation is within rounding of 0, its slope differs between libraries.
                if not (error := error_of(process.contender, expected)) < 2e-2:
                    raise PeerError(f"is wrong by {error:.1e}")
                contenders[name] = process.contender
            except PeerError as problem:
                failures[name] = str(problem)
        times = race(contenders, rounds)
    yield MODELS[kind].name
    yield from (failures.get(name) or figure(1e3 * times[name]) for name in ("spvkit", *peers))
    best = min((time for name, time in times.items() if name != "spvkit"), default=None)
    yield f"{best / times['spvkit']:.1f}" if best and "spvkit" in times else ""


def memory_growth(steps: int) -> str:
    import psutil

    model = MODELS["mlp"]._replace(input=(8, 784))
    weights, x, target = sk.tree.map(sk.asarray, model.arrays())
    step = sk.jit(
        lambda own: sk.tree.map(lambda w, g: w - 0.01 * g, own, sk.grad(model.loss, 1)(sk.nn, own, x, target))
    )
    sizes = []
    for count in 50, steps:
        for _ in range(count):
            weights = step(weights)
        sk.synchronize()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return f"Resident memory: {sizes[0]:.0f} MiB after 50 steps, and {sizes[1]:.0f} MiB after {steps:,} more"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["IREE", "tinygrad"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=1000, help="over which memory is watched")
    arguments = parser.parse_args()
    print(sk.default_device().name, end="\n\n")
    rows = [gradient_cost(kind, arguments.rounds) for kind in arguments.models]
    print(table(["Model", "Value, ms", "With gradient, ms", "Ratio"], rows), end="\n\n", flush=True)
    if arguments.peers:
        use_only_the_default_driver()
        rows = [list(beside_peers(kind, arguments.peers, arguments.rounds)) for kind in arguments.models]
        print(table(["A step, ms", "spvkit", *arguments.peers, "Best peer over spvkit"], rows), end="\n\n")
    if arguments.steps:
        print(memory_growth(arguments.steps))


if __name__ == "__main__":
    main()
