"""The device "spvkit": tensors whose storage is ours. PyTorch's experimental interface for that is used only here.

PyTorch keeps a tensor's shape, strides and offset, and makes its views. Its storage object holds our memory.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import count
from multiprocessing.reduction import ForkingPickler
from operator import methodcaller
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import torch

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import ArgumentError, BadValueError, DeviceError, DTypeError
from spvkit.runtime.storage import Storage
from spvkit.tensor.layout import contiguous, strided

NAME = "spvkit"
TESTED_VERSIONS = "2.13", "2.14"

if ".".join(torch.__version__.split(".")[:2]) not in TESTED_VERSIONS:
    raise ImportError(
        f"spvkit.torch needs PyTorch {' or '.join(TESTED_VERSIONS)}, since it uses an experimental interface; "
        f"this is {torch.__version__}"
    )
if (_taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
    raise ImportError(f"PyTorch has room for one device from outside, and {_taken!r} has taken it")

_Function = TypeVar("_Function", bound=Callable[..., Any])
_DTYPES = {theirs: ours for name, ours in BY_NAME.items() if isinstance(theirs := getattr(torch, name, 0), torch.dtype)}
_DTYPES = {theirs: ours for theirs, ours in _DTYPES.items() if ours.bits % 8 == 0 or ours.is_bool}
TORCH_DTYPES = {ours: theirs for theirs, ours in _DTYPES.items()}
_MAX_VIEWS = 64
_ADDRESSES = count(1 << 62, 1 << 36)
"""PyTorch tells storages apart by their addresses. No host memory lies at these."""


def hidden_from_dynamo(function: _Function) -> _Function:
    """`torch.compile` would take a kernel that runs between its graphs for more of the user's code."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def as_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise DTypeError(f"the device {NAME} has no {dtype}")
    return _DTYPES[dtype]


class DeviceStorage(torch.UntypedStorage):
    """PyTorch has no allocator for this device, so the methods that would call one are replaced."""

    memory: Storage
    views: dict[Any, Array]
    """The arrays that have been asked for, which keep their bindings."""

    def hold(self, memory: Storage) -> None:
        self._swap_data_ptr_(_storage_at(next(_ADDRESSES), DEVICE, memory.nbytes))
        self.memory, self.views = memory, {}

    def array(self, form: tuple[Any, ...], offset: int) -> Array:
        if (array := self.views.get((form, offset))) is None:
            if len(self.views) >= _MAX_VIEWS:
                self.views.clear()
            array = Array(self.memory, as_dtype(form[0]), strided(form[1], form[2], offset))
            if array.layout.span[1] * array.itemsize > self.memory.nbytes:
                raise BadValueError(f"a tensor of shape {array.shape} reaches past the end of its storage")
            self.views[form, offset] = array
        return array

    def resize_(self, nbytes: int) -> DeviceStorage:
        old, kept = self.memory, contiguous((min(nbytes, self.memory.nbytes),))
        resized = Storage(old.device, nbytes)
        self._swap_data_ptr_(_storage_at(0, DEVICE, 0))  # PyTorch swaps two sizes only if one is 0.
        self.hold(resized)
        if kept.size:
            Array(self.memory, sk.uint8, kept)[...] = Array(old, sk.uint8, kept)
        return self

    def _bytes(self) -> torch.Tensor:
        return tensor_over(self.memory, torch.uint8, (self.memory.nbytes,))

    def new(self) -> Any:
        return self._bytes().new_empty(0).untyped_storage()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            raise NotImplementedError(f"a storage on {NAME} has no slices; take a view of a tensor")
        return super().__getitem__(index)

    def _byteswap(self, width: int) -> None:
        (elements := self._bytes().view(-1, width)).copy_(elements.flip(1))

    def _share_fd_cpu_(self) -> Any:
        raise DeviceError(f"a tensor on {NAME} cannot be shared with another process; send its .cpu()")

    _share_filename_cpu_ = _share_fd_cpu_

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("untyped_storage"), (self._bytes(),)

    def _write_file(self, *arguments: Any) -> None:
        """This and the next are for `pickle`."""
        self.cpu()._write_file(*arguments)

    def _set_from_file(self, *arguments: Any) -> Any:
        return self.copy_(torch.UntypedStorage(self.nbytes())._set_from_file(*arguments))


def form_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """All that an op's result depends on, but for the elements."""
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def stored_array(tensor: torch.Tensor) -> Array:
    """The elements as they are stored, without a lazy conjugate or negation."""
    storage: DeviceStorage = tensor.untyped_storage()
    return storage.array(form_of(tensor), tensor.storage_offset())


def tensor_over(memory: Storage, dtype: torch.dtype, shape: Sequence[int], strides: Any = None, offset: int = 0) -> Any:
    """Without strides it is contiguous."""
    tensor = _new_tensor(shape, dtype)
    storage = tensor.untyped_storage()
    storage.__class__ = DeviceStorage
    storage.hold(memory)
    return tensor if strides is None else set_layout(tensor, storage, offset, shape, strides)


def set_layout(tensor: torch.Tensor, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """Grows the storage if it is too small."""
    if (nbytes := bytes_reached(tensor.dtype, shape, strides, offset)) > storage.nbytes():
        storage.resize_(nbytes)
    on_metadata(torch.ops.aten.set_.source_Storage_storage_offset)(tensor, storage, offset, shape, strides)
    return tensor


def bytes_reached(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> int:
    return int(strided(shape, strides, offset).span[1] * dtype.itemsize)


def on_metadata(op: Any) -> Callable[..., Any]:
    """The CPU's kernel of an op that touches no element, such as a view."""
    return lambda *arguments, **keywords: op._op_dk(torch._C.DispatchKey.CPU, *arguments, **keywords)


@hidden_from_dynamo
def as_array(tensor: torch.Tensor, /) -> Array:
    """An array that shares the memory of a tensor on the device "spvkit". Autograd does not see what is done to it."""
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentError(f"as_array takes a tensor, not {type(tensor).__name__}")
    if tensor.device.type != NAME:
        raise DeviceError(f'a tensor on {tensor.device} has no memory to share; move it with .to("{NAME}")')
    if tensor.is_conj() or tensor.is_neg():
        raise BadValueError("this tensor is a lazy conjugate or negation; call .resolve_conj().resolve_neg()")
    return stored_array(tensor)


@hidden_from_dynamo
def as_tensor(array: Array, /) -> torch.Tensor:
    """A tensor on the device "spvkit" that shares the memory of an array on the default device."""
    if not isinstance(array, Array):
        raise ArgumentError(f"as_tensor takes a spvkit array, not {type(array).__name__}")
    if array.device is not sk.default_device():
        raise DeviceError(f"tensors are on {sk.default_device()!r}, and this array is on {array.device or 'no device'}")
    if array.dtype not in TORCH_DTYPES:
        raise DTypeError(f"PyTorch has no {array.dtype}")
    if min(array.layout.strides, default=0) < 0:
        raise BadValueError("a tensor cannot have a negative stride; pass a copy of the array")
    is_plain = array.layout == contiguous(array.shape) and array.size
    strides = None if is_plain else strides_of(array)
    return tensor_over(array.storage, TORCH_DTYPES[array.dtype], array.shape, strides, array.layout.offset)


def strides_of(array: Array) -> Sequence[int]:
    """In elements, with PyTorch's for the axes whose stride does not matter."""
    if array.size:
        return [stride // array.itemsize for stride in array.strides]
    return tuple(torch.empty(array.shape, device="meta").stride())


def upload(memory: Storage, host: torch.Tensor, offset: int) -> None:
    """Fills the memory from a CPU tensor's storage, from that element on."""
    if memory.nbytes:
        flat = host.detach().as_strided((memory.nbytes // host.itemsize,), (1,), offset)
        memory.device.context.upload(memory.allocation, 0, flat.view(torch.uint8).numpy())


def download(array: Array) -> torch.Tensor:
    """A contiguous CPU tensor."""
    if not array.size:
        return torch.empty(array.shape, dtype=TORCH_DTYPES[array.dtype], device="cpu")
    flat = torch.from_numpy(array.download().reshape(-1).view(np.uint8))
    return flat.view(TORCH_DTYPES[array.dtype]).view(array.shape)


class DeviceModule(ModuleType):
    """`torch.spvkit`, which has the functions of `torch.cuda` that make sense here."""

    _initialized = True
    """Without it, `torch.utils.checkpoint` would not replay the random numbers of the forward pass."""

    def __init__(self) -> None:
        super().__init__(f"torch.{NAME}")
        self._seed: int = torch.initial_seed()
        self._state: Array | None = None

    def random_state(self) -> Array:
        """That of a `sk.random.Generator`. It is made on first use, so that seeding loads no driver."""
        if self._state is None:
            self._state = sk.random.Generator(self._seed).state
        return self._state

    @hidden_from_dynamo
    def manual_seed(self, seed: int) -> None:
        self._seed, self._state = int(seed) % 2**64, None

    manual_seed_all = manual_seed

    def seed(self) -> None:
        self.manual_seed(secrets.randbits(64))

    def initial_seed(self) -> int:
        return self._seed

    @hidden_from_dynamo
    def get_rng_state(self, device: Any = None) -> torch.Tensor:
        return download(self.random_state()).view(torch.uint8)

    @hidden_from_dynamo
    def set_rng_state(self, new_state: torch.Tensor, device: Any = None) -> None:
        if new_state.dtype is not torch.uint8 or new_state.shape != (16,):
            raise BadValueError("a random state is the 16 bytes that get_rng_state gave")
        self._state = sk.asarray(new_state.cpu().numpy().copy().view(np.uint32))

    @hidden_from_dynamo
    def is_available(self) -> bool:
        try:
            return bool(sk.devices())
        except DeviceError:
            return False

    def device_count(self) -> int:
        return int(self.is_available())

    def current_device(self) -> int:
        return 0

    def device(self, device: Any) -> nullcontext[None]:
        return nullcontext()

    def get_device_name(self, device: Any = None) -> str:
        return sk.default_device().name

    @hidden_from_dynamo
    def synchronize(self, device: Any = None) -> None:
        sk.synchronize()

    @hidden_from_dynamo
    def empty_cache(self) -> None:
        sk.default_device().context.release_unused()

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    def is_initialized(self) -> bool:
        return True

    def _is_in_bad_fork(self) -> bool:
        return False


def _restored(storage: Any, location: str) -> Any:
    """For `torch.load`."""
    if location.partition(":")[0] != NAME:
        return None
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).to(location).untyped_storage()


def _new_storage(cls: type, /, *arguments: Any, **keywords: Any) -> Any:
    """`UntypedStorage.__new__`. PyTorch's would call this device's allocator, which is a null pointer."""
    if torch.device(keywords.get("device") or "cpu").type != NAME:
        return torch._C.StorageBase.__new__(cls, *arguments, **keywords)
    if arguments and isinstance(arguments[0], int):
        return torch.empty(*arguments, dtype=torch.uint8, **keywords).untyped_storage()
    return _restored(torch.UntypedStorage(*arguments), str(keywords["device"]))


def _wrapped_storage(typed: Any, storage: Any, original: Any = torch.TypedStorage._new_wrapped_storage) -> Any:
    """`TypedStorage._new_wrapped_storage`, which `copy.deepcopy` of a tensor calls. PyTorch's refuses a subclass."""
    if type(storage) is DeviceStorage:
        return torch.TypedStorage(wrap_storage=storage, dtype=typed.dtype, _internal=True)
    return original(typed, storage)


MODULE = DeviceModule()
torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, MODULE)
torch.UntypedStorage.__new__, torch.TypedStorage._new_wrapped_storage = staticmethod(_new_storage), _wrapped_storage
# The interface has no hooks for these functions of `torch.accelerator`.
torch._C._accelerator_synchronizeDevice, torch._C._accelerator_emptyCache = MODULE.synchronize, MODULE.empty_cache
torch._C._accelerator_isAllocatorInitialized = MODULE.is_initialized
ForkingPickler.register(DeviceStorage, DeviceStorage._share_fd_cpu_)
torch.serialization.register_package(0, lambda storage: None, _restored)
# Autograd counts the devices once, so it has no thread for this one if a backward pass ran before the import.
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device(NAME, 0)
_new_tensor, _storage_at = torch._C._acc.create_empty_tensor, torch._C._construct_storage_from_data_pointer
