"""Low-quality images with their high-quality targets."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Missing, PathOrUrl, check_choice, check_flag, check_int, is_sequence
from mixfeed._base.errors import SourceError, counted, some
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare, list_images
from mixfeed._index.lists import read_meta_info
from mixfeed._index.matching import Match, Side, check_template, complete, fill, list_sides, strip
from mixfeed._storage import databases
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob
from mixfeed.fields._infer import IMAGE
from mixfeed.sources._frame_files import FrameFiles
from mixfeed.sources._frame_folders import frame_columns, frames_in, measure_videos, pack_frames
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._paired_videos import pair_videos
from mixfeed.sources._records import LocatedFile, Record
from mixfeed.sources._source import Storage
from mixfeed.sources._surveys import read_sizes, size_in_header


class Paired(Indexed):
    """Pairs for restoration and super-resolution, from two folders or two LMDB databases.

    Samples have ``image`` (the low-quality one), ``target`` and ``id`` (the target's name). A target that exceeds
    ``scale`` times its input by less than ``scale`` pixels is trimmed. Unpaired and mis-sized files are named when the
    source is opened.

    Args:
        lq: The inputs' folder or database. It may be the targets' own folder, if the templates tell them apart.
        gt: The targets'.
        scale: A target's size over its input's.
        template: An input's name, with ``{}`` for its target's. Endings are left out of both.
        gt_template: The part of a target's name that stands for ``{}``, such as ``"{}_HR"``.
        meta_info: A text file that chooses the pairs: ``gt_name (h,w,c)``, ``gt_name`` or ``gt_name, lq_name`` a line.
            With ``clips``, a line is ``video count (h,w,c)`` or ``video``.
        clips: Each folder of frames is a sample, as in REDS and Vimeo-90K, and ``id`` is its path. If ``gt`` holds only
            each video's middle frame, ``target`` is that one frame, as after ``MiddleTarget``.
        exclude: With ``clips``, the videos to leave out, such as REDS4: ``["000", "011", "015", "020"]``.
        missing: ``"error"``, or ``"skip"`` to leave out unpaired files, or with ``clips`` their whole videos.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``Paired("Set5/LR_bicubic/X4", "Set5/HR", scale=4, template="{}x4")``
    """

    _folders_above_frames = 1

    def __init__(
        self,
        lq: PathOrUrl,
        gt: PathOrUrl,
        *,
        scale: int,
        template: str = "{}",
        gt_template: str = "{}",
        meta_info: PathOrUrl | None = None,
        clips: bool = False,
        exclude: Sequence[str] = (),
        missing: Missing = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._lq = self._locations.folder("Paired's lq", lq)
        self._gt = self._locations.folder("Paired's gt", gt)
        self.scale = check_int("scale", scale, least=1)
        self._caches_frames = self._gives_clips = check_flag("clips", clips)
        if not is_sequence(exclude) or not all(isinstance(name, str) for name in exclude):
            raise SourceError(f"exclude must be a list of videos' names, not {exclude!r}. Write numbers in quotes.")
        if len(exclude) and not clips:
            raise SourceError("exclude names videos, so it needs clips=True.")
        self._excluded = sorted(exclude)
        templates = check_template("template", template), check_template("gt_template", gt_template)
        listing = None if meta_info is None else self._locations.file("Paired's meta_info", meta_info)
        check_choice("missing", missing, ("error", "skip"))
        self._databases = {
            place: databases.open_database(place) for place in (self._lq, self._gt) if databases.is_database(place)
        }
        key = ["Paired", self._lq, self._gt, self.scale, templates, listing, missing]
        key += ["clips", self._excluded] if clips else []
        build = self._build_clips if clips else self._build
        self._open(self._gt, key, lambda build_log: build(*templates, listing, missing, build_log))
        is_of_middle_frame = self._index.facts.get("has_only_middles", False)
        self.schema = schema_of(target=IMAGE.replace(upscale=self.scale, is_of_middle_frame=is_of_middle_frame))

    def _build(
        self, template: str, gt_template: str, listing: str | None, missing: Missing, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        targets, inputs = sides = self._sides((gt_template, template), missing, build_log)

        def input_of(target: str | None) -> str | None:
            core = target and strip(gt_template, bare(target))
            if core is None:
                return None
            name = fill(template, core)
            return inputs.find(name, target or "") or (inputs.find(posixpath.basename(name)) if listing else None)

        def listed(file: str) -> Iterator[Match]:
            for number, (target_name, *input_name) in read_meta_info(file, build_log):
                target = targets.find(bare(target_name), target_name)
                given = inputs.find(bare(input_name[0]), input_name[0]) if input_name else input_of(target)
                yield Match(target, given, f"{target_name!r} (line {number} of {file})")

        matches = listed(listing) if listing else (Match(n, input_of(n), f"{self._gt}/{n}") for n in targets.names)
        advice = "Check template= and gt_template="
        if all("/" in name for name in targets.names):
            advice = f"If the folders are videos, pass clips=True. {advice}"
        columns = {}

        def measure(pairs: list[tuple[str, str]]) -> str:
            columns["sizes"], columns["is_unreadable"], misfits = self._measure(pairs, build_log)
            return (
                f"{counted(len(misfits), 'pairs are')} mis-sized: {some(misfits, 3)}. Check scale=." if misfits else ""
            )

        pairs = complete(
            matches, sides, listed=bool(listing), missing=missing, advice=advice, build_log=build_log, check=measure
        )
        target_names, input_names = zip(*pairs)
        columns |= pack_strings("names", target_names) | pack_strings("inputs", input_names)
        return columns, {"identity": identity_of(columns, "names")}

    def _build_clips(
        self, template: str, gt_template: str, listing: str | None, missing: Missing, build_log: BuildLog
    ) -> tuple[Columns, dict[str, Any]]:
        sides = self._sides((gt_template, template), missing, build_log)
        videos = pair_videos(sides, (gt_template, template), listing, self._excluded, missing, build_log)
        names, inputs, targets = zip(*videos)
        exif = self._interpretation.exif
        sizes = measure_videos(inputs, functools.partial(self._blob_of, self._lq), exif, build_log)
        target_sizes = measure_videos(targets, functools.partial(self._blob_of, self._gt), exif, build_log)
        is_wrong = sizes.all(axis=1) & target_sizes.all(axis=1) & (target_sizes // self.scale != sizes).any(axis=1)
        misfits = [
            f"{self._gt}/{names[row]} {self._misfit(f'its input in {self._lq}', sizes[row], target_sizes[row])}"
            for row in np.flatnonzero(is_wrong)
        ]
        if misfits:
            raise SourceError(f"{counted(len(misfits), 'videos are')} mis-sized: {some(misfits, 3)}. Check scale=.")
        columns = pack_strings("names", names) | frame_columns(inputs, sizes) | pack_frames("targets", targets)
        columns["target sizes"] = target_sizes
        has_only_middles = any(len(video.targets) < len(video.inputs) for video in videos)
        return columns, {"identity": identity_of(columns, "names", "lengths"), "has_only_middles": has_only_middles}

    def _sides(self, templates: tuple[str, str], missing: Missing, build_log: BuildLog) -> tuple[Side, Side]:
        if self._databases:
            return self._side(self._gt, build_log), self._side(self._lq, build_log)
        return list_sides((self._gt, self._lq), templates, missing, build_log)

    def _side(self, place: str, build_log: BuildLog) -> Side:
        if place not in self._databases:
            return Side(place, list_images(place, build_log))
        build_log.watch(storage.join(place, "data.mdb"))
        return Side(place, self._databases[place].keys())

    def _measure(self, pairs: list[tuple[str, str]], build_log: BuildLog) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """The inputs' sizes, which pairs cannot be read, and what is wrong with each mis-sized pair."""
        extents = [extent for target, given in pairs for extent in self._pair(given, target)]
        exif = self._interpretation.exif
        sizes = read_sizes(len(extents), lambda row: size_in_header(extents[row], exif)).reshape(-1, 2, 2)
        readable = sizes.all(axis=(1, 2))
        for row in np.flatnonzero(~readable):
            build_log.note("pairs hold a file that cannot be read", extents[2 * row + bool(sizes[row, 0, 0])])
        wrong = np.flatnonzero(readable & (sizes[:, 1] // self.scale != sizes[:, 0]).any(axis=1))
        misfits = [f"{extents[2 * row + 1]} {self._misfit(extents[2 * row], *sizes[row])}" for row in wrong]
        return sizes[:, 0], np.logical_not(readable), misfits

    def _misfit(self, given: object, size: Any, target_size: Any) -> str:
        return f"is {target_size[1]} x {target_size[0]}, not {self.scale} times the {size[1]} x {size[0]} of {given}"

    def _pair(self, given: str, target: str) -> list[Blob]:
        return [self._blob_of(self._lq, given), self._blob_of(self._gt, target)]

    def _blob_of(self, place: str, name: str) -> Blob:
        return self._databases[place].blob(name) if place in self._databases else storage.file_in(place, name)

    def record(self, index: int) -> Record:
        name = self._names.string(index)
        if not self._gives_clips:
            given, target = self._pair(self._rows["inputs"].string(index), name)
            return {"image": LocatedFile(given), "target": LocatedFile(target), "id": name}
        inputs = frames_in(self._rows["frames"], index)
        targets = frames_in(self._rows["targets"], index)
        targets *= len(inputs) // len(targets)  # a lone middle frame stands in every place
        size, target_size = (self._index.columns[column][index] for column in ("sizes", "target sizes"))
        return {
            "image": FrameFiles.named(inputs, functools.partial(self._blob_of, self._lq), size),
            "target": FrameFiles.named(targets, functools.partial(self._blob_of, self._gt), target_size),
            "id": name,
        }

    def column(self, name: str) -> Any:
        return self._indexed_sizes() if name == "sizes" else super().column(name)  # headers were read for the index
