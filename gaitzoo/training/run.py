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
from gaitzoo.data.labels import Kind, Labels, read_labels
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.signatures import Signatures
from gaitzoo.data.wrapped import open_dataset
from gaitzoo.evaluation import own_data
from gaitzoo.files import StrPath
from gaitzoo.inference import evaluate
from gaitzoo.inference.labelling import check_learnable
from gaitzoo.models import GaitModel
from gaitzoo.provenance import Provenance
from gaitzoo.runtime.embedder import preprocessing_for
from gaitzoo.training.batches import PeopleBatches
from gaitzoo.training.job import Job, Publishing
from gaitzoo.training.labels import LabelObjective, fit_predictor, score_predictions
from gaitzoo.training.objective import EmbeddingObjective, IdentityObjective, Objective
from gaitzoo.training.people import People, split_people
from gaitzoo.training.published import OURS, RECIPES, find_recipe
from gaitzoo.training.recipe import Recipe
from gaitzoo.zoo.factory import check_unambiguous
from gaitzoo.zoo.tensors import unwrap
from gaitzoo.zoo.warm_start import warm_start

log = logging.getLogger(__name__)


def train(
    model: StrPath | nn.Module,
    data: Any,
    out: StrPath,
    *,
    pretrained: bool | None = None,
    checkpoint_path: StrPath | None = None,
    options: Mapping[str, Any] | None = None,
    recipe: str | Recipe | None = None,
    config: StrPath | None = None,
    objective: Objective | Callable[[Tensor, Tensor], Tensor] | None = None,
    labels: StrPath | Labels | None = None,
    target: str | None = None,
    key: str | None = None,
    kind: Kind | None = None,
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
        data: a folder for ``GaitDataset``, with ``dataset``, ``partition`` and ``allow_missing``;
            or any indexable dataset of ``(clip, person)``.
        recipe: the default is ``"finetune"`` for loaded weights, and else the model's own.
        config: a TOML file that overrides the recipe.
        objective: ``loss(embeddings, labels)``, or an ``Objective``. The default is the recipe's.
        labels: a CSV file, to predict its column ``target`` and not who is walking. ``key`` and
            ``kind`` are ``read_labels``'s.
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
            walks = open_dataset(
                data,
                split="train",
                dataset=dataset,
                partition=partition,
                allow_missing=allow_missing,
            )
            if table := _read_table(labels, walks, target, key, kind):
                walks = walks.subset([walk for walk in walks.walks if walk in table.values])
                walks.targets = table.values
            given = isinstance(model, nn.Module)
            options = {**(options or {}), **({} if given else job.added_options)}
            model = starting_model(model, pretrained, checkpoint_path, options)
            identifying = table is None and objective is None
            name, recipe = _choose_recipe(model, recipe, job, len(walks), identifying)
            job.check(model)
        drawn_by, progress = job.earlier.get("validation seed", 0), job.execution.progress
        walks = walks.read_by(preprocessing_for(model))
        people = split_people(
            walks, validation_people, model.provenance.seen, seed=drawn_by, progress=progress
        )
        training, benchmark = people.training, walks.benchmark
        with distributed.together():
            if table and objective is None:
                objective = LabelObjective(model, table, training)
            objective = _as_objective(objective, recipe)
            objective.adapt(model, len(training.people))
            donor = _warm_start(model, recipe)
        facts = {
            "walks": _digest(*(walk.name for walk in training.walks)),
            "dataset": benchmark and benchmark.name,
            "validation seed": drawn_by,
            "warm start": donor,
            "recipe": name,
            "labels": table and _digest(table.classes, *map(table.values.get, training.walks)),
            "objective": _name_of(getattr(objective, "loss", objective)),
        }
        job.claim(model, recipe, facts)
        with distributed.together():
            clips = (training.read(index, Omissions()) for index in range(len(training)))
            model.before_training(map(torch.tensor, clips))

        source = PeopleBatches(training, recipe, seed=seed, width=model.input_size[1])
        validate = partial(_validate, model, people, table)
        scores = job.fit(model, objective, source, recipe, validate)
        if table:
            model = fit_predictor(model, training, table)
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
    model: GaitModel, recipe: str | Recipe | None, job: Job, walks: int, identifying: bool
) -> tuple[str | None, Recipe]:
    if recipe is None:
        loaded = model.provenance.fingerprint is not None  # A warm start leaves layers untrained.
        recipe = "finetune" if loaded else model.name if model.name in RECIPES else "gat_nano"
    name, base = (recipe, find_recipe(recipe)) if isinstance(recipe, str) else (None, recipe)
    if name == "finetune":  # A long run on a few walks would forget what the weights knew.
        base = base.with_options(steps=min(base.steps, max(walks // 5, 100)))
        if not identifying:  # Another task may need the weights to forget.
            base = base.with_options(retain=0.0)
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


def _read_table(
    labels: StrPath | Labels | None,
    dataset: GaitDataset,
    target: str | None,
    key: str | None,
    kind: Kind | None,
) -> Labels | None:
    if isinstance(labels, Labels) or not (labels or target or key or kind):
        return labels if isinstance(labels, Labels) else None
    if not (labels and target):
        raise ValueError("give both labels, which is a table, and target, which is its column")
    table = read_labels(labels, dataset.walks, target, key=key, kind=kind)
    check_learnable(list(table.values), table)
    for line in table.notes if distributed.rank() == 0 else ():
        log.warning(line)
    return table


def _digest(*lines: object) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode("\n".join(map(str, lines))))


def _name_of(loss: Any) -> str:
    return getattr(loss, "__name__", type(loss).__name__)


def _warm_start(model: GaitModel, recipe: Recipe) -> str | None:
    """Give the model its recipe's warm start, and return the donor's hash."""
    if not recipe.init_from:
        return None
    donor = zoo.create_model(recipe.init_from, pretrained=True)
    warm_start(model, donor)
    return donor.provenance.fingerprint


def _validate(model: GaitModel, people: People, labels: Labels | None) -> dict[str, float]:
    if people.validation is None:
        return {}
    if labels:
        fitted = fit_predictor(model, people.training, labels)
        scores = score_predictions(fitted, people.validation, labels)
    else:
        report = evaluate(model, people.validation, protocol=own_data(), progress=False)
        scores = {name: report.scores["all"][name] for name in ("Rank-1", "mAP")}
    return {f"validation {name}": score for name, score in scores.items()}
