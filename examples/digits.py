"""Classifying handwritten digits on a Vulkan device.

A small network is trained and run by jitted functions, and a hand-written kernel counts its right answers.
The data are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine
Learning Repository): 1,797 pictures of 8 by 8 pixels.
"""

import subprocess
import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import spvkit as sk
from spvkit import lang as sl

HIDDEN, CLASSES, STEPS = 64, 10, 150


def forward(xp, pixels, weights):
    """The same lines run under NumPy and under spvkit."""
    w1, b1, w2, b2 = weights
    scores = xp.tanh(pixels @ w1 + b1) @ w2 + b2
    powers = xp.exp(scores - xp.max(scores, axis=1, keepdims=True))
    return scores, powers / xp.sum(powers, axis=1, keepdims=True)


@sk.jit
def train_step(weights, pixels, labels, rate):
    gradients = sk.grad(lambda own: sk.nn.cross_entropy(forward(sk, pixels, own)[0], labels))(weights)
    return [weight - rate * gradient for weight, gradient in zip(weights, gradients, strict=True)]


@sk.jit
def classify(weights, pixels):
    _, chances = forward(sk, pixels, weights)
    return chances, sk.argmax(chances, axis=1)


@sk.kernel(workgroup_size=64)
def count_right(worth: int, guesses: sl.Buffer[sk.int32], labels: sl.Buffer[sk.int32], total: sl.Buffer[sk.int32]):
    scores = sl.shared(64, sk.int32)
    i, lane = sl.global_id(0), sl.local_id(0)
    scores[lane] = worth if i < len(labels) and guesses[i] == labels[i] else 0
    sl.barrier()
    if lane == 0:
        subtotal = 0
        for k in range(64):
            subtotal += scores[k]
        sl.atomic_add(total, 0, subtotal)


def timed(action):
    start = time.perf_counter()
    result = action()
    sk.synchronize()
    return result, (time.perf_counter() - start) * 1e3


def main():
    digits, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.target))
    pixels, labels = (digits.data[order] / 16).astype(np.float32), digits.target[order].astype(np.int32)
    train, test = slice(0, 1400), slice(1400, None)
    x, y = sk.asarray(pixels), sk.asarray(labels)
    start = (
        random.normal(0, 0.15, (64, HIDDEN)),
        np.zeros(HIDDEN),
        random.normal(0, 0.15, (HIDDEN, CLASSES)),
        np.zeros(CLASSES),
    )

    def fit():
        weights = [sk.asarray(part, sk.float32) for part in start]
        for _ in range(STEPS):
            weights = train_step(weights, x[train], y[train], 0.6)
        return weights

    weights, training_ms = timed(fit)
    _, first_ms = timed(lambda: classify(weights, x[test]))
    (chances, guesses), classify_ms = timed(lambda: classify(weights, x[test]))
    right = sk.zeros(1, sk.int32)
    count_right(1, guesses, y[test], right, threads=len(guesses))

    _, expected = forward(np, pixels[test], [np.asarray(part, np.float64) for part in weights])
    np.testing.assert_allclose(np.asarray(chances), expected, atol=1e-5)
    np.testing.assert_array_equal(np.asarray(guesses), expected.argmax(axis=1))
    np.testing.assert_equal(right.item(), (expected.argmax(axis=1) == labels[test]).sum())

    print("The hand-written kernel, as `spvkit dump` shows it:\n", flush=True)
    subprocess.run([sys.executable, "-m", "spvkit", "dump", "-"], input=bytes(count_right.compile()), check=True)
    print(f"\nThe jitted classifier:\n\n{classify.compile(weights, x[test])}\n")
    print(f"Device:      {sk.default_device().name}")
    print(f"Training:    {STEPS} steps on 1,400 digits in {training_ms:.0f} ms, compiling included")
    print(f"Classifying: {len(guesses)} unseen digits in {classify_ms:.1f} ms (the first call took {first_ms:.0f} ms)")
    print(f"Accuracy:    {right.item() / len(guesses):.1%}")
    print(f"Checked:     matches NumPy; the largest difference is {np.abs(np.asarray(chances) - expected).max():.1e}")


if __name__ == "__main__":
    main()
