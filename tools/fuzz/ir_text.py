"""The IR's text form. Whatever parses must verify, and print as text that parses to the same."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from pathlib import Path

import atheris

import spvkit.tensor.primitives  # noqa: F401
from spvkit.base.errors import Error
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.parser import parse_function
from spvkit.ir.printer import print_function
from spvkit.ir.verifier import verify

SAMPLES = Path(__file__).resolve().parents[2] / "tests" / "ir" / "samples"
WORDS = (*REGISTRY, "0", "-1", "4294967296", "1.5", "null", "true", '""', "()", "bool", "shared", "yield", "0x7f800001")


def seeds() -> Iterator[bytes]:
    return (path.read_bytes() for path in sorted(SAMPLES.iterdir()))


def run(data: bytes) -> None:
    function = parse_function(data.decode(errors="replace"))
    text = print_function(function, locations=True)
    try:
        verify(function)
        again = parse_function(text)
    except Error as error:
        raise AssertionError(f"{error.message}:\n{text}") from error
    assert print_function(again, locations=True) == text


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly replaces whole words, to get past the syntax to the ops' own rules."""
    chance = random.Random(seed)
    parts = re.split(rb'([%"\w.-]+)', data)
    if len(parts) < 3 or chance.random() < 0.3:
        return bytes(atheris.Mutate(data, max_size))
    word = chance.choice(parts[1::2]) if chance.random() < 0.6 else chance.choice(WORDS).encode()
    parts[chance.randrange(1, len(parts), 2)] = word
    return b"".join(parts)[:max_size]
