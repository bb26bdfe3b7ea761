"""What describes a YOLO dataset: a ``data.yaml``, Darknet's ``.data`` file, a list, or only its folders' names."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from mixfeed._base.errors import SourceError, counted, some
from mixfeed._index.classes import MOST_NAMED_CLASSES
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import TEST, TRAIN, VALIDATION, ending, stem, subfolders
from mixfeed._index.lists import meaningful_lines, read_lines, read_text, unquote
from mixfeed._storage import files as storage
from mixfeed._storage.files import is_litter

_SPLITS = (TRAIN, VALIDATION, TEST)
_MOST_YAML_CHARACTERS = 2**22
_FOLDERS_ABOVE = ("..", "../..", "../../..")

NAMES_FILE = re.compile(r".*\.names|classes\.txt|labels\.txt|_darknet\.labels|predefined_classes\.txt", re.I)
_NUMBERED_NAME = re.compile(r"([0-9]+)\s*:\s+(.+)")  # as a data.yaml has them


@dataclass
class Config:
    """``base`` is relative to the folder that was given or that holds the file, and all other paths to ``base``."""

    entries: list[str]
    """The split's folders of images, and its lists."""
    base: str = ""
    names: list[str] | None = None
    """A class with no name has ""."""
    names_file: str | None = None
    class_count: int | None = None
    file: str | None = None
    """The one that should have named the classes."""
    keypoint_shape: list[int] | None = None
    flip_idx: Any = None
    """As it is written, since it matters only where keypoints are read."""
    keypoint_names: dict[int, list[str]] = field(default_factory=dict)

    def swap(self) -> list[tuple[int, int]] | None:
        """The pairs of keypoints that change places in a mirror."""
        if not (self.flip_idx and self.keypoint_shape):
            return None
        count = self.keypoint_shape[0]
        order = [int(each) if str(each).isdecimal() else -1 for each in self.flip_idx]
        if sorted(order) != list(range(count)) or any(order[other] != own for own, other in enumerate(order)):
            raise SourceError(f"the flip_idx of {self.file} must pair up the {count} keypoints.")
        return [(own, other) for own, other in enumerate(order) if own < other]


def read_config(folder: str, file: str | None, split: str, build_log: BuildLog) -> Config:
    """``file`` is the name of the one that the user gave, in ``folder``."""
    file = file or _config_in(folder, build_log)
    if file is None:
        return Config(_bare_entries(folder, split, build_log))
    path = storage.join(folder, file)
    if ending(file) in ("yaml", "yml"):
        return _from_yaml(_read_yaml(path, build_log), path, split, build_log)
    if ending(file) == "data":
        return _from_darknet(path, split, build_log)
    return Config([file])


def _config_in(folder: str, build_log: BuildLog) -> str | None:
    files = sorted(name for name in build_log.files_in(folder) or () if not is_litter(name))
    texts = {
        name: read_text(storage.join(folder, name), build_log) for name in files if ending(name) in ("yaml", "yml")
    }
    found = [name for name, text in texts.items() if re.search(r"(?m)^\W?(names|nc)\W?\s*:", text)]
    found = [name for name in found if stem(name) == "data"] or found or [n for n in files if ending(n) == "data"]
    if len(found) > 1:
        raise SourceError(f"it holds several descriptions: {some(found)}. Give the path of one.")
    return found[0] if found else None


def _same_split(split: str, name: str) -> bool:
    """``val`` is also ``valid`` and ``val2017``."""
    return name == split or any(re.fullmatch(kind, split) and re.search(kind, name.lower()) for kind in _SPLITS)


def _check_one_split(split: str, matching: list[str]) -> None:
    if len(set(matching)) > 1:
        raise SourceError(f"the split {split!r} could be any of {some(sorted(set(matching)))}. Name one with split=.")


def _bare_entries(folder: str, split: str, build_log: BuildLog) -> list[str]:
    folders = subfolders(folder, build_log)
    tops = [name for name in folders if name.lower() in ("images", "jpegimages")]
    tops = tops or [name for name in folders if name.lower() == "labels"]
    inner = [f"{top}/{name}" for top in tops for name in subfolders(storage.join(folder, top), build_log)]
    lists = [name for name in sorted(build_log.files_in(folder) or ()) if re.fullmatch(r"[a-z]+\d*\.txt", name.lower())]
    places = [*inner, *folders, *lists]
    matching = [place for place in places if stem(posixpath.basename(place)) == split]
    matching = matching or [place for place in places if _same_split(split, stem(posixpath.basename(place)))]
    if matching:
        _check_one_split(split, [stem(posixpath.basename(place)) for place in matching])
        return matching[:1]
    others = [place for place in places if any(re.search(kind, place.lower()) for kind in _SPLITS)]
    if others or split != "train":
        advice = f"It has {some(others)}." if others else "Leave split= out, and divide it with .split()."
        raise SourceError(f"it has no split {split!r}. {advice}")
    return tops[:1] or ["."]


def _read_yaml(path: str, build_log: BuildLog) -> dict[str, Any]:
    text = read_text(path, build_log)
    if len(text) > _MOST_YAML_CHARACTERS:
        raise SourceError(f"{path} is over the limit of {_MOST_YAML_CHARACTERS:,} characters for a data.yaml.")
    try:
        content = yaml.load(text, yaml.BaseLoader)  # which leaves all as text, so a class may be named `no` or `007`
    except (yaml.YAMLError, RecursionError) as error:
        raise SourceError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    if not isinstance(content, dict):
        raise SourceError(f"{path} must be a mapping with `train` and `names`.")
    return {str(key).lower(): value for key, value in content.items() if value not in ("", "null", "~")}


def _from_yaml(content: dict[str, Any], path: str, split: str, build_log: BuildLog) -> Config:
    folder = storage.parent(path)
    key = _key_of(split, content)
    if key is None and not any(_key_of(kind, content) for kind in ("train", "val", "test")):
        config = Config(_bare_entries(folder, split, build_log))
    elif key is None:
        raise SourceError(f"{path} has no key {split!r}. Choose another split=, or divide one with .split().")
    else:
        written = _texts(content[key] if isinstance(content[key], list) else [content[key]], key, path)
        base = _texts([content.get("path", ".")], "path", path)[0]
        config = _locate(folder, base, written, _paths_of_splits(content), key, build_log)
    if content.get("channels", "3") not in ("1", "3"):
        raise SourceError(
            f"{path} says `channels: {content['channels']}`, but Yolo reads only grey and colour images. Read the "
            "bands in a dataset of your own, and declare them as fields.Image()."
        )
    config.file = path
    try:
        _add_names(config, content, folder, build_log)
        _add_keypoints(config, content)
    except (TypeError, ValueError, AttributeError) as error:
        raise SourceError(f"the names, nc, kpt_shape or flip_idx of {path} are malformed ({error}).") from error
    return config


def _key_of(split: str, content: dict[str, Any]) -> str | None:
    matching = [split] if split in content else [key for key in content if _same_split(split, key)]
    _check_one_split(split, matching)
    return matching[0] if matching else None


def _paths_of_splits(content: dict[str, Any]) -> list[str]:
    values = [value for key, value in content.items() if any(re.search(kind, key) for kind in _SPLITS)]
    lists = (value if isinstance(value, list) else [value] for value in values)
    return [path for paths in lists for path in paths if isinstance(path, str)]


def _texts(values: list[Any], key: str, path: str) -> list[str]:
    if not all(isinstance(value, str) for value in values):
        raise SourceError(f"`{key}` in {path} must be text, or a list of it.")
    return values


def _locate(folder: str, path: str, written: list[str], others: list[str], key: str, build_log: BuildLog) -> Config:
    """``path`` may start at the file or where the trainer ran, or be another machine's. ``others`` are all splits'."""
    path = posixpath.normpath(path.replace("\\", "/"))

    def under(base: str) -> Config | None:
        home = folder if base == "." else storage.join(folder, base)
        found = relocate_all(home, [*written, *others], build_log)
        if not all(entry in found for entry in written):  # the images may lie elsewhere
            labels = {entry: re.sub(r"\bimages\b", "labels", entry) for entry in [*written, *others]}
            moved = relocate_all(home, labels.values(), build_log)
            found = {entry: moved[own] for entry, own in labels.items() if own in moved} | found
        if not all(entry in found for entry in written):
            return None
        return Config([found[entry] for entry in written], "" if base == "." else base)

    if as_written := under(path):
        return as_written
    name = posixpath.basename(path)
    beside = next(filter(None, map(under, [".", name, f"../{name}"])), None)
    above = next(filter(None, map(under, _from_above(folder, path))), None)
    if beside and above and not os.path.samefile(*(os.path.join(folder, each.base) for each in (beside, above))):
        raise SourceError(
            f"its `path`, {path}, could be {beside.base or '.'} or {above.base}, seen from {folder}. Write one."
        )
    build_log.note("`path` does not exist, so the dataset was found beside the file", path, bool(beside and not above))
    config = beside or above
    if config is None:
        raise SourceError(f"its `{key}`, {some(written)}, is not in {folder}. Correct `path` or `{key}`.")
    return config


def _from_above(folder: str, path: str) -> list[str]:
    """Ultralytics starts at the working folder or its ``datasets``. Those above the file do not change between runs."""
    if not storage.is_local(folder) or path.startswith("/") or not path.strip("./"):
        return []
    bases = [posixpath.normpath(f"{above}/{start}/{path}") for above in _FOLDERS_ABOVE for start in (".", "datasets")]
    return [base for base in bases if os.path.isdir(os.path.join(folder, base))]


def _add_names(config: Config, content: dict[str, Any], folder: str, build_log: BuildLog) -> None:
    names = content.get("names") or None
    config.class_count = int(content["nc"]) if "nc" in content else None
    if not 0 <= (config.class_count or 0) <= MOST_NAMED_CLASSES:
        raise ValueError(f"nc must be at most {MOST_NAMED_CLASSES:,}")
    if names is None:
        return
    if isinstance(names, str):
        file = relocate(folder, names, build_log)
        if file is None:
            raise ValueError("`names` must be a list, a mapping or a file")
        config.names_file = storage.join(folder, file)
        return
    if isinstance(names, dict):
        by_number = {int(label): name for label, name in names.items()}
        if not 0 <= min(by_number) <= max(by_number) < MOST_NAMED_CLASSES:
            raise ValueError("classes must be numbered from 0")
        names = [by_number.get(label, "") for label in range(max(by_number) + 1)]
    elif config.class_count not in (None, len(names)):  # a mapping's gaps may count either way
        raise ValueError(
            f"nc is {config.class_count}, but there {'is' if len(names) == 1 else 'are'} {counted(len(names), 'names')}"
        )
    if not all(isinstance(name, str) for name in names):
        raise ValueError("each name must be text")
    config.names = names


def _add_keypoints(config: Config, content: dict[str, Any]) -> None:
    if "kpt_shape" not in content:
        return
    count, width = map(int, content["kpt_shape"])
    if not 0 < count < 2**16 or width not in (2, 3):
        raise ValueError("kpt_shape must be a count, and 2 or 3")
    config.keypoint_shape = [count, width]
    config.keypoint_names = {int(label): [*map(str, own)] for label, own in content.get("kpt_names", {}).items()}
    config.flip_idx = content.get("flip_idx")


def _from_darknet(path: str, split: str, build_log: BuildLog) -> Config:
    folder = storage.parent(path)
    pairs = (line.partition("=") for _, line in read_lines(path, build_log))
    content = {key.strip().lower(): unquote(value) for key, _, value in pairs}
    key = _key_of(split, content)
    if key is None:
        raise SourceError(f"{path} has no line `{split} = `. Choose another split=, or divide one with .split().")
    config = _locate(folder, ".", [content[key]], _paths_of_splits(content), key, build_log)
    config.file = path
    names = relocate(folder, content["names"], build_log) if "names" in content else None
    config.names_file = storage.join(folder, names) if names else None
    count = content.get("classes", "")
    config.class_count = min(int(count), MOST_NAMED_CLASSES) if count.isdecimal() else None
    return config


def exists(folder: str, path: str, build_log: BuildLog) -> bool:
    above, name = posixpath.split(path)
    listing = build_log.scan(storage.join(folder, above) if above else folder)
    return name in (".", "..") or (listing is not None and (name in listing.folders or name in listing.files))


def relocate(folder: str, written: str, build_log: BuildLog) -> str | None:
    """What ``written`` means from ``folder``: itself, or else the longest of its tails that exists."""
    return relocate_all(folder, [written], build_log).get(written)


def relocate_all(folder: str, paths: Iterable[str], build_log: BuildLog) -> dict[str, str]:
    """``relocate`` for the paths of one file, without those that are absent.

    A dataset moves as a whole. So where the paths would lose different heads, one is cut only if its head names this
    folder. The others lie in another dataset, whose images this one's must not stand in for.
    """
    found = {}
    for written in dict.fromkeys(paths):
        reading = next((each for each in _readings(written) if exists(folder, each[1], build_log)), None)
        if reading:
            found[written] = reading
    moved_together = len({head for head, _ in found.values()}) == 1
    own_name = storage.name_of(folder)
    return {
        written: tail
        for written, (head, tail) in found.items()
        if moved_together or not head or posixpath.basename(head) == own_name
    }


def _readings(written: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a path into a head that is dropped and a tail."""
    path = posixpath.normpath(written.replace("\\", "/"))
    if path.startswith("../"):  # Roboflow's, which means the file's own folder
        yield "", path.removeprefix("../")
    yield "", path
    parts = path.split("/")
    least = 2 if parts[-1].lower() == "images" else 1  # `images` alone may hold every split
    for first in range(1, len(parts) - least + 1):
        yield "/".join(parts[:first]), "/".join(parts[first:])


def files_of_names(folders: Iterable[str], build_log: BuildLog) -> list[str]:
    """The first file of names in each of these folders that has one."""
    files = []
    for folder in folders:
        names = sorted(filter(NAMES_FILE.fullmatch, build_log.files_in(folder) or ()))
        files += [storage.join(folder, name) for name in names[:1]]
    return files


def agreed_names(files: list[str], used: Collection[int], count: int | None, build_log: BuildLog) -> list[str]:
    """The longest of the files' lists. labelImg writes one in each folder, in the order that classes were drawn in.

    Args:
        used: The classes that the labels have.
        count: The number of classes, if the dataset states it.
    """
    lists = {file: _read_names(file, used, count, build_log) for file in files}
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise SourceError(
                f"{longest} and {file} number the classes differently. Open each folder as a source of its own, with "
                "the same classes=; or, if one list holds for all, pass it as names=."
            )
    if count not in (None, len(lists[longest])):
        raise SourceError(
            f"it states {counted(count, 'classes')}, but {longest} names {len(lists[longest])}. Correct either, or "
            "pass names=."
        )
    return lists[longest]


def _by_number(file: str, pairs: list[tuple[int, str]]) -> list[str]:
    if sorted(number for number, _ in pairs) != list(range(len(pairs))):
        raise SourceError(f"{file} numbers its classes, but not once each from 0. Correct it, or pass names=.")
    return [name for _, name in sorted(pairs)]


def _read_names(file: str, used: Collection[int], count: int | None, build_log: BuildLog) -> list[str]:
    """An empty line may be mere spacing, or a class with no name, which is then ""."""
    text = read_text(file, build_log)
    named = {number: unquote(line) for number, line in meaningful_lines(text)}
    numbered = [_NUMBERED_NAME.fullmatch(line) for line in named.values()]
    if numbered and all(numbered):
        return _by_number(file, [(int(match[1]), unquote(match[2])) for match in numbered if match])
    lines = text.split("\n")[: max(named, default=0)]
    closed = list(named.values())
    spaced = [named.get(number, "") for number, line in enumerate(lines, 1) if number in named or not line.strip()]
    if spaced == closed:
        return closed
    readings = [names for names in (closed, spaced) if all(label < len(names) and names[label] for label in used)]
    readings = [names for names in readings if count in (None, len(names))]
    if len(readings) == 2:
        below = next(name for name in spaced[spaced.index("") :] if name)
        raise SourceError(
            f"{file} has an empty line, so {below!r} may be class {closed.index(below)} or {spaced.index(below)}. "
            "Remove the line or write a name on it, or pass the list as names=."
        )
    return readings[0] if readings else closed
