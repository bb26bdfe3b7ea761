"""Makes the datasets that the manual draws as directory trees, so that its calls open what it shows."""

import re
import shutil
import struct
import tarfile

import numpy as np
from PIL import Image

HEIGHT, WIDTH = 480, 640


def files_of(tree):
    """Each file's path and lines. Indentation gives the folders, and a file's lines stand to the right of its name."""
    files, folders = {}, []
    lines, text_column = [], None
    for line in tree.splitlines():
        indent, name, gap, text = re.fullmatch(r"( *)(\S+)( *)(.*)", line).groups()
        if text_column and len(indent) >= text_column:
            lines.append(line[text_column:])
            continue
        folders = folders[: len(indent) // 2]
        text_column = len(indent + name + gap) if text else None
        if name.endswith("/"):
            folders.append(name)
        else:
            lines = files["".join(folders) + name] = [text]
    return files


def write_file(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".flo":
        path.write_bytes(b"PIEH" + struct.pack("<ii", WIDTH, HEIGHT) + bytes(HEIGHT * WIDTH * 8))
    elif path.parent.name == "depth":
        Image.fromarray(np.full((HEIGHT, WIDTH), 1500, np.uint16)).save(path)
    elif path.suffix in (".jpg", ".png"):
        scale = 4 if path.parent.name == "X4" else 1
        Image.new("L", (WIDTH // scale, HEIGHT // scale), 1).save(path)
    else:
        path.write_text("\n".join(lines) + "\n")


def pack(folder):
    """Replace a folder by an archive of the same name."""
    members = folder.rename(folder.with_suffix(".members"))
    with tarfile.open(folder, "w") as archive:
        for file in sorted(members.iterdir()):
            archive.add(file, file.name)
    shutil.rmtree(members)


def write_trees(trees, root):
    files = {root / name: lines for tree in trees for name, lines in files_of(tree).items()}
    for path, lines in files.items():
        write_file(path, lines)
    for folder in {path.parent for path in files if path.parent.suffix == ".tar"}:
        pack(folder)
