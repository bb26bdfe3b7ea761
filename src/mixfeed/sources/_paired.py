"""Low-quality images with their high-quality targets."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np
from typing_extensions import Unpack

from mixfeed._base.arguments import Missing, PathOrUrl, check_choice, check_int
from mixfeed._base.errors import some
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare, list_images
from mixfeed._index.lists import read_meta_info
from mixfeed._index.matching import Match, Side, check_template, complete, fill, list_sides, strip
from mixfeed._storage import databases
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob
from mixfeed.fields._infer import IMAGE
from mixfeed.sources._indexed import Indexed, schema_of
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
        missing: ``"error"``, or ``"skip"`` to leave out unpaired files.
        **storage_arguments: Those of ``Source``, such as ``cache`` and ``storage_options``.

    Example:
        ``Paired("Set5/LR_bicubic/X4", "Set5/HR", scale=4, template="{}x4")``
    """

    def __init__(
        self,
        lq: PathOrUrl,
        gt: PathOrUrl,
        *,
        scale: int,
        template: str = "{}",
        gt_template: str = "{}",
        meta_info: PathOrUrl | None = None,
        missing: Missing = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(**storage_arguments)
        self._lq = self._locations.folder("Paired's lq", lq)
        self._gt = self._locations.folder("Paired's gt", gt)
        self.scale = check_int("scale", scale, least=1)
        self.schema = schema_of(target=IMAGE.replace(upscale=self.scale))
        templates = check_template("template", template), check_template("gt_template", gt_template)
        listing = None if meta_info is None else self._locations.file("Paired's meta_info", meta_info)
        check_choice("missing", missing, ("error", "skip"))
        self._databases = {
            place: databases.open_database(place) for place in (self._lq, self._gt) if databases.is_database(place)
        }
        key = ["Paired", self._lq, self._gt, self.scale, templates, listing, missing]
        self._open(self._gt, key, lambda build_log: self._build(*templates, listing, missing, build_log))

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
        columns = {}

        def measure(pairs: list[tuple[str, str]]) -> str:
            columns["sizes"], misfits = self._measure(pairs, build_log)
            return f"{len(misfits):,} pairs are mis-sized: {some(misfits, 3)}. Check scale=." if misfits else ""

        pairs = complete(
            matches, sides, listed=bool(listing), missing=missing, advice=advice, build_log=build_log, check=measure
        )
        target_names, input_names = zip(*pairs)
        columns |= pack_strings("names", target_names) | pack_strings("inputs", input_names)
        return columns, {"identity": identity_of(columns, "names")}

    def _sides(self, templates: tuple[str, str], missing: Missing, build_log: BuildLog) -> tuple[Side, Side]:
        if self._databases:
            return self._side(self._gt, build_log), self._side(self._lq, build_log)
        return list_sides((self._gt, self._lq), templates, missing, build_log)

    def _side(self, place: str, build_log: BuildLog) -> Side:
        if place not in self._databases:
            return Side(place, list_images(place, build_log))
        build_log.watch(storage.join(place, "data.mdb"))
        return Side(place, self._databases[place].keys())

    def _measure(self, pairs: list[tuple[str, str]], build_log: BuildLog) -> tuple[np.ndarray, list[str]]:
        """The inputs' sizes, and what is wrong with each mis-sized pair."""
        extents = [extent for target, given in pairs for extent in self._pair(given, target)]
        exif = self._interpretation.exif
        sizes = read_sizes(len(extents), lambda row: size_in_header(extents[row], exif)).reshape(-1, 2, 2)
        readable = sizes.all(axis=(1, 2))
        for row in np.flatnonzero(~readable):
            build_log.note("pairs hold a file that cannot be read", extents[2 * row + bool(sizes[row, 0, 0])])
        wrong = np.flatnonzero(readable & (sizes[:, 1] // self.scale != sizes[:, 0]).any(axis=1))
        return sizes[:, 0], [f"{extents[2 * row + 1]} {self._misfit(extents[2 * row], *sizes[row])}" for row in wrong]

    def _misfit(self, given: Blob, size: Any, target_size: Any) -> str:
        return f"is {target_size[1]} x {target_size[0]}, not {self.scale} times the {size[1]} x {size[0]} of {given}"

    def _pair(self, given: str, target: str) -> list[Blob]:
        return [
            self._databases[place].blob(name) if place in self._databases else storage.file_in(place, name)
            for place, name in ((self._lq, given), (self._gt, target))
        ]

    def record(self, index: int) -> Record:
        name = self._names.string(index)
        given, target = self._pair(self._rows["inputs"].string(index), name)
        return {"image": LocatedFile(given), "target": LocatedFile(target), "id": name}

    def column(self, name: str) -> Any:
        return self._indexed_sizes() if name == "sizes" else None  # all headers were read for the index
