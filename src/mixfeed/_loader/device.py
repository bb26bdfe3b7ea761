"""Taking a nested batch to its device: pin, copy on a side stream, and finish the conversion there."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch

from mixfeed._base.arguments import check_choice, check_flag
from mixfeed._base.errors import MixfeedError
from mixfeed._loader.read_ahead import ReadAhead
from mixfeed._loader.types import Device, MemoryFormat
from mixfeed._sample.deferred import Narrowed, Unconverted
from mixfeed._sample.stacking import on_cpu

_CPU_COPY = "_mixfeed_on_cpu"
_MOST_VALUES_KEPT_ON_CPU = 1 << 14
_CAPTURE_MODE_RELAXED = 2
Deferred = Unconverted | Narrowed
"""Stands for the tensor that its ``convert`` gives."""

_MOST_COLUMN_BYTES = 4 << 20  # beyond this, joining the tensors would cost more than their separate copies do


def values_of(tensor: torch.Tensor) -> list[Any]:
    """``tensor.tolist()``, which for a small tensor that a loader has moved does not wait for the GPU."""
    kept, version = getattr(tensor, _CPU_COPY, (tensor, None))
    return (kept if version is not None and version == tensor._version else tensor).tolist()


class InFlight(NamedTuple):
    """A batch whose copies may still be running."""

    batch: Any
    device: torch.device | None = None
    copied: Any = None
    """The CUDA event that follows the copies."""
    finish: Callable[[Any], Any] | None = None
    """The moving that must be done on the training loop's own thread."""

    def land(self) -> Any:
        """The batch, safe to use on the caller's current stream."""
        if self.copied is not None:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(self.copied)
            # Without this, the side stream could be given a freed batch's memory while this stream still reads it.
            _record_stream(stream, self.batch)
        return self.batch if self.finish is None else self.finish(self.batch)


class Transfer:
    """Where batches are to arrive. ``pin_memory=None`` pins exactly when the device is a CUDA one."""

    def __init__(
        self, device: Device | None, pin_memory: bool | None, memory_format: MemoryFormat | None = None
    ) -> None:
        self._pin_memory = pin_memory
        self._memory_format = memory_format
        self._channels_last = _is_channels_last(memory_format)
        try:
            self.device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise MixfeedError(f"device={device!r} is not a device that torch can use: {error}") from error
        self._cuda = self.device is not None and self.device.type == "cuda"
        if self._cuda and not torch.cuda.is_available():
            raise MixfeedError(f"device={device!r}, but CUDA is not available here. Pass device='cpu', or none.")
        self.leaves_cpu = self.device is not None and self.device.type != "cpu"
        if pin_memory is None:
            self._pin = self._cuda
        else:  # as in DataLoader, there is nothing to pin memory for on a machine without CUDA
            self._pin = check_flag("pin_memory", pin_memory) and torch.cuda.is_available()
        self.needed = self.device is not None or self._pin or self._channels_last

    def with_changes(self, device: Device | None, pin_memory: bool | None) -> Transfer:
        """This transfer with those arguments that are not None. It is the same object if they change nothing."""
        device = self.device if device is None else device
        pin_memory = self._pin_memory if pin_memory is None else pin_memory
        changed = Transfer(device, pin_memory, self._memory_format)
        return self if vars(changed) == vars(self) else changed

    def read_ahead(self, items: Iterator[Any], depth: int, stop: threading.Event) -> ReadAhead:
        """Start a thread for ``items``, which may touch CUDA on the caller's behalf."""
        pins = self._cuda or self._pin
        if not (pins or torch.cuda.is_initialized()):
            return ReadAhead(items, depth, stop)
        threads = torch.get_num_threads()
        thread = ReadAhead(items, depth, stop, functools.partial(_set_up_cuda_thread, self._gpu(), pins))
        if pins:
            torch.set_num_threads(threads)  # the set-up has also changed the default for later threads
        return thread

    def sender(self) -> Callable[[Any], InFlight]:
        """A function that starts a batch on its way, from any thread. "cuda" is this thread's current device."""
        device = self.device
        if self.leaves_cpu and not self._cuda:  # MPS, for one, must not be used from a second thread
            return lambda batch: InFlight(batch, finish=self._move_everything)
        if not (self._cuda or self._pin):
            return lambda batch: InFlight(self._move(batch, device))
        gpu = self._gpu()
        stream = _side_stream(gpu)

        def send(batch: Any) -> InFlight:
            with torch.cuda.device(gpu), torch.cuda.stream(stream):
                moved = self._move(batch, gpu if self._cuda else device)
                if not self._cuda:
                    return InFlight(moved)
                return InFlight(moved, gpu, stream.record_event(), functools.partial(_move_objects, gpu))

        return send

    def _gpu(self) -> torch.device:
        """The CUDA device that was named, or else this thread's current one."""
        if self._cuda and self.device is not None and self.device.index is not None:
            return self.device
        return torch.device("cuda", torch.cuda.current_device())

    def _move_everything(self, batch: Any) -> Any:
        return _move_objects(self.device, self._move(batch, self.device))

    def _move(self, batch: Any, device: torch.device | None) -> Any:
        """Move all but the objects that move themselves, which are only pinned."""

        def move(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value._replace(levels=move(value.levels)).convert() if device else move(value.convert())
            if not is_dense(value):  # it has no record_stream, so it goes to a GPU as the objects do
                return value if self._cuda or device is None else value.to(device)
            # Torch's allocator keeps pinned memory from being used again until the copy out of it is done.
            pinned = value.pin_memory() if self._pin and value.is_cpu else value
            moved = pinned if device is None else pinned.to(device, non_blocking=self._cuda)
            if (
                self.leaves_cpu
                and value.is_cpu
                and value.numel() <= _MOST_VALUES_KEPT_ON_CPU
                and not moved.is_inference()
            ):
                setattr(moved, _CPU_COPY, (value.detach().clone(), moved._version))
            return moved

        def lay_out(value: Any) -> Any:
            moved = move(value)
            is_images = moved.ndim == 4 and is_dense(moved)
            return moved.contiguous(memory_format=torch.channels_last) if is_images else moved

        def move_other(value: Any) -> Any:
            if self.leaves_cpu and is_column(value) and value[0].ndim < 4:
                joined = move(torch.cat([row.reshape(-1) for row in value]))
                pieces = joined.split([row.numel() for row in value])
                # Views share a version counter, so changing one row would spoil autograd for the rest. `data` does not.
                return [piece.view(row.shape).data for piece, row in zip(pieces, value)]
            if moves_itself(value):
                return value.pin_memory() if self._pin and hasattr(value, "pin_memory") else value
            return NotImplemented

        with on_cpu():
            return map_batch(batch, lay_out if self._channels_last else move, move_other)


def _record_stream(stream: Any, batch: Any) -> None:
    """Record ``stream`` on each tensor that the side stream has copied. The others have yet to move."""
    map_batch(
        batch,
        lambda tensor: tensor.record_stream(stream) if is_dense(tensor) else None,
        _keep_if_it_moves_itself,
    )


def _move_objects(device: torch.device | None, batch: Any) -> Any:
    """Move self-moving objects on the stream that will use them, since their tensors cannot be found and recorded."""
    return map_batch(
        batch,
        lambda tensor: tensor if is_dense(tensor) else tensor.to(device),
        lambda value: value.to(device) if moves_itself(value) else NotImplemented,
    )


def move_now(device: torch.device, batch: Any) -> Any:
    """Move whatever is not on ``device`` yet, on the caller's own stream."""
    return _move_objects(device, map_batch(batch, lambda tensor: tensor.to(device), _keep_if_it_moves_itself))


def _keep_if_it_moves_itself(value: Any) -> Any:
    return value if moves_itself(value) else NotImplemented


def _set_up_cuda_thread(gpu: torch.device, pins: bool) -> None:
    with contextlib.suppress(RuntimeError):  # a device that does not exist is reported by the first copy
        torch.cuda.set_device(gpu)  # a new thread's current device is 0, where every rank would make a context
        _allow_during_graph_capture()
        if pins:
            torch.get_num_threads()  # which sets this thread up, so that nothing does so later
            torch.set_num_threads(1)  # or each copy into pinned memory would wake a thread on every core


def _allow_during_graph_capture() -> None:
    """While any thread captures a CUDA graph, pinning memory on another spoils that, unless it has opted out."""
    with contextlib.suppress(OSError, AttributeError):  # ROCm has no such library
        mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
        ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def _is_channels_last(memory_format: Any) -> bool:
    name = str(memory_format or "contiguous_format").removeprefix("torch.")
    return check_choice("memory_format", name, ("contiguous_format", "channels_last")) == "channels_last"


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """A stream for each device. The allocator caches memory by stream, so a new one each epoch would leak."""
    return torch.cuda.Stream(device)


def map_batch(value: Any, on_tensor: Callable[[Any], Any], on_other: Callable[[Any], Any] | None = None) -> Any:
    """``on_tensor`` gets each tensor and each ``Deferred``. ``on_other`` is offered each other value before it is
    taken apart, and returns NotImplemented to pass it up.
    """
    if isinstance(value, (torch.Tensor, Unconverted, Narrowed)):
        return on_tensor(value)
    if isinstance(value, (str, int, float)) or value is None:
        return value
    result = on_other(value) if on_other else NotImplemented
    if result is not NotImplemented:
        return result
    if isinstance(value, Mapping):
        mapped = {key: map_batch(item, on_tensor, on_other) for key, item in value.items()}
        if type(value) is dict or not isinstance(value, MutableMapping):
            return mapped
        clone = copy.copy(value)
        clone.update(mapped)
        return clone
    if isinstance(value, (list, tuple)):
        items = [map_batch(item, on_tensor, on_other) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    record = value if isinstance(value, type) or not _attributes_of(value) else copy.copy(value)
    for name in _attributes_of(value) if record is not value else ():
        object.__setattr__(record, name, map_batch(getattr(value, name), on_tensor, on_other))
    return record


def _attributes_of(value: Any) -> list[str]:
    """The fields of a dataclass, or of a batch type as ``DataLoader``'s manual describes it."""
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", ())) if hasattr(value, "pin_memory") and not moves_itself(value) else []


def moves_itself(value: Any) -> bool:
    """Whether this is an object such as Detectron2's ``Instances``, which only its own ``to`` can move."""
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):  # a named tuple, of which a part must stay on the CPU
        return True
    is_walked = isinstance(value, (Mapping, list, tuple, type, torch.nn.Module)) or dataclasses.is_dataclass(value)
    return not is_walked and callable(getattr(value, "to", None))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is none of sparse, nested and quantized."""
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def is_column(value: Any) -> bool:
    """Whether this is a list of small tensors of one dtype, such as each image's boxes."""
    if type(value) is not list or len(value) < 2 or not all(type(row) is torch.Tensor for row in value):
        return False
    are_plain = all(row.is_cpu and is_dense(row) and not row.requires_grad for row in value)
    return (
        are_plain and len({row.dtype for row in value}) == 1 and sum(row.nbytes for row in value) <= _MOST_COLUMN_BYTES
    )
