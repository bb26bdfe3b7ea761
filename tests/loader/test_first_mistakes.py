"""Habits from PyTorch and torchvision are answered with what to write."""

import copy
import inspect
import json
import pickle

import pytest
import torch

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Coco, ImageFolder, Source, Tar

FORMATS = [getattr(mf.sources, name) for name in mf.sources.__all__ if name not in ("File", "Source")]


@pytest.mark.parametrize("loader", [mf.Loader, mf.EvalLoader])
@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("batch_size", "Write global_batch_size"),
        ("shuffle", "Leave it out"),
        ("sampler", "select"),
        ("batch_sampler", "group_by_aspect"),
        ("drop_last", "Leave it out"),
        ("persistent_workers", "close"),
        ("prefetch_factor", "Write prefetch"),
        ("worker_init_fn", "seeded"),
        ("generator", "Write seed"),
        ("num_worker", "Did you mean 'num_workers'"),
    ],
)
def test_dataloaders_arguments(loader, name, answer):
    with pytest.raises(TypeError, match=f"^{loader.__name__} has no argument {name}=.*{answer}") as caught:
        loader([0], **{name: 1})
    assert isinstance(caught.value, mf.MixfeedError)


@pytest.mark.parametrize("loader", [mf.Loader, mf.EvalLoader])
def test_wrong_things_by_position(loader, photos):
    with pytest.raises(TypeError, match="global_batch_size=32"):
        loader([0], 4)
    for path in (photos, str(photos)):
        with pytest.raises(mf.SourceError, match=r"is a path.*ImageFolder.*mixfeed init"):
            loader(path, global_batch_size=1)
    with pytest.raises(mf.SourceError, match=r"DataLoader\. Pass its \.dataset"):
        loader(torch.utils.data.DataLoader([0]), global_batch_size=1)


@pytest.mark.parametrize("maker", FORMATS)
def test_every_format_answers_by_its_own_name(maker):
    first = next(iter(inspect.signature(maker).parameters))
    for name, answer in [("transform", "Loader"), ("target_transform", "map_classes"), (first + "x", f"'{first}'")]:
        with pytest.raises(TypeError, match=f"^{maker.__name__} has no argument {name}=.*{answer}"):
            maker("x", **{name: 1})


@pytest.mark.parametrize(
    ("mistake", "answer"),
    [
        (lambda: Coco(root="x", annFile="y"), "annFile=.*images="),
        (lambda: Tar("x", masks=True), "objects='masks'"),
        (lambda: ImageFolder("x", cach=1), "Did you mean 'cache'"),
        (lambda: ImageFolder("x", T.Resize(8)), "Transforms go to the loader"),
        (lambda: mf.Part([0], wieght=1), "^Part has no.*'weight'"),
        (lambda: T.Views([T.Resize(8)], [T.Resize(4)]), r"Views\(\[a, b\]\)"),
    ],
)
def test_other_calls(mistake, answer):
    with pytest.raises(TypeError, match=answer):
        mistake()


def test_absent_attributes(photos):
    source = ImageFolder(photos)
    for holder, name, answer in [
        (source, "class_to_idx", "enumerate"),
        (source.select([0]), "targets", "source.labels"),
        (source, "samples", "record"),
        (T, "Compose", "plain list"),
        (T, "ToTensor", "ToFloat"),
    ]:
        assert not hasattr(holder, name) and name not in dir(holder)
        with pytest.raises(AttributeError, match=answer):
            getattr(holder, name)
    source.targets = [1]
    assert copy.copy(source).targets == pickle.loads(pickle.dumps(source)).targets == [1]


def test_a_users_source_keeps_its_own_arguments_and_errors():
    class Own(Source):
        def __init__(self, transform):
            self.transform = transform

        def __len__(self):
            return 1

        def record(self, index):
            return {}

        @property
        def samples(self):
            return self.misspelt

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Own(transform=1).samples


@pytest.mark.parametrize(
    ("of_loader", "of_source", "answer"),
    [
        ({"batch_size": 2}, {}, "Write global_batch_size"),
        ({}, {"as_clips": 4}, r"then: \[as_clips"),
        ({}, {"transform": []}, "go to the loader"),
        ({"transform": ["ToTensor"]}, {}, "ToFloat makes"),
    ],
)
def test_recipes(tmp_path, of_loader, of_source, answer):
    split = {"global_batch_size": 2, "source": {"type": "ImageFolder", "root": ".", **of_source}, **of_loader}
    (tmp_path / "r.json").write_text(json.dumps({"version": 2, "train": split}))
    with pytest.raises(mf.RecipeError, match=answer):
        mf.from_recipe(tmp_path / "r.json")


def test_a_function_of_an_image_is_told_that_it_gets_the_sample(photos):
    with pytest.raises(mf.SampleError, match="wrap it in OnImage"):
        mf.Loader(ImageFolder(photos), global_batch_size=1, transform=[lambda image: image / 255]).batch(0)
