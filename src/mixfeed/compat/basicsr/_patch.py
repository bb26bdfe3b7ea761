"""Putting our loaders in place of BasicSR's, for a project that has no import of them to change."""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixfeed._base.log import warn
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.loop_state import saved_seeds
from mixfeed.compat._patching import replace_everywhere
from mixfeed.compat.basicsr._build import build_dataloader, build_dataset
from mixfeed.compat.basicsr._prefetchers import CPUPrefetcher, CUDAPrefetcher
from mixfeed.compat.basicsr._sampler import EnlargedSampler

_ENDING = ".loader.json"  # BasicSR's auto_resume would take a name that ends in "state" for one of its own


def patch() -> None:
    """Make BasicSR's trainer load through mixfeed, and resume exactly. Call it before ``train_pipeline``.

    It changes BasicSR for the whole process. Its builders, sampler and prefetchers become ours, in every module that
    has imported them. Each ``N.state`` that a model saves gets the loader's state beside it, as ``N.loader.json``.

    Example:
        ::

            from mixfeed.compat.basicsr import patch

            patch()
            train_pipeline(root_path)
    """
    data = importlib.import_module("basicsr.data")
    if data.build_dataset is build_dataset:
        return
    prefetchers = importlib.import_module("basicsr.data.prefetch_dataloader")
    run = _Run()
    replace_everywhere(data.build_dataset, build_dataset)
    replace_everywhere(data.build_dataloader, run.build_dataloader)
    replace_everywhere(importlib.import_module("basicsr.data.data_sampler").EnlargedSampler, EnlargedSampler)
    replace_everywhere(prefetchers.CPUPrefetcher, CPUPrefetcher)
    replace_everywhere(prefetchers.CUDAPrefetcher, CUDAPrefetcher)
    run.follow(importlib.import_module("basicsr.models.base_model").BaseModel)


class _Run:
    """Ties the training loader to the model's checkpoints."""

    loader: Any = None

    def build_dataloader(self, dataset: Any, dataset_opt: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        loader = build_dataloader(dataset, dataset_opt, *arguments, **options)
        if dataset_opt["phase"] == "train":
            self.loader = loader if hasattr(loader, "state_dict") else None
        return loader

    def follow(self, model_class: Any) -> None:
        save = model_class.save_training_state
        resume = model_class.resume_training

        @functools.wraps(save)
        def save_training_state(model: Any, epoch: int, current_iter: int) -> None:
            rank, _ = Ranks().look_up()
            # Ours comes first, so that no training state lacks it. An iteration of -1 saves only the networks.
            if self.loader is not None and rank == 0 and current_iter != -1:
                file = Path(model.opt["path"]["training_states"], f"{current_iter}{_ENDING}")
                file.write_text(json.dumps(self.loader.state_dict()))
            save(model, epoch, current_iter)

        @functools.wraps(resume)
        def resume_training(model: Any, resume_state: Mapping[str, Any]) -> None:
            resume(model, resume_state)
            file = Path(model.opt["path"]["resume_state"]).with_suffix(_ENDING)
            if self.loader is None:
                return
            if file.exists():
                self._go_on_from(json.loads(file.read_text()))
            else:
                epoch = resume_state["epoch"]
                self.loader._go_on_after(epoch, resume_state["iter"] - epoch * len(self.loader))

        model_class.save_training_state = save_training_state
        model_class.resume_training = resume_training

    def _go_on_from(self, state: Mapping[str, Any]) -> None:
        """Without ``manual_seed``, BasicSR draws a seed at each launch, so the run's first seed takes its place."""
        seed, self.loader.sampler.seed = saved_seeds(state)
        if seed != self.loader._seed:
            warn(f"The loader goes on with its saved seed, {seed}, in place of {self.loader._seed}.")
            self.loader._seed = seed
        self.loader.load_state_dict(state)
