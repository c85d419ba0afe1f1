"""Arrays as the chunks of a dask.array. examples/dask_cluster.py has the cluster."""

import importlib

import numpy as np
import pytest

import spvkit as sk

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("error")]
HOST = np.arange(48, dtype=np.float32).reshape(6, 8) / 7


@pytest.fixture
def da():
    return importlib.import_module("dask.array")


@pytest.mark.parametrize(
    "expression",
    [
        "np.where(x > 2, np.tanh(x), x * x + 1)",
        "x.sum()",
        "x.mean(axis=0)",
        "x.std(axis=1)",
        "x.max(axis=0)",
        "x @ x.T",
        "np.concatenate([x[1:5, ::2], x[[0, 4, 2], :4]])",
        "x.astype('int32').cumsum(axis=0)",
    ],
)
def test_results_match_numpy_and_stay_on_the_device(da, expression):
    chunked = da.from_array(HOST, chunks=(3, 4)).map_blocks(sk.asarray)
    result = eval(expression, {"np": np, "x": chunked}).compute(scheduler="threads", num_workers=4)
    assert isinstance(result, sk.Array)
    np.testing.assert_allclose(np.asarray(result), eval(expression, {"np": np, "x": HOST}), rtol=1e-5)
