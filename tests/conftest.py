"""Rules for every test: a private cache, a driver for those marked `device`, and no validation messages."""

import dataclasses
import functools
import gc
import os
import shutil
from tempfile import TemporaryDirectory
from zlib import crc32

import pytest

import spvkit as sk
from spvkit.base.errors import DeviceError
from spvkit.runtime import plans
from spvkit.runtime.device import Device
from spvkit.vulkan import validation
from spvkit.vulkan.adapters import adapters, choose
from spvkit.vulkan.context import open_contexts


def pytest_addoption(parser):
    parser.addoption("--half", type=int, choices=(0, 1), help="run every test, but only that half of its later cases")


def pytest_collection_modifyitems(config, items):
    if (half := config.getoption("--half")) is not None:
        firsts = {(item.path, item.originalname): item for item in reversed(items)}
        kept = {*firsts.values(), *(item for item in items if crc32(item.nodeid.encode()) % 2 == half)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """In memory if there is room, since a disk may take a minute to delete its many files."""
    has_room = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 1 << 30
    with TemporaryDirectory(dir="/dev/shm" if has_room else None) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPVKIT_CACHE_DIR", folder)
        yield


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """What earlier files left in caches is millions of objects, which each full collection would go through."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def no_earlier_plans():
    """A test may change the compiler's thresholds, which are no part of a plan's key."""
    plans._plans.clear()


@pytest.fixture(scope="session")
def unavailable():
    """Call it with a reason when something that the test needs is not installed."""
    return _unavailable


def _unavailable(reason):
    # CI installs everything, so a skip there would hide a broken set-up.
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@functools.cache
def _device_problem():
    try:
        choose(adapters(), os.environ.get("SPVKIT_DEVICE"))
    except DeviceError as error:
        return error.message
    return None


@pytest.fixture
def on_a_device():
    """For a test that needs some driver, and need not run on each."""
    if problem := _device_problem():
        _unavailable(problem)


@pytest.fixture
def open_device():
    """Opens the default device's hardware once more, as a device that a test may describe otherwise, or break."""
    opened = []

    def open_device(**changes):
        opened.append(Device(dataclasses.replace(sk.default_device()._adapter, **changes)))
        return opened[-1]

    yield open_device
    for device in opened:
        device.context.close()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("device") and (problem := _device_problem()):
        if validation.requested():
            pytest.fail(problem, pytrace=False)
        _unavailable(problem)


@pytest.fixture(autouse=True)
def no_validation_messages():
    yield
    if validation.requested():
        # Some hazards show only when work is submitted, and they belong to the test that recorded it.
        for context in list(open_contexts):
            context.synchronize()
    validation.raise_messages()
