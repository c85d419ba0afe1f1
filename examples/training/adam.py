"""The Adam optimizer (Kingma and Ba, 2015), for any tree of parameters."""

import spvkit as sk


def start(parameters):
    zeros = sk.tree.map(sk.zeros_like, parameters)
    return zeros, zeros, sk.zeros(())


def update(parameters, gradients, state, rate):
    """The next parameters, and the next state."""
    means, squares, steps = state
    steps = steps + 1
    means = sk.tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, means, gradients)
    squares = sk.tree.map(lambda square, g: 0.999 * square + 0.001 * g * g, squares, gradients)
    size, unbiased = rate / (1 - 0.9**steps), 1 / (1 - 0.999**steps)

    def moved(parameter, mean, square):
        return parameter - size * mean / (sk.sqrt(square * unbiased) + 1e-8)

    return sk.tree.map(moved, parameters, means, squares), (means, squares, steps)
