"""Moving bytes between the host and allocations: directly where memory is mapped, or else through staging buffers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from spvkit.vulkan.binding import vk
from spvkit.vulkan.device import Device, OutOfMemoryError
from spvkit.vulkan.memory import READBACK, UPLOAD, Allocation, Block, memory_type
from spvkit.vulkan.queue import Queue

CHUNK_BYTES = 4 << 20
_FEW_BYTES = 16
_UPLOAD_CHUNKS = 4
"""They keep a device busy that only copies. More are made while it has launches to run first."""
_READBACK_CHUNKS = 2


class Transfers:
    def __init__(self, device: Device, queue: Queue, staging_limit: int) -> None:
        self._device = device
        self._queue = queue
        self._staging_limit = staging_limit
        self._blocks: list[Block] = []
        self._upload_chunks: list[Allocation] = []
        """A ring; the first is being filled, and the others may still be read by the device."""
        self._upload_position = 0
        self._readback_chunks: list[Allocation] = []

    def block(self, use: Sequence[int], nbytes: int) -> Block:
        """Mapped memory, which lasts until the device is closed."""
        self._blocks.append(Block(self._device, memory_type(self._device, use), nbytes))
        return self._blocks[-1]

    def _chunks(self, use: Sequence[int], count: int) -> list[Allocation]:
        block = self.block(use, count * CHUNK_BYTES)
        return [Allocation(block, index * CHUNK_BYTES, CHUNK_BYTES) for index in range(count)]

    def upload(self, target: Allocation, offset: int, data: Any) -> None:
        source = vk.ffi.from_buffer(data)
        nbytes = len(source)
        target.require_range(offset, nbytes)
        if target.block.pointer is not None and self._queue.has_finished(target.used):
            vk.ffi.memmove(target.address(offset), source, nbytes)
            return
        # Mapped memory that is still in use comes here too: a copy in the queue is in order without a wait.
        for start in range(0, nbytes, CHUNK_BYTES):
            size = min(CHUNK_BYTES, nbytes - start)
            chunk, position = self._upload_room(size)
            vk.ffi.memmove(chunk.address(position), source + start, size)
            self._queue.upload(chunk, position, target, offset + start, size)

    def _upload_room(self, nbytes: int) -> tuple[Allocation, int]:
        if not self._upload_chunks or self._upload_position + nbytes > CHUNK_BYTES:
            self._upload_chunks, self._upload_position = self._turned(self._upload_chunks), 0
        position = self._upload_position
        self._upload_position += (nbytes + 15) & ~15
        return self._upload_chunks[0], position

    def _turned(self, chunks: list[Allocation]) -> list[Allocation]:
        """The ring with a free chunk in front."""
        if not chunks:
            return self._chunks(UPLOAD, 1)
        queue, turned = self._queue, chunks[1:] + chunks[:1]
        # The full chunk sets off now, so that the device empties it while the host fills the next.
        most = self._staging_limit // CHUNK_BYTES if queue.keep_busy() else _UPLOAD_CHUNKS
        if len(chunks) < most and not queue.has_finished(turned[0].used):
            with suppress(OutOfMemoryError):
                return self._chunks(UPLOAD, 1) + turned
        queue.wait(turned[0].used)
        return turned

    def trim(self) -> None:
        """Gives back the chunks that were made while the device was busy."""
        chunks = self._upload_chunks
        while len(chunks) > _UPLOAD_CHUNKS and self._queue.has_finished(chunks[1].used):
            self._blocks.remove(block := chunks.pop(1).block)
            block.destroy()

    def download(self, source: Allocation, offset: int, out: Any) -> None:
        target = vk.ffi.from_buffer(out, require_writable=True)
        nbytes = len(target)
        source.require_range(offset, nbytes)
        if source.block.pointer is not None:
            self._queue.wait(source.written)
            vk.ffi.memmove(target, source.address(offset), nbytes)
            return
        chunks = self._readback_chunks = self._readback_chunks or self._chunks(READBACK, _READBACK_CHUNKS)
        pieces = [
            (chunks[index % len(chunks)], start, min(CHUNK_BYTES, nbytes - start))
            for index, start in enumerate(range(0, nbytes, CHUNK_BYTES))
        ]
        # The device copies each piece while the host takes the one before.
        for ahead, behind in zip([*pieces, None], [None, *pieces], strict=True):
            if ahead:
                chunk, start, size = ahead
                self._queue.copy(source, offset + start, chunk, 0, size)
                self._queue.submit()
            if behind:
                chunk, start, size = behind
                self._queue.wait(chunk.written)
                vk.ffi.memmove(target + start, chunk.address(0), size)

    def copy(self, source: Allocation, source_offset: int, target: Allocation, target_offset: int, nbytes: int) -> None:
        """The host moves a few bytes of idle, mapped memory itself, so that reading them needs no submission."""
        is_mapped = source.block.pointer is not None and target.block.pointer is not None
        if nbytes <= _FEW_BYTES and is_mapped and self._queue.has_finished(max(source.used, target.used)):
            vk.ffi.memmove(target.address(target_offset), source.address(source_offset), nbytes)
        else:
            self._queue.copy(source, source_offset, target, target_offset, nbytes)

    def fill(self, target: Allocation, offset: int, nbytes: int, word: int) -> None:
        target.require_range(offset, nbytes)
        # Vulkan fills only whole words; the bytes at either end are uploaded.
        end = offset + nbytes
        first_word = min((offset + 3) & ~3, end)
        last_word = max(end & ~3, first_word)
        pattern = word.to_bytes(4, "little")
        for start, stop in ((offset, first_word), (last_word, end)):
            if start < stop:
                self.upload(target, start, pattern[start % 4 :][: stop - start])
        if first_word < last_word:
            self._queue.fill(target, first_word, last_word - first_word, word)

    def close(self) -> None:
        for block in self._blocks:
            block.destroy()
