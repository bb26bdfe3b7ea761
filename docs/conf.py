"""Sphinx's settings for the site. ``make docs`` builds it, through scripts/build_docs.py."""

import mixfeed

project = "mixfeed"
release = mixfeed.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
myst_heading_anchors = 4  # the anchors that a git host gives to headings

autodoc_default_options = {"members": True, "undoc-members": True, "inherited-members": True}
autodoc_member_order = "alphabetical"
autodoc_typehints = "none"  # most annotations are private aliases, and the docstrings say in words what is taken
napoleon_use_ivar = True
python_maximum_signature_line_length = 100
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"mixfeed {release}"
html_show_copyright = False
html_copy_source = False


def skip_foreign_members(app, owner, name, member, skip, options):
    """Leave out what a class inherits from Python or PyTorch, and the machinery of samples and steps."""
    if owner == "module":
        return None
    definition = getattr(member, "fget", member)
    if name != "check" and str(getattr(definition, "__qualname__", "")).startswith(("Pending.", "Step.")):
        return True
    return None if str(getattr(definition, "__module__", "")).startswith("mixfeed") else True


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign_members)
