"""Carrying a model's predictions back to the original images, or from one view into another."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from mixfeed._base.errors import MixfeedError, counted
from mixfeed._export.models import boxes_to_check, check_pixels, check_view, require_keys, rows_with_pixels
from mixfeed._loader.device import values_of
from mixfeed._sample.geometry import NO_MAP, Affine, Rectangle


class _Place(NamedTuple):
    """Where one row's original lies in a picture."""

    affine: Affine
    content: Rectangle
    is_padding: bool = False


def to_original(
    batch: Mapping[str, Any], boxes: torch.Tensor | Sequence[Any], view: int | None = None
) -> list[torch.Tensor]:
    """Each row's boxes or points, moved back through ``batch["affine"]``. Boxes are clipped to the original image.

    No box is dropped, so scores and classes still line up. One that lies wholly on padding comes back with no area.
    After a rotation or a shear, the result is the upright box around the four corners. Points keep their order, so
    after a mirror, left and right keypoints are yours to exchange. Pixel centres lie at half-integers, so take 0.5
    from the result for COCO's keypoint evaluation.

    Args:
        batch: The batch in whose pixels the boxes are.
        boxes: XYXY in pixels: a ``(B, n, 4)`` tensor, or a list with an ``(n, 4)`` tensor or array for each row.
            A clip's may be ``(n, T, 4)``. A last axis of 2 or 3 holds points, as in ``(K, 2)`` or ``(n, K, 3)``: x, y
            and a number that stays as it is.
        view: The view in whose pixels they are, if the batch has views. Where it is padding, give a row no boxes, or
            leave all such rows out.

    Returns:
        For each row that was given, the same shape in the original's pixels, on its boxes' device. They are float32,
        unless they were float64.

    Raises:
        MixfeedError: If a row has no map to one original, as after ``Mosaic`` or a function that may have moved it.

    Example:
        If ``Resize`` has halved the only row, ``to_original(batch, [[[5, 5, 20, 10]]])`` holds ``[[10, 10, 40, 20]]``.
    """
    require_keys("to_original", batch, "affine", "original_size")
    check_view(batch, view)
    return _carry("to_original", batch if view is None else batch["view_fields"][view], boxes, _originals(batch))


def to_view(batch: Mapping[str, Any], boxes: torch.Tensor | Sequence[Any], view: int, to: int) -> list[torch.Tensor]:
    """Each row's boxes or points, moved from one view into another, as a teacher's are for its student.

    It takes and gives what ``to_original`` does. Boxes are clipped to the ``content`` of the view ``to``, so one that
    it does not show has no area. Where that view is padding, no box has an area, and points are NaN.

    Example:
        ``to_view(batch, [found["boxes"] for found in teacher(batch["views"][0])], view=0, to=1)``
    """
    fields, other = _two_views("to_view", batch, view, to)
    return _carry("to_view", fields, boxes, _places(other))


def mask_to_view(
    batch: Mapping[str, Any], mask: torch.Tensor, view: int, to: int, fill: float | None = None
) -> torch.Tensor:
    """A map of labels or scores, moved from one view into another by nearest neighbour.

    Args:
        batch: A batch with views.
        mask: ``(B, h, w)`` or ``(B, ..., h, w)``, of any dtype, with the height and width of ``batch["views"][view]``.
        view: The view that it covers.
        to: The view that the result covers.
        fill: The value on padding, and wherever ``view`` did not see what ``to`` shows. The default is 255 for
            whole numbers, and otherwise 0 or False.

    Example:
        ``mask_to_view(batch, teacher(batch["views"][0]).argmax(1), view=0, to=1)``
    """
    fields, other = _two_views("mask_to_view", batch, view, to)
    shape = batch["views"][view].shape
    if mask.ndim < 3 or len(mask) != shape[0] or mask.shape[-2:] != shape[-2:]:
        raise MixfeedError(
            f"A mask for view {view} must be ({shape[0]}, ..., {shape[-2]}, {shape[-1]}), not {tuple(mask.shape)}. "
            "Give it every row, and resize it first."
        )
    height, width = batch["views"][to].shape[-2:]
    if fill is None:
        fill = 0 if mask.is_floating_point() or mask.dtype == torch.bool else 255
    moved = mask.new_full((*mask.shape[:-2], height, width), fill)
    xs = torch.arange(width, device=mask.device, dtype=torch.float32) + 0.5
    ys = torch.arange(height, device=mask.device, dtype=torch.float32)[:, None] + 0.5
    for row, (source, target, original) in enumerate(zip(_places(fields), _places(other), _originals(batch))):
        if source.is_padding or target.is_padding:
            continue
        back = _checked(target.affine, row).inverse()
        old_xs, old_ys = _project(back.then(_checked(source.affine, row)), xs, ys)
        is_seen = _are_in(target.content, xs, ys) & _are_in(source.content, old_xs, old_ys)
        is_seen &= _are_in(original.content, *_project(back, xs, ys))  # a rotation has corners in `content`
        values = mask[row][..., old_ys.long().clamp(0, shape[-2] - 1), old_xs.long().clamp(0, shape[-1] - 1)]
        moved[row] = torch.where(is_seen, values, moved[row])
    return moved


def _two_views(caller: str, batch: Mapping[str, Any], view: int, to: int) -> tuple[Any, Any]:
    require_keys(caller, batch, "views", "view_fields", "original_size")
    check_view(batch, view)
    check_view(batch, to, "to")
    return batch["view_fields"][view], batch["view_fields"][to]


def _affines(fields: Mapping[str, Any]) -> list[Affine]:
    return [Affine(*first, *second) for first, second in values_of(fields["affine"])]


def _places(fields: Mapping[str, Any]) -> list[_Place]:
    rows = zip(_affines(fields), values_of(fields["content"]), values_of(fields["size"]))
    return [_Place(affine, Rectangle(*content), not any(size)) for affine, content, size in rows]


def _originals(batch: Mapping[str, Any]) -> list[_Place]:
    return [_Place(Affine(), Rectangle(0, 0, width, height)) for height, width in values_of(batch["original_size"])]


def _carry(caller: str, fields: Mapping[str, Any], boxes: Any, targets: Sequence[_Place]) -> list[torch.Tensor]:
    affines = _affines(fields)
    every_row = list(range(len(affines)))
    filled = rows_with_pixels(fields) if "size" in fields else every_row
    in_both = [row for row in filled if not targets[row].is_padding]
    given = next((rows for rows in (filled, every_row, in_both) if len(rows) == len(boxes)), None)
    if given is None:
        raise MixfeedError(
            f"The batch has {counted(len(affines), 'rows')}, but boxes has {len(boxes)}. Give (n, 4) for each row."
        )
    rows = {row: _as_floats(own, row) for row, own in zip(given, boxes)}
    check_pixels(caller, boxes_to_check(caller, [own.reshape(-1, 4) for own in rows.values() if own.shape[-1] == 4]))
    for row, own in rows.items():
        if row in filled:
            rows[row] = _moved(own, _checked(affines[row], row), targets[row], row)
        elif len(own):
            raise MixfeedError(f"Row {row} is padding in this view, since its part has fewer views. Leave it out.")
    return list(rows.values())


def _as_floats(given: Any, row: int) -> torch.Tensor:
    if isinstance(given, Mapping):
        raise MixfeedError(f"Row {row}'s boxes are a dict. Pass the boxes alone: [one['boxes'] for one in found].")
    boxes = torch.as_tensor(given)
    if boxes.shape == (0,):
        boxes = boxes.reshape(0, 4)
    if boxes.ndim < 2 or boxes.shape[-1] not in (2, 3, 4):
        raise MixfeedError(
            f"Row {row}'s boxes must be (n, 4) XYXY, not {tuple(boxes.shape)}. Points are (n, K, 2) or (n, K, 3)."
        )
    return boxes if boxes.dtype == torch.float64 else boxes.float()  # bfloat16 has steps of 4 pixels beyond 512


def _checked(affine: Affine, row: int) -> Affine:
    if not all(map(math.isfinite, affine)):
        raise MixfeedError(
            f"Row {row} has no map back to its original: its 'affine' is NaN. That follows Mosaic, and any function or "
            "other library's transform that may have moved the image. Use mixfeed's own geometry."
        )
    if not affine.determinant:
        raise MixfeedError(f"Row {row} has no map back to its original: its 'affine', {[*affine]}, flattens the image.")
    return affine


def _moved(values: torch.Tensor, source: Affine, target: _Place, row: int) -> torch.Tensor:
    affine = NO_MAP if target.is_padding else source.inverse().then(_checked(target.affine, row))
    if values.shape[-1] != 4:
        return torch.cat([*_project(affine, values[..., :1], values[..., 1:2]), values[..., 2:]], dim=-1)
    if target.is_padding:
        return torch.zeros_like(values)
    boxes = values.reshape(-1, 4)
    xs, ys = _project(affine, boxes[:, 0::2].repeat(1, 2), boxes[:, 1::2].repeat_interleave(2, dim=1))
    left, top, right, bottom = target.content
    xs = xs.clamp(left, right)
    ys = ys.clamp(top, bottom)
    return torch.stack([xs.amin(1), ys.amin(1), xs.amax(1), ys.amax(1)], dim=1).reshape(values.shape)


def _project(affine: Affine, xs: torch.Tensor, ys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # No matrix product, which autocast and TF32 would round.
    return affine.xx * xs + affine.xy * ys + affine.x0, affine.yx * xs + affine.yy * ys + affine.y0


def _are_in(region: Rectangle, xs: torch.Tensor, ys: torch.Tensor) -> torch.Tensor:
    left, top, right, bottom = region
    return (xs >= left) & (xs < right) & (ys >= top) & (ys < bottom)
