"""The examples of training, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import spvkit as sk

pytestmark = pytest.mark.usefixtures("on_a_device")
EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "training"


def figures(example, folder, *arguments):
    """The numbers on the last line but one of what it prints."""
    command = [sys.executable, EXAMPLES / example, folder / "picture é.png", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (folder / "picture é.png").read_bytes()[:4] == b"\x89PNG"
    return list(map(float, re.findall(r"\d+\.\d+", done.stdout.splitlines()[-2])))


def test_the_classifier_knows_unseen_digits(tmp_path):
    assert figures("classifier.py", tmp_path)[0] > 97


def test_the_pendulum_is_found(tmp_path):
    length, true_length, damping, true_damping = figures("pendulum.py", tmp_path)
    assert abs(length - true_length) < 0.02 and abs(damping - true_damping) < 0.03


def test_the_transformer_learns_a_file(tmp_path):
    (text := tmp_path / "text.txt").write_text("Déjà vu, " * 9, encoding="utf-8")
    first, last = figures("transformer.py", tmp_path, "--text", text, "--steps", "20")
    assert last < first / 3


def test_the_transformer_has_the_losses_of_pytorch(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import adam
    import transformer as example

    nn, random = torch.nn.functional, np.random.default_rng(0)
    symbols, tokens = np.unique(np.frombuffer(example.zen_of_python(), np.uint8), return_inverse=True)
    weights = example.first_weights(random, len(symbols))
    theirs = sk.tree.map(lambda x: torch.tensor(np.asarray(x), requires_grad=True), weights)
    optimizer, state = torch.optim.Adam(sk.tree.leaves(theirs), example.RATE), adam.start(weights)

    def normed(x):
        return nn.layer_norm(x, x.shape[-1:])

    for _ in range(20):
        windows = example.batch(random, tokens)
        weights, state, loss = example.train_step(weights, state, windows)
        x = theirs["tokens"][windows[:, :-1]] + theirs["positions"]
        for block in theirs["blocks"]:
            heads = (
                part.unflatten(2, (example.HEADS, -1)).transpose(1, 2)
                for part in (normed(x) @ block["qkv"].T).chunk(3, 2)
            )
            x = x + nn.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2) @ block["out"].T
            x = x + nn.gelu(normed(x) @ block["up"].T) @ block["down"].T
        expected = nn.cross_entropy((normed(x) @ theirs["tokens"].T).mT, torch.tensor(windows[:, 1:]))
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        assert abs(float(loss) - expected.item()) < 1e-3
