"""``group_by_aspect``: which images may share a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.arguments import check_flag, check_positive
from mixfeed._base.log import warn
from mixfeed._plan.spec import PartSpec
from mixfeed.transforms import ResizeToBucket


def aspect_edges(group_by_aspect: Any) -> tuple[float, ...]:
    """The widths / heights at which groups meet."""
    if isinstance(group_by_aspect, ResizeToBucket):
        return group_by_aspect._edges
    if isinstance(group_by_aspect, (Sequence, np.ndarray)) and not isinstance(group_by_aspect, str):
        return tuple(sorted({check_positive("An edge in group_by_aspect", edge) for edge in group_by_aspect}))
    return (1.0,) if check_flag("group_by_aspect, if not a list of edges or a ResizeToBucket,", group_by_aspect) else ()


def aspect_groups(sizes: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    """The number of edges that each image's width / height exceeds."""
    heights, widths = np.maximum(sizes, 1).T
    return np.searchsorted(edges, widths / heights)


def warn_of_rare_groups(parts: Sequence[PartSpec], edges: tuple[float, ...]) -> None:
    """A batch holds one group, so a group with too few images fills it with copies of them."""
    bounds = (0, *edges, np.inf)
    for group in range(len(edges) + 1 if edges else 0):
        sharing = [part for part in parts if not part.alone]
        for team in [[part] for part in parts if part.alone] + ([sharing] if sharing else []):
            streams = [part.streams[group] for part in team if part.streams[group].mass]
            images = sum(stream.length for stream in streams)
            rows = sum(stream.length * stream.repeats for stream in streams)
            batch_size = team[0].batch_size
            is_rare = images == 1 or sum(part.length for part in team) >= batch_size
            if 0 < rows < batch_size and is_rare:
                names = " with ".join(repr(part.name) for part in team)
                warn(
                    f"Source {names} has only {images} image(s) with a width / height from {bounds[group]:.3g} to "
                    f"{bounds[group + 1]:.3g}, so a batch of {batch_size} from that aspect group repeats each about "
                    f"{batch_size / images:.1f} times. Use fewer edges or buckets in group_by_aspect, or leave those "
                    "images out."
                )
