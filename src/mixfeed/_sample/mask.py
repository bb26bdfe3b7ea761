"""A semantic mask, and how it follows a window."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mixfeed._pixels.decode.picture import Picture
from mixfeed._pixels.resample import pick_labels
from mixfeed._sample.window import Window

_UNCHANGED = np.arange(256)


@dataclass(frozen=True)
class Mask:
    picture: Picture
    ignore_index: int
    table: np.ndarray | None = None
    """The label of each stored value, at least 256 long. Values past its end are their own label."""

    def draw(self, window: Window, out: np.ndarray) -> None:
        """Resample by centred nearest neighbour into the top left of the int64 (H, W) array ``out``."""
        if window.padded:
            window.fill_padding(out, self.ignore_index)
        rows, columns = (axis.nearest() for axis in window.source_axes)
        if not len(rows) or not len(columns):
            return
        values, first_row = self.picture.patch(int(rows.min()), int(rows.max()) + 1, int(columns.max()) + 1)
        rows, table = rows - first_row, _UNCHANGED if self.table is None else self.table
        if values.dtype == np.uint8 and not window.transposed:
            pick_labels(values, rows, columns, table, out, window.y.before, window.x.before)
            return
        labels = values[rows][:, columns].astype(np.int64)
        if self.table is not None:
            labels = np.where(labels < len(table), table.take(labels, mode="clip"), labels)
        out[window.content] = labels.T if window.transposed else labels

    def class_areas(self, window: Window) -> np.ndarray:
        """How many of the window's output pixels each class that is not ignored has, in no particular order."""
        self.picture.whole()  # several windows are tried
        self.draw(window, labels := np.empty((window.y.size, window.x.size), np.int64))
        # Masks are mostly long runs, so counting those is much quicker than counting pixels.
        flat = labels.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        classes, of_run = np.unique(flat[starts], return_inverse=True)
        return np.bincount(of_run, np.diff(starts, append=len(flat)))[classes != self.ignore_index]
