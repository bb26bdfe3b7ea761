"""Build the manual as a site in build/docs/html. Any warning or broken link fails the build.

The pages are plain Markdown, written to be read on a git host. So this script copies them to build/docs/source, and
adds there what only a site needs: the navigation, a page for each public module, and a page for each example. A warning
names the copy, which has the same path and line numbers as the original, except that README.md is index.md.
"""

import os
import pkgutil
import re
import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import main as sphinx_build

import mixfeed.compat

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"

# The sidebar. A page of docs/ that is not named here goes under "Manual", and docs/x/y.md goes under docs/x.md.
SECTIONS = {
    "Tutorials": ["docs/dataloader.md", "docs/tutorials/fine-tuning.md", "docs/tutorials/co-training.md"],
    "Manual": [],
    "Look-up": ["docs/gallery.md", "docs/reference.md", "examples/index.md"],
    "Development": ["CHANGELOG.md", "CONTRIBUTING.md", "docs/architecture.md", "LICENSE.md"],
}
LANGUAGES = {".py": "python", ".yaml": "yaml"}

# Code is matched too, so that what looks like a link inside it, such as `losses[name](batch)`, is passed over.
CODE_OR_LINK = re.compile(
    r"^```.*?^```|`[^`\n]+`|(?<!!)\[(?P<text>[^\[\]]*)\]\((?P<file>[^)#:\s]+)(?P<anchor>#[^)\s]*)?\)", re.M | re.S
)


def public_modules():
    compat = [module.name for module in pkgutil.iter_modules(mixfeed.compat.__path__, "mixfeed.compat.")]
    main = ["mixfeed", "mixfeed.sources", "mixfeed.transforms", "mixfeed.fields"]
    return main + [name for name in compat if "._" not in name]


def examples():
    return sorted(file for file in (ROOT / "examples").iterdir() if file.suffix in LANGUAGES)


def page_names():
    """The page of the site for each file or folder of the repository that has one."""
    names = {file: str(file.relative_to(ROOT)) for file in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]}
    names |= {file: f"examples/{file.name}.md" for file in examples()}
    return names | {
        ROOT / "README.md": "index.md",
        ROOT / "examples": "examples/index.md",
        ROOT / "LICENSE": "LICENSE.md",
    }


def with_site_links(file, names):
    """A page's text, with its links led to the site's pages. One to any other file of the repository becomes plain."""

    def replace(match):
        if not match["file"]:
            return match[0]
        target = (file.parent / match["file"]).resolve()
        if target in names:
            page = os.path.relpath(ROOT / names[target], file.parent)
            return f"[{match['text']}]({page}{match['anchor'] or ''})"
        return match["text"] if target.exists() else match[0]  # a broken link stays, for Sphinx to report

    return CODE_OR_LINK.sub(replace, file.read_text())


def listing(file):
    return f"# {file.name}\n\n````{LANGUAGES.get(file.suffix, 'text')}\n{file.read_text()}````\n"


def toctree(pages, *options):
    entries = [f"/{page.removesuffix('.md')}" for page in pages]
    return "\n".join(["", "```{toctree}", ":titlesonly:", *options, "", *entries, "```", ""])


def add_navigation(pages):
    sections = {title: list(listed) for title, listed in SECTIONS.items()}
    placed = {"index.md"}.union(*sections.values())
    children = {}
    for page in (page for page in pages if page not in placed):
        folder = Path(page).parent
        parents = [parent for parent in (f"{folder}.md", f"{folder}/index.md") if parent in pages and folder.name]
        if parents:
            children.setdefault(parents[0], []).append(page)
        else:
            sections["Tutorials" if folder.name == "tutorials" else "Manual"].append(page)

    front = pages["index.md"]
    sections["Manual"].sort(key=lambda page: front.rfind(f"]({page})") % len(front))  # as in the README, others last
    for title, listed in sections.items():
        pages["index.md"] += toctree(listed, ":hidden:", f":caption: {title}")
    for parent, listed in children.items():
        is_linked = all(f"{Path(page).name})" in pages[parent] for page in listed)
        pages[parent] += toctree(listed, ":hidden:") if is_linked else toctree(listed)


def write_source(folder):
    names = page_names()
    pages = {name: with_site_links(file, names) for file, name in sorted(names.items()) if file.suffix == ".md"}
    pages |= {names[file]: listing(file) for file in [*examples(), ROOT / "LICENSE"]}
    pages["examples/index.md"] = "# Examples\n\nThese are the recipes and scripts of the folder `examples/`.\n"
    for module in public_modules():
        pages[f"docs/reference/{module}.md"] = f"# {module}\n\n```{{eval-rst}}\n.. automodule:: {module}\n```\n"
    add_navigation(pages)

    shutil.copytree(DOCS, folder / "docs")  # for the pictures
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def main():
    build = ROOT / "build/docs"
    shutil.rmtree(build, ignore_errors=True)  # Sphinx does not repeat its warnings about pages that it has cached
    write_source(build / "source")
    options = ["--fail-on-warning", "--quiet", "--conf-dir", DOCS, "--doctree-dir", build / "doctrees"]
    status = sphinx_build([str(argument) for argument in (*options, build / "source", build / "html")])
    if status == 0:
        print(f"The site is at {(build / 'html/index.html').relative_to(ROOT)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
