"""What is a view and what is a copy, beside NumPy: a write through the result, and a later write to its source."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
Z = (X + 1j * X[::-1]).astype(np.complex64)
WRITABLE = """
x[0]; x[1, 2, 3, ...]; x[i]; x[:, i, 1:]; x[i][i]; x[[0]]; x[np.array(1)]; x[True]; x.T; x.view(); x.real; xp.real(x)
x.ravel(); x[..., ::2].ravel(); x[0, 0, ::-1].ravel(); x.T.ravel(); x[1].ravel(); x.flatten(); x.copy()
x.reshape(4, 6); x[..., ::2].reshape(-1); x[:, :2].reshape(2, 8); x[:, :2].reshape(4, 4); x.T.reshape(2, 2, 3, 2)
x[:1, :1, :1].squeeze(); xp.expand_dims(x[0, 0, 0, ...], ()); xp.flip(x); xp.rot90(x); xp.split(x, 2)[1]
xp.unstack(x)[1]; xp.asarray(x); xp.array(x); xp.ascontiguousarray(x[0]); xp.ascontiguousarray(x.T)
x.astype(x.dtype, copy=False)
xp.asarray(x[0, 0, 1]); xp.einsum('ijk->kji', x); xp.einsum('iij->ij', x[:, :2]); xp.diff(x, 0); xp.atleast_3d(x)
xp.tile(x, 1); xp.roll(x, 0); xp.pad(x, 0); xp.concat([x]); x.sum(()); +x; xp.take(x, 0, 0); xp.meshgrid(x[0, 0])[0]
x.view('i4'); x.view('u1')[..., 3::4]; x[1].view('u8'); x.view('c8').imag; x.view('u2').view('u8')[:, 1]
x[i].view('u2'); z.real; z.imag; z[1, ::-2].imag.T; z.view('f4')[..., 1:]; z.view('u8'); z[i].imag; z.imag[i]
"""
READ_ONLY = """
x.imag; x[0, 0, :1].imag; xp.diag(x[0]); xp.diag(x[0])[1:]; xp.broadcast_to(x[0], (2, 3, 4))
x[1, 1, 1]; x[i, i, i]; x.view('u1')[..., 1:9].view('u4')
"""


def expressions(text):
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


def select(code, xp, x, z, i):
    return eval(code, {"xp": xp, "np": np, "x": x, "z": z, "i": i})


@pytest.mark.parametrize("code", expressions(WRITABLE))
def test_writes_go_where_they_do_in_numpy(code):
    def function(xp, x, z, i):
        y = select(code, xp, x, z, i)
        x *= 2
        z *= 2
        seen = y.copy()
        y[...] = 7
        return seen

    expected = X.copy(), Z.copy()
    expected = function(np, *expected, 1), *expected
    for run in function, sk.jit(function, static_argnames="xp"):
        found = sk.asarray(X), sk.asarray(Z)
        for a, b in zip((run(sk, *found, sk.asarray(1)), *found), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(a), b, strict=True)


@pytest.mark.parametrize("code", expressions(READ_ONLY))
def test_what_cannot_be_written_is_refused(code):
    def function(x, i):
        select(code, sk, x, None, i)[...] = 7

    np.testing.assert_array_equal(select(code, sk, sk.asarray(X), None, 1), select(code, np, X, None, 1))
    for run in function, sk.jit(function):
        with pytest.raises(ValueError, match="read-only"):
            run(sk.asarray(X), 1)


OF_THE_HOST = """
xp.reshape(x, -1); xp.ravel(x); xp.transpose(x); xp.moveaxis(x, 0, 1); xp.squeeze(x); xp.expand_dims(x, 0); xp.flip(x)
xp.rot90(x); xp.atleast_3d(x); xp.broadcast_arrays(x, 1)[0]; xp.split(x, 2)[0]; xp.hsplit(x, 3)[0]; xp.unstack(x)[0]
xp.real(z); xp.imag(z); xp.real(x); xp.diff(x, 0); xp.einsum('ijk->kji', x); xp.linalg.matrix_transpose(x)
"""


@pytest.mark.parametrize("code", expressions(OF_THE_HOST))
def test_a_view_of_a_numpy_array_is_read_only(code):
    def function():
        select(code, sk, X, Z, 1)[...] = 7

    np.testing.assert_array_equal(select(code, sk, X, Z, 1), select(code, np, X, Z, 1))
    for run in function, sk.jit(function):
        with pytest.raises(ValueError, match="read-only"):
            run()


def test_what_numpy_would_copy_can_be_written():
    for copy in sk.reshape([1, 2], -1), sk.reshape(X, -1, copy=True), sk.meshgrid(X[0, 0])[0], sk.diff(X):
        copy += 1


@pytest.mark.parametrize(
    "code", expressions("x.reshape(1); x[None]; xp.atleast_2d(x); x.T; x.squeeze(); x.real; x.imag")
)
def test_no_write_reaches_a_scalar_through_a_view(code):
    def function(xp, z):
        found = []
        for scalar in z.sum(), z.real.max(), z[1, 1, 1] * 2:
            view = select(code, xp, scalar, None, None)
            view += 1
            found += scalar, view
        return found

    for run in function, sk.jit(function, static_argnames="xp"):
        assert [x.tolist() for x in run(sk, sk.asarray(Z))] == [x.tolist() for x in function(np, Z)]


def test_an_element_of_an_idle_array_is_read_without_a_submission():
    x = sk.asarray(X)
    x.device.synchronize()
    before = x.device.context.stats.submissions
    assert [float(element) for element in x[1, 2]] == X[1, 2].tolist()
    assert x.device.context.stats.submissions == before or not x.device.context.shares_host_memory


def running_total(xp, x, i):
    total = x[0]
    total += x[i]
    return [total]


def swap(xp, x, i):
    x[0], x[2] = x[2], x[0]
    x[i], x[3] = x[3], x[i]
    return []


def history(xp, x, i):
    seen = []
    for value in x[:2]:
        seen += [x[0], value]
        x += 1
    return seen


def scalars(xp, x, i):
    values = [
        x.sum(),
        x[0] * 2,
        x @ x,
        xp.linalg.norm(x),
        xp.median(x),
        x.std(),
        xp.einsum("i->", x),
        x[1].astype("i4"),
    ]
    values += [xp.linalg.det(xp.diag(x)), x.argmax(), xp.zeros(()), x[2, ...], x[3, ...].copy(), xp.asarray(x.max())]
    for value in values:
        value += 1
    return values


def parts(xp, x, i):
    z = x * 1j
    z.real = x[::-1]
    z.imag += z.real
    z[:2] = z.imag[2:]
    return [z]


@pytest.mark.parametrize("function", [running_total, swap, history, scalars, parts])
def test_an_element_or_a_result_of_rank_0_is_a_value(function):
    host = np.float32([1, 2, 4, 8])
    expected = *function(np, host, 1), host
    for run in function, sk.jit(function, static_argnames="xp"):
        x = sk.asarray([1.0, 2, 4, 8])
        for a, b in zip((*run(sk, x, 1), x), expected, strict=True):
            np.testing.assert_allclose(np.asarray(a), b, rtol=1e-6)


def test_views_of_one_memory_in_two_types_pass_through_jit(tmp_path):
    z = sk.asarray(Z)
    sk.jit(lambda z: z[1].imag)(z[:, 1:])[...] = 0
    real = z.real
    sk.jit(lambda x: sk.multiply(z, x, out=z) is real.__iadd__(1))(2.0)
    sk.jit(lambda z, part: (part.fill(3), z.__imul__(2)))(z[0, 0], z.imag[0, 0])
    expected = Z.copy()
    expected[1, 1:].imag = 0
    expected = expected * 2 + 1
    expected[0, 0] = 2 * (expected[0, 0].real + 3j)
    np.testing.assert_array_equal(z, expected)
    assert np.shares_memory(z, real) and not np.shares_memory(z.imag, real)
    sk.jit(lambda: z[0, 0] + real[1, 1]).compile().save(tmp_path)
    np.testing.assert_array_equal(sk.load(tmp_path)(), expected[0, 0] + expected.real[1, 1])
    with pytest.raises(ValueError, match="read-only"):
        sk.jit(lambda z, i: z[i])(z, 1)[0] = 0


@pytest.mark.parametrize("dtype", ["bool", "float16", "float64", "complex64"])
def test_a_write_through_another_type_leaves_all_other_bytes(dtype):
    def function(x):
        x[:32].view(dtype)[1] = 0

    x = sk.asarray(host := np.uint8([255, 255, 1, 124, 1, 0, 128, 127, 7] * 5))
    function(host)
    sk.jit(function)(x)
    np.testing.assert_array_equal(x, host)


def test_a_kernel_writes_a_part_and_not_an_element():
    @sk.kernel
    def clear(x):
        x[sl.global_id(0)] = 0

    for run in (launch := lambda x: clear(x, threads=4)), sk.jit(launch):
        z = sk.asarray(Z[0, 0])
        run(z.imag)
        assert z.tolist() == [0, 1, 2, 3]
        with pytest.raises(ValueError, match="read-only"):
            run(z[1][None])


@pytest.mark.parametrize("shape", [(), (1,), (1, 3), (3, 1), (2, 1, 1, 4), (0, 3)])
def test_the_strides_of_a_new_array_are_numpys(shape):
    assert sk.zeros(shape).strides == np.zeros(shape, np.float32).strides
