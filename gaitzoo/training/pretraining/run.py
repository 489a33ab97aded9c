"""``pretrain``: from a model's name and captured walks to a model folder."""

import os
import shutil
from collections.abc import Mapping
from functools import partial
from typing import Any

import joblib
import torch
from torch import nn

from gaitzoo import distributed
from gaitzoo.distances import distance
from gaitzoo.errors import name_some
from gaitzoo.files import StrPath, as_path
from gaitzoo.models import GaitModel
from gaitzoo.progress import progress_bar
from gaitzoo.runtime import embed
from gaitzoo.synth.crowd import WALKS, Crowd
from gaitzoo.synth.strides import digest, read_strides
from gaitzoo.training.job import Job, Publishing
from gaitzoo.training.pretraining.batches import CrowdBatches
from gaitzoo.training.pretraining.objective import TruthObjective
from gaitzoo.training.pretraining.recipe import UNUSED, PretrainingRecipe
from gaitzoo.training.run import starting_model

_MOST_HELD_OUT = 200


def pretrain(
    model: StrPath | nn.Module,
    motions: StrPath,
    out: StrPath,
    *,
    pretrained: bool | None = None,
    options: Mapping[str, Any] | None = None,
    config: StrPath | None = None,
    renders: StrPath | None = None,
    seed: int = 0,
    device: str | None = None,
    licence: str | None = None,
    push_to_hub: str | None = None,
    private: bool = True,
    **settings: Any,
) -> GaitModel:
    """Render a crowd, train on it, and leave a model folder in ``out``. Called again, it resumes.

    The arguments that are not listed are as for ``train``.

    Args:
        motions: a folder of CMU walks.
        renders: a folder to keep the crowd in, for other runs with this seed. By default it lies
            in ``out`` until the run is done.
        **settings: fields of ``PretrainingRecipe`` and of ``Execution``.
    """
    publishing = Publishing(licence, push_to_hub, private)
    job = Job(
        out, seed=seed, device=device, config=config, settings=settings, publishing=publishing
    )
    if unused := UNUSED & job.overrides.keys():
        raise ValueError(f"pretraining has no use for {name_some(unused)}")
    with job.running():
        with distributed.together():
            recipe = job.follow(PretrainingRecipe(), "pretrain")
            if recipe.people % (ranks := distributed.world_size()):
                raise ValueError(f"{recipe.people} people do not divide among {ranks} processes")
            model = starting_model(model, pretrained, None, options or {})
            job.check(model)
            if model.in_chans > 1:
                raise ValueError("rendered walkers have one channel; pretrain, then set in_chans")
            folder = as_path(renders or job.out / "crowd").absolute()
            crowd = Crowd(folder, read_strides(motions), model.input_size, seed)
            objective = TruthObjective(model, recipe)
            objective.adapt(model, 0)
        job.claim(model, recipe, {"recipe": "pretrain", "motions": digest(crowd.subjects)})
        held_out = range(recipe.crowd, recipe.crowd + min(recipe.crowd // 4 + 1, _MOST_HELD_OUT))
        _render(crowd, held_out.stop, job.execution.progress)
        with distributed.together():
            walks = (crowd[person]["clips"] for person in range(recipe.crowd))
            model.before_training(torch.tensor(clip) for clips in walks for clip in clips)
            source = CrowdBatches(crowd, recipe, seed)
        scores = job.fit(model, objective, source, recipe, partial(_score, model, crowd, held_out))
        with distributed.together():
            if renders is None and distributed.rank() == 0:
                shutil.rmtree(folder)
        return job.finish(model, trained_on="synth", scores=scores)


def _render(crowd: Crowd, people: int, progress: bool | None) -> None:
    """Share the missing people among the ranks, and each rank's among its cores."""
    missing = []
    with distributed.together():
        if distributed.rank() == 0:
            crowd.claim()
            missing = crowd.missing(people)
    own = distributed.gather_objects(missing)[0][distributed.rank() :: distributed.world_size()]
    cores = joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    with distributed.together():
        finished = crowd.render(own, max(min(cores, len(own)), 1))
        for _ in progress_bar(finished, "rendering", len(own), progress):
            pass


def _score(model: GaitModel, crowd: Crowd, people: range) -> dict[str, float]:
    """Match the other walks of people whom the model has not seen against their first."""
    clips = [torch.tensor(clip) for person in people for clip in crowd[person]["clips"]]
    walks = embed(model, clips, alignment="none").unflatten(0, (len(people), WALKS))
    nearest = distance(walks[:, 1:].flatten(0, 1), walks[:, 0]).argmin(1).view(len(people), -1)
    hits = nearest == torch.arange(len(people))[:, None]
    return {f"rendered Rank-1 among {len(people)}": 100 * hits.float().mean().item()}
