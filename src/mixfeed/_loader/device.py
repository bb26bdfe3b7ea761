"""Taking a batch to its device: pin, copy on a side stream, and finish the conversion there."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch

from mixfeed._base.checks import check_choice, check_flag
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.images import Unconverted


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """A nested batch with ``function`` applied to each tensor and each ``Unconverted``."""
    if isinstance(value, (torch.Tensor, Unconverted)):
        return function(value)
    if isinstance(value, Mapping):
        mapped = {key: map_tensors(function, item) for key, item in value.items()}
        if type(value) is dict or not isinstance(value, MutableMapping):
            return mapped
        clone = copy.copy(value)
        clone.update(mapped)
        return clone
    if isinstance(value, (list, tuple)):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, map_tensors(function, getattr(value, field.name)))
        return record
    return value


class InFlight(NamedTuple):
    """A batch whose copies may still be running."""

    batch: Any
    device: torch.device | None = None
    copied: Any = None
    """The CUDA event that follows them."""

    def land(self) -> Any:
        """The batch, safe to use on the caller's current stream."""
        if self.copied is not None:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(self.copied)
            # Without this, the side stream could be given a freed batch's memory while this stream still reads it.
            map_tensors(lambda tensor: tensor.is_cuda and tensor.record_stream(stream), self.batch)
        return self.batch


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
        if pin_memory is None:
            self._pin = self._cuda
        else:  # as in DataLoader, there is nothing to pin memory for on a machine without CUDA
            self._pin = check_flag("pin_memory", pin_memory) and torch.cuda.is_available()
        self.needed = self.device is not None or self._pin or self._channels_last

    def sender(self) -> Callable[[Any], InFlight]:
        """A function that starts a batch on its way, from any thread. "cuda" is this thread's current device."""
        device = self.device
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
                return InFlight(moved, gpu, stream.record_event()) if self._cuda else InFlight(moved)

        return send

    def _move(self, batch: Any, device: torch.device | None) -> Any:
        def move(value: Any) -> Any:
            if isinstance(value, Unconverted):
                return value._replace(levels=move(value.levels)).convert() if device else move(value.convert())
            # Torch's allocator keeps pinned memory from being used again until the copy out of it is done.
            value = value.pin_memory() if self._pin and value.is_cpu else value
            return value if device is None else value.to(device, non_blocking=self._cuda)

        def lay_out(value: Any) -> Any:
            moved = move(value)
            return moved.contiguous(memory_format=torch.channels_last) if moved.ndim == 4 else moved

        return map_tensors(lay_out if self._channels_last else move, batch)


def _is_channels_last(memory_format: Any) -> bool:
    name = str(memory_format or "contiguous_format").removeprefix("torch.")
    return check_choice("memory_format", name, ("contiguous_format", "channels_last")) == "channels_last"


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each device: the allocator caches memory per stream, so a new one each epoch would grow without end."""
    return torch.cuda.Stream(device)
