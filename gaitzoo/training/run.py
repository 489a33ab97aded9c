"""``train``: from a model's name and a folder of people to a model folder."""

import copy
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from gaitzoo import distributed, zoo
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.signatures import Signatures
from gaitzoo.evaluation import own_data
from gaitzoo.files import StrPath
from gaitzoo.inference import evaluate
from gaitzoo.models import GaitModel
from gaitzoo.provenance import Provenance
from gaitzoo.runtime.embedder import preprocessing_for
from gaitzoo.training.batches import PeopleBatches
from gaitzoo.training.job import Job, Publishing
from gaitzoo.training.objective import EmbeddingObjective, IdentityObjective, Objective
from gaitzoo.training.people import split_people
from gaitzoo.training.published import OURS, RECIPES, find_recipe
from gaitzoo.training.recipe import Recipe
from gaitzoo.zoo.factory import check_unambiguous
from gaitzoo.zoo.tensors import unwrap
from gaitzoo.zoo.warm_start import warm_start

log = logging.getLogger(__name__)


def train(
    model: StrPath | nn.Module,
    data: StrPath,
    out: StrPath,
    *,
    pretrained: bool | None = None,
    checkpoint_path: StrPath | None = None,
    options: Mapping[str, Any] | None = None,
    recipe: str | Recipe | None = None,
    config: StrPath | None = None,
    objective: Objective | Callable[[Tensor, Tensor], Tensor] | None = None,
    dataset: str | None = None,
    partition: StrPath | None = None,
    allow_missing: bool = False,
    validation_people: int = 0,
    seed: int = 0,
    device: str | None = None,
    licence: str | None = None,
    push_to_hub: str | None = None,
    private: bool = True,
    **settings: Any,
) -> GaitModel:
    """Train, leave a model folder in ``out``, and return the model. Called again, it resumes.

    Args:
        model: whatever ``create_model`` takes, with ``pretrained``, ``checkpoint_path`` and
            ``options``; or a model, which is copied.
        data: a folder for ``GaitDataset``, with ``dataset``, ``partition`` and ``allow_missing``.
        recipe: the default is ``"finetune"`` for loaded weights, and else the model's own.
        config: a TOML file that overrides the recipe.
        objective: ``loss(embeddings, labels)``, or an ``Objective``. The default is the recipe's.
        validation_people: hold so many people out, the same for every seed, and score them as the
            run goes.
        push_to_hub: a repository to publish the result in.
        **settings: fields of ``Recipe``, which override the file, and of ``Execution``.
    """
    publishing = Publishing(licence, push_to_hub, private)
    job = Job(
        out, seed=seed, device=device, config=config, settings=settings, publishing=publishing
    )
    with job.running():
        with distributed.together():
            walks = GaitDataset(
                data,
                split="train",
                dataset=dataset,
                partition=partition,
                allow_missing=allow_missing,
            )
            model = starting_model(model, pretrained, checkpoint_path, options or {})
            name, recipe = _choose_recipe(model, recipe, job)
            job.check(model)
        drawn_by, progress = job.earlier.get("validation seed", 0), job.execution.progress
        walks = walks.read_by(preprocessing_for(model))
        people = split_people(
            walks, validation_people, model.provenance.seen, seed=drawn_by, progress=progress
        )
        training, benchmark = people.training, walks.benchmark
        with distributed.together():
            objective = _as_objective(objective, recipe)
            objective.adapt(model, len(training.people))
            donor = _warm_start(model, recipe)
        names = "\n".join(walk.name for walk in training.walks)
        facts = {
            "walks": xxhash.xxh3_64_hexdigest(os.fsencode(names)),
            "dataset": benchmark and benchmark.name,
            "validation seed": drawn_by,
            "warm start": donor,
            "recipe": name,
            "objective": _name_of(getattr(objective, "loss", objective)),
        }
        job.claim(model, recipe, facts)
        with distributed.together():
            clips = (training.read(index, Omissions()) for index in range(len(training)))
            model.before_training(map(torch.tensor, clips))

        source = PeopleBatches(training, recipe, seed=seed, width=model.input_size[1])
        validate = partial(_validate, model, people.validation)
        scores = job.fit(model, objective, source, recipe, validate)
        for line in people.omissions.lines() if distributed.rank() == 0 else ():
            log.warning(line)
        return job.finish(
            model,
            trained_on=benchmark.name if benchmark else "own data",
            alignment=benchmark.alignment if benchmark else "clean",
            scores=scores,
            seen=str(Signatures(model.provenance.seen, [people.seen.hashes])),
        )


def starting_model(
    model: StrPath | nn.Module,
    pretrained: bool | None,
    checkpoint_path: StrPath | None,
    options: Mapping[str, Any],
) -> GaitModel:
    """Create the model that a name stands for, or copy one."""
    if not isinstance(model, nn.Module):
        check_unambiguous(model)
        return zoo.create_model(model, pretrained, checkpoint_path=checkpoint_path, **options)
    if pretrained or checkpoint_path or options:
        raise ValueError("pretrained, checkpoint_path and options go with a name, not with a model")
    return copy.deepcopy(unwrap(model))


def _choose_recipe(
    model: GaitModel, recipe: str | Recipe | None, job: Job
) -> tuple[str | None, Recipe]:
    if recipe is None:
        loaded = model.provenance.fingerprint is not None  # A warm start leaves layers untrained.
        recipe = "finetune" if loaded else model.name if model.name in RECIPES else "gat_nano"
    name, base = (recipe, find_recipe(recipe)) if isinstance(recipe, str) else (None, recipe)
    if model.provenance != Provenance():  # It has weights already, from loading or a warm start.
        if job.overrides.get("init_from"):
            raise ValueError("init_from starts a fresh model, and this one has weights already")
        base = base.with_options(init_from="")
    if name and distributed.rank() == 0:
        log.info("recipe: %s (%s)", name, "ours" if name in OURS else "as published")
    return name, job.follow(base, name)


def _as_objective(given: Objective | Callable[..., Tensor] | None, recipe: Recipe) -> Objective:
    if given is None:
        return IdentityObjective(recipe)
    return given if isinstance(given, Objective) else EmbeddingObjective(given)


def _name_of(loss: Any) -> str:
    return getattr(loss, "__name__", type(loss).__name__)


def _warm_start(model: GaitModel, recipe: Recipe) -> str | None:
    """Give the model its recipe's warm start, and return the donor's hash."""
    if not recipe.init_from:
        return None
    donor = zoo.create_model(recipe.init_from, pretrained=True)
    warm_start(model, donor)
    return donor.provenance.fingerprint


def _validate(model: GaitModel, people: GaitDataset | None) -> dict[str, float]:
    if people is None:
        return {}
    report = evaluate(model, people, protocol=own_data(), progress=False)
    return {f"validation {name}": report.scores["all"][name] for name in ("Rank-1", "mAP")}
