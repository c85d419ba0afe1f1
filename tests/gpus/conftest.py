"""These tests run under tools/simulate-gpu, where the default device compiles pipelines and executes nothing."""

import os

import pytest

import spvkit as sk
from spvkit.vulkan.binding import vk
from spvkit.vulkan.heap import Heap
from spvkit.vulkan.pipeline import CAPTURE_FLAGS, Pipelines, inspect
from spvkit.vulkan.transfers import Transfers

collect_ignore_glob = [] if os.environ.get("SPVKIT_SIMULATED") else ["test_*.py"]


@pytest.fixture(autouse=True)
def reuse_all_memory(monkeypatch):
    """The shim has 4 GiB for the whole process, and never takes back memory that was mapped."""
    monkeypatch.setattr(Heap, "trim", lambda self: None)


@pytest.fixture
def pipelines(monkeypatch):
    """The name and the Inspection of each pipeline that the simulated GPU compiles."""
    made, compile = [], Pipelines._compile

    def inspected(self, source, flags=0):
        if self._device.adapter.kind == "software":
            return compile(self, source, flags)
        pipeline = compile(self, source, CAPTURE_FLAGS)
        made.append((source.entry_point, inspect(self._device, pipeline.handle)))
        return pipeline

    def download_zeros(self, source, offset, out):
        """Memory holds what was last uploaded there, on which a loop might never end."""
        target = vk.ffi.from_buffer(out)
        vk.ffi.memmove(target, bytes(len(target)), len(target))

    monkeypatch.setattr(Transfers, "download", download_zeros)
    sk.default_device().executables.clear()
    # Its verdict is read from the device, which computes none.
    monkeypatch.setattr("spvkit.sparse.packing.check_now", lambda *arguments: True)
    monkeypatch.setattr(Pipelines, "_compile", inspected)
    return made
