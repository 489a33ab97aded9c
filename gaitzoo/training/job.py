"""What surrounds every run: its settings, its processes, its folder and its result."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from gaitzoo import distributed, zoo
from gaitzoo.errors import TrainingError, explain
from gaitzoo.files import StrPath, as_path
from gaitzoo.models import GaitModel
from gaitzoo.training import checkpoints
from gaitzoo.training.batches import Batches
from gaitzoo.training.loop import Execution, Run, Trainer
from gaitzoo.training.objective import Objective
from gaitzoo.training.recipe import Recipe, read_overrides
from gaitzoo.zoo.edits import check_reloads
from gaitzoo.zoo.hub import open_repository
from gaitzoo.zoo.tensors import fingerprint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Publishing:
    """What to record with the result, and the repository to put it in, if any."""

    licence: str | None = None
    repository: str | None = None
    private: bool = True


class Job:
    """One call of ``train`` or ``pretrain``, on one rank.

    Attributes:
        overrides: the recipe's fields that the user has set.
        earlier: the description of the run that is being resumed; else empty.
        added_options: what builds that run's model today, beside the options that it was given.
    """

    def __init__(
        self,
        out: StrPath,
        *,
        seed: int,
        device: str | None,
        config: StrPath | None,
        settings: Mapping[str, Any],
        publishing: Publishing,
    ) -> None:
        self.out, self.seed, self.publishing = as_path(out), seed, publishing
        self.device = distributed.best_device(device)
        checkpoints.check_unfinished(self.out)
        self.earlier = checkpoints.unfinished_run(self.out)
        self.added_options: dict[str, Any] = self.earlier.get("added options", {})
        how = {field.name for field in dataclasses.fields(Execution)}
        self.execution = Execution().with_options(**{k: settings[k] for k in how & settings.keys()})
        self.overrides = read_overrides(config) if config else {}
        self.overrides |= {name: settings[name] for name in settings if name not in how}
        self._stack = ExitStack()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Join the other ranks, and leave the caller's random numbers as they were."""
        with self._stack as stack:
            stack.enter_context(distributed.launched(self.device))
            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.manual_seed(self.seed)
            if distributed.rank():
                self.execution = self.execution.with_options(progress=False)
            yield

    def follow[R: Recipe](self, recipe: R, name: str | None) -> R:
        """Apply the overrides. A run keeps the named recipe as it was when the run began."""
        base = recipe
        if name and self.earlier and self.earlier.get("recipe", name) == name:
            # A field that is newer than the run has its default, which changes nothing.
            defaults = type(recipe)().to_dict()
            base = recipe.with_options(**{k: self.earlier.get(k, v) for k, v in defaults.items()})
        chosen = base.with_options(**self.overrides)
        if (departures := chosen.departures(recipe)) and distributed.rank() == 0:
            log.warning("departures from the recipe: %s", "; ".join(departures))
        return chosen

    def check(self, model: GaitModel) -> None:
        """Ready a model. Fail now, not days later, if the result could not be saved or pushed."""
        model.reset_predictor()  # It fits the embeddings as they were.
        check_reloads(model)
        if self.publishing.repository and distributed.rank() == 0:
            open_repository(model, self.publishing.repository, private=self.publishing.private)

    def claim(self, model: GaitModel, recipe: Recipe, facts: Mapping[str, Any]) -> None:
        """Take the folder for a run, described flatly by all that decides it and by no name."""
        identity = {
            "model": model.name,
            "starting weights": model.provenance.fingerprint,
            "seed": self.seed,
            **facts,
            "added options": self.added_options,
            **{f"model.{name}": value for name, value in model.config.to_dict().items()},
            **recipe.to_dict(),
        }
        with distributed.together():
            if distributed.rank() == 0:
                self._stack.enter_context(checkpoints.claim(self.out, identity))

    def fit(
        self,
        model: GaitModel,
        objective: Objective,
        source: Batches,
        recipe: Recipe,
        validate: Callable[[], dict[str, float]],
    ) -> dict[str, float]:
        """Train, and return the last validation scores."""
        run = Run(recipe, self.execution, self.out, self.seed, self.device)
        return Trainer(model, objective, run).fit(source, validate)

    def finish(self, model: GaitModel, **provenance: Any) -> GaitModel:
        """Turn the run's folder into a model folder, and publish it if that was asked for."""
        if self.publishing.licence:
            provenance["licence"] = self.publishing.licence
        model.provenance = model.provenance.inherited().with_options(
            fingerprint=fingerprint(model.state_dict()), **provenance
        )
        with distributed.together():
            if leader := distributed.rank() == 0:
                zoo.save_model(model, self.out)
                (self.out / checkpoints.CHECKPOINT).unlink()
        if (repository := self.publishing.repository) and leader:
            try:
                zoo.push_to_hub(model, repository, private=self.publishing.private)
            except Exception as error:
                raise TrainingError(
                    f"the model is in {self.out}, but the upload failed ({explain(error)}). To "
                    f"retry, call gaitzoo.push_to_hub(gaitzoo.create_model({str(self.out)!r}), "
                    f"{repository!r})"
                ) from error
        return model.eval()
