"""NumPy's everyday functions and methods give NumPy's answers, at once and under jit."""

import numpy as np
import pytest
from tensor_checks import assert_matches, check, sample

import spvkit as sk

pytestmark = pytest.mark.device
X = sample((3, 4))
ODD = np.array([[np.nan, 1.5, -np.inf, 0], [np.nan, np.nan, np.inf, -2.5], [np.nan, 3, 7, 0]], np.float32)

ON_FINITE = {
    "array": lambda xp, x: xp.array([[x[0, 0], 2], x[1, :2]], ndmin=3),
    "flatten": lambda xp, x: x.T.flatten().cumsum(),
    "dot": lambda xp, x: x.dot(x.T).trace(1),
    "round": lambda xp, x: x.round(2) + xp.around(x * 100, -1),
    "round_integers": lambda xp, x: xp.round(xp.arange(5, 50, 10), -1),
    "angles": lambda xp, x: xp.degrees(xp.arctan2(x, xp.radians(x.T[0, 0]))) + xp.angle(x),
    "powers": lambda xp, x: xp.power(xp.fabs(x), 1.5) + xp.exp2(x) + xp.sinc(xp.rint(x) / 2),
    "fmod": lambda xp, x: xp.fmod(x * 9, -2) + xp.fmod(xp.arange(-7, 9, 4), 3) + divmod(x, 0.25)[1],
    "diff": lambda xp, x: xp.diff(x, 2, prepend=1, append=x[:, :2]),
    "diff_of_bools": lambda xp, x: xp.diff(x > 0, axis=0),
    "gradient": lambda xp, x: xp.subtract(*xp.gradient(x, 0.5, 2)),
    "average": lambda xp, x: xp.average(x, 0, [1, 2, 4]) + xp.ptp(x, 0) + xp.count_nonzero(x > 0, 0),
    "covariance": lambda xp, x: xp.cov(x) + xp.corrcoef(x.T, rowvar=False),
    "covariance_of_two": lambda xp, x: xp.cov(x[0], x[1], ddof=0),
    "median": lambda xp, x: xp.median(x, 1, keepdims=True) + xp.median(x, 0) + xp.median(x),
    "percentile": lambda xp, x: xp.percentile(x, [[0, 30, 100]], axis=1),
    "quantile": lambda xp, x: sum(xp.quantile(x, 0.3, method=m) for m in ("lower", "higher", "nearest", "midpoint")),
    "histogram": lambda xp, x: xp.concat(xp.histogram(x, 5)),
    "histogram_of_one_value": lambda xp, x: xp.concat(xp.histogram(x * 0, 3)),
    "histogram_on_edges": lambda xp, x: xp.histogram(xp.arange(-2, 104), 30, (0, 100))[0],
    "density": lambda xp, x: xp.histogram(x, [-1, 0, 0.5, 1], density=True, weights=x * x)[0],
    "digitize": lambda xp, x: xp.digitize(x, [-1.0, 0.0, 1.0]) * 4 + xp.digitize(x, [1.0, 0.5, 0.0], right=True),
    "interp": lambda xp, x: xp.interp(x, [-1.0, 0.0, 0.5], [3.0, 1.0, 2.0], left=9),
    "older_names": lambda xp, x: xp.tile(xp.clip(x, a_min=0, a_max=x[0] + 3), reps=2),
    "cbrt": lambda xp, x: xp.cbrt(xp.rint(x) * 1e30),
    "heaviside": lambda xp, x: xp.heaviside(xp.rint(x), 0.5),
    "inner": lambda xp, x: xp.inner(x, x[:2]) + xp.vdot(x, x.T),
    "kron": lambda xp, x: xp.kron(x[0], x) * xp.cross(x[0, :3], x[1, :3])[:, None],
    "convolve": lambda xp, x: xp.concat([xp.convolve(x[0], x.ravel(), mode) for mode in ("full", "same", "valid")]),
    "polyval": lambda xp, x: xp.polyval([2, 0, -1], x),
    "trapezoid": lambda xp, x: xp.trapezoid(x, dx=0.5, axis=0) + xp.trapezoid(x[:, :, None] * x[0], x[1], axis=1)[0],
    "select": lambda xp, x: xp.select([x > 0.5, x > 0], [x, 2], -1),
    "indices": lambda xp, x: xp.indices((3, 4)) + xp.stack(xp.unravel_index(x.argmax(), (3, 4)))[:, None, None],
    "ix_": lambda xp, x: x[xp.ix_([2, 0], [1, 3, 1])],
    "fill_diagonal": lambda xp, x: xp.fill_diagonal(x, 7) or x,
    "lexsort": lambda xp, x: xp.lexsort((x.ravel(), x.ravel() > 0.3)),
    "partition": lambda xp, x: xp.partition(x, 2)[:, 2] + xp.argpartition(x, -1)[:, -1],
}
ON_ODD = {
    "nan_to_num": lambda xp, x: xp.nan_to_num(x, nan=5, posinf=6, neginf=7),
    "infinities": lambda xp, x: xp.isposinf(x) + 2 * xp.isneginf(x) + 4 * (xp.nan_to_num(x) == xp.finfo("f4").min),
    "fmax": lambda xp, x: xp.stack([xp.fmax(x, x[::-1]), xp.fmin(x, 2)]),
    "isclose": lambda xp, x: xp.isclose(x, x[0] * 1.000001) + 2 * xp.isclose(x, -x, equal_nan=True),
    "nan_totals": lambda xp, x: xp.stack([xp.nansum(x, 0), xp.nanprod(x, 0), xp.nanmean(x, 0)]),
    "nan_extremes": lambda xp, x: xp.stack([xp.nanmax(x, 0), xp.nanmin(x, 0)]),
    "nan_positions": lambda xp, x: xp.nanargmax(x, 1) * 4 + xp.nanargmin(x),
    "nan_spread": lambda xp, x: xp.nanstd(x, 0, ddof=1),
    "nanmedian": lambda xp, x: xp.nanmedian(x, 0) + xp.nanmedian(x[:, 1::2], keepdims=True),
    "median_of_nan": lambda xp, x: xp.median(x, 0),
    "histogram_of_nan": lambda xp, x: xp.histogram(x, 2, (0, 3))[0],
}


@pytest.mark.parametrize("case", ON_FINITE)
def test_it_gives_what_numpy_gives(case):
    check(ON_FINITE[case], X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", ON_ODD)
def test_nan_and_infinities_are_treated_as_in_numpy(case):
    check(ON_ODD[case], ODD)


def test_answers_are_python_bools_outside_jit():
    x = sk.asarray(ODD)
    assert sk.allclose(X, X + 1e-7, atol=1e-6) is True and sk.array_equal(x, x) is False
    assert sk.array_equal(x, ODD, equal_nan=True) is True and sk.array_equal(x, x[0]) is False
    assert sk.jit(lambda x: sk.allclose(x, x + 1))(X).item() is False


def test_shapes_that_depend_on_data_work_at_once_and_are_refused_under_jit():
    labels = np.array([3, 0, 3, 1], np.int32)
    for function in (
        lambda xp, x: xp.bincount(x, minlength=2),
        lambda xp, x: xp.bincount(x, X[0], 6),
        lambda xp, x: xp.argwhere(x.reshape(2, 2)),
        lambda xp, x: xp.delete(x, x[1:3]) + xp.triu_indices(2, 0, 1)[0] + xp.tril_indices(2)[1][1:],
        lambda xp, x: xp.flatnonzero(x) + xp.where(x)[0],
    ):
        assert_matches(function(sk, sk.asarray(labels)), function(np, labels))
        with pytest.raises(sk.CompileError):
            sk.jit(function, static_argnames="xp")(sk, labels)
    assert sk.jit(lambda x: sk.bincount(x - 1, length=2))(labels).tolist() == [1, 0]


def test_out_is_written_and_returned_and_may_be_an_operand():
    def function(xp, x):
        target = xp.zeros((3, 4), "float32")
        assert xp.add(x, 1, out=target) is target
        xp.multiply(target[::-1], x, out=target)
        xp.sum(x, 0, out=target[1])
        xp.less(x[0], 0, out=target[2])
        xp.concat([x[0, :1], x[1, :2]], out=target[:, 0])
        return xp.pow(target, 2, out=target)

    check(function, X)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: sk.add(x, 1, out=sk.zeros((3, 4), "int32")), TypeError),
        (lambda x: sk.add(x, 1, out=x[0]), ValueError),
        (lambda x: sk.add(x, 1, out=[0]), TypeError),
        (lambda x: sk.add(x, 1, out=sk.broadcast_to(x[0], (3, 4))), ValueError),
        (lambda x: x.reshape(12, order="Z"), ValueError),
        (lambda x: x.astype("int32", casting="safe"), TypeError),
        (lambda x: sk.quantile(x, 1.5), ValueError),
        (lambda x: sk.histogram(x, 0), ValueError),
        (lambda x: sk.histogram(x, [1, 0]), ValueError),
        (lambda x: sk.histogram(x / 0), ValueError),
        (lambda x: sk.bincount(x[0]), TypeError),
        (lambda x: sk.bincount([1, -1]), ValueError),
        (lambda x: sk.average(x, 0, [1, 2]), ValueError),
        (lambda x: sk.diff(x, -1), ValueError),
        (lambda x: sk.asarray([x, x[0]]), ValueError),
    ],
)
def test_a_mistake_names_the_callers_line(mistake, error):
    with pytest.raises(error, match=r"test_numpy_functions\.py:\d+"):
        mistake(sk.asarray(X))


def test_an_array_made_from_a_list_under_jit_is_new_at_each_call():
    @sk.jit
    def function(x):
        total = sk.asarray([1.0, 2.0])
        total[0] += x
        return total

    assert [function(5).tolist() for _ in range(2)] == [[6, 2]] * 2


def test_new_shapes_outside_jit_compile_nothing():
    rng = sk.random.default_rng(0)

    def work(rows, columns):
        x = rng.normal(size=(rows, columns))
        sk.stack([sk.roll(x, rows, 1), sk.tril(x), x * sk.linspace(0, rows, columns)] * (rows // 3))
        sk.diff(sk.pad(x, 5, "edge"), axis=0)

    executables = sk.default_device().executables
    work(7, 11)
    before = set(executables)
    work(15, 19)
    assert set(executables) == before
