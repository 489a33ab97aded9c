"""The training loop."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gaitzoo import distributed
from gaitzoo.config import Settings, frozen
from gaitzoo.errors import TrainingError
from gaitzoo.files import writing
from gaitzoo.models import GaitModel
from gaitzoo.progress import progress_bar
from gaitzoo.runtime import fast_training
from gaitzoo.training.batches import Batch, Batches, loading
from gaitzoo.training.checkpoints import CHECKPOINT, State
from gaitzoo.training.objective import IdentityObjective, Losses, Objective
from gaitzoo.training.optimiser import Schedule, create_optimiser
from gaitzoo.training.recipe import Recipe
from gaitzoo.training.safeguards import Health, spread, stop_requests

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 300


@frozen
class Execution(Settings):
    """How a run is carried out. Unlike its recipe, this may change when it resumes.

    Attributes:
        precision: the default is float16 on CUDA, as published, and float32 elsewhere.
        workers: loader processes; the default is 4 beside an accelerator, and none on the CPU.
        save_every: steps between checkpoints; the default is one every five minutes.
    """

    precision: Literal["float32", "float16", "bfloat16"] | None = None
    grad_checkpointing: bool = False
    compile: bool = False
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    save_every: Annotated[int, Field(ge=1)] | None = None
    validate_every: Annotated[int, Field(ge=1)] = 1000
    progress: bool | None = None


@dataclass(frozen=True)
class Run:
    """Where and how a model is trained."""

    recipe: Recipe
    execution: Execution
    folder: Path
    seed: int
    device: torch.device


class _Step(nn.Module):
    """The model and its objective as one module, for DDP."""

    def __init__(self, model: GaitModel, objective: Objective) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, batch: Batch) -> Losses:
        return self.objective(self.model, batch)


class Trainer:
    """Trains a model on one rank, going on from the checkpoint in the run's folder."""

    def __init__(self, model: GaitModel, objective: Objective, run: Run) -> None:
        self.model, self.run, device = model, run, run.device
        _set_up(model, run)
        self.start = _starting_weights(model) if run.recipe.retain else {}
        precision = run.execution.precision or ("float16" if device.type == "cuda" else "float32")
        self.dtype = getattr(torch, precision)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.optimiser = create_optimiser(model, run.recipe, objective.to(device).train())
        self.schedule = Schedule(self.optimiser, run.recipe)
        self.state = State(model, objective, self.optimiser, self.scaler)
        with distributed.together():
            self.step = self.saved = self.state.load(run.folder, run.recipe)
        if len(set(distributed.gather_objects(self.step))) > 1:
            raise TrainingError(
                f"the ranks see different checkpoints; put {run.folder} on a shared disk"
            )
        self.module: nn.Module = _Step(model, objective)
        if distributed.world_size() > 1:
            # Another objective may leave any parameter out, which DDP would wait for.
            partial = not isinstance(objective, IdentityObjective)
            self.module = DistributedDataParallel(self.module, find_unused_parameters=partial)
        self.recomputing = run.execution.grad_checkpointing
        self.health, self.saved_at = Health(), time.monotonic()

    def fit(self, source: Batches, validate: Callable[[], dict[str, float]]) -> dict[str, float]:
        """Run the remaining steps, and return the last of ``validate``'s scores."""
        run, total = self.run, self.run.recipe.steps
        if self.step:
            log.warning("resuming %s after step %d", run.folder, self.step)
        steps, workers = range(self.step, total), run.execution.workers
        workers = 4 * (run.device.type != "cpu") if workers is None else workers
        with (
            progress_bar(steps, "training", total, run.execution.progress, self.step) as bar,
            stop_requests() as stop,
            loading(source, steps, run.device, workers) as batches,
            self._tensorboard() as record,
        ):
            for _ in bar:
                with distributed.together():
                    batch = next(batches)
                record(figures := self._update(batch))
                bar.set_postfix(loss=f"{figures['loss/total']:.3f}", refresh=False)
                stopping, due = np.any(
                    distributed.gather_objects((stop.is_set(), self._save_is_due())), 0
                )
                if stopping or due:
                    self._save()
                if stopping:
                    log.warning("stopped; the same command resumes after step %d", self.saved)
                    raise KeyboardInterrupt
                if self.step % run.execution.validate_every == 0 and self.step < total:
                    record(self._report(validate()))
            self._blend_with_start()
            record(scores := self._report(validate()))
        return scores

    def _blend_with_start(self) -> None:
        """Win back what the run forgot, as in WiSE-FT (Wortsman et al., 2022)."""
        trained = self.model.state_dict()
        for name, tensor in self.start.items():
            trained[name].lerp_(tensor.to(trained[name]), self.run.recipe.retain)

    @contextmanager
    def _tensorboard(self) -> Iterator[Callable[[dict[str, float]], None]]:
        """Yield a function that logs figures under the current step, on the first rank."""
        from torch.utils.tensorboard import SummaryWriter

        def record(figures: dict[str, float]) -> None:
            with writing(logs):
                for name, value in figures.items():
                    board.add_scalar(name, value, self.step)

        if distributed.rank():
            yield lambda figures: None
            return
        with SummaryWriter(logs := self.run.folder / "logs", purge_step=self.step + 1) as board:
            yield record

    def _update(self, batch: Batch) -> dict[str, float]:
        rate = self.schedule.set_step(self.step)
        total, terms, embeddings = self._differentiate(batch)
        self.scaler.unscale_(self.optimiser)
        learning = list(self.module.parameters())
        norm = nn.utils.get_total_norm([p.grad for p in learning if p.grad is not None])
        named = {f"loss/{name}": value for name, value in {"total": total, **terms}.items()}
        named |= {"spread": spread(embeddings), "gradient": norm}
        # The step's one wait for the device.
        values = torch.stack([value.detach().float() for value in named.values()]).tolist()
        figures = dict(zip(named, values, strict=True))
        with distributed.together():
            self._check_health(figures)
        if self.run.recipe.clip_grad:
            nn.utils.clip_grads_with_norm_(learning, self.run.recipe.clip_grad, norm)
        # Only Muon multiplies matrices, and bfloat16 is exact enough for it.
        with torch.autocast(self.run.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            self.scaler.step(self.optimiser)
        self.scaler.update()
        self.step += 1
        return figures | {"lr": rate}

    def _differentiate(self, batch: Batch) -> Losses:
        # Seeded afresh each step, so that a resumed run draws what an unbroken one would.
        random = np.random.default_rng([self.run.seed, self.step, distributed.rank()])
        torch.manual_seed(int(random.integers(2**62)))
        self.optimiser.zero_grad()
        device, low = self.run.device, self.dtype != torch.float32
        try:
            with fast_training(self.model):
                with torch.autocast(device.type, self.dtype if low else None, low):
                    losses = self.module(batch)
                self.scaler.scale(losses.total).backward()
            return losses
        except torch.OutOfMemoryError as error:
            # One rank cannot repeat a step without the others.
            if self.recomputing or distributed.world_size() > 1:
                flag = "" if self.recomputing else "pass --grad-checkpointing, "
                raise TrainingError(
                    f"a batch does not fit in {device}'s memory; {flag}share it among more GPUs "
                    "with torchrun, or lower --people"
                ) from error
        log.warning("a batch does not fit in %s's memory, so blocks are now recomputed", device)
        self.recomputing = True
        self.model.set_grad_checkpointing()
        return self._differentiate(batch)

    def _check_health(self, figures: dict[str, float]) -> None:
        # With loss scaling, an overflowing gradient is routine: the scaler skips that update.
        gradient = 0.0 if self.scaler.is_enabled() else figures["gradient"]
        if fault := self.health.fault(figures["loss/total"], gradient, figures["spread"]):
            kept = f"{self.run.folder / CHECKPOINT} keeps step {self.saved}"
            kept = kept if self.saved else "nothing was saved yet"
            raise TrainingError(f"stopped at step {self.step + 1}: {fault} ({kept})")

    def _save_is_due(self) -> bool:
        if self.step == self.run.recipe.steps:
            return True
        if self.run.execution.save_every:
            return self.step % self.run.execution.save_every == 0
        return time.monotonic() - self.saved_at > _SECONDS_BETWEEN_SAVES

    def _save(self) -> None:
        if self.health.flat_steps and self.step < self.run.recipe.steps:
            return  # Keep the last healthy state.
        with distributed.together():
            if distributed.rank() == 0:
                self.state.save(self.run.folder, self.step)
        self.saved, self.saved_at = self.step, time.monotonic()

    def _report(self, scores: dict[str, float]) -> dict[str, float]:
        if scores and distributed.rank() == 0:
            listed = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
            log.info("step %d: %s", self.step, listed)
        return scores


def _is_fresh(model: GaitModel) -> bool:
    return model.provenance.fingerprint is None


def _starting_weights(model: GaitModel) -> dict[str, Tensor]:
    """Copy the loaded tensors that make an embedding. A fresh model knows nothing to retain."""
    return {
        name: tensor.to("cpu", copy=True)
        for name, tensor in ({} if _is_fresh(model) else model.state_dict()).items()
        if tensor.is_floating_point() and not name.startswith(("head.classifier", "head.neck"))
    }


def _set_up(model: GaitModel, run: Run) -> None:
    if run.device.type == "cuda" and distributed.world_size() > 1:
        nn.SyncBatchNorm.convert_sync_batchnorm(model)
    model.to(run.device).train()
    for module in model.modules():
        if run.recipe.freeze_batch_norm and isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()
    for name, parameter in model.named_parameters():
        if run.recipe.temperature and name.endswith("temperature") and _is_fresh(model):
            nn.init.constant_(parameter, run.recipe.temperature)
    if not run.recipe.cross_entropy and model.head.neck is not None:
        model.head.neck.requires_grad_(False)  # DDP would wait for its gradient.
    if run.execution.grad_checkpointing:
        model.set_grad_checkpointing()
    if run.execution.compile:
        for child in model.children():  # Objectives may call these without the model's forward.
            child.compile()
