"""``train``: from a model's name and a folder of people to a model folder."""

import copy
import dataclasses
import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import xxhash

from gaitzoo import ranks, zoo
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.errors import TrainingError, explain
from gaitzoo.files import StrPath
from gaitzoo.models import GaitModel
from gaitzoo.provenance import Provenance
from gaitzoo.training import checkpoints
from gaitzoo.training.batches import hold_out, readable
from gaitzoo.training.loop import Execution, Trainer
from gaitzoo.training.published import OURS, RECIPES, find_recipe
from gaitzoo.training.recipe import Recipe, read_overrides
from gaitzoo.zoo.factory import as_source
from gaitzoo.zoo.hub import open_repository
from gaitzoo.zoo.tensors import fingerprint
from gaitzoo.zoo.warm_start import warm_start

log = logging.getLogger(__name__)


def train(
    model: str | GaitModel,
    data: StrPath,
    out: StrPath,
    *,
    pretrained: bool | None = None,
    checkpoint_path: StrPath | None = None,
    options: Mapping[str, Any] | None = None,
    recipe: str | Recipe | None = None,
    config: StrPath | None = None,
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
        validation_people: hold so many people out, and score them as the run goes.
        push_to_hub: a repository to publish the result in.
        **settings: fields of ``Recipe``, which override the file, and of ``Execution``.
    """
    out, target = Path(out).expanduser(), ranks.best_device(device)
    checkpoints.check_unfinished(out)
    how = {field.name for field in dataclasses.fields(Execution)}
    execution = Execution().with_options(
        **{key: settings.pop(key) for key in how & settings.keys()}
    )
    overrides = (read_overrides(config) if config else {}) | settings

    with ExitStack() as stack:
        stack.enter_context(ranks.launched(target))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        if not (leader := ranks.rank() == 0):
            execution = execution.with_options(progress=False)
        with ranks.together():
            walks = GaitDataset(
                data,
                split="train",
                dataset=dataset,
                partition=partition,
                allow_missing=allow_missing,
            )
            torch.manual_seed(seed)
            model = _starting_model(model, pretrained, checkpoint_path, options or {})
            recipe = _choose_recipe(model, recipe, overrides)
            if push_to_hub and leader:
                open_repository(model, push_to_hub, private=private)  # Fail now, not days later.
        walks, omissions = readable(walks, execution.progress)
        training, validation = hold_out(walks, validation_people, seed)
        with ranks.together():
            donor = _fit_to_data(model, recipe, len(training.people))
            identity = {**_identity(model, recipe, training, seed), "warm start": donor}
            if leader:
                stack.enter_context(checkpoints.claim(out, identity))

        scores = Trainer(model, recipe, execution, out, seed, target).fit(training, validation)

        benchmark = training.benchmark
        model.provenance = model.provenance.inherited().with_options(
            trained_on=benchmark.name if benchmark else "own data",
            alignment=benchmark.alignment if benchmark else "clean",
            scores=scores,
            fingerprint=fingerprint(model.state_dict()),
            **({"licence": licence} if licence else {}),
        )
        with ranks.together():
            if leader:
                zoo.save_model(model, out)
                (out / checkpoints.CHECKPOINT).unlink()
                for line in omissions.lines():
                    log.warning(line)
    if push_to_hub and leader:
        _publish(model, out, push_to_hub, private)
    return model.eval()


def _publish(model: GaitModel, out: Path, repository: str, private: bool) -> None:
    try:
        zoo.push_to_hub(model, repository, private=private)
    except Exception as error:  # The Hub's client passes on its HTTP library's own errors.
        raise TrainingError(
            f"the model is in {out}, but the upload failed ({explain(error)}). To retry, call "
            f"gaitzoo.push_to_hub(gaitzoo.create_model('local-dir:{out}'), {repository!r})"
        ) from error


def _starting_model(
    model: str | GaitModel,
    pretrained: bool | None,
    checkpoint_path: StrPath | None,
    options: Mapping[str, Any],
) -> GaitModel:
    if isinstance(model, GaitModel):
        if pretrained or checkpoint_path or options:
            raise ValueError(
                "pretrained, checkpoint_path and options go with a name, not with a model"
            )
        return copy.deepcopy(model)
    return zoo.create_model(
        as_source(model), pretrained, checkpoint_path=checkpoint_path, **options
    )


def _choose_recipe(
    model: GaitModel, recipe: str | Recipe | None, overrides: dict[str, Any]
) -> Recipe:
    if recipe is None:
        loaded = model.provenance.fingerprint is not None  # A warm start leaves layers untrained.
        recipe = "finetune" if loaded else model.name if model.name in RECIPES else "gat_nano"
    base = find_recipe(recipe) if isinstance(recipe, str) else recipe
    chosen = base.with_options(**overrides)
    if model.provenance != Provenance():  # It has weights already, from loading or a warm start.
        if overrides.get("init_from"):
            raise ValueError("init_from starts a fresh model, and this one has weights already")
        base, chosen = (each.with_options(init_from="") for each in (base, chosen))
    if ranks.rank() == 0:
        if isinstance(recipe, str):
            log.info("recipe: %s (%s)", recipe, "ours" if recipe in OURS else "as published")
        if departures := chosen.departures(base):
            log.warning("departures from the recipe: %s", "; ".join(departures))
    return chosen


def _fit_to_data(model: GaitModel, recipe: Recipe, people: int) -> str | None:
    """Give the model a new classifier and its recipe's warm start; return the donor's hash."""
    needs_classifier = recipe.cross_entropy or recipe.ctl_start is not None
    model.reset_classifier(people if needs_classifier else 0)
    if not recipe.init_from:
        return None
    donor = zoo.create_model(as_source(recipe.init_from), pretrained=True)
    warm_start(model, donor)
    return donor.provenance.fingerprint


def _identity(model: GaitModel, recipe: Recipe, training: GaitDataset, seed: int) -> dict[str, Any]:
    """Describe a run, flatly, by all that decides its result. It names no person."""
    walks = "\n".join(walk.name for walk in training.walks)
    return {
        "model": model.name,
        "starting weights": model.provenance.fingerprint,
        "walks": xxhash.xxh3_64_hexdigest(os.fsencode(walks)),
        "dataset": training.benchmark and training.benchmark.name,
        "seed": seed,
        **{f"model.{name}": value for name, value in model.config.to_dict().items()},
        **recipe.to_dict(),
    }
