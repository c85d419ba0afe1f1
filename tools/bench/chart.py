"""Draws the ratios that `peers.py --json` wrote, one file for each driver, as an SVG on standard output."""

from __future__ import annotations

import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

_LEFT, _TOP, _WIDTH, _BAR, _GAP = 190, 52, 440, 15, 10
_COLOURS = ("#2a6fb0", "#d9822b", "#3f8f5b")


def chart(runs: list[dict[str, Any]]) -> str:
    names, step = [name for name, _, _ in runs[0]["rows"]], len(runs) * _BAR + _GAP
    most = math.ceil(max(ratio for run in runs for _, ratio, _ in run["rows"]))
    bottom = _TOP + len(names) * step
    parts = [_text(_LEFT, 18, "The fastest Vulkan peer's time over spvkit's", 'font-weight="bold"')]
    for tick in range(most + 1):
        x, shade = _LEFT + _WIDTH * tick / most, "#555" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {_TOP - 4}V{bottom}" stroke="{shade}"/>')
        parts.append(_text(x, bottom + 14, str(tick), 'text-anchor="middle"'))
    for row, name in enumerate(names):
        parts.append(_text(_LEFT - 8, _TOP + row * step + (step - _GAP) / 2 + 4, name, 'text-anchor="end"'))
    for series, (run, colour) in enumerate(zip(runs, _COLOURS, strict=False)):
        parts += [_box(_LEFT + 150 * series, 27, 12, colour), _text(_LEFT + 150 * series + 17, 38, run["driver"])]
        for name, ratio, peer in run["rows"]:
            y, length = _TOP + names.index(name) * step + series * _BAR, _WIDTH * ratio / most
            parts += [_box(_LEFT, y, length, colour), _text(_LEFT + length + 5, y + 11, f"{ratio:.1f}, {peer}")]
    size = f'width="{_LEFT + _WIDTH + 130}" height="{bottom + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{_BAR - 2}" fill="{colour}"/>'


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    print(chart([json.loads(Path(name).read_text()) for name in sys.argv[1:]]))
