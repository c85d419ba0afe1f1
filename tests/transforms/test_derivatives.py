"""grad and its kin as users call them, on the device, with and without jit."""

import dataclasses
import inspect

import numpy as np
import pytest
import scipy.sparse
from derivative_cases import real

import spvkit as sk

pytestmark = pytest.mark.device
X = np.array([0.5, -1.0, 2.0], np.float32)
both_ways = pytest.mark.parametrize("compiled", [lambda f: f, sk.jit], ids=["plain", "jit"])


def close(actual, expected, tolerance=1e-5):
    actual, expected = sk.tree.leaves(actual), sk.tree.leaves(expected)
    assert len(actual) == len(expected)
    for own, wanted in zip(actual, expected, strict=True):
        assert own.shape == np.shape(wanted)
        np.testing.assert_allclose(np.asarray(own), wanted, rtol=tolerance, atol=tolerance)


@dataclasses.dataclass(frozen=True)
class Layer:
    w: object
    b: object = None
    name: str = dataclasses.field(default="dense", metadata={"static": True})


@both_ways
def test_gradients_nest_as_the_arguments_do(compiled):
    def loss(layers, x, scale=1.0):
        y = layers["first"].w * x + layers["rest"][0]
        return scale * (y * y).sum(), {"y": y, "note": "kept"}

    gradient = compiled(sk.value_and_grad(loss, (0, -1), has_aux=True))
    for w, b, scale in (X, 0.5, 2.0), (-X, 1.5, 3.0):
        (value, aux), (of_layers, of_x) = gradient({"first": Layer(sk.asarray(w)), "rest": [b]}, X, scale=scale)
        y = w * X + b
        assert aux["note"] == "kept" and (of_layers["first"].b, of_layers["first"].name) == (None, "dense")
        close([value, aux["y"], of_layers["first"].w], [scale * y @ y, y, 2 * scale * y * X])
        close([of_layers["rest"][0], of_x], [2 * scale * y.sum(), 2 * scale * y * w])


@dataclasses.dataclass
class Made:
    w: object

    def __init__(self, count):
        self.w = sk.ones(count)


@dataclasses.dataclass
class Doubled:
    w: object

    def __post_init__(self):
        assert self.w.ndim == 1
        self.w *= 2


@dataclasses.dataclass
class Derived:
    w: object

    def __post_init__(self):
        self.squares = self.w**2


def test_a_dataclass_is_initialized_once_unless_it_derives_attributes():
    def loss(a, b, c):
        return (a.w * b.w + c.squares).sum()

    found = sk.value_and_grad(loss, (0, 1, 2))(Made(3), Doubled(sk.asarray(X)), Derived(X))
    close(found, [2 * X.sum() + X @ X, 2 * X, np.ones(3), 2 * X])
    close(sk.vmap(Doubled)(np.stack([X, X])), [np.stack([2 * X, 2 * X])])
    (made := Made(3)).extra = 1
    with pytest.raises(TypeError, match="make fields of extra"):
        sk.tree.map(abs, made)


def test_derivatives_to_any_depth_keep_their_variables_apart():
    close(sk.grad(sk.grad(sk.grad(sk.sin)))(1.0), -np.cos(1))
    close(sk.grad(lambda x: x * sk.grad(lambda y: x + y)(x))(1.0), 1)
    close(sk.grad(lambda x: sk.jvp(lambda y: x * y * y, (x,), (1.0,))[1])(3.0), 12)


@both_ways
def test_jacobian_and_hessian(compiled):
    a = real(2, 3).astype(np.float32)
    found = compiled(sk.jacobian(lambda x, s: {"y": a @ sk.sin(x) * s, "s": s * s}, (0, 1)))(X, 2.0)
    close(found, {"y": (2 * a * np.cos(X), a @ np.sin(X)), "s": (np.zeros(3), 4)})
    found = compiled(sk.hessian(lambda x, s: (x**3).sum() * s + x[0] * x[2], (0, 1)))(X, 2.0)
    close(found, ((np.diag(12 * X) + np.diag([1], 2) + np.diag([1], -2), 3 * X**2), (3 * X**2, 0)))
    cubes = compiled(sk.hessian(lambda x: x[:2] * x[1:] ** 2))(X)
    close(cubes[1], [np.array([[0, 0, 0], [0, 0, 4], [0, 4, -2]])])


def test_a_pullback_keeps_what_it_needs():
    x, scale = sk.asarray(X), 3.0
    y, pullback, aux = sk.vjp(lambda x, n: (sk.scan(lambda c, v: (c * v * scale, c), n, x)[0], 7), x, 1.0, has_aux=True)
    x[:] = 0
    for cotangent in 1.0, 2.0:
        close([y, pullback(cotangent)], [-27, (-27 * cotangent / X, -27 * cotangent)])
    close(sk.vmap(pullback)(X)[1], -27 * X)
    assert aux == 7


def test_without_jit_python_may_look_at_values():
    def f(x, steps):
        for _ in range(steps):
            x = x * x if x.sum() > 0 else -x
        return sk.sqrt(x[x > 0.5]).sum() + float(sk.stop_gradient(x[0])) * x[1] + np.random.default_rng().random()

    gradient = sk.grad(f)
    close(gradient(X, 1), [np.array([0, -1.5, 1])])
    close(gradient(-X, 1), [np.array([0, -0.5, -0.5 / 2**0.5])])
    with pytest.raises(sk.CompileError, match="not known until"):
        sk.jit(gradient, static_argnames="steps")(X, 1)


def test_without_jit_text_integers_and_truth_values_lose_no_derivative(capsys):
    def f(x):
        print(2 * x, f"{x:.2f}")
        return x * int(x) + round(x) if x else x

    assert (float(sk.grad(f)(2.25)), float(sk.grad(f)(3.5))) == (2, 3)
    assert capsys.readouterr().out == "4.5 2.25\n7.0 3.50\n"


@both_ways
def test_state_changes_as_in_a_plain_call(compiled):
    class Model:
        def __init__(self):
            self.mean, self.variance, self.slope = sk.zeros(1), sk.ones(1), sk.asarray(2.0)

        def __call__(self, x):
            self.last = x * self.slope
            sk.nn.batch_norm(x[:, None], self.mean, self.variance, training=True, momentum=0.5)
            return self.last.sum()

    model = Model()
    gradient = compiled(sk.grad(model))
    close([gradient(X), model.mean, model.last], [np.full(3, 2), np.array([0.25]), 2 * X])
    model.slope = sk.asarray(3.0)
    close([gradient(X), model.mean, model.last], [np.full(3, 3), np.array([0.375]), 3 * X])


def test_the_function_writes_to_its_own_copy():
    def f(x):
        x *= x
        return x.sum()

    close([sk.grad(f)(x := sk.asarray(X)), x], [2 * X, X])


def test_ties_and_corners_follow_jax():
    nn = sk.nn
    expected = {
        abs: 1,
        nn.relu: 0,
        nn.relu6: 0,
        nn.leaky_relu: 1,
        nn.elu: 1,
        nn.softplus: 0.5,
        sk.sign: 0,
        sk.sqrt: np.inf,
        (lambda x: nn.hardtanh(x + 1)): 1,
        (lambda x: nn.relu6(x + 6)): 0,
        (lambda x: sk.maximum(x, 0)): 0.5,
        (lambda x: sk.clip(x, 0, 1)): 0.5,
        (lambda x: sk.stack([x, 0 * x, x - 1, 0 * x]).max()): 1 / 3,
        (lambda x: sk.stack([x, x + 2, x + 3]).prod()): 6,
        (lambda x: nn.max_pool1d(sk.stack([x, 2 * x])[None], 2)[0, 0]): 1,
        (lambda x: x**2 + x**1 + 0.0 ** (x + 2)): 1,
        (lambda x: abs(x * 1j)): 0,
    }
    found = sk.jit(lambda x: sk.stack([sk.grad(f)(x) for f in expected]))(0.0)
    close(found, [np.array(list(expected.values()))])


def test_activations_have_finite_derivatives_far_out():
    names = "relu relu6 hardtanh leaky_relu elu celu selu sigmoid logsigmoid hardsigmoid hardswish silu softplus"
    functions = [getattr(sk.nn, name) for name in f"{names} softsign mish gelu tanh".split()]
    functions.append(lambda x: sk.nn.gelu(x, "tanh"))
    x = np.array([-1e30, -1e4, -100, 100, 1e4, 1e30], np.float32)

    @sk.jit
    def slopes(x):
        backward = [sk.grad(lambda x, f=f: f(x).sum())(x) for f in functions]
        return sk.stack(backward), sk.stack([sk.jvp(f, (x,), (sk.ones(6),))[1] for f in functions])

    backward, forward = map(np.asarray, slopes(x))
    assert np.isfinite(backward).all() and np.isfinite(forward).all()
    np.testing.assert_allclose(forward, backward, atol=1e-6)
    np.testing.assert_allclose(backward[:, [0, 5]], backward[:, [1, 4]], atol=1e-6)


def test_a_branch_that_is_not_picked_makes_no_nan():
    def f(x):
        return sk.where(x > 0, sk.sin(sk.log(x)) + sk.sqrt(x) + 1 / x, x * x)

    x = np.array([-1, 0, 1], np.float32)
    close(sk.vmap(sk.grad(f))(x), [np.array([-2, 0, 0.5])])
    close(sk.vmap(sk.grad(sk.grad(f)))(x), [np.array([2, 2, 0.75])])


def test_complex_gradients_follow_jax():
    close(sk.grad(lambda z: abs(z) ** 2)(3 + 4j), 6 - 8j)
    close(sk.grad(sk.sin, holomorphic=True)(1j), np.cos(1j))


@pytest.mark.parametrize("dtype", [sk.float16, sk.bfloat16, sk.float64])
def test_a_gradient_has_its_arguments_type(dtype):
    w = sk.asarray(np.arange(6).reshape(3, 2), dtype)
    found = sk.grad(lambda w: (w[sk.asarray([2, 2, 0])] @ w.T).astype(sk.float32).sum())(w)
    assert found.dtype is dtype
    close(found.astype(sk.float32), [np.array([[14, 20], [8, 11], [20, 29]])])


def test_sparse_products():
    matrix = scipy.sparse.random_array((5, 4), density=0.5, rng=0, dtype=np.float32).tocsr()
    a, x, dense = sk.sparse.from_scipy(matrix), real(4, 2).astype(np.float32), matrix.toarray()
    of_a, of_x = sk.grad(lambda a, x: ((a @ x) ** 2).sum() + (a @ x[:, 0]).sum(), (0, 1))(a, x)
    close(of_a.to_dense(), [(2 * dense @ x @ x.T + x[:, 0]) * (dense != 0)])
    close(of_x, [2 * dense.T @ dense @ x + np.outer(dense.sum(0), [1, 0])])
    close(sk.vmap(lambda v: a @ v, 1, 1)(x), [dense @ x])


@sk.kernel
def cube_kernel(x, out):
    out[sk.lang.global_id(0)] = x[sk.lang.global_id(0)] ** 3


def plain_cube(x):
    cube_kernel(x, out := sk.empty_like(x), threads=len(x))
    return out


cube = sk.custom_vjp(plain_cube)
cube.defvjp(lambda x: (cube(x), x), lambda x, cotangent: (3 * x * x * cotangent,))


@both_ways
def test_a_kernel_takes_part_through_custom_vjp(compiled):
    def loss(x):
        return (cube(x) ** 2).sum()

    stack = np.stack([X, 2 * X])
    close(compiled(sk.vmap(sk.grad(loss)))(stack), [6 * stack**5])
    close(compiled(sk.grad(lambda x: sk.vmap(loss)(x).sum()))(stack), [6 * stack**5])
    close(compiled(sk.hessian(loss))(X), [np.diag(30 * X**4)])
    close(compiled(sk.grad(lambda x: sk.scan(lambda c, row: (c + loss(row), None), 0.0, x)[0]))(stack), [6 * stack**5])


def test_custom_vjp_takes_settings_trees_and_closures():
    def loss(x, outer):
        def scaled(limit, pair, unused=None):
            return pair["x"] * pair["n"] * outer

        def backward(limit, saved, cotangent):
            return {"x": sk.clip(cotangent, -limit, limit), "n": None}, None

        clipped = sk.custom_vjp(scaled, nondiff_argnums=(0,))
        clipped.defvjp(lambda *arguments: (scaled(*arguments), None), backward)
        return (clipped(0.75, pair={"x": x, "n": sk.asarray(2)}) * X).sum()

    close(sk.grad(loss, (0, 1))(X, 1.0), [X.clip(-0.75, 0.75), 2 * X @ X])


def test_the_passes_need_not_take_options_that_are_left_out():
    rounded = sk.custom_vjp(sk.round)
    rounded.defvjp(lambda x: (rounded(x), None), lambda _, cotangent: (cotangent,))
    close(sk.grad(lambda x: rounded(x) * x + rounded(3) * x)(1.25), 5.25)


def test_a_forward_pass_may_give_numpy_arrays_and_numbers():
    def forward(x):
        return (np.sin(np.asarray(x)), float(x[0])), np.cos(np.asarray(x))

    on_host = sk.custom_vjp(lambda x: forward(x)[0])
    on_host.defvjp(forward, lambda slope, given: (given[0] * slope + given[1] * np.eye(3, dtype="f4")[0],))
    close(sk.grad(lambda x: sk.sum(sk.add(*on_host(x))))(X), [np.cos(X) + np.array([3, 0, 0])])


PAIR = np.dtype([("a", "f4"), ("n", "i4")])


def in_field(x):
    (structs := sk.zeros(len(x), PAIR))["a"] = x
    return structs


@sk.kernel
def field_kernel(x, out):
    out[sk.lang.global_id(0)].a = x[sk.lang.global_id(0)]


@sk.kernel
def block_kernel(block: sk.lang.Uniform[PAIR], out):
    out[0] = block.a


def written_by_kernel(x):
    field_kernel(x, out := sk.zeros(len(x), PAIR), threads=len(x))
    return out["a"]


def in_uniform_block(x):
    block_kernel({"a": x[0], "n": 1}, out := sk.zeros(1), threads=1)
    return out


def written_as_integers(x):
    x.view(sk.int32)[0] = 0
    return x


def carried(x):
    return sk.scan(lambda _, row: (in_field(row), None), sk.zeros(1, PAIR), x[:, None])[0]["a"]


THROUGH_BITS = {
    "a field": lambda x: in_field(x)["a"],
    "a struct that is carried": carried,
    "structs of each example": lambda x: sk.vmap(in_field)(x[:, None])["a"],
    "a copy of a view as structs": lambda x: x[:2].view(PAIR).copy()["a"],
    "a narrower float": lambda x: x.view(sk.bfloat16)[1::2].astype(sk.float32),
    "a write as integers": written_as_integers,
    "a kernel's structs": written_by_kernel,
    "a uniform block": in_uniform_block,
}


@pytest.mark.parametrize("name", THROUGH_BITS)
def test_floats_that_travel_as_bits_give_no_silent_zero(name):
    with pytest.raises(sk.CompileError, match="a derivative cannot pass through") as caught:
        sk.grad(lambda x: THROUGH_BITS[name](x).sum())(X)
    assert caught.value.location.file == __file__
    sk.jit(sk.grad(lambda x: THROUGH_BITS[name](sk.stop_gradient(x)).sum() * x[0])).lower(X)


def halving(x):
    return sk.while_loop(lambda x: x > 1, lambda x: x / 2, x)


def test_while_loop_has_forward_mode():
    close(sk.jvp(halving, (5.0,), (1.0,)), [0.625, 0.125])


def test_what_has_no_derivative_does_not_matter_unless_it_is_used():
    found = sk.grad(lambda x: ((sk.stop_gradient(plain_cube(x)) * x).sum(), halving(x[2])), has_aux=True)(X)
    close(found, [X**3, 1])


def wrong(backward):
    function = sk.custom_vjp(sk.sin)
    function.defvjp(lambda x: (sk.sin(x), None), backward)
    return sk.grad(lambda x: function(x).sum())(X)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: sk.grad(sk.sin)(1), TypeError, "not int64"),
        (lambda: sk.grad(lambda rng: rng.random())(sk.random.default_rng(0)), TypeError, "not a Generator"),
        (lambda: sk.grad(sk.sin)(X), TypeError, r"scalar, but it has the shape \(3,\)"),
        (lambda: sk.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: sk.grad(sk.sin, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: sk.grad(sk.sin)(1j), TypeError, "holomorphic"),
        (lambda: sk.grad(sk.argmax)(X), TypeError, "real floating-point results"),
        (lambda: sk.grad(sk.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: sk.grad(lambda x: x[0])(["text"]), TypeError, "not a str"),
        (lambda: sk.grad(lambda a: sk.random.default_rng(0).gamma(a))(1.0), sk.CompileError, "random.rejection has no"),
        (lambda: sk.grad(3), TypeError, "takes a function"),
        (lambda: sk.jvp(sk.sin, (X,), (X[:2],)), ValueError, "same shapes"),
        (lambda: sk.jvp(sk.sin, X, X), TypeError, "as tuples"),
        (lambda: sk.vjp(sk.sin, X)[1]([X]), TypeError, "same nesting"),
        (lambda: sk.grad(lambda x: float(x) * x)(1.0), sk.CompileError, "would be lost"),
        (lambda: sk.grad(lambda x: np.asarray(x).sum())(X), sk.CompileError, "would be lost"),
        (lambda: sk.grad(lambda x: sk.custom_vjp(sk.sin)(x))(1.0), TypeError, "defvjp"),
        (lambda: wrong(lambda _, cotangent: cotangent), TypeError, "must return a tuple"),
        (lambda: wrong(lambda _, cotangent: (cotangent[1:],)), ValueError, r"shape \(2,\)"),
    ],
)
def test_bad_calls_are_refused(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call()
    assert caught.value.location.file == __file__


@pytest.mark.parametrize(
    ("function", "text"),
    [(plain_cube, "the kernel cube_kernel has no derivative"), (halving, "while_loop has no reverse-mode")],
)
def test_a_missing_derivative_names_the_op_and_its_line(function, text):
    with pytest.raises(sk.CompileError, match=text) as caught:
        sk.grad(lambda x: sk.checkpoint(function)(x).sum())(X[2:])
    assert caught.value.location[:2] == (__file__, inspect.getsourcelines(function)[1] + 1)
