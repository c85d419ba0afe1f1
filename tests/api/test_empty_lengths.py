"""A program serves the length 0, of an argument or of anything made from one."""

import json
import random

import numpy as np
import pytest
from api.test_lengths import assert_close, normal

import spvkit as sk
from spvkit.cli.main import main

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("ignore:(Mean of empty|invalid value):RuntimeWarning")]

SPECS = sk.ArraySpec(("n", "m"), sk.float32), sk.ArraySpec(("k", "m"), sk.float32)
LENGTHS = (5, 7, 4), (0, 3, 2), (3, 0, 2), (2, 3, 0), (0, 0, 0), (1, 1, 1), (2, 2, 1), (1, 2, 9)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def written(x, key, value):
    x = x.copy()
    x[key] = value
    return x


STEPS = (
    lambda xp, x, y: x.T,
    lambda xp, x, y: xp.tanh(x) + x.shape[0],
    lambda xp, x, y: x[1:],
    lambda xp, x, y: x[:, :-1],
    lambda xp, x, y: x[::-1, ::2],
    lambda xp, x, y: x[-2:, :3],
    lambda xp, x, y: x[:, 2:] - x[:, 1:-1] * x[:, :-2],
    lambda xp, x, y: xp.concatenate([x[1:], x[:1]]) + x,
    lambda xp, x, y: xp.concatenate([x.reshape(1, x.size), y.reshape(1, y.size)], 1),
    lambda xp, x, y: xp.concatenate([x, xp.ones((y.shape[0], x.shape[1]), "float32")]),
    lambda xp, x, y: xp.pad(x, ((1, 0), (0, 2))),
    lambda xp, x, y: x.sum(0, keepdims=True),
    lambda xp, x, y: x + y.max(initial=-1),
    lambda xp, x, y: x.max(1, keepdims=True) - x,
    lambda xp, x, y: x @ x.T,
    lambda xp, x, y: xp.roll(x, 1, 0),
    lambda xp, x, y: xp.tril(x),
    lambda xp, x, y: written(x, np.s_[1:, ::2], 2),
    lambda xp, x, y: (sk.nn.softmax if xp is sk else softmax)(x),
)


def random_function(seed, count=3):
    steps = random.Random(seed).choices(STEPS, k=count)

    def function(xp, x, y):
        for step in steps:
            x = step(xp, x, y)
        return x

    return function


def check(function, folder, recompiled=LENGTHS[1:3], schedule=None):
    """The saved modules get all the lengths. The graph is compiled anew for each that has a 0 or a 1."""
    sk.jit(lambda x, y: function(sk, x, y), schedule=schedule).compile(*SPECS).save(folder)
    assert "graph" in json.loads((folder / "manifest.json").read_text())
    for recompile, lengths in (False, LENGTHS), (True, recompiled):
        program = sk.load(folder, recompile=recompile)
        for n, m, k in lengths:
            x, y = normal(n, m), normal(k, m)
            try:
                expected = function(np, x, y)
            except ValueError:
                with pytest.raises(ValueError, match="the maximum of no elements is undefined"):
                    program(x, y)
            else:
                assert_close(program(x, y), expected)


@pytest.mark.parametrize("seed", [3, 4, 103])
def test_random_programs_give_numpys_answer_or_its_error(seed, tmp_path):
    check(random_function(seed), tmp_path)


def attention(xp, x, y):
    x, y = x.reshape(x.size, 1), y.reshape(y.size, 1)
    return sk.nn.attention(x, y, y) if xp is sk else softmax(x @ y.T) @ y


def scan(xp, x, y):
    if xp is np:
        return x.sum(0), x.cumsum(0) - x
    return sk.scan(lambda total, row: (total + row, total), sk.zeros(x.shape[1]), x)


FUNCTIONS = {
    "attention": attention,
    "scan": scan,
    "gradient": lambda xp, x, y: sk.grad(lambda x: (x[1:] ** 2).sum())(x) if xp is sk else written(2 * x, np.s_[:1], 0),
    "median": lambda xp, x, y: xp.median(x, 1),
    "linspace": lambda xp, x, y: (xp.linspace(-1, 2, len(x)), xp.linspace(1, 2, len(y), endpoint=False)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_with_ways_of_their_own(name, tmp_path):
    check(FUNCTIONS[name], tmp_path, LENGTHS[3:4])


def test_the_command_runs_a_program_on_nothing(tmp_path, capsys):
    sk.jit(lambda x, y: sk.concat([x + 2, y])).compile(*SPECS).save(tmp_path)
    main(["run", str(tmp_path), "float32[1,2]", "float32[0,2]"])
    assert capsys.readouterr().out == "result: float32[1,2]\n[[2. 2.]]\n"
