"""Compares MiniLM, ResNet-18 and DistilGPT2 with onnxruntime, and prints a table.

    python tools/onnx_models.py FOLDER [minilm] [resnet18] [distilgpt2]

A model that the folder lacks is exported first. The status is 1 if an error reaches 1e-4 of onnxruntime's largest
output, or if the decoder picks another token.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from export_models import NAMES, export

import spvkit.onnx

TOLERANCE = 1e-4
TOKENS = 32
Rows = Iterator[tuple[str, float]]


def error(result: Any, expected: np.ndarray) -> float:
    return float(np.abs(np.asarray(result) - expected).max() / np.abs(expected).max())


def minilm(model: Any, session: Any, random: np.random.Generator) -> Rows:
    for batch, length in (1, 128), (1, 1), (3, 17), (8, 32):
        mask = np.arange(length) < np.linspace(length, 1, batch)[:, None]
        ids = random.integers(1000, 30000, (batch, length)) * mask
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        yield f"{batch} x {length} tokens", error(model(**inputs)["last_hidden_state"], session.run(None, inputs)[0])


def resnet18(model: Any, session: Any, random: np.random.Generator) -> Rows:
    for batch, height, width in (1, 224, 224), (2, 96, 131):
        inputs = {"pixel_values": random.standard_normal((batch, 3, height, width), np.float32)}
        yield f"{batch} x {height} x {width} pixels", error(model(**inputs)["logits"], session.run(None, inputs)[0])


def distilgpt2(model: Any, session: Any, random: np.random.Generator) -> Rows:
    """Each side keeps its own cache, so errors may build up."""
    names = [name for name in model.inputs if name.startswith("past_key_values")]
    ours = theirs = [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    ids, worst = np.array([[464, 1266, 835, 284, 2193, 257, 3303, 318]]), 0.0
    for total in range(ids.size, ids.size + TOKENS):
        inputs = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
        logits, *ours = model(**inputs, **dict(zip(names, ours, strict=True))).values()
        expected, *theirs = session.run(None, inputs | dict(zip(names, theirs, strict=True)))
        ids = expected[:, -1:].argmax(-1)
        worst = max(worst, error(logits, expected) if int(logits[0, -1].argmax()) == ids.item() else np.inf)
    yield f"{TOKENS} greedy tokens", worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no model {min(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | Input | Largest error, over the largest output |\n|---|---|---:|")
    is_right, options = True, onnxruntime.SessionOptions()
    # Its idle threads spin, on the cores that a software driver needs.
    options.intra_op_num_threads = 1
    for compare in minilm, resnet18, distilgpt2:
        if (name := compare.__name__) in (arguments.names or NAMES):
            path = arguments.folder / f"{name}.onnx"
            path = path if path.exists() else export(name, arguments.folder)
            model, session = spvkit.onnx.load(path), onnxruntime.InferenceSession(path, options)
            for label, found in compare(model, session, np.random.default_rng(0)):
                print(f"| {name} | {label} | {found:.1e} |", flush=True)
                is_right &= found < TOLERANCE
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
