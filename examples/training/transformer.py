"""Trains a small transformer on the bytes of a text, lets it write, and draws its loss."""

import argparse
import codecs
import contextlib
import io
from pathlib import Path

import adam
import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import spvkit as sk
from spvkit import nn

BATCH, CONTEXT, WIDTH, HEADS, LAYERS, RATE = 16, 32, 64, 4, 2, 3e-3


def first_weights(random, symbols):
    def matrix(*shape):
        return sk.asarray(random.normal(0, 0.05, shape), sk.float32)

    shapes = {"qkv": (3 * WIDTH, WIDTH), "out": (WIDTH, WIDTH), "up": (4 * WIDTH, WIDTH), "down": (WIDTH, 4 * WIDTH)}
    blocks = [{name: matrix(*shape) for name, shape in shapes.items()} for _ in range(LAYERS)]
    return {"tokens": matrix(symbols, WIDTH), "positions": matrix(CONTEXT, WIDTH), "blocks": blocks}


def logits(weights, tokens):
    x = nn.embedding(tokens, weights["tokens"]) + weights["positions"]
    for block in weights["blocks"]:
        q, k, v = (
            nn.linear(nn.layer_norm(x), block["qkv"]).reshape(*tokens.shape, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        )
        x = x + nn.linear(nn.attention(q, k, v, is_causal=True).transpose(0, 2, 1, 3).reshape(x.shape), block["out"])
        x = x + nn.linear(nn.gelu(nn.linear(nn.layer_norm(x), block["up"])), block["down"])
    return nn.linear(nn.layer_norm(x), weights["tokens"])


def loss_of(weights, windows):
    return nn.cross_entropy(logits(weights, windows[:, :-1]).reshape(BATCH * CONTEXT, -1), windows[:, 1:].reshape(-1))


@sk.jit
def train_step(weights, state, windows):
    loss, gradients = sk.value_and_grad(loss_of)(weights, windows)
    return *adam.update(weights, gradients, state, RATE), loss


@sk.jit
def continuation(weights, window):
    def step(window, _):
        token = logits(weights, window[None])[0, -1].argmax().astype(window.dtype)
        return sk.concat([window[1:], token[None]]), token

    return sk.scan(step, window, length=200)[1]


def batch(random, tokens):
    return tokens[random.integers(0, len(tokens) - CONTEXT, (BATCH, 1)) + np.arange(CONTEXT + 1)]


def zen_of_python():
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return codecs.decode(this.s, "rot13").encode()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="transformer.png")
    parser.add_argument("--text", type=Path, help="a file to learn, in place of the Zen of Python")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    try:
        text = arguments.text.read_bytes() if arguments.text else zen_of_python()
    except OSError as problem:
        parser.error(f"cannot read {arguments.text}: {problem.strerror}")
    if len(text) <= CONTEXT:
        parser.error(f"the text needs more than {CONTEXT} bytes")
    symbols, tokens = np.unique(np.frombuffer(text, np.uint8), return_inverse=True)
    random = np.random.default_rng(0)
    weights = first_weights(random, len(symbols))
    state, losses = adam.start(weights), []
    for _ in (bar := trange(arguments.steps, unit="step", disable=None)):
        weights, state, loss = train_step(weights, state, batch(random, tokens))
        losses.append(float(loss))
        bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    written = symbols[np.asarray(continuation(weights, tokens[:CONTEXT]))].tobytes()
    print((text[:CONTEXT] + written).decode(errors="replace"), end="\n\n")
    figure = Figure(layout="constrained")
    figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss"}).plot(losses)
    figure.savefig(arguments.picture)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}\nDrew {arguments.picture}")


if __name__ == "__main__":
    main()
