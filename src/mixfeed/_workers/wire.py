"""What passes between a loader and its worker processes: framed messages, descriptors, and tensors by reference."""

from __future__ import annotations

import io
import pickle
import socket
import struct
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError

_FRAME = struct.Struct("<QI")  # bytes, descriptors


class SharedRange(NamedTuple):
    """Where an array lies in shared memory, in bytes."""

    block: int
    start: int
    stop: int


class Request(NamedTuple):
    """A job, from the loader to a worker."""

    serial: int
    job: Any
    released: list[int]
    """Blocks that the loader's caller has let go of."""
    retired: list[int]
    """Blocks that the caller has let go of, but that a process which it forked meanwhile may still be reading."""


class Reply(NamedTuple):
    """A job's outcome, from a worker to the loader."""

    serial: int
    pickled: bytes
    buffers: list[SharedRange]
    """The buffers that ``pickled`` leaves out."""
    created: list[int]
    """New blocks, whose descriptors come with this message."""
    dropped: list[int]
    """Blocks that the worker has given back to the system."""


def framed(message: object, descriptor_count: int = 0) -> bytes:
    data = pickle.dumps(message, protocol=5)
    return _FRAME.pack(len(data), descriptor_count) + data


def send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    """Send a message, and copies of ``descriptors`` after it."""
    channel.sendall(framed(message, len(descriptors)))
    for descriptor in descriptors:
        socket.send_fds(channel, [b"."], [descriptor])


def receive(channel: socket.socket, adopt: Callable[[int], Any]) -> tuple[Any, list[Any]]:
    """A message, and what ``adopt`` made of each descriptor before it was closed. Raises ``EOFError`` at the end."""
    size, count = _FRAME.unpack(_read(channel, _FRAME.size))
    message = pickle.loads(_read(channel, size))
    adopted = []
    for _ in range(count):
        mark, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        if not mark:
            raise EOFError
        if not descriptors:
            raise MixfeedError("This process has no file descriptor left to receive a batch with. Raise `ulimit -n`.")
        with open(descriptors[0], "rb", buffering=0):
            adopted.append(adopt(descriptors[0]))
    return message, adopted


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    done = 0
    while done < size:
        more = channel.recv_into(memoryview(data)[done:])
        if not more:
            raise EOFError
        done += more
    return data


class _Pickler(pickle.Pickler):
    """Hands over plain tensors' memory as buffers, as NumPy does its arrays'."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.requires_grad:
            return NotImplemented
        if not value.is_cpu or value.is_quantized or value.is_nested or not value.numel():
            return NotImplemented
        order = None if value.is_contiguous() else sorted(range(value.ndim), key=value.stride, reverse=True)
        dense = value if order is None else value.permute(order).contiguous()  # channels_last stays so
        memory = dense.resolve_conj().as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
        return _rebuild_tensor, (pickle.PickleBuffer(memory.data), value.dtype, tuple(dense.shape), order)


def _rebuild_tensor(memory: Any, dtype: torch.dtype, shape: tuple[int, ...], order: list[int] | None) -> torch.Tensor:
    dense = torch.frombuffer(memory, dtype=dtype).view(shape)
    return dense if order is None else dense.permute([order.index(axis) for axis in range(len(order))])


def pickle_outcome(outcome: object, smallest_apart: int) -> tuple[bytes, list[np.ndarray]]:
    """Pickle a result or an error. Buffers of ``smallest_apart`` bytes or more are left out, and returned as uint8."""
    apart: list[np.ndarray] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < smallest_apart:
            return True
        apart.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    file = io.BytesIO()
    pickler = _Pickler(file, protocol=5, buffer_callback=stays_inside)
    pickler.dump(_Failure(outcome) if isinstance(outcome, Exception) else outcome)
    return file.getvalue(), apart


class WorkerTraceback(Exception):
    """Shows, as an error's cause, where in a worker it arose."""


class _Failure:
    """Pickles as its error, with the traceback as text. Other people's exceptions often cannot be unpickled."""

    def __init__(self, error: Exception) -> None:
        self._text = "".join(traceback.format_exception(error))
        self._error = error if isinstance(error, MixfeedError) else MixfeedError(f"A worker failed: {error!r}")

    def __reduce__(self) -> tuple:
        return _with_traceback, (self._error, self._text)


def _with_traceback(error: Exception, text: str) -> Exception:
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return error
