"""Answers a prompt with a language model of the Llama or Qwen families.

    pip install '.[weights]' huggingface_hub jinja2 tokenizers
    python examples/models/chat.py HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Why is the sky blue?"

The model is a GGUF file, a folder or a name on Hugging Face. One jitted step runs all the layers and draws the next
token, and only that token leaves the device. Quantized weights stay packed.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import spvkit as sk

FAMILIES = "llama", "qwen2", "qwen3"
CHUNK = 512
"""The most tokens of a prompt that one step takes."""
SLOTS = 256
"""What decoding reads of the cache grows by so many, and in between it replays the same commands."""
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.layers": "blk",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}


@dataclass(frozen=True)
class Config:
    layers: int
    kv_heads: int
    frequencies: np.ndarray
    """The angle by which each pair of a head's features turns from one position to the next."""
    eps: float = 1e-5
    interleaved: bool = False
    """Whether a pair's features are neighbours. Otherwise they are half a head apart."""


class Model:
    """A decoder with its cache of keys and values. The weights have GGUF's names."""

    def __init__(self, weights: dict, config: Config, context: int = 2048, seed: int | None = None, dtype=None):
        """`dtype` is that of the cache and of the products' factors. They are summed in float32."""
        self.weights, self.config, self.context = weights, config, context
        self.dtype = dtype or usual_dtype(weights["blk.0.attn_q.weight"])
        self.pair_axis = -1 if config.interleaved else -2
        self.frequencies = sk.asarray(np.stack([-config.frequencies, config.frequencies], self.pair_axis), sk.float32)
        self.layers = [
            {name.removeprefix(start): weight for name, weight in weights.items() if name.startswith(start)}
            for start in map("blk.{}.".format, range(config.layers))
        ]
        shape = config.kv_heads, context, 2 * len(config.frequencies)
        self.cache = [[sk.zeros(shape, dtype=self.dtype) for _ in "kv"] for _ in range(config.layers)]
        # On the device, so that every token replays the same commands.
        self.position, self.token = sk.zeros((), dtype=sk.int32), sk.zeros(1, dtype=sk.int32)
        self.rng = sk.random.default_rng(seed)

    def linear(self, x, weights, name):
        return sk.nn.linear(x.astype(self.dtype), weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(self, x, weights, name):
        return sk.nn.rms_norm(x, weight=weights[f"{name}.weight"], eps=self.config.eps)

    def rotate(self, x, cos, sin):
        """Rotary position embedding (Su et al., 2021)."""
        pairs = x.reshape(*x.shape[:2], *self.frequencies.shape)
        return (pairs * cos + sk.flip(pairs, self.pair_axis) * sin).reshape(x.shape).astype(self.dtype)

    @sk.jit
    def embed(self, tokens, count):
        positions = self.position + sk.arange(len(tokens), dtype=sk.int32)
        self.position += count
        angles = positions[:, None, None].astype(sk.float32) * self.frequencies
        x = sk.nn.embedding(tokens, self.weights["token_embd.weight"]).astype(sk.float32)
        return x, (positions, sk.cos(angles), sk.sin(angles))

    @sk.jit
    def layer(self, rows, w, keys, values, places, count, end):
        x, positions, *turn = (array[:count] for array in (rows, *places))
        h = self.norm(x, w, "attn_norm")
        q, k, v = (self.linear(h, w, f"attn_{n}").reshape(len(x), -1, keys.shape[2]).swapaxes(0, 1) for n in "qkv")
        if "attn_q_norm.weight" in w:
            q, k = self.norm(q, w, "attn_q_norm"), self.norm(k, w, "attn_k_norm")
        slots = positions if count == 1 else slice(end - count, end)
        keys[:, slots], values[:, slots] = self.rotate(k, *turn), v
        is_visible = sk.arange(end, dtype=sk.int32) <= positions[:, None]
        h = sk.nn.attention(self.rotate(q, *turn), keys[:, :end], values[:, :end], is_visible, enable_gqa=True)
        x = x + self.linear(h.swapaxes(0, 1).reshape(len(x), -1), w, "attn_output")
        h = self.norm(x, w, "ffn_norm")
        h = sk.nn.silu(self.linear(h, w, "ffn_gate")) * self.linear(h, w, "ffn_up")
        rows[:count] = x + self.linear(h, w, "ffn_down")

    def forward(self, tokens, count, end):
        """The last layer's output for the first `count` tokens, which fill the cache up to `end`.

        For one token `end` may lie further on.
        """
        rows, places = self.embed(tokens, count)
        for weights, (keys, values) in zip(self.layers, self.cache, strict=True):
            self.layer(rows, weights, keys, values, places, count, end)
        return rows[:count]

    def logits(self, x):
        head = self.weights["output.weight" if "output.weight" in self.weights else "token_embd.weight"]
        return sk.nn.linear(self.norm(x, self.weights, "output_norm"), head)

    @sk.jit(static_argnames="top_k")
    def draw(self, x, temperature, top_k):
        """Sets the next token. Adding Gumbel noise makes the largest logit a draw from the softmax."""
        logits = self.logits(x)
        if top_k == 1:
            self.token[:] = sk.argmax(logits)
        else:
            best, candidates = sk.topk(logits, min(top_k, len(logits)))
            self.token[:] = candidates[sk.argmax(best + temperature * self.rng.gumbel(size=len(best)), keepdims=True)]

    @sk.jit(static_argnames="top_k")
    def step(self, end, temperature, top_k):
        """All the layers are one call here. A prompt calls each by itself, so that only one is compiled."""
        self.draw(self.forward(self.token, 1, end)[0], temperature, top_k)

    def generate(self, prompt: Sequence[int], temperature: float = 0.7, top_k: int = 40) -> Iterator[int]:
        """The tokens that follow, until the cache is full."""
        if not 0 < len(prompt) <= self.context:
            raise ValueError(f"the prompt has {len(prompt)} tokens, and the context holds 1 to {self.context}")
        self.position[...] = 0
        for first in range(0, len(prompt), CHUNK):
            # With one shape and a count, the same kernels serve prompts of every length.
            count = min(len(prompt) - first, CHUNK)
            x = self.forward(np.resize(np.int32(prompt[first:]), CHUNK), count, first + count)[-1]
        self.draw(x, temperature, top_k)
        yield self.token.item()
        for position in range(len(prompt), self.context):
            self.step(min(position // SLOTS * SLOTS + SLOTS, self.context), temperature, top_k)
            yield self.token.item()


def is_software() -> bool:
    """Such a driver is fastest with packed weights and float32 factors."""
    return sk.default_device().target.kind == "software"


def usual_dtype(weight):
    """A GPU's matrix units take float16. bfloat16 would cost digits, so it is left for the user to ask for."""
    is_narrow = weight.format != "bf16" if isinstance(weight, sk.QuantizedArray) else weight.dtype == sk.float16
    return sk.float16 if is_narrow and not is_software() else sk.float32


def frequencies_of(head_size: int, theta: float, scaling: dict) -> np.ndarray:
    """`scaling` is as in config.json."""
    frequencies = theta ** -(np.arange(0, head_size, 2) / head_size)
    match scaling.get("rope_type", scaling.get("type")):
        case None | "none" | "default":
            return frequencies
        case "linear":
            return frequencies / scaling["factor"]
        case "llama3":
            turns = frequencies * scaling["original_max_position_embeddings"] / (2 * np.pi)
            bounds = scaling["low_freq_factor"], scaling["high_freq_factor"]
            return frequencies * np.interp(turns, bounds, (1 / scaling["factor"], 1))
        case other:
            raise ValueError(f"the model scales its positions by {other}, which this example lacks")


def check_family(name: str) -> str:
    if name not in FAMILIES:
        raise ValueError(f"the model's architecture is {name}, and this example runs {', '.join(FAMILIES)}")
    return name


def from_gguf(path: Path) -> tuple[dict, Config]:
    weights = sk.load_weights(path, pack=is_software())
    family = check_family(weights.metadata.get("general.architecture"))
    given = {key.removeprefix(f"{family}."): value for key, value in weights.metadata.items()}
    heads = given["attention.head_count"]
    size = given.get("attention.key_length", given["embedding_length"] // heads)
    scaling = {"type": given.get("rope.scaling.type"), "factor": given.get("rope.scaling.factor")}
    frequencies = frequencies_of(size, given.get("rope.freq_base", 1e4), scaling)
    frequencies /= np.asarray(weights.get("rope_freqs.weight", 1))
    kv_heads, eps = given.get("attention.head_count_kv", heads), given["attention.layer_norm_rms_epsilon"]
    # llama.cpp's converter reorders the rows of Llama's queries and keys.
    return weights, Config(given["block_count"], kv_heads, frequencies, eps, interleaved=family == "llama")


def from_folder(path: Path) -> tuple[dict, Config]:
    from chat_tokenizer import read

    given = read(path / "config.json")
    check_family(given.get("model_type"))
    if given.get("use_sliding_window") or given.get("quantization_config") or given.get("hidden_act", "silu") != "silu":
        raise ValueError("this example has no sliding window and only SiLU, and takes quantized weights only as GGUF")
    weights = {}
    for name, weight in sk.load_weights(path, pack=is_software()).items():
        for theirs, ours in GGUF_NAMES.items():
            name = name.replace(theirs, ours)
        weights[name] = weight
    heads, rope = given["num_attention_heads"], given.get("rope_parameters") or given.get("rope_scaling") or {}
    size = given.get("head_dim") or given["hidden_size"] // heads
    frequencies = frequencies_of(size, rope.get("rope_theta", given.get("rope_theta", 1e4)), rope)
    kv_heads = given.get("num_key_value_heads") or heads
    return weights, Config(given["num_hidden_layers"], kv_heads, frequencies, given.get("rms_norm_eps", 1e-6))


def locate(name: str) -> Path:
    if (path := Path(name)).exists():
        return path
    if path.suffix == ".gguf" or len(path.parts) != 2:
        raise FileNotFoundError(f"there is no file or folder {name}, and a name on Hugging Face is owner/model")
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


def chat(arguments: argparse.Namespace) -> None:
    from chat_tokenizer import ChatTokenizer

    path = locate(arguments.model)
    path = path.parent if path.suffix == ".safetensors" else path
    is_gguf = not any(path.glob("*.safetensors"))
    weights, config = from_gguf(path) if is_gguf else from_folder(path)
    tokenizer = ChatTokenizer.from_gguf(weights.metadata) if is_gguf else ChatTokenizer.from_folder(path)
    prompt = tokenizer.encode(arguments.prompt)
    context = 1 << max(len(prompt) + arguments.tokens, 256).bit_length()
    model = Model(weights, config, context, arguments.seed, arguments.dtype)
    tokens = model.generate(prompt, arguments.temperature, 1 if arguments.greedy else arguments.top_k)
    stream, times = tokenizer.stream(), [time.perf_counter()]
    for _, token in zip(range(arguments.tokens), tokens, strict=False):
        times.append(time.perf_counter())
        if token in tokenizer.stops:
            break
        print(stream(token) or "", end="", flush=True)
    print(flush=True)
    first, *others = np.diff(times)
    print(f"Prompt: {len(prompt)} tokens, {len(prompt) / first:.1f} a second, with compiling", file=sys.stderr)
    if others:
        print(f"Reply: {1 + len(others)} tokens, a median of {1 / np.median(others):.1f} a second", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a GGUF file, a folder or a name on Hugging Face")
    parser.add_argument("--prompt", required=True)
    parser.add_argument("--tokens", type=int, default=256, help="the most that the reply may have")
    parser.add_argument("--greedy", action="store_true", help="always take the likeliest token")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--top-k", type=int, default=40, help="draw among this many of the likeliest tokens")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), help="of the products' factors")
    arguments = parser.parse_args()
    if min(arguments.tokens, arguments.top_k) < 1 or not arguments.temperature >= 0:
        parser.error("--tokens and --top-k must be at least 1, and --temperature at least 0")
    if any("\ud800" <= character <= "\udfff" for character in arguments.prompt):
        parser.error(f"--prompt is not valid {sys.getfilesystemencoding()}")
    sys.stdout.reconfigure(errors="backslashreplace")
    try:
        chat(arguments)
    except KeyError as missing:
        sys.exit(f"{parser.prog}: {arguments.model} lacks {missing}")
    except BrokenPipeError:
        os._exit(1)  # Its reader has left, and a usual exit would write to it again.
    except (sk.Error, OSError, ValueError, ImportError) as problem:
        sys.exit(f"{parser.prog}: {getattr(problem, 'message', problem)}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
