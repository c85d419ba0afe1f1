"""Times inference under `torch.compile(backend="spvkit")` beside eager PyTorch on CUDA, with TF32 off.

PyTorch has one accelerator to a process, so each side of each case has its own. All start at once, and are then timed
in turn. It needs torchvision and transformers.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import time
import traceback
import warnings
from collections.abc import Callable
from itertools import product
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from harness import figure, table

_TOLERANCES = {"float32": 2e-4, "float16": 2e-2}
_ROUNDS, _CALLS = 7, 8
_HEADING = "Model", "Type", "spvkit, ms", "Of that, Python", "CUDA, ms", "Of CUDA's speed", "Error", "First call, s"


class Timing(NamedTuple):
    result: np.ndarray[Any, Any]
    first_call: float
    seconds: float
    launching: float
    """The part before the wait."""
    profile: str


def block(shrink: int) -> Any:
    import torch
    from torch_blocks import TransformerBlock

    return TransformerBlock(1024, 16), torch.randn(max(8 // shrink, 1), 1024 // shrink, 1024)


def resnet18(shrink: int) -> Any:
    import torch
    import torchvision

    return torchvision.models.resnet18(), torch.randn(max(32 // shrink, 1), 3, 224, 224)


def vit(shrink: int) -> Any:
    """ViT-B/16."""
    import torch
    import torchvision

    model = torchvision.models.VisionTransformer(224, 16, max(12 // shrink, 1), 12, 768, 3072)
    torch.nn.init.normal_(model.heads.head.weight, std=0.02)  # It starts as zeros.
    return model, torch.randn(max(8 // shrink, 1), 3, 224, 224)


def bert(shrink: int) -> Any:
    """BERT-base."""
    import torch
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=max(12 // shrink, 1))
    return BertModel(config), torch.randint(config.vocab_size, (max(8 // shrink, 1), 128))


_MODELS = {model.__name__: model for model in (block, resnet18, vit, bert)}


def _prepared(name: str, dtype: str, device: str, shrink: int) -> Callable[[], Timing]:
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    model, x = _MODELS[name](shrink)
    if device == "spvkit":
        import spvkit as sk
        from spvkit.torch.graphs import backend

        model = torch.compile(model, backend=backend, dynamic=False)
    model.eval().to(device, getattr(torch, dtype))
    x, wait = x.to(device, getattr(torch, dtype) if x.is_floating_point() else None), getattr(torch, device).synchronize
    start = time.perf_counter()
    result = torch.utils._pytree.tree_leaves(model(x))[0].cpu().float().numpy()
    first_call = time.perf_counter() - start

    def timed() -> Timing:
        rounds, profile = [], ""
        for _ in range(_ROUNDS if shrink == 1 else 1):
            start = time.perf_counter()
            for _ in range(calls := max(_CALLS // shrink, 1)):
                model(x)
            launched = time.perf_counter()
            wait()
            rounds.append(((time.perf_counter() - start) / calls, (launched - start) / calls))
        if device == "spvkit":
            with sk.profile() as launches:
                model(x)
            profile = str(launches)
        return Timing(result, first_call, *statistics.median_low(rounds), profile)

    return timed


def _serve(pipe: Connection, *case: Any) -> None:
    """Answers once when it is ready, and once when it is asked for its times. Text is an error."""
    warnings.simplefilter("ignore")
    try:
        timed = _prepared(*case)
        pipe.send(None)
        pipe.recv()
        pipe.send(timed())
        pipe.recv()  # Ending now would disturb the next one's timing.
    except EOFError:
        pass
    except Exception:
        pipe.send(traceback.format_exc())


def _answer(pipe: Connection, seconds: float) -> Any:
    try:
        return pipe.recv() if pipe.poll(max(seconds, 0)) else "It took too long."
    except EOFError:
        return "It crashed."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(_MODELS)}; by default, all")
    parser.add_argument("--dtypes", nargs="+", default=[*_TOLERANCES], choices=_TOLERANCES)
    parser.add_argument("--seconds", type=float, default=120, help="for the first calls, and for each timing")
    parser.add_argument("--profile", action="store_true", help="print the times of spvkit's kernels")
    parser.add_argument("--torch-device", default="cuda", help="cpu tries this script without a card")
    parser.add_argument("--shrink", type=int, default=1, help="divides the batches and the depths")
    options = parser.parse_args()
    cases, sides = [*product(options.models or _MODELS, options.dtypes)], ("spvkit", options.torch_device)
    context, pipes, workers = multiprocessing.get_context("spawn"), {}, {}
    for key in product(cases, sides):
        pipes[key], far = context.Pipe()
        workers[key] = context.Process(target=_serve, args=(far, *key[0], key[1], options.shrink), daemon=True)
        workers[key].start()
        far.close()
    deadline, answers = time.monotonic() + options.seconds, {}
    for key, pipe in pipes.items():
        if (answer := _answer(pipe, deadline - time.monotonic())) is not None:
            answers[key] = answer
            workers[key].kill()
    print(table(_HEADING, []))
    notes, failures = [], 0
    for case in cases:
        for side in sides:
            if (case, side) not in answers:
                pipes[case, side].send(None)
                answers[case, side] = _answer(pipes[case, side], options.seconds)
                if isinstance(answers[case, side], str):
                    workers[case, side].kill()
        ours, theirs = (answers[case, side] for side in sides)
        if problems := [answer for answer in (ours, theirs) if isinstance(answer, str)]:
            notes += [f"{' '.join(case)} failed. {problem}" for problem in problems]
            failures += 1
            continue
        error = np.abs(ours.result - theirs.result).max() / np.abs(theirs.result).max()
        failures += (is_wrong := not error <= _TOLERANCES[case[1]])
        times = (figure(1e3 * seconds) for seconds in (ours.seconds, ours.launching, theirs.seconds))
        row = *case, *times, f"{theirs.seconds / ours.seconds:.0%}", f"{error:.0e}{', wrong' * is_wrong}"
        print(f"| {' | '.join(row)} | {figure(ours.first_call)} |", flush=True)
        notes += [f"{' '.join(case)}\n{ours.profile}"] * options.profile
    print("", *notes, sep="\n\n")
    for pipe in pipes.values():
        pipe.close()
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
