"""The text side of chat.py: a model's own tokenizer and chat template, from its folder or from GGUF's metadata."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gguf import TokenType
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer, decoders

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPLITS = {
    "smollm": r"\p{N}",
    "llama-bpe": _WORDS % r"\p{N}{1,3}",
    "qwen2": _WORDS % r"\p{N}",
    "deepseek-r1-qwen": _WORDS % r"\p{N}",
}
"""GGUF only names the pattern that cuts a text into words."""
ENDS = "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"
"""A model's files do not always list every token that ends its turn."""


def read(file: Path, parse: Callable[[str], Any] = json.loads) -> Any:
    try:
        return parse(file.read_text("utf-8-sig"))
    except Exception as problem:  # Before version 1, tokenizers raises no narrower class.
        raise ValueError(f"cannot read {file}: {getattr(problem, 'strerror', problem)}") from None


class ChatTokenizer:
    def __init__(self, tokenizer: Tokenizer, template: str | None, bos: str, eos: str, stops: list[int | None]):
        # transformers holds tokenizers below version 1, which has no such step.
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.template, self.bos, self.eos = template, bos, eos
        self.stops = {*stops, *map(self.tokenizer.token_to_id, (eos, *ENDS))} - {None}

    @classmethod
    def from_folder(cls, path: Path) -> "ChatTokenizer":
        def optional(name: str, parse: Callable[[str], Any] = json.loads) -> Any:
            return read(path / name, parse) if (path / name).exists() else {}

        given = optional("tokenizer_config.json")
        template = optional("chat_template.jinja", str) or given.get("chat_template")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}["default"]
        marks = (given.get(name) or "" for name in ("bos_token", "eos_token"))
        bos, eos = (mark["content"] if isinstance(mark, dict) else mark for mark in marks)
        stops = optional("generation_config.json").get("eos_token_id")
        tokenizer = read(path / "tokenizer.json", Tokenizer.from_str)
        return cls(tokenizer, template, bos, eos, stops if isinstance(stops, list) else [stops])

    @classmethod
    def from_gguf(cls, metadata: dict) -> "ChatTokenizer":
        tokens, kinds = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
        given = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        vocabulary = {token: number for number, token in enumerate(tokens)}
        parts = _sentencepiece(given, vocabulary) if given["model"] == "llama" else _byte_level(given, vocabulary)
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {"id": number, "content": tokens[number], "special": kind == TokenType.CONTROL, **flags}
            for number, kind in enumerate(kinds)
            if kind in (TokenType.CONTROL, TokenType.USER_DEFINED)
        ]
        tokenizer = Tokenizer.from_str(json.dumps({"version": "1.0", "added_tokens": added, **parts}))
        bos, eos = (tokens[given[key]] if key in given else "" for key in ("bos_token_id", "eos_token_id"))
        template = metadata.get("tokenizer.chat_template")
        if not template and given.get("add_bos_token", given["model"] == "llama"):
            template = "{{ bos_token + messages[0].content }}"
        return cls(tokenizer, template, bos, eos, [given.get("eot_token_id")])

    def encode(self, prompt: str) -> list[int]:
        """As a user's first message. A model without a template continues the text."""
        if not self.template:
            return list(self.tokenizer.encode(prompt).ids)
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = {"bos_token": self.bos, "eos_token": self.eos, "strftime_now": time.strftime}
        try:
            template = jinja.from_string(self.template, names)
            text = template.render(messages=[{"role": "user", "content": prompt}], add_generation_prompt=True)
        except TemplateError as problem:
            raise ValueError(f"the model's chat template fails: {problem}") from None
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def stream(self) -> Callable[[int], str | None]:
        """It takes a token, and gives text once that is whole characters."""
        if hasattr(self.tokenizer, "decode_stream"):
            return self.tokenizer.decode_stream().step
        return partial(decoders.DecodeStream(skip_special_tokens=True).step, self.tokenizer)


def _byte_level(given: dict, vocabulary: dict[str, int]) -> dict:
    if (name := given.get("pre", given["model"])) not in SPLITS:
        raise ValueError(
            f"the model's tokenizer is {name}, and this example knows {', '.join(SPLITS)} and SentencePiece"
        )
    split = {"type": "Split", "pattern": {"Regex": SPLITS[name]}, "behavior": "Isolated", "invert": False}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": name == "smollm"}
    merges = [merge.split(" ") for merge in given["merges"]]
    return {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": name == "llama-bpe"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, as_bytes]},
        "decoder": as_bytes,
    }


def _sentencepiece(given: dict, vocabulary: dict[str, int]) -> dict:
    """It merges any two tokens that spell a third, those with the highest score first."""
    ranked = sorted(vocabulary, key=lambda token: -given["scores"][vocabulary[token]])
    pairs = ((token[:cut], token[cut:]) for token in ranked for cut in range(1, len(token)))
    merges = [pair for pair in pairs if pair[0] in vocabulary and pair[1] in vocabulary]
    start = [{"type": "Prepend", "prepend": "▁"}] if given.get("add_space_prefix", True) else []
    to_mark, to_space = ({"type": "Replace", "pattern": {"String": a}, "content": b} for a, b in (" ▁", "▁ "))
    return {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "byte_fallback": True},
        "normalizer": {"type": "Sequence", "normalizers": [*start, to_mark]},
        "decoder": {"type": "Sequence", "decoders": [to_space, {"type": "ByteFallback"}, {"type": "Fuse"}]},
    }
