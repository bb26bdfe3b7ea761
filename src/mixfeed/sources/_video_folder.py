"""Video files with at most one label each, in a folder tree."""

from __future__ import annotations

from collections.abc import Callable

from typing_extensions import Unpack

from mixfeed._base.arguments import Classes, Missing, PathOrUrl
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import list_videos
from mixfeed.sources._folder import ImageFolder
from mixfeed.sources._source import Storage


class VideoFolder(ImageFolder):
    """A folder with a subfolder of video files for each class, or a flat folder of videos without labels.

    It needs the extra ``video``. Samples have ``image``, ``frames``, ``label`` and ``id``, which is the path relative
    to ``root``. A chain must pick their frames, while ``source[i]`` gives them all, as uint8 ``(T, 3, H, W)``.

    Args:
        root: The folder. A class's videos may lie at any depth in its subfolder.
        classes: Names whose places are the labels, or a mapping from names to labels. The default is the subfolders'
            names, sorted. If they are numbers, ``"numeric"`` puts 2 before 10, and ``"text"`` puts it after.
        captions: An ending, such as ``".txt"``. Samples then have ``captions``, from the file beside each video.
        missing: ``"error"``, or ``"skip"`` to leave out videos that have no such file, or that lie beside the class
            folders.
        **storage_arguments: Those of ``Source``, such as ``disk_cache`` and ``storage_options``.

    Example:
        ``Loader(VideoFolder("kinetics/train"), global_batch_size=8, transform=[RandomFrames(16), Resize((224, 224))])``
    """

    _noun = "video"

    def __init__(
        self,
        root: PathOrUrl,
        *,
        classes: Classes | None = None,
        captions: str | None = None,
        missing: Missing = "error",
        **storage_arguments: Unpack[Storage],
    ) -> None:
        super().__init__(root, classes=classes, captions=captions, missing=missing, **storage_arguments)
        self._names_videos = True

    def _list_files(self, is_expected: Callable[[str], bool], missing: Missing, build_log: BuildLog) -> list[str]:
        return list_videos(self._root, build_log, is_expected)
