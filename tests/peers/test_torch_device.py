"""The device "spvkit", beside the CPU."""

import copy
import io
import pickle
import random
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_checks import check, operators

import spvkit as sk
import spvkit.torch

pytestmark = pytest.mark.usefixtures("on_a_device")


def same_on_both(function):
    torch.testing.assert_close(function("spvkit"), function("cpu"), check_device=False, check_stride=True)


def numbers(device, *shape):
    return torch.arange(float(np.prod(shape))).view(shape).to(device)


def test_views_share_their_writes():
    def write(device):
        x = numbers(device, 4, 6)
        x.T[1:3].mul_(2)
        x[1].add_(x[2], alpha=0.5)
        x.diagonal().fill_(-1)
        x.view(torch.int32)[3, ::2] += 1
        x[x > 20] = 7
        x[x[:, 0] > 1] = numbers(device, 3, 1)
        x[[0, 2], 1:3] = torch.tensor([5.0, 6.0], device=device)
        x[:, 4].copy_(torch.arange(4))
        return x, x.as_strided((2, 2), (3, 1), 5).clone(), x.T + 1, x[x < 4], x.unfold(1, 3, 2).sum(-1)

    same_on_both(write)


def test_out_resizes_and_casts():
    def write(device):
        out, wide = torch.empty(0, device=device), torch.zeros(2, 6, dtype=torch.float64, device=device)
        assert torch.add(numbers(device, 2, 3), 1, out=out) is out
        torch.mul(out, out, out=wide[:, ::2])
        return out.resize_(3, 4)[0], wide

    same_on_both(write)
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch.ones(2, dtype=torch.int32, device="spvkit").add_(0.5)


def test_promotion():
    def mix(device):
        x, z = torch.arange(1, 4, device=device), torch.tensor([1 + 2j], device=device)
        return (
            x / 2,
            x.half() * torch.tensor(2.5),
            x.byte() + -2,
            x.double() * 0.1,
            (x > 1) + 1,
            x.bfloat16() + x,
            x < 1.5,
            z.conj() @ z,
        )

    same_on_both(mix)


def test_copies_and_files():
    model = nn.Linear(3, 3).to("spvkit")
    model.tied = nn.Parameter(model.weight.detach()[1])
    torch.save(model.state_dict(), file := io.BytesIO())
    loaded, on_cpu = (torch.load(io.BytesIO(file.getvalue()), map_location=place) for place in (None, "cpu"))
    assert loaded["weight"].device == model.weight.device
    assert loaded["tied"].data_ptr() == loaded["weight"][1].data_ptr()
    twin = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    nn.init.zeros_(model.weight)
    assert twin.weight.tolist() == loaded["weight"].tolist() == on_cpu["weight"].tolist() != model.weight.tolist()
    assert torch.ones(2).pin_memory().to("spvkit", non_blocking=True).to("cpu", non_blocking=True).tolist() == [1, 1]


def test_storages():
    x = numbers("spvkit", 2, 2)
    twin, row = copy.deepcopy((x, x[1]))
    row.zero_()
    assert (x.tolist(), twin.tolist()) == ([[0, 1], [2, 3]], [[0, 1], [0, 0]])
    bare = torch.UntypedStorage(16, device="spvkit").copy_(x.cpu().untyped_storage().to(device=x.device))
    assert x.new_empty(0).set_(pickle.loads(pickle.dumps(bare))).tolist() == [0, 1, 2, 3]
    (listed := torch.UntypedStorage([1, 2, 3, 4], device="spvkit")).byteswap(torch.int16)
    assert listed.tolist() == [2, 1, 4, 3]
    assert torch.UntypedStorage([1]).device.type == "cpu"
    with pytest.raises(sk.DeviceError, match="another process"):
        ForkingPickler.dumps(x)
    torch.accelerator.empty_cache()
    torch.accelerator.synchronize()


def test_moving_a_model_keeps_its_parameters():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
    model[1].weight = weight = model[0].weight
    for device in ("spvkit", "cpu"):
        model.to(device)(torch.tensor([1], device=device)).sum().backward()
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == weight.grad.device.type == device


def test_arrays_and_tensors_share_memory():
    tensor = spvkit.torch.as_tensor((array := sk.zeros((2, 3)))[:, 1:].T)
    tensor[0] = 1
    spvkit.torch.as_array(tensor)[1, 1] = 2
    assert array.tolist() == [[0, 1, 0], [0, 1, 2]]
    with pytest.raises(ValueError, match="negative stride"):
        spvkit.torch.as_tensor(array[::-1])
    with pytest.raises(sk.DeviceError, match="move it"):
        spvkit.torch.as_array(torch.ones(1))


def test_random_numbers_follow_the_seed():
    def draw():
        return torch.randn(4000, device="spvkit").cpu()

    torch.manual_seed(3)
    first, state, second = draw(), torch.spvkit.get_rng_state(), draw()
    torch.manual_seed(3)
    assert draw().equal(first)
    torch.spvkit.set_rng_state(state)
    assert draw().equal(second)
    assert max(abs(first.mean()), abs(first.std() - 1), abs((first * second).mean())) < 0.06
    assert abs(functional.dropout(torch.ones(4000, device="spvkit"), 0.25).count_nonzero().item() - 3000) < 120
    assert abs(torch.distributions.Beta(torch.full((4000,), 2.0, device="spvkit"), 6).sample().mean() - 0.25) < 0.01
    assert torch.randint(2, 5, (200,), device="spvkit").unique().tolist() == [2, 3, 4]


def test_a_checkpoint_replays_its_dropout():
    x = torch.ones(50, device="spvkit", requires_grad=True)
    (y := checkpoint(functional.dropout, x, use_reentrant=False)).sum().backward()
    assert x.grad.equal(y)


def test_autocast_and_loss_scaling():
    w = torch.ones(2, 2, device="spvkit", requires_grad=True)
    scaler, optimizer = torch.amp.GradScaler("spvkit", init_scale=2.0**15), torch.optim.SGD([w], 0.125)
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast("spvkit"):
            loss = (product := w @ torch.ones_like(w)).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (product.dtype, loss.dtype) == (torch.float16, torch.float32)
    # The first step overflows, and is skipped.
    assert (scaler.get_scale(), w.tolist()) == (2.0**14, [[0.5, 0.5]] * 2)


def test_training_follows_the_cpu():
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(1, 2, 3, bias=False),
        nn.BatchNorm2d(2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(8, 3),
    )
    model, x, labels = nn.Sequential(*layers), torch.randn(4, 1, 6, 6), torch.tensor([0, 1, 2, 1])

    def train(device):
        own = copy.deepcopy(model).to(device)
        optimizer = torch.optim.AdamW(own.parameters(), 0.01)
        for _ in range(10):
            optimizer.zero_grad()
            functional.cross_entropy(own(x.to(device)), labels.to(device)).backward()
            optimizer.step()
        return dict(own.state_dict())

    same_on_both(train)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.Adam, {"amsgrad": True, "maximize": True}),
        (torch.optim.Adagrad, {"lr_decay": 0.5}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_fused_optimizers_with_a_schedule_and_a_step_that_overflows(kind, options):
    def train(device):
        w = nn.Parameter(numbers(device, 3) - 1.5)
        optimizer = kind([w], lr=0.1, weight_decay=0.1, fused=True, **options)
        scaler, schedule = torch.amp.GradScaler(device), torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for factor in (1, 2, torch.inf, 0.1):
            optimizer.zero_grad()
            scaler.scale((w * w).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        return w, w.grad

    same_on_both(train)


def test_the_gradient_of_weight_norm():
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2))

    def run(device):
        own = copy.deepcopy(layer).to(device)
        return torch.autograd.grad(own.weight.sin().sum(), [*own.parametrizations.parameters()])

    same_on_both(run)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind):
    model, x = kind(3, 4), torch.randn(2, 2, 3)

    def run(device):
        own = copy.deepcopy(model).to(device)
        y = own(x.to(device))[0]
        return y, torch.autograd.grad(y.sum(), list(own.parameters()))

    same_on_both(run)


def test_the_fused_inference_of_pytorchs_transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    x, is_padding = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, False, True]])

    @torch.inference_mode()
    def run(device):
        own, y, mask = copy.deepcopy(model).to(device), x.to(device), is_padding.to(device)
        return own(y, src_key_padding_mask=mask)[~mask], own.layers[0].self_attn(y, y, y, mask)[1]

    same_on_both(run)


def test_errors_name_their_cause():
    x = torch.ones(2, 2, device="spvkit")
    with pytest.raises(NotImplementedError, match=r"(?s)test_torch_device\.py.*aten\.hash_tensor"):
        torch.hash_tensor(x)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    with pytest.raises(RuntimeError, match="should be the same"):
        functional.conv1d(x.half(), x[:, :, None])
    with pytest.raises(RuntimeError, match="more than one element"):
        x[0].expand(2, 2).add_(1)
    with pytest.raises(IndexError, match="index -1 is out of bounds"):
        x.index_select(0, torch.tensor([-1], device="spvkit")).cpu()
    for offsets in [0, 2, 1], [0, 1, 3]:
        with pytest.raises(ValueError, match="offsets must not"):
            functional.embedding_bag(x[0].long(), x, torch.tensor(offsets, device="spvkit")).cpu()


def test_spvkit_alone_does_not_import_pytorch():
    script = "import sys, spvkit as sk; sk.ones(2).sum().item(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_ctc_with_repeated_empty_and_impossible_targets():
    def run(device):
        scores = numbers(device, 4, 4, 3).sin().requires_grad_()
        targets = torch.tensor([1, 1, 2, 1, 2, 2], device=device)
        losses = functional.ctc_loss(scores.log_softmax(2), targets, [4, 3, 2, 2], [2, 2, 0, 2], 0, "none", True)
        return losses, torch.autograd.grad(losses.square().sum(), scores)[0].contiguous()

    same_on_both(run)


@pytest.mark.parametrize("name", ["nn.functional.multi_margin_loss", "nn.functional.multilabel_margin_loss"])
def test_gradients_of_the_margin_losses(name):
    assert check(name, samples=2, gradients=True)[0] == "agrees"


@pytest.mark.parametrize("name", ["conj_physical", "linalg.det", "linalg.solve", "nn.functional.embedding_bag"])
def test_gradients_that_depend_on_what_the_forward_op_saves(name):
    assert check(name, samples=3, gradients=True)[0] == "agrees"


def test_integer_linspace_truncates_its_ends():
    same_on_both(lambda device: torch.linspace(4.3, -1.7, 9, dtype=torch.int64, device=device))


def test_no_kernel_hides_an_op_that_autograd_sees_only_expanded():
    names = torch._C._dispatch_get_registrations_for_dispatch_key
    hidden = set(names("PrivateUse1")) & set(names("CompositeImplicitAutograd")) - set(names("Autograd"))
    assert hidden <= set(names("AutogradPrivateUse1"))


def test_a_seeded_part_of_the_operator_database():
    verdicts = {name: check(name, samples=2) for name in random.Random(0).sample(sorted(operators()), 60)}
    assert not {name: reason for name, (verdict, reason, *_) in verdicts.items() if verdict == "wrong"}
    assert sum(verdict == "raises" for verdict, *_ in verdicts.values()) <= 4
