"""Device arrays among other libraries: NumPy's protocols, text, pickle, and Array API modes."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensor_checks import assert_matches, sample

import spvkit as sk
from spvkit.runtime.storage import View

pytestmark = pytest.mark.device
X = sample((3, 4))
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def downloads(monkeypatch):
    """The number of elements that each download spans."""
    spans, download = [], View.download
    monkeypatch.setattr(View, "download", lambda x: spans.append(x.layout.span[1] - x.layout.span[0]) or download(x))
    return spans


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.arctan2(np.absolute(x), X),
        lambda x: X.T @ x,
        lambda x: np.sqrt(2) * x * (np.float64(0.5) < x),
        lambda x: np.add.reduce(x) + np.maximum.reduce(x, axis=None),
        lambda x: np.add.accumulate(x) + np.maximum.accumulate(x, axis=1),
        lambda x: np.add.at(y := x * 1, [0, 0, 2], 1) or y,
        lambda x: np.multiply.outer(x[0], x[1]),
        lambda x: np.divmod(x, 2)[1],
        lambda x: np.add(x > 0, x > 1, dtype="float32"),
        lambda x: np.concatenate([X, x], axis=1),
        lambda x: np.mean(a=x, axis=(0,), dtype=None, out=None, keepdims=True),
        lambda x: np.clip(x, a_min=0, a_max=None),
        lambda x: np.where(x > 0, np.sort(x, kind="stable"), 0),
        lambda x: np.ones_like(x, shape=(2,), order="C"),
        lambda x: np.reshape(x, (2, 6), order="C"),
        lambda x: np.einsum("ij,kj", x, x, optimize=True),
        lambda x: np.linalg.norm(x),
        lambda x: np.arange(3, like=x),
        lambda x: np.add(x, x, where=x > 0, out=x * 3),
        lambda x: np.subtract.reduce(x, initial=1),
        lambda x: np.block([[x], [np.ravel(x, "F")[:4]]]),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, axis=1),
    ],
)
@pytest.mark.filterwarnings("error")
def test_numpys_functions_run_on_the_device(function, downloads):
    result = function(sk.asarray(X))
    assert not downloads
    assert_matches(result, function(X))


@pytest.mark.parametrize(
    "function",
    [
        np.isnat,
        lambda x: np.pad(x, 1, print),
        lambda x: np.subtract.reduceat(x, [0]),
        lambda x: np.einsum_path("ij", x),
        lambda x: np.add(x, x, signature="ff->f"),
        np.frompyfunc(abs, 1, 1),
    ],
)
def test_what_the_device_lacks_is_refused(function, downloads):
    for run in function, sk.jit(lambda x: function(x)):
        with pytest.raises(TypeError, match=r"test_protocols\.py:\d+: .*np\.asarray"):
            run(sk.asarray(X))
    assert not downloads


def test_a_real_mistake_keeps_its_error():
    with pytest.raises(ValueError, match=r"test_protocols\.py:\d+: .*cannot be joined"):
        np.concatenate([sk.asarray(X), X.T])


def test_numpy_still_answers_questions_and_saves(tmp_path):
    x = sk.asarray(X)
    assert (np.shape(x), np.ndim(x), np.size(x), np.iscomplexobj(x)) == ((3, 4), 2, 12, False)
    assert np.result_type(x, np.int32) == np.float64 and np.allclose(x, X) and np.array_equal(X, x)
    np.testing.assert_array_equal(x, X)
    np.save(tmp_path / "x.npy", x)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), X)


def test_an_operator_and_out_write_a_host_array():
    table, x = np.ones((2, 3, 4)), sk.asarray(X)
    row = table[0]
    row += x
    assert type(row) is np.ndarray and np.add(row, x, out=row) is row
    np.copyto(table[1], x)
    table[:, 0] *= x[0]
    row @= sk.eye(4)
    expected = np.stack([1.0 + X + X, X])
    expected[:, 0] *= X[0]
    np.testing.assert_allclose(table, expected, atol=1e-6)


@pytest.mark.parametrize("xp", [sk, np])
def test_out_writes_a_captured_host_array_at_each_call_under_jit(xp):
    host = np.ones((3, 4), np.float32)
    function = sk.jit(lambda x: xp.add(host, x, out=host))
    for _ in range(2):
        function(X)
    np.testing.assert_allclose(host, 1 + 2 * X, atol=1e-6)


def test_an_operator_rebinds_a_host_array_under_jit_too():
    @sk.jit
    def function(x):
        total = np.ones((3, 4), np.float32)
        total += x
        return total * 2

    for _ in range(2):
        assert_matches(function(X), 2 * X + 2)


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2000,), (7, 300), (40, 2, 40)])
@pytest.mark.parametrize("edge", [3, 1])
def test_text_is_numpys_and_downloads_only_what_it_shows(shape, edge, downloads):
    host = sample(shape)
    x = sk.asarray(host)
    with np.printoptions(edgeitems=edge):
        assert str(x.T) == str(host.T)
        assert sum(downloads) <= 100
        assert repr(x).startswith("Array(" + np.array2string(host, separator=", ", prefix="Array("))
    assert ("shape=" in repr(x)) == (host.size > 1000 or shape == (0, 3))


@sk.jit(static_argnames="times")
def scaled(x, times):
    return sk.tile(x, times) * 2


def halved(x):
    return x / 2


def test_jitted_functions_and_arrays_pickle():
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    function, x = pickle.loads(pickle.dumps((sk.jit(halved), sk.asarray(X)[::-1, 1])))
    assert_matches(function(x), X[::-1, 1] / 2)
    assert pickle.loads(pickle.dumps(sk.ones(2, sk.bfloat16))).dtype is sk.bfloat16


def run(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_a_scripts_jitted_function_pickles_by_name_and_cloudpickles_by_value():
    pytest.importorskip("cloudpickle")
    sent = run(
        "import pickle, sys, cloudpickle, spvkit as sk\n"
        "@sk.jit\n"
        "def twice(x): return x * 2\n"
        "assert pickle.loads(pickle.dumps(twice))(sk.ones(1)).item() == 2\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(twice))"
    )
    assert_matches(pickle.loads(sent)(X), X * 2)


_ARRAY_API_MODES = """
import numpy as np, scipy.special, sklearn, spvkit as sk
from sklearn.metrics import r2_score
from sklearn.preprocessing import MinMaxScaler

host = np.random.default_rng(0).standard_normal((20, 3), np.float32)
x = sk.asarray(host)
sklearn.set_config(array_api_dispatch=True)
for function in MinMaxScaler().fit_transform, lambda x: scipy.special.softmax(x, axis=1):
    result = function(x)
    assert isinstance(result, sk.Array)
    np.testing.assert_allclose(np.asarray(result), function(host), atol=1e-6)
np.testing.assert_allclose(r2_score(x, x * 0.9), r2_score(host, host * 0.9), rtol=1e-5)
"""


def test_scikit_learn_and_scipy_compute_on_device_arrays():
    # SciPy reads its switch when it is imported, so this needs a process of its own.
    assert run(_ARRAY_API_MODES + "print('agreed')", SCIPY_ARRAY_API="1").strip() == b"agreed"


def test_the_manual_lists_only_functions_that_exist():
    rows = re.findall(r"^\|.*", (DOCS / "functions.md").read_text(encoding="utf-8"), re.MULTILINE)
    names = re.findall(r"`(\w+)`", "".join(rows))
    assert len(names) > 200 and [name for name in names if not hasattr(sk, name)] == []
