"""One function that uses every part of the saved format, with its answer in NumPy.

`saved_v1/` and `saved_v1_with_itemsize/` are this function in version 1 of the format, whose results came to have that
key. Never save them again: every later release must open them.
"""

from pathlib import Path

import numpy as np

import spvkit as sk

FIXTURE = Path(__file__).with_name("saved_v1")
WEIGHTS = (np.arange(12, dtype=np.float32).reshape(4, 3) - 5) / 8


def model(x, state, scale, power):
    y = (x @ WEIGHTS * scale) ** power
    state["total"] += y.sum(axis=0)
    return {"y": y.T, "large": y > state["floor"], "note": "ok"}


def arguments():
    return np.arange(8, dtype=np.float32).reshape(2, 4) / 4, {"total": np.ones(3, np.float32), "floor": 1}, 2.5, 2


def compiled(target="vulkan1.1"):
    return sk.jit(model, static_argnames="power").compile(*arguments(), target=target)


def check(program):
    ours, theirs = arguments(), arguments()
    got, expected = program(*ours), model(*theirs)
    assert (list(got), got["note"]) == (list(expected), "ok")
    np.testing.assert_allclose(np.asarray(got["y"]), expected["y"], rtol=1e-5)
    np.testing.assert_array_equal(np.asarray(got["large"]), expected["large"], strict=True)
    np.testing.assert_allclose(ours[1]["total"], theirs[1]["total"], rtol=1e-5)
