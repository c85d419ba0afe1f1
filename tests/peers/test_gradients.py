"""Each op's value and gradient on the device, in float32, beside JAX's or PyTorch's in float64."""

from functools import partial

import jax
import numpy as np
import pytest
import torch
from derivative_cases import CASES, LAYERS
from derivative_checks import like, on_device

import spvkit as sk

jax.config.update("jax_enable_x64", True)
pytestmark = pytest.mark.usefixtures("on_a_device")


def narrowed(arrays):
    return [np.asarray(x, np.complex64 if x.dtype.kind == "c" else np.float32) for x in arrays]


def compare(function, arguments, values, cotangents, gradients):
    def both(arguments, cotangents):
        results, pullback = sk.vjp(lambda *own: sk.tree.leaves(function(*own)), *arguments)
        return results, pullback(cotangents)

    found = on_device(both, narrowed(arguments), narrowed(cotangents))
    for own, expected in zip(found, [*values, *gradients], strict=True):
        np.testing.assert_allclose(own, expected, rtol=0, atol=2e-4 * max(np.abs(expected).max(), 1), equal_nan=False)


@pytest.mark.parametrize("name", CASES)
def test_beside_jax(name):
    function, *arguments = CASES[name]

    def flat(*own):
        return jax.tree.leaves(function(jax.numpy, *own))

    cotangents = like([np.zeros(x.shape, x.dtype) for x in jax.eval_shape(flat, *arguments)], 0)
    values, gradients = jax.jit(lambda *own: ((pair := jax.vjp(flat, *own))[0], pair[1](cotangents)))(*arguments)
    compare(partial(function, sk), arguments, values, cotangents, gradients)


@pytest.mark.parametrize("name", LAYERS)
def test_beside_pytorch(name):
    function, *arguments = LAYERS[name]
    tensors = [torch.tensor(x, requires_grad=True) for x in arguments]
    results = sk.tree.leaves(function(torch.nn.functional, *tensors))
    cotangents = like(values := [x.detach().numpy() for x in results], 0)
    gradients = torch.autograd.grad(results, tensors, list(map(torch.tensor, cotangents)), materialize_grads=True)
    compare(partial(function, sk.nn), arguments, values, cotangents, [x.numpy() for x in gradients])
