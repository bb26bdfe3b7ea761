"""From each part's first samples, the fields and views that a batch has whichever parts its rows come from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from mixfeed._base.errors import MixfeedError
from mixfeed._batch.feed import Feed
from mixfeed._sample.sample import Sample
from mixfeed._sample.table import Example, ViewExample, as_clip, can_stack
from mixfeed._sample.views import as_view, has_aligned_views, with_views
from mixfeed.fields._rasters import AlignedViews, Image, Views
from mixfeed.fields._schema import join_kinds

ByFeed = Mapping[Feed, Sequence[Sample]]


def examples_of(samples: ByFeed, drawn: Collection[Feed], views: Example | None) -> dict[str, Example]:
    """The fields at a batch's top level. Those of the parts that are ``drawn`` decide the kinds."""
    if views is None:
        return _joined(samples, drawn)
    are_aligned = type(views.kind) is AlignedViews
    rows = {
        feed: [with_views(one, 0, are_aligned=are_aligned, moved=views.value[0].fields) for one in own]
        for feed, own in samples.items()
    }
    return _joined(rows, drawn) | {"views": views}


def example_of_views(samples: ByFeed) -> Example | None:
    """None if no part has views."""
    holders = [one for own in samples.values() for one in own if one.schema.has_views]
    if not holders:
        return None
    rows = {feed: [one.views or [as_view(one)] for one in own] for feed, own in samples.items()}
    examples = []
    for number in range(max(len(one.views) for one in holders)):
        owners = [feed for feed, own in rows.items() if own and number < len(own[0])]
        # A part that has padding here lends its first view's targets, so that the view has them too, though empty.
        views = {feed: [row[number if feed in owners else 0] for row in own] for feed, own in rows.items()}
        examples.append(_example_of_view(views, owners))
    return Example(AlignedViews() if all(map(has_aligned_views, holders)) else Views(), examples)


def _example_of_view(samples: ByFeed, owners: Collection[Feed]) -> ViewExample:
    views = [view for feed in owners for view in samples[feed]]
    name, *others = sorted({view.schema.image_name for view in views})
    if others:
        raise MixfeedError(f"One view would hold both {name!r} and {others[0]!r}. Give the parts' images one name.")
    size = min(view.size[0] for view in views), min(view.size[1] for view in views)
    images = {image for view in views for image in view.schema.images}
    fields = _joined(samples, owners, with_image=True)
    return ViewExample(
        name, {key: one for key, one in fields.items() if key in images or not isinstance(one.kind, Image)}, size
    )


def _joined(samples: ByFeed, drawn: Collection[Feed], *, with_image: bool = False) -> dict[str, Example]:
    # Beside clips, stills are clips too. Each part's shortest is taken, since a longer one lengthens its own batch.
    clips = [own for feed, own in samples.items() if feed in drawn and any(one.schema.is_clip for one in own)]
    length = max((min(one.length for one in own) for own in clips), default=0)
    by_feed = {feed: _fields_of(own, length, with_image) for feed, own in samples.items()}
    deciding = [fields for feed, fields in by_feed.items() if feed in drawn]
    kinds = join_kinds([{name: example.kind for name, example in fields.items()} for fields in deciding])
    examples = {}
    for fields in (*deciding, *by_feed.values()):
        for name, (kind, value, _) in fields.items():
            if kinds.setdefault(name, kind) is kind and name not in examples:
                values = [other[name].value if name in other else None for other in deciding]
                examples[name] = Example(kind, value, len(deciding) == 1 or can_stack(values))
    return examples


def _fields_of(samples: Sequence[Sample], length: int, with_image: bool) -> dict[str, Example]:
    """All that any of the samples has: as a clip of this length, or with 0, as a still."""
    samples = (
        [as_clip(one, length) for one in samples] if length else [one for one in samples if not one.schema.is_clip]
    )
    fields: dict[str, Example] = {}
    for name, kind in join_kinds([sample.schema.kinds for sample in samples]).items():
        holders = [sample for sample in samples if sample.schema.get(name) is kind]
        schema = holders[0].schema
        if with_image or name != ("views" if schema.has_views else schema.image_name):
            fields[name] = Example(kind, next((one.values[name] for one in holders if name in one), None))
    return fields
