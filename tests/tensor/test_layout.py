import itertools

import numpy as np
import pytest

import spvkit as sk
from spvkit.ir.affine import Index
from spvkit.tensor.layout import contiguous
from spvkit.tensor.shapes import broadcast_shapes, indexed


def addresses(layout):
    return np.array([layout.address(Index((), n)).offset for n in range(layout.size)], int).reshape(layout.shape)


def random_view(random):
    shape = tuple(random.integers(1, 6, random.integers(1, 5)).tolist())
    host, layout = np.arange(np.prod(shape)).reshape(shape), contiguous(shape)
    for _ in range(3):
        ends = [None, *range(-6, 7)]
        choices = [slice(random.choice(ends), None, random.choice([1, 1, 2, -1, -2])) for _ in host.shape]
        key = tuple(0 if n and random.random() < 0.1 else part for n, part in zip(host.shape, choices, strict=True))
        key += (None,) * (random.random() < 0.2) + (...,)
        host, layout = host[key], indexed(layout, key)
        order = random.permutation(host.ndim).tolist()
        host, layout = host.transpose(order), layout.permuted(order)
    return host, layout


def test_views_address_what_numpy_does():
    random = np.random.default_rng(1)
    for _ in range(400):
        host, layout = random_view(random)
        np.testing.assert_array_equal(addresses(layout), host, strict=True)
        if host.size:
            assert layout.span == (host.min(), host.max() + 1)


def test_reshape_is_a_view_exactly_when_numpy_gives_one():
    random = np.random.default_rng(2)
    for _ in range(300):
        host, layout = random_view(random)
        divisors = [n for n in range(1, host.size + 1) if host.size % n == 0]
        for first in divisors:
            shape = (first, 1, host.size // first)
            reshaped = layout.reshaped(shape)
            assert (reshaped is not None) == np.shares_memory(host, host.reshape(shape))
            if reshaped:
                np.testing.assert_array_equal(addresses(reshaped), host.reshape(shape))


def test_broadcasting_follows_numpy():
    shapes = [(), (1,), (0,), (3,), (2, 1), (2, 3), (1, 0), (4, 1, 1)]
    for pair in itertools.product(shapes, repeat=2):
        try:
            expected = np.broadcast_shapes(*pair)
        except ValueError:
            with pytest.raises(sk.Error, match="cannot be broadcast"):
                broadcast_shapes(pair)
        else:
            assert broadcast_shapes(pair) == expected


def test_merging_axes_keeps_the_elements_in_order():
    random = np.random.default_rng(3)
    for _ in range(300):
        host, layout = random_view(random)
        np.testing.assert_array_equal(addresses(layout.merged()).ravel(), host.ravel())
        if layout.is_contiguous and host.size:
            assert layout.merged().shape == (host.size,)
