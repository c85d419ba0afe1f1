"""Storage that is also host memory, for DLPack.

The other library knows nothing of the queue. So while memory is shared, each command that touches it waits.
"""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from spvkit.runtime.storage import Storage

if TYPE_CHECKING:
    from spvkit.runtime.device import Device
    from spvkit.vulkan.context import Allocation


class _Loan:
    """The base of a NumPy array over a storage."""

    def __init__(self, storage: Storage, address: int) -> None:
        self.storage = storage
        self.address = address
        self.nbytes = storage.nbytes
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (self.nbytes,), "data": (address, False)}

    def __del__(self) -> None:
        self.storage.device.context.release(self.storage.allocation)


class _Adopted(Storage):
    __slots__ = ("address",)

    def __init__(self, device: Device, allocation: Allocation, address: int, nbytes: int) -> None:
        self.allocation = allocation
        self.address = address
        self.nbytes = nbytes
        self.device = device
        self.__del__ = partial(device.context.release, allocation)


_shared: WeakSet[_Loan | _Adopted] = WeakSet()
_lock = threading.RLock()


def lend(storage: Storage) -> np.ndarray[Any, Any] | None:
    """The storage's own bytes, with all work on them done; None where the host cannot reach them.

    The array, and any view of it, keeps the storage alive and shared.
    """
    address = storage.device.context.lend(storage.allocation)
    if address is None:
        return None
    loan = _Loan(storage, address)
    with _lock:
        _shared.add(loan)
    return np.asarray(loan)


def adopt(device: Device, address: int, nbytes: int, owner: object) -> tuple[Storage, int] | None:
    """A storage over writable host memory, and the byte at which `address` lies in it; None where that takes a copy.

    `owner` must keep the memory valid; it is held for as long as the device may use it.
    """
    if not nbytes:
        return None
    with _lock:
        # Overlap between arrays is found by their storage, so no byte may belong to two on one device.
        for known in list(_shared):
            storage = known.storage if isinstance(known, _Loan) else known
            start = address - known.address
            if storage.device is device and -nbytes < start < known.nbytes:
                return (storage, start) if 0 <= start <= known.nbytes - nbytes else None
        allocation = device.context.adopt(address, nbytes, owner)
        if allocation is None:
            return None
        adopted = _Adopted(device, allocation, address, nbytes)
        _shared.add(adopted)
        return adopted, 0
