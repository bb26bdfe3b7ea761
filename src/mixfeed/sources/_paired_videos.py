"""Pairing two trees of frames, video by video. One unpaired frame spoils its video, since a gap would be a jump."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mixfeed._base.arguments import Missing
from mixfeed._base.errors import SourceError, counted, nearest
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare
from mixfeed._index.matching import Match, Side, complete, fill, strip
from mixfeed.sources._frame_folders import find_videos, listed_videos


class PairedVideo(NamedTuple):
    name: str
    inputs: list[str]
    targets: list[str]
    """One for each input, or only the middle one's."""


def pair_videos(
    sides: tuple[Side, Side],
    templates: tuple[str, str],
    listing: str | None,
    excluded: Sequence[str],
    missing: Missing,
    build_log: BuildLog,
) -> list[PairedVideo]:
    """In ``sides`` and ``templates``, the targets come first."""
    gt, lq = sides
    gt_template, template = templates
    targets = find_videos(gt.place, gt.names, "gt_template", gt_template, build_log)
    inputs = find_videos(lq.place, lq.names, "template", template, build_log)
    target_folders, input_folders = Side(gt.place, list(targets)), Side(lq.place, list(inputs))
    left_out = {_video_to_exclude(name, target_folders) for name in excluded}
    # Vimeo-90K's test set, and BasicSR's database of its training set, keep one target for seven inputs.
    has_only_middles = all(len(frames) == 1 for frames in targets.values())

    def match(video: str, count: int | None, called: str) -> Match:
        folder = input_folders.find(video)
        if folder is None:
            return Match(video, None, called)
        frames = inputs[folder]
        found = [lq.find(fill(template, strip(gt_template, bare(name)) or ""), name) for name in targets[video]]
        if None in found:
            return Match(video, None, f"{gt.place}/{targets[video][found.index(None)]}")
        wanted = [frames[len(frames) // 2]] if has_only_middles else frames
        if found != wanted:
            return Match(None, folder, f"{lq.place}/{min(set(wanted) - set(found), default=folder)}")
        if count not in (None, len(frames)):
            if missing != "skip":
                problem = f"{called} should have {counted(count, 'frames')} and not {len(frames):,}."
                raise SourceError(f"{problem} Mend meta_info, or pass missing='skip' to leave such videos out.")
            return Match(None, None, called)
        return Match(video, folder, called)

    def matches() -> Iterator[Match]:
        every = ((video, None, f"{gt.place}/{video}") for video in targets)
        for video, count, called in listed_videos(listing, target_folders, build_log) if listing else every:
            if video not in left_out:
                yield match(video, count, called) if video else Match(None, None, called)
        for folder in () if listing else inputs:
            if not target_folders.find(folder):
                yield Match(None, folder, f"{lq.place}/{folder}")

    all_matches = list(matches())
    if left_out and not all_matches:
        raise SourceError("exclude= leaves out every video.")
    advice = "Check meta_info= and template=" if listing else "Check template= and gt_template="
    pairs = complete(all_matches, sides, listed=True, missing=missing, advice=advice, build_log=build_log)
    return [PairedVideo(video, inputs[folder], targets[video]) for video, folder in pairs]


def _video_to_exclude(name: str, videos: Side) -> str:
    """A misspelt name would leave a validation video in the training set."""
    video = videos.find(name.rstrip("/"))
    if video is None:
        raise SourceError(
            f"exclude= names {name!r}, which is no video in {videos.place}. {nearest(name, videos.names)}"
        )
    return video
