"""`sk.profile()`: each kernel's time on the device."""

from __future__ import annotations

import json
from typing import Any, NamedTuple, Self

from spvkit.runtime.device import devices, synchronize
from spvkit.spirv.files import AnyPath, write_file
from spvkit.spirv.text import printable
from spvkit.vulkan import timestamps


class Launch(NamedTuple):
    name: str
    groups: tuple[int, int, int]
    device: int
    """The device's index."""
    start: float
    """Seconds since the first launch began."""
    seconds: float


class Profile:
    """The launches of a `with` block, on every device and from every thread. It is complete when the block ends."""

    def __init__(self) -> None:
        self._timings: list[timestamps.Timing] = []

    def __enter__(self) -> Self:
        timestamps.listeners.append(self._timings.append)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        timestamps.listeners.remove(self._timings.append)
        # A wait could hide the error behind another, or undo a Ctrl-C.
        if kind is None:
            synchronize()

    @property
    def launches(self) -> list[Launch]:
        """In the order in which they began."""
        timings = sorted(self._timings, key=lambda timing: timing.start_ns)
        return [
            Launch(name, groups, device, (start_ns - timings[0].start_ns) / 1e9, duration_ns / 1e9)
            for name, groups, device, start_ns, duration_ns in timings
        ]

    def save(self, path: AnyPath) -> None:
        """Writes a Chrome trace, which Perfetto and chrome://tracing open. Each device is a track."""
        launches = self.launches
        events: list[dict[str, Any]] = [
            {"ph": "X", "name": name, "pid": 0, "tid": device, "ts": start * 1e6, "dur": seconds * 1e6}
            | {"args": {"groups": groups}}
            for name, groups, device, start, seconds in launches
        ]
        events += [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": index, "args": {"name": devices()[index].name}}
            for index in sorted({launch.device for launch in launches})
        ]
        write_file(path, json.dumps({"traceEvents": events}).encode())

    def __repr__(self) -> str:
        """A row for each kernel and grid, the most expensive first."""
        times: dict[tuple[str, tuple[int, int, int], int], list[float]] = {}
        for name, groups, device, _, duration_ns in self._timings:
            times.setdefault((name, groups, device), []).append(duration_ns / 1e6)
        whole = sum(map(sum, times.values()))
        rows = [["kernel", "groups", "device", "launches", "total ms", "mean ms", "least ms", "share"]]
        for (name, groups, device), each in sorted(times.items(), key=lambda item: -sum(item[1])):
            total = sum(each)
            figures = [f"{figure:.3f}" for figure in (total, total / len(each), min(each))]
            share = f"{total / (whole or 1):.1%}"
            rows.append([printable(name), "x".join(map(str, groups)), str(device), str(len(each)), *figures, share])
        rows.append(["all", "", "", str(len(self._timings)), f"{whole:.3f}", "", "", ""])
        first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]).rstrip() for row in rows)


def profile() -> Profile:
    """Times every launch in a `with` block by the device's own clock. Launches then run one at a time."""
    return Profile()
