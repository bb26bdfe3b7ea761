"""A clip stands wherever a picture does. Picking frames is one more crop: only those that are left are ever opened."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile

OpenFrames = Callable[[list[int]], Sequence[Any]]
"""Gives the pictures at these distinct, ascending places. None stands for a frame that has no such picture."""


class Clip:
    """Frames of one size.

    Args:
        length: The number of frames.
        size: Their height and width.
        open_frames: Reads their files. It may raise ``BadFile``, and should leave decoding to the pictures.
        times: float64 ``(length,)``: the second at which each frame is shown, from 0, if that is known.
        must_be_picked: Whether it is a whole video file, which no chain may deliver.
        example: One of the frames, if they are a user's arrays or PIL images.

    Attributes:
        places: Where each of its frames lies in the whole video.
        owner: The row of its job that read it, if that is a partner's.
    """

    held_bytes = 0

    def __init__(
        self,
        length: int,
        size: tuple[int, int],
        open_frames: OpenFrames,
        *,
        times: np.ndarray | None = None,
        must_be_picked: bool = False,
        example: Any = None,
    ) -> None:
        self.height, self.width = size
        self.places = np.arange(length)
        self.times = times
        self.must_be_picked = must_be_picked
        self.example = example
        self.owner: int | None = None
        self._open_frames = open_frames
        self._opened: dict[int, Any] = {}

    @classmethod
    def of(cls, frames: Sequence[Any], size: tuple[int, int], example: Any = None) -> Clip:
        """A clip of frames that are at hand."""
        return cls(len(frames), size, lambda places: [frames[place] for place in places], example=example)

    @property
    def length(self) -> int:
        return len(self.places)

    def pick(self, numbers: np.ndarray) -> Clip:
        """The clip of these frames, in this order. They may repeat."""
        picked = copy.copy(self)
        picked.places = self.places[numbers]
        picked.times = None if self.times is None else self.times[numbers]
        picked.must_be_picked = False
        return picked

    def map(self, change: Callable[[Any], Any]) -> Clip:
        """The clip with ``change(frame)`` in place of each frame that is opened."""
        changed = copy.copy(self)
        changed._opened = {}

        def open_frames(places: list[int]) -> list[Any]:
            return [None if frame is None else change(frame) for frame in self._open(places)]

        changed._open_frames = open_frames
        return changed

    def frames(self) -> list[Any]:
        """Every frame's picture. They are opened together, once."""
        return self._open(self.places.tolist())

    def frame(self, number: int) -> Any:
        place = self.places.item(number)
        return self._opened[place] if place in self._opened else self.frames()[number]

    def _open(self, places: list[int]) -> list[Any]:
        missing = sorted(set(places) - self._opened.keys())
        try:
            for place, frame in zip(missing, self._open_frames(missing) if missing else ()):
                self._opened[place] = self._checked(frame)
        except BadFile as error:
            error.owner = self.owner
            raise
        return [self._opened[place] for place in places]

    def _checked(self, frame: Any) -> Any:
        """For a frame that comes from a file."""
        if hasattr(frame, "file"):
            frame.owner = self.owner
            if (frame.height, frame.width) != (self.height, self.width):
                own = f"{frame.width} x {frame.height}"
                raise BadFile(str(frame.file), f"is {own}, but its clip is {self.width} x {self.height}")
        return frame
