"""Batched inference and a chunked reduction on a Dask cluster, which loses a worker on the way.

spvkit has no scheduler of its own. Arrays, kernels and programs pickle, and arrive on the default device of the process
that receives them, so each worker uses one device. Dask computes again whatever a dead worker held.
"""

import os
import tempfile
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin, wait

import spvkit as sk
from spvkit import lang as sl

BATCH, BATCHES, FEATURES, CLASSES = 64, 8, 32, 10


@sk.kernel
def count_classes(labels: sl.Buffer[sk.int32], counts: sl.Buffer[sk.int32]):
    i = sl.global_id(0)
    if i < len(labels):
        sl.atomic_add(counts, labels[i], 1)


def histogram(scores):
    counts = sk.zeros(CLASSES, sk.int32)
    count_classes(sk.argmax(scores, axis=1), counts, threads=len(scores))
    return counts[None]


class OneDevice(WorkerPlugin):
    """A worker plugin, so that a worker that replaces a dead one is set up too."""

    def setup(self, worker):
        os.environ.setdefault("SPVKIT_DEVICE", str(worker.name % len(sk.devices())))


def main():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((BATCH * BATCHES, FEATURES), np.float32)
    weights = rng.standard_normal((FEATURES, CLASSES), np.float32) / 8
    # Every device can run what is compiled for "vulkan1.1".
    layer = sk.jit(lambda x: sk.tanh(x @ weights))
    with tempfile.TemporaryDirectory() as folder:
        layer.compile(sk.ArraySpec((BATCH, FEATURES), sk.float32), target="vulkan1.1").save(folder)
        model = sk.load(folder)

    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # Even without a dashboard it takes a port.
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        client.register_plugin(OneDevice())
        started = time.perf_counter()
        batches = da.from_array(inputs, chunks=(BATCH, FEATURES)).map_blocks(sk.asarray)
        scores = batches.map_blocks(model, chunks=(BATCH, CLASSES), meta=sk.empty((0, 0))).persist()
        wait(scores)

        victim = max(client.has_what().items(), key=lambda held: len(held[1]))[0]
        os.kill(client.run(os.getpid, workers=[victim])[victim], 9)

        counts = scores.map_blocks(histogram, chunks=(1, CLASSES), meta=sk.empty((0, 0), sk.int32)).sum(axis=0)
        scores, means, counts = da.compute(scores, scores.mean(axis=0), counts)
        seconds = time.perf_counter() - started
        client.wait_for_workers(2)  # The dead one is replaced; let that finish before the cluster closes.

    expected = np.tanh(inputs @ weights)
    assert all(isinstance(result, sk.Array) for result in (scores, means, counts))
    np.testing.assert_allclose(np.asarray(scores), expected, atol=1e-5)
    np.testing.assert_allclose(np.asarray(means), expected.mean(axis=0), atol=1e-5)
    np.testing.assert_array_equal(np.asarray(counts), np.bincount(expected.argmax(axis=1), minlength=CLASSES))
    print(f"Classified {len(inputs)} rows in {seconds * 1e3:.0f} ms, on two workers of which one died; matches NumPy")


if __name__ == "__main__":
    main()
