"""What the host spends on a token of examples/models/chat.py, with a model of SmolLM2-135M's shape.

Under tools/simulate-gpu the device takes no time, so all of it is Python's and the driver's.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

from harness import figure, table

import spvkit as sk

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples/models"))
import chat

_WIDTH, _HIDDEN, _KV_HEADS, _HEAD, _VOCABULARY = 576, 1536, 3, 64, 49152
_PROMPT, _WARM_UP = 260, 50


def model_of(format: str, layers: int) -> Any:
    rng, keys = sk.random.default_rng(0), _KV_HEADS * _HEAD

    def weight(*shape: int) -> Any:
        values = rng.standard_normal(shape, dtype=sk.float32) / _WIDTH**0.5
        if len(shape) == 1:
            return values
        return values.astype(sk.float16) if format == "float16" else sk.QuantizedArray.quantize(values, format)

    layer: dict[str, tuple[int, ...]] = {"attn_norm": (_WIDTH,), "ffn_norm": (_WIDTH,), "ffn_down": (_WIDTH, _HIDDEN)}
    rows = {"attn_q": _WIDTH, "attn_k": keys, "attn_v": keys, "attn_output": _WIDTH, "ffn_gate": _HIDDEN}
    layer |= {name: (count, _WIDTH) for name, count in (rows | {"ffn_up": _HIDDEN}).items()}
    shapes = {f"blk.{at}.{name}": shape for at in range(layers) for name, shape in layer.items()}
    shapes |= {"token_embd": (_VOCABULARY, _WIDTH), "output_norm": (_WIDTH,)}
    weights = {f"{name}.weight": weight(*shape) for name, shape in shapes.items()}
    return chat.Model(weights, chat.Config(layers, _KV_HEADS, chat.frequencies_of(_HEAD, 1e5, {})), 512, seed=0)


def measured(model: Any, tokens: int) -> tuple[float, float, float]:
    """For a token: the median microseconds of this thread, the submissions, and the dispatches."""
    reply, stats, times = model.generate([1] * _PROMPT), sk.default_device().context.stats, []
    list(islice(reply, _WARM_UP))
    submissions, dispatches = stats.submissions, stats.dispatches
    for _ in range(tokens):
        start = time.thread_time()
        next(reply)
        times.append(1e6 * (time.thread_time() - start))
    return (
        statistics.median(times),
        (stats.submissions - submissions) / tokens,
        (stats.dispatches - dispatches) / tokens,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["float16", "q8_0"], help="float16, or a GGUF type")
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--tokens", type=int, default=200, choices=range(1, 201), metavar="1..200")
    arguments, rows, usual = parser.parse_args(), [], chat.SLOTS
    for format in arguments.formats:
        model = model_of(format, arguments.layers)
        for name, chat.SLOTS in ("the same length", usual), ("a new length", 1):
            microseconds, submissions, dispatches = measured(model, arguments.tokens)
            rows.append([f"{format}, {name}", figure(microseconds), f"{submissions:.2f}", f"{dispatches:.0f}"])
    print(f"On {sk.default_device().name}, with {arguments.layers} layers.\n")
    print(table(["A token", "µs of the host", "Submissions", "Dispatches"], rows))


if __name__ == "__main__":
    main()
