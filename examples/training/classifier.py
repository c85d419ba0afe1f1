"""Trains a convolutional network on handwritten digits, and draws what it makes of unseen ones.

The data are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine
Learning Repository): 1,797 pictures of 8 by 8 pixels.
"""

import argparse

import adam
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import spvkit as sk
from spvkit import nn

SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "last": (10, 32 * 2 * 2)}
TRAINING, BATCH = 1400, 50


def scores(layers, images, training=False):
    x = nn.max_pool2d(nn.relu(nn.conv2d(images, *layers["first"], padding=1)), 2)
    x = nn.max_pool2d(nn.relu(nn.conv2d(x, *layers["second"], padding=1)), 2)
    return nn.linear(nn.dropout(x.reshape(len(x), -1), 0.1, training), *layers["last"])


@sk.jit
def train_step(layers, state, images, labels, rate):
    loss, gradients = sk.value_and_grad(lambda own: nn.cross_entropy(scores(own, images, True), labels))(layers)
    return *adam.update(layers, gradients, state, rate), loss


def draw(path, losses, images, guesses, labels):
    figure = Figure((10, 4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    left.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss", "yscale": "log"}).plot(losses)
    right.suptitle("Unseen digits and the network's answers, mistakes first")
    for axes, at in zip(right.subplots(4, 8).flat, np.argsort(guesses == labels, stable=True), strict=False):
        axes.imshow(images[at, 0], cmap="gray_r")
        axes.set_title(guesses[at], color="black" if guesses[at] == labels[at] else "red")
        axes.set_axis_off()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("picture", nargs="?", default="digits.png")
    parser.add_argument("--steps", type=int, default=280)
    arguments = parser.parse_args()
    digits, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    layers = {
        name: (sk.asarray(random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape), sk.float32), sk.zeros(shape[0]))
        for name, shape in SHAPES.items()
    }
    sk.random.seed(0)
    state, losses = adam.start(layers), []
    for step in (bar := trange(arguments.steps, unit="step", disable=None)):
        batch, rate = random.choice(TRAINING, BATCH, replace=False), 0.02 * (1 - step / arguments.steps)
        layers, state, loss = train_step(layers, state, images[batch], labels[batch], rate)
        losses.append(float(loss))
        bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    guesses = np.asarray(sk.jit(scores)(layers, images[TRAINING:]).argmax(axis=1))
    draw(arguments.picture, losses, images[TRAINING:], guesses, labels[TRAINING:])
    print(f"Accuracy on {len(guesses)} unseen digits: {np.mean(guesses == labels[TRAINING:]):.1%}")
    print(f"Drew {arguments.picture}")


if __name__ == "__main__":
    main()
