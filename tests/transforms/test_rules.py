"""Each op's derivatives and batching rule, beside finite differences in float64."""

from functools import partial

import numpy as np
import pytest
from derivative_cases import CASES, LAYERS, complex_, real
from derivative_checks import check_derivatives

import spvkit as sk


@pytest.mark.parametrize("name", CASES)
def test_array_functions(name):
    function, *arguments = CASES[name]
    check_derivatives(partial(function, sk), *arguments, order=2)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    function, *arguments = LAYERS[name]
    # The losses and the resamplings are array code, whose ops have their own cases.
    is_derived = any(word in name for word in ("entropy", "interpolate", "grid_sample", "adaptive"))
    check_derivatives(partial(function, sk.nn), *arguments, order=1 if is_derived else 2)


def through_views(x, y):
    x = x.copy()
    row = x[1]
    row *= y
    x.T[::2, 0] += row[:2]
    x.reshape(-1)[::5] = sk.sin(y[:3])
    x[x > 1] = y[0]
    return x * row


def at_indices(x, y):
    x, at = x.copy(), sk.arange(5) ** 2 % 3
    x[at] = y[:, None] ** 2
    x[at[1:3], at[:2]] = y[0]
    x[sk.argmax(y) % 3][1:] *= y[:3]
    return x * x, sk.scatter_add(x, (at, at), y) ** 2


def at_repeated_places(x, y):
    x, at = x.copy(), sk.arange(5) ** 2 % 3
    sk.divide.at(x, at, y)
    sk.hypot.at(x, at[1:], 0.5)
    sk.sin.at(x, at[:1])
    return x


def parts(z, x):
    z = z.copy()
    z.imag[::2] *= x
    z.real += z.imag
    return z * z, z.view(sk.float64) ** 2, x.view(sk.complex128), sk.sign(z)


def loops(x, w):
    def step(carry, row):
        h, count, same = carry
        h = sk.cond(row[0] > 0, lambda: sk.tanh(h @ same + row), lambda: h * w[0])
        return (h, count + 1, same), (h * x[count], count)

    (last, _, same), (rows, _) = sk.scan(step, (sk.ones(3, x.dtype), 0, w), x)
    return last, same, rows, sk.scan(lambda c, row: (c * row, c), x[0], rows, reverse=True)


def nested_loops(x):
    def outer(total, row):
        inner, _ = sk.scan(lambda c, v: (sk.sin(c) * v + row[0], None), total, row)
        return inner, sk.checkpoint(sk.exp)(inner)

    return sk.scan(outer, x[0, 0], x)


def eig(a):
    values, vectors = sk.linalg.eig(a)
    return values, vectors


OWN = {
    "writes through views": (through_views, real(3, 4), real(4)),
    "writes at indices": (at_indices, real(3, 4), real(5)),
    "ufuncs at repeated places": (at_repeated_places, real(3), real(5, low=1, high=2)),
    "parts of complex numbers": (parts, complex_(4), real(2)),
    "cond and scan": (loops, real(4, 3), real(3, 3)),
    "nested scans": (nested_loops, real(3, 2)),
    "empty scan": (lambda x: sk.scan(lambda c, v: (c * v, c), x[0], x[:0]), real(2)),
    "checkpoints": (lambda x, w: sk.checkpoint(lambda h: sk.checkpoint(sk.sin)(h @ w) @ w)(x), real(2, 3), real(3, 3)),
    "erf and rsqrt": (lambda x: (sk.erf(x), sk.rsqrt(x)), real(4, low=0.2, high=2)),
    "topk": (lambda x: sk.topk(x, 2).values ** 2, real(3, 5)),
    "values of a full svd": (lambda a: sk.linalg.svd(a).S, real(3, 2)),
    "acosh on the left": (sk.acosh, complex_(4) - 2),
    "wide qr": (lambda a: (sk.linalg.qr(a), sk.linalg.qr(a, "r")), complex_(2, 3)),
    "real eig": (eig, real(3, 3)),
    "complex eig": (eig, complex_(3, 3)),
    "one triangle": (lambda a: (sk.linalg.eigvalsh(a, "U"), sk.linalg.cholesky(a + 9 * sk.eye(3))), real(3, 3)),
    "singular det": (sk.linalg.det, np.array([[[1.0, 2, 3], [2, 4, 6], [1, 0, 1]], np.ones((3, 3)), np.zeros((3, 3))])),
    "pinv of equal singular values": (sk.linalg.pinv, np.eye(3, 2)),
}


@pytest.mark.parametrize("name", OWN)
def test_what_only_spvkit_writes_so(name):
    check_derivatives(*OWN[name], order=1 if name == "singular det" else 2)
