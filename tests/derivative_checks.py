"""Checks of derivatives and of batching, which need no other library."""

import numpy as np
from evaluation import evaluate

import spvkit as sk
from spvkit.api.calls.compiled import Argument
from spvkit.api.calls.signature import Given
from spvkit.base.target import named_target
from spvkit.compiler.lower.lowering import lower, settled
from spvkit.compiler.simplify import simplify


def interpreted(function, *arguments):
    """The arrays that it returns, from its lowered IR with NumPy's arithmetic. That takes no compiling."""
    jitted = sk.jit(lambda *own: [sk.copy(x) for x in sk.tree.leaves(function(*own))])
    leaves, call = jitted._signature.split(arguments, {})
    graph, _, routing, *_ = jitted._capture_for_good(Given(leaves, arguments, {}), call)
    inputs = [arguments[source.leaf] if isinstance(source, Argument) else source for source in routing.inputs]
    results = evaluate(settled(simplify(lower(graph, named_target("vulkan1.1"), "plain"))), *inputs)
    return [x.reshape(value.type.shape) for x, value in zip(results, graph.body.yields, strict=True)]


def on_device(function, *arguments):
    return list(map(np.asarray, sk.tree.leaves(sk.jit(function)(*arguments))))


def like(arrays, seed):
    random = np.random.default_rng(seed)

    def draw(x):
        real, imaginary = random.standard_normal((2, *x.shape))
        return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype)

    return list(map(draw, arrays))


def inner(a, b):
    """The pairing under which a cotangent is the transpose of a tangent."""
    return sum((x * y).sum().real for x, y in zip(a, b, strict=True))


def check_derivatives(function, *arguments, run=interpreted, step=1e-6, tolerance=1e-6, order=1):
    """Forward mode against finite differences, reverse mode against forward, and batching against single calls."""
    count = len(arguments)

    def flat(*own):
        return [x for x in sk.tree.leaves(function(*own)) if x.dtype.kind in "fcV"]

    tangents = like(arguments, 1)
    nearby = [np.stack([x + step * t, x - step * t]) for x, t in zip(arguments, tangents, strict=True)]
    ahead = run(flat, *(np.array(x[0]) for x in nearby))
    cotangents = like(ahead, 2)
    assert ahead

    def everything(*given):
        own, moved, directions = (given[at * count : (at + 1) * count] for at in range(3))
        forward = sk.jvp(flat, own, directions)[1]
        return forward, sk.vmap(flat)(*moved), sk.vjp(flat, *own)[1](list(given[3 * count :]))

    results = run(everything, *arguments, *nearby, *tangents, *cotangents)
    forward, batched, backward = results[: len(ahead)], results[len(ahead) : -count], results[-count:]
    for one, both, derivative in zip(ahead, batched, forward, strict=True):
        scale = max(np.abs(one).max(initial=0), np.abs(derivative).max(initial=0), 1)
        np.testing.assert_allclose(both[0], one, atol=tolerance * step * 100 * scale, rtol=0, equal_nan=False)
        difference = (both[0] - both[1]) / (2 * step)
        np.testing.assert_allclose(derivative, difference, atol=tolerance * scale, rtol=0, equal_nan=False)
    size = 1 + inner(map(abs, forward), map(abs, cotangents))
    assert abs(inner(forward, cotangents) - inner(backward, tangents)) < tolerance * size
    if order > 1:

        def pulled(*own):
            results, pullback = sk.vjp(flat, *own)
            return pullback([sk.cos(x) for x in results])

        check_derivatives(pulled, *arguments, run=run, step=step, tolerance=10 * tolerance, order=order - 1)
