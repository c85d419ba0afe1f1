"""What the schedules assume of a device's speed, as one value. None of it changes what a kernel computes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from spvkit.base.target import Target
from spvkit.kernels.schedules.clusters import Cluster


class Counts(NamedTuple):
    """Of the events in a matmul, each for all the lanes of a subgroup."""

    multiply_adds: float = 0
    broadcasts: float = 0
    """Values that go from one lane, or from one address, to all lanes."""
    vector_loads: float = 0
    """Elements that come with their neighbours."""
    loads: float = 0
    addresses: float = 0
    """Those that are computed anew, and are not a fixed distance from another."""
    spills: float = 0
    iterations: float = 0
    other_ops: float = 0
    """Those of prologues and epilogues."""
    vector_stores: float = 0
    stores: float = 0
    cache_misses: float = 0


class Streaming(NamedTuple):
    """The defaults of the GPU schedules that memory bounds. They follow from each design's sizes, and are not timed."""

    workgroup: int = 256
    largest_workgroup: int = 256
    """For a row that stays in registers, and a tile that stays in shared memory."""
    unroll: int = 4
    """The vector loads that an invocation has in flight."""
    resident: int = 32
    """The most words of a row that an invocation keeps in registers."""


STREAMING = {
    "amd": Streaming(largest_workgroup=512),
    "nvidia": Streaming(largest_workgroup=512),
    "intel": Streaming(largest_workgroup=512, unroll=2, resident=16),
    "qualcomm": Streaming(unroll=2, resident=16),
    "arm": Streaming(workgroup=64, unroll=2, resident=16),
    "broadcom": Streaming(workgroup=64, unroll=1, resident=8),
}


class Factoring(NamedTuple):
    """The defaults of blocked factorizations. Those for GPUs follow from each design's sizes, and are not timed."""

    workgroup: int = 256
    """The invocations that factor a panel, while the rest of the device waits."""
    large_block: int = 64
    least_for_large_block: int = 4096
    """The order from which halving the updates' traffic outweighs doubling the panels' work."""
    least_order: int = 48
    least_order_for_64_bits: int = 48
    least_work: int = 0
    """The order, and the multiply-adds, from which blocking repays its padding and its longer compile."""


FACTORING = {
    "amd": Factoring(workgroup=512, least_for_large_block=2048),
    "nvidia": Factoring(workgroup=512, least_for_large_block=2048),
    "arm": Factoring(workgroup=128, large_block=32),
    "broadcom": Factoring(workgroup=64, large_block=32),
}


class Tiles(NamedTuple):
    """The largest default tiles of the GPU's matmul and attention. They are the largest that the vendor's compiler
    keeps in registers, where it can be simulated, and are not timed."""

    in_registers: tuple[int, int, int, int] = 128, 128, 16, 256
    """A matmul's rows, columns and depth, and its invocations."""
    on_matrices: tuple[int, int, int, int] = 8, 8, 2, 8
    """The same in blocks of the matrix units, and subgroups."""
    attention_invocations: int = 128
    attention_words: int = 56
    """Of accumulators, scores and loads in flight, for each invocation."""


TILES = {
    "amd": Tiles((128, 256, 16, 256), (8, 16, 2, 8), 256, 112),
    "nvidia": Tiles((128, 256, 16, 256), (8, 16, 2, 8), 128, 144),
    "intel": Tiles((64, 64, 16, 256), (4, 4, 2, 4), 256, 32),
    "arm": Tiles((64, 64, 16, 256), (4, 4, 2, 4), 256, 32),
    "broadcom": Tiles((32, 64, 16, 256), attention_invocations=256, attention_words=16),
}


class Heuristics(NamedTuple):
    matmul_costs: Mapping[str, Counts]
    """The nanoseconds that each event takes in each software schedule. `tools/bench/run costs` fits them."""
    compile_cost: float
    """The nanoseconds to compile a multiply-add, divided by the few hundred runs that are taken to repay it."""
    cluster: Cluster = Cluster()
    streaming: Streaming = Streaming()
    factoring: Factoring = Factoring()
    tiles: Tiles = Tiles()
    has_uniform_loads: bool = False
    """Whether a load from one address in all lanes is a scalar load."""
    serial_workgroup: int = 128
    scan_workgroup: int = 64
    """The workgroup sizes where each invocation reduces, or scans, a row."""
    elementwise_iterations: int = 1
    long_row_vectors: int = 4
    """The vectors that an iteration over a long row loads."""

    # The elements from which faster code repays its longer compile.
    least_for_vectors: int = 1024
    least_for_iterations: int = 1 << 15
    least_for_unrolling: int = 1 << 20
    least_for_blocks: int = 1 << 16
    least_per_block_step: int = 1 << 14
    least_per_resident: int = 8192

    # Longer code takes seconds to compile, and outgrows the processor's instruction caches.
    max_block_steps: int = 320
    max_resident: int = 128
    """The elements of a row that one lane keeps in registers."""
    max_register_loop: int = 512
    max_panel_loop: int = 1024
    """The multiply-adds in one iteration."""

    # The processor under a software driver. Caches are in elements.
    vector_registers: int = 16
    """Those of AVX2, the fewest that a driver with loads by address is likely to have."""
    cache_line: int = 16
    near_cache: int = 1 << 15
    core_cache: int = 1 << 17
    last_cache: int = 1 << 20

    pack_cost: int = 45
    """Copying an element of a matmul's operand into a panel takes as long as this many multiply-adds."""
    pack_reuse: int = 64
    least_for_packing: int = 1 << 22
    """The uses of each packed element, and the multiply-adds, that repay the copy and its kernel."""


DEVICES = {
    "swiftshader": Heuristics(
        {
            "matmul_panels": Counts(0.3, 0.88, 1.1, 1.6, 14, 7.8, 4.5, 0.33, 1.1, 1.5, 1.7),
            "matmul_registers": Counts(0.36, 0, 7.6, 6.9, 0, 1.2, 0, 0.63, 7, 6.8, 0),
        },
        compile_cost=2500,
        elementwise_iterations=16,  # It takes as long to start a subgroup as to load several values.
        long_row_vectors=2,
        max_register_loop=1024,
    ),
    "lavapipe 26": Heuristics(
        {
            "matmul_microkernel": Counts(0.048, 0.25, 0.022, 0.8, 0.18, 0.094, 2.7, 0.039, 0.42, 2, 0.077),
            "matmul_registers": Counts(0.18, 0.38, 1.7, 4, 0.3, 0.29, 0, 0.099, 3, 5, 0),
        },
        compile_cost=250,
        has_uniform_loads=True,
    ),
    "other": Heuristics({"matmul_registers": Counts(0.16, 3.9, 4.7, 9.4, 0, 0.21, 0, 0.64, 3.7, 5.1, 0)}, 500),
}
"""The costs of "other" were measured on an older lavapipe."""


@lru_cache(maxsize=16)
def heuristics_for(target: Target) -> Heuristics:
    is_new_lavapipe = target.driver == "lavapipe" and target.driver_version >= (26,)
    found = DEVICES.get("lavapipe 26" if is_new_lavapipe else target.driver, DEVICES["other"])
    found = found._replace(streaming=STREAMING.get(target.vendor, found.streaming))
    found = found._replace(factoring=FACTORING.get(target.vendor, found.factoring))
    found = found._replace(tiles=TILES.get(target.vendor, found.tiles))
    if target.kind == "software":
        # There emulated 64-bit arithmetic outweighs the loads that blocking saves.
        wide = 128 if target.has_exact_float64 else 512
        found = found._replace(factoring=Factoring(8, least_order=96, least_order_for_64_bits=wide, least_work=1 << 21))
        # It gives each core whole workgroups, so a few long rows need small ones.
        found = found._replace(serial_workgroup=16, scan_workgroup=16)
    if target.driver == "swiftshader" and "quad" in target.subgroup_operations:
        return found._replace(cluster=Cluster("quad", 4))  # There a quad swap is one instruction.
    if target.driver == "lavapipe" and target.subgroup_size:
        return found._replace(cluster=Cluster("broadcast", target.subgroup_size))
    return found
