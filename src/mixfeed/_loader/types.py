"""What editors and type checkers know of a loader's options and batches."""

import multiprocessing.context
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, TypedDict

import torch

from mixfeed._base.arguments import Role
from mixfeed.transforms import ResizeToBucket
from mixfeed.transforms._step import Step


class Batch(TypedDict):
    """A loader's batch, for annotating your own code. A batch has only the keys that its sources and chain give.

    ``B`` is this rank's batch size, and ``n`` an image's number of objects. Coordinates are in the output's pixels.

    Example:
        ::

            def loss_of(batch: mixfeed.Batch) -> torch.Tensor:
                return cross_entropy(model(batch["image"]), batch["label"])
    """

    image: torch.Tensor
    """``(B, 3, H, W)`` RGB. It is uint8 unless the chain has ``ToFloat`` or ``Normalize``."""
    views: list[torch.Tensor]
    """After ``Views``, one ``(B, 3, h, w)`` for each view, in place of ``image``."""
    view_fields: list[dict[str, Any]]
    """For each view, its own ``size``, ``content``, ``affine``, the fields that move, and ``objects``."""
    frames: torch.Tensor
    """For clips, whose ``image`` is ``(B, T, 3, H, W)``: int64 ``(B, T)``, each frame's place in its video."""
    visible: list[torch.Tensor]
    """For each clip, bool ``(n, T)``: the frames that each track is in. ``boxes`` are then ``(n, T, 4)``."""
    tracks: list[torch.Tensor]
    """For each clip, int64 ``(n,)``: each track's number."""
    source: list[str]
    """The name of each row's part."""
    index: torch.Tensor
    """int64 ``(B,)``: each sample's position in its source."""
    id: list[Any]
    """Each sample's id in its format, or its relative path."""
    size: torch.Tensor
    """int64 ``(B, 2)``: each image's height and width before the batch was padded."""
    original_size: torch.Tensor
    """int64 ``(B, 2)``: each image's height and width before any transform."""
    content: torch.Tensor
    """float32 ``(B, 4)`` XYXY: the upright box around the real picture, without padding."""
    affine: torch.Tensor
    """float32 ``(B, 2, 3)``: the matrix from the original's (x, y, 1) to the output's (x, y); NaN if there is none."""
    valid: torch.Tensor
    """In evaluation, bool ``(B,)``: the rows to count."""
    label: torch.Tensor
    """int64 ``(B,)``, or float32 ``(B, num_classes)`` after ``MixUp`` or ``CutMix``."""
    boxes: list[torch.Tensor]
    """For each image, float32 ``(n, 4)`` XYXY."""
    oriented_boxes: list[torch.Tensor]
    """For each image, float32 ``(n, 4, 2)``: the corners of each box."""
    classes: list[torch.Tensor]
    """For each image, int64 ``(n,)``: the class of each object."""
    instance_masks: list[torch.Tensor]
    """For each image, bool ``(n, H, W)``."""
    keypoints: list[torch.Tensor]
    """For each image, float32 ``(n, K, 3)``: x, y and visibility."""
    tags: list[list[int]]
    """For each image, the classes that it shows."""
    negative_classes: list[list[int]]
    """For each image, the classes that are known to be absent."""
    non_exhaustive_classes: list[list[int]]
    """For each image, the classes that are not fully annotated."""
    captions: list[list[str]]
    """For each image, its captions."""
    json: list[Any]
    """For each image, the parsed ``json`` member from its tar shard."""
    mask: torch.Tensor
    """int64 ``(B, H, W)``, padded with the source's ignore index."""
    target: torch.Tensor
    """The high-quality images of restoration pairs."""
    flow: torch.Tensor
    """float32 ``(B, 2, H, W)`` from files; NaN where it is unknown."""
    depth: torch.Tensor
    """float32 ``(B, H, W)``; 0 where it is unknown."""


class MapStyleDataset(Protocol):
    """One of ``mixfeed.sources``, or any other object with a length and an item for each index."""

    def __getitem__(self, index: int, /) -> Any: ...  # torch's Dataset declares no __len__, so none is asked for here


Mixing = Literal["per_step", "per_rank", "per_sample"]
WeightUnit = Literal["samples", "batches"]
ProcessContext = Literal["fork", "forkserver", "spawn"] | multiprocessing.context.BaseContext
Device = torch.device | str | int
MemoryFormat = torch.memory_format | Literal["contiguous_format", "channels_last"]
Decode = Literal["full", "reduced"]
OnError = Literal["raise", "replace"]

_AnyTransform = Step | Callable[..., Any]
_Chain = _AnyTransform | Sequence[_AnyTransform]

# A role tells a recipe what its plain values stand for.
SourceArgument = Annotated[MapStyleDataset, Role.SOURCE]
TransformArgument = Annotated[_Chain | Mapping[int, _Chain] | None, Role.TRANSFORMS]
AspectGroups = Annotated[bool | Sequence[float] | ResizeToBucket, Role.ASPECT_GROUPS]
Output = Annotated[Sequence[str] | Mapping[str, str] | Callable[[Any], Any], Role.OUTPUT]
