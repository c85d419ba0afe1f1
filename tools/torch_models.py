"""Runs small torchvision and transformers models, with random weights, on the device "spvkit" beside the CPU.

It needs those two packages. Arguments choose among the checks by name.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from spvkit.torch.graphs import backend

_TOLERANCE = 1e-3
_WIDTHS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_Run = Callable[[Any, str], torch.Tensor]
"""Takes a model and its device."""


def _resnet() -> Any:
    import torchvision

    return torchvision.models.resnet18(num_classes=10)


def _on(images: torch.Tensor) -> _Run:
    return torch.no_grad()(lambda model, device: model(images.to(device)))


def resnet() -> tuple[Any, _Run]:
    return _resnet().eval(), _on(torch.randn(2, 3, 64, 64))


def vit() -> tuple[Any, _Run]:
    import torchvision

    model = torchvision.models.VisionTransformer(32, 8, 2, 4, 32, 64, num_classes=10).eval()
    torch.nn.init.normal_(model.heads.head.weight)  # It starts as zeros.
    return model, _on(torch.randn(2, 3, 32, 32))


def bert() -> tuple[Any, _Run]:
    from transformers import BertConfig, BertModel

    tokens, mask = torch.randint(100, (2, 9)), (torch.arange(9) < torch.tensor([[9], [5]])).long()
    model = BertModel(BertConfig(vocab_size=100, **_WIDTHS)).eval()
    return model, torch.no_grad()(lambda model, device: model(tokens.to(device), mask.to(device)).last_hidden_state)


def whisper() -> tuple[Any, _Run]:
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    model = WhisperForConditionalGeneration(WhisperConfig(d_model=32, max_source_positions=20, **halves)).eval()
    sound, tokens = torch.randn(1, 80, 40), torch.randint(100, (1, 5))
    return model, torch.no_grad()(lambda m, device: m(sound.to(device), decoder_input_ids=tokens.to(device)).logits)


def llama() -> tuple[Any, _Run]:
    from transformers import LlamaConfig, LlamaForCausalLM

    prompt = torch.randint(3, 100, (1, 5))

    def generate(model: Any, device: str) -> torch.Tensor:
        options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        reply = model.generate(prompt.to(device), **options)
        return torch.cat([reply.sequences.flatten() / 100, torch.cat(reply.logits).flatten()])

    return LlamaForCausalLM(LlamaConfig(vocab_size=100, num_key_value_heads=2, **_WIDTHS)).eval(), generate


def _losses(loss: _Run, optimizer: Callable[..., Any]) -> _Run:
    def train(model: Any, device: str) -> torch.Tensor:
        own, losses = optimizer(model.parameters()), []
        for _ in range(10):
            own.zero_grad()
            losses.append(loss(model, device))
            losses[-1].backward()
            own.step()
        return torch.stack(losses).detach()

    return train


def train_resnet() -> tuple[Any, _Run]:
    images, labels = torch.randn(4, 3, 64, 64), torch.randint(10, (4,))
    return _resnet(), _losses(
        lambda model, device: functional.cross_entropy(model(images.to(device)), labels.to(device)),
        lambda parameters: torch.optim.SGD(parameters, 1e-4, momentum=0.9),
    )


def train_gpt() -> tuple[Any, _Run]:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=4, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    tokens = torch.randint(100, (2, 12))
    return GPT2LMHeadModel(config), _losses(
        lambda model, device: model(tokens.to(device), labels=tokens.to(device)).loss, torch.optim.AdamW
    )


def main() -> None:
    checks = {check.__name__: check for check in (resnet, vit, bert, whisper, llama, train_gpt, train_resnet)}
    print("The greatest difference from the CPU, over the greatest value.\n\n| Model | Route | Error |\n|---|---|---:|")
    errors = []
    for name in sys.argv[1:] or checks:
        torch.manual_seed(0)
        model, run = checks[name]()
        expected = run(copy.deepcopy(model), "cpu")
        for route in ("eager", "compiled"):
            own = copy.deepcopy(model).to("spvkit")
            if route == "compiled":
                own.forward = torch.compile(own.forward, backend=backend)
            errors.append(((run(own, "spvkit").cpu() - expected).abs().max() / expected.abs().max()).item())
            print(f"| {name} | {route} | {errors[-1]:.1e} |", flush=True)
    sys.exit(not all(error < _TOLERANCE for error in errors))


if __name__ == "__main__":
    main()
