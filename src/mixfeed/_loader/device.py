"""Taking a batch to its device: pin, copy on a side stream, and finish the conversion there."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from mixfeed._base.arguments import check_choice, check_flag
from mixfeed._base.background import on_consumer_thread, start_thread
from mixfeed._base.errors import MixfeedError
from mixfeed._loader.nesting import is_column, is_dense, map_batch, moves_itself
from mixfeed._sample.items import on_cpu

_CPU_COPY = "_mixfeed_on_cpu"
_MOST_VALUES_KEPT_ON_CPU = 1 << 14
_CAPTURE_MODE_RELAXED = 2


def values_of(tensor: torch.Tensor) -> list[Any]:
    """``tensor.tolist()``, which for a small tensor that a loader has moved does not wait for the GPU."""
    kept, version = getattr(tensor, _CPU_COPY, (tensor, None))
    return (kept if version is not None and version == tensor._version else tensor).tolist()


class InFlight(NamedTuple):
    """A batch whose copies may still be running."""

    batch: Any
    device: torch.device | None = None
    copied: Any = None
    """The CUDA event that follows them."""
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

    def __init__(self, device: Any, pin_memory: bool | None, memory_format: Any = None) -> None:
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

    def thread_starter(self) -> Callable[..., threading.Thread]:
        """``start_thread``, for a thread that may touch CUDA on the caller's behalf."""
        if not (self._cuda or self._pin or torch.cuda.is_initialized()):
            return start_thread
        # A new thread's current device is 0, where every rank would otherwise make a context.
        has_index = self._cuda and self.device is not None and self.device.index is not None
        gpu = self.device if has_index else torch.device("cuda", torch.cuda.current_device())
        return functools.partial(_start_cuda_thread, gpu, self._cuda or self._pin)

    def sender(self) -> Callable[[Any], InFlight]:
        """A function that starts a batch on its way, from any thread. "cuda" is this thread's current device."""
        device = self.device
        if self.leaves_cpu and not self._cuda:  # MPS, for one, must not be used from a second thread
            finish = functools.partial(self._finish_on_consumer_thread, device)
            return lambda batch: InFlight(batch, finish=finish)
        if not (self._cuda or self._pin):
            return lambda batch: InFlight(self._move(batch, device))
        if device is not None and self._cuda and device.index is not None:
            gpu = device
        else:
            gpu = torch.device("cuda", torch.cuda.current_device())
        stream = _side_stream(gpu)

        def send(batch: Any) -> InFlight:
            with torch.cuda.device(gpu), torch.cuda.stream(stream):
                moved = self._move(batch, gpu if self._cuda else device)
                if not self._cuda:
                    return InFlight(moved)
                return InFlight(moved, gpu, stream.record_event(), functools.partial(_move_objects, gpu))

        return send

    def _finish_on_consumer_thread(self, device: torch.device | None, batch: Any) -> Any:
        return on_consumer_thread(lambda: _move_objects(device, self._move(batch, device)))

    def _move(self, batch: Any, device: torch.device | None) -> Any:
        """All but the objects that move themselves, which are only pinned."""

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
    """For each tensor that the side stream has copied. ``_move_objects`` has yet to move the rest."""
    map_batch(
        batch,
        lambda tensor: tensor.record_stream(stream) if is_dense(tensor) else None,
        lambda value: value if moves_itself(value) else NotImplemented,
    )


def _move_objects(device: torch.device | None, batch: Any) -> Any:
    """On the stream that will use them, since the tensors inside them cannot be found and recorded."""
    return map_batch(
        batch,
        lambda tensor: tensor if is_dense(tensor) else tensor.to(device),
        lambda value: value.to(device) if moves_itself(value) else NotImplemented,
    )


def _start_cuda_thread(
    gpu: Any, pins: bool, name: str, target: Callable[..., Any], *arguments: Any
) -> threading.Thread:
    threads = torch.get_num_threads()
    is_ready = threading.Event()

    def run() -> None:
        with contextlib.suppress(RuntimeError):  # a device that does not exist is reported by the first copy
            torch.cuda.set_device(gpu)
            _allow_during_graph_capture()
            if pins:
                torch.get_num_threads()  # which sets this thread up, so that nothing does so later
                torch.set_num_threads(1)  # or each copy into pinned memory would wake a thread on every core
        is_ready.set()
        target(*arguments)

    thread = start_thread(name, run)
    is_ready.wait()
    if pins:
        torch.set_num_threads(threads)  # the call above has also changed the default for later threads
    return thread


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
    """One for each device: the allocator caches memory per stream, so a new one each epoch would grow without end."""
    return torch.cuda.Stream(device)
