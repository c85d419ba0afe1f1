"""torch.compile and torch.export, beside eager PyTorch on the CPU."""

import copy
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import spvkit as sk
import spvkit.torch
from spvkit.torch import graphs

pytestmark = pytest.mark.usefixtures("on_a_device")
ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
BACKEND = resolve_name(PROJECT["entry-points"]["torch_dynamo_backends"]["spvkit"])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(8), nn.Linear(8, 8)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        heads = self.project(self.norm(x)).unflatten(-1, (2, 4)).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return x + mixed.transpose(1, 2).flatten(2) / x.shape[1]


@pytest.mark.parametrize("device", ["cpu", "spvkit"])
def test_forward_and_backward_with_lengths_that_vary(device, monkeypatch):
    traced, trace = [], graphs._CompiledGraph.graph
    monkeypatch.setattr(graphs._CompiledGraph, "graph", lambda *a, **k: traced.append(length) or trace(*a, **k))
    torch.manual_seed(0)
    own = copy.deepcopy(model := Block()).to(device)
    compiled = torch.compile(own, backend=BACKEND, dynamic=True, fullgraph=True)
    for length in (3, 5, 7, 6):
        x = torch.randn(2, length, 8)
        found, expected = compiled(x.to(device)), model(x)
        found.sum().backward()
        expected.sum().backward()
        assert found.device.type == device
        torch.testing.assert_close(found.cpu(), expected)
        torch.testing.assert_close(own.project.weight.grad.cpu(), model.project.weight.grad)
    assert own.calls.item() == 4
    assert traced == [3, 3, 5, 5]


def test_an_integer_that_varies_is_a_length():
    compiled = torch.compile(lambda x, n: x[1:n].sum() * n + x.new_ones(n, 2).sum(), backend=BACKEND)
    x = torch.arange(9.0, device="spvkit")
    assert [compiled(x, n).item() for n in (3, 4, 5, 8)] == [15, 32, 60, 240]


@pytest.mark.parametrize("device", ["cpu", "spvkit"])
def test_writes_and_views_reach_the_caller(device):
    def function(x):
        x[0] *= 2
        y = x + torch.tensor([1.0, 2, 3], device=x.device)
        return x[:, 1], y[1], y, x.as_strided((2,), (4,), 1) + 0

    def run(function, device):
        whole = torch.arange(9.0).view(3, 3).to(device)
        results = function(whole[1:])
        results[0].add_(10)
        results[1].neg_()
        return whole, results

    found = run(torch.compile(function, backend=BACKEND, fullgraph=True), device)
    torch.testing.assert_close(found, run(function, "cpu"), check_device=False)


def test_writes_through_a_mask_stay_in_the_graph():
    def function(x):
        x[:, x[0] % 2 == 0] = x[:, :2] * 10
        return x.index_put((x > 4,), x[0, 1], accumulate=True)

    found = torch.compile(function, backend=BACKEND, fullgraph=True)(torch.arange(6.0, device="spvkit").view(2, 3))
    assert found.tolist() == function(torch.arange(6.0).view(2, 3)).tolist()


def test_a_graph_is_fused_and_draws_new_numbers():
    x = torch.ones(64, device="spvkit")
    chain = torch.compile(lambda x: (x * 2).tanh().add(1).relu(), backend=BACKEND)
    chain(x)
    with sk.profile() as profile:
        chain(x)
    assert len(profile.launches) == 1
    drop = torch.compile(lambda x: functional.dropout(x), backend=BACKEND)
    assert not drop(x).equal(drop(x))


def test_a_checkpoint_in_a_graph_replays_its_dropout():
    x = torch.ones(64, device="spvkit", requires_grad=True)
    function = torch.compile(
        lambda x: checkpoint(lambda t: functional.dropout(t) * t, x, use_reentrant=False), backend=BACKEND
    )
    (y := function(x)).sum().backward()
    assert x.grad.equal(2 * y)
    assert not function(x).equal(y)


def test_branches_and_loops():
    def function(x):
        def step(count, y):
            return count + 1, (y.T.reshape(-1) * torch.tensor([1.0, 2, 3, 4], device=y.device)).view(2, 2).T

        y = torch.while_loop(lambda count, y: count < 2, step, (x.new_zeros(()), x.T))[1]
        return torch.cond(y.sum() > 0, lambda y: y + 1, lambda y: -y, (y,))

    compiled = torch.compile(function, backend=BACKEND, fullgraph=True, mode="reduce-overhead")
    assert compiled(torch.ones(2, 2, device="spvkit")).tolist() == [[2, 10], [5, 17]]
    assert compiled(-torch.ones(2, 2, device="spvkit")).tolist() == [[1, 9], [4, 16]]


def test_a_factorization_is_checked_in_a_graph():
    inverse = torch.compile(lambda x: torch.linalg.inv(x), backend=BACKEND, fullgraph=True)
    assert inverse(2 * torch.eye(2, device="spvkit")).tolist() == [[0.5, 0], [0, 0.5]]
    with pytest.raises(ValueError, match="factorization failed"):
        inverse(torch.ones(2, 2, device="spvkit")).cpu()


def test_an_exported_model_runs_without_pytorch_for_all_its_shapes(tmp_path):
    model, x = Block().eval(), torch.linspace(-1, 1, 48).view(2, 3, 8).square()
    lengths = {0: torch.export.Dim("batch"), 1: torch.export.Dim("n", max=9)}
    exported = torch.export.export(model, (torch.ones(2, 4, 8),), dynamic_shapes=(lengths,))
    (program := spvkit.torch.compile(exported)).save(tmp_path / "block")
    script = f"""if True:
        import sys, numpy as np, spvkit as sk
        y = sk.load({str(tmp_path / "block")!r}, recompile=False)(x=np.array({x.tolist()}, np.float32))
        assert np.allclose(np.asarray(y), {model(x).tolist()}, atol=1e-5) and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    torch.testing.assert_close(torch.tensor(program(x[:1, :1].numpy()).tolist()), model(x[:1, :1]))
    with pytest.raises(ValueError, match="x_1 <= 9"):
        program(sk.ones((2, 10, 8)))
    with pytest.raises(ValueError, match="was exported for"):
        spvkit.torch.compile(exported, torch.ones(2, 10, 8))


def test_a_program_keeps_what_the_export_assumed_and_owns_its_weights():
    class Pooled(nn.Conv1d):
        def forward(self, x):
            return super().forward(x) if x.shape[1] % 3 else x

    model, x = Pooled(1, 1, 2, stride=2).to("spvkit"), torch.arange(8.0, device="spvkit")[None]
    program = spvkit.torch.compile(torch.export.export(model, (x,), dynamic_shapes=({1: torch.export.Dim.AUTO},)))
    expected = [model(x[:, :length]).detach() for length in (7, 8)]
    nn.init.zeros_(model.weight)
    found = [spvkit.torch.as_tensor(program(spvkit.torch.as_array(x[:, :length]))) for length in (7, 8)]
    torch.testing.assert_close(found, expected)
    with pytest.raises(ValueError, match="x_1 = 6"):
        program(sk.ones((1, 6)))


def test_the_manual(tmp_path, monkeypatch):
    if "spvkit" not in torch.compiler.list_backends(()):
        torch._dynamo.register_backend(BACKEND, "spvkit")  # A checkout that is not installed has no entry points.
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/pytorch.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), {})
