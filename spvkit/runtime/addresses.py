"""Buffer addresses. A kernel that follows one may reach any array whose address has been taken."""

from __future__ import annotations

from spvkit.base.errors import BadValueError, DeviceError
from spvkit.runtime.device import Device
from spvkit.runtime.storage import Storage, View


def require_addresses(device: Device) -> None:
    if "bufferDeviceAddress" not in device.target.features:
        raise DeviceError(f"buffer addresses need the feature bufferDeviceAddress, which {device.name} lacks")


def first_address(storage: Storage) -> int:
    return storage.allocation.block.device_address + storage.allocation.offset


def address_of(view: View) -> int:
    storage: Storage = view.storage
    require_addresses(storage.device)
    if not view.layout.is_contiguous:
        raise BadValueError("only a contiguous array has an address; copy this view first")
    storage.device.addressed[first_address(storage)] = storage
    return first_address(storage) + view.layout.offset * view.dtype.itemsize


def bytes_from(device: Device, address: int, what: str) -> int:
    """Those up to the end of the array that it leads into. A null address has none."""
    require_addresses(device)
    for storage in [exact] if (exact := device.addressed.get(address)) else device.addressed.values():
        if 0 <= address - (first := first_address(storage)) <= storage.nbytes:
            return first + storage.nbytes - address
    if address:
        raise BadValueError(
            f"{what} is {address:#x}, which is not the address of an array that is alive on {device.name}"
        )
    return 0
