"""The training loop."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gaitzoo import ranks
from gaitzoo.config import Settings, frozen
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.errors import TrainingError
from gaitzoo.evaluation import own_data
from gaitzoo.inference import evaluate
from gaitzoo.models import GaitModel, SilLang
from gaitzoo.progress import progress_bar
from gaitzoo.training.batches import Batch, batches
from gaitzoo.training.checkpoints import CHECKPOINT, load_checkpoint, save_checkpoint
from gaitzoo.training.objective import Losses, Objective
from gaitzoo.training.optimiser import Schedule, create_optimiser
from gaitzoo.training.recipe import Recipe
from gaitzoo.training.safeguards import Health, stop_requests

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


class Trainer:
    """Trains ``model`` by ``recipe`` on one rank, going on from the checkpoint in ``folder``."""

    def __init__(
        self,
        model: GaitModel,
        recipe: Recipe,
        execution: Execution,
        folder: Path,
        seed: int,
        device: torch.device,
    ) -> None:
        self.recipe, self.execution, self.folder = recipe, execution, folder
        self.seed, self.device = seed, device
        self.model = _set_up(model, recipe, execution, device)
        self.dtype = getattr(
            torch, execution.precision or ("float16" if device.type == "cuda" else "float32")
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.optimiser = create_optimiser(model, recipe)
        self.schedule = Schedule(self.optimiser, recipe)
        with ranks.together():
            self.step = self.saved = load_checkpoint(folder, model, self.optimiser, self.scaler)
        if len(set(ranks.gather_objects(self.step))) > 1:
            raise TrainingError(
                f"the ranks see different checkpoints; put {folder} on a shared disk"
            )
        self.objective: nn.Module = Objective(model, recipe)
        if ranks.world_size() > 1:
            self.objective = DistributedDataParallel(self.objective)
        self.health, self.saved_at = Health(), time.monotonic()

    def fit(self, training: GaitDataset, validation: GaitDataset | None) -> dict[str, float]:
        """Run the remaining steps, and return the last validation scores in percent."""
        if self.step:
            log.warning("resuming %s after step %d", self.folder, self.step)
        self._fit_tokenizer(training)
        workers = self.execution.workers
        feed = batches(
            training,
            self.recipe,
            start=self.step,
            seed=self.seed,
            width=self.model.input_size[1],
            device=self.device,
            workers=4 * (self.device.type != "cpu") if workers is None else workers,
        )
        total, every = self.recipe.steps, self.execution.validate_every
        bar = progress_bar(
            range(self.step, total), "training", total, self.execution.progress, self.step
        )
        with bar, stop_requests() as stop, self._tensorboard() as record:
            for _ in bar:
                with ranks.together():
                    batch = next(feed)
                record(figures := self._update(batch))
                bar.set_postfix(loss=f"{figures['loss/total']:.3f}", refresh=False)
                stopping, due = np.any(
                    ranks.gather_objects((stop.is_set(), self._save_is_due())), 0
                )
                if stopping or due:
                    self._save()
                if stopping:
                    log.warning("stopped; the same command resumes after step %d", self.saved)
                    raise KeyboardInterrupt
                if self.step % every == 0 and self.step < total:
                    record(self._validate(validation))
            record(scores := self._validate(validation))
        return scores

    @contextmanager
    def _tensorboard(self) -> Iterator[Callable[[dict[str, float]], None]]:
        """Yield a function that logs figures under the current step, on the first rank."""
        from torch.utils.tensorboard import SummaryWriter

        def record(figures: dict[str, float]) -> None:
            for name, value in figures.items():
                board.add_scalar(name, value, self.step)

        if ranks.rank():
            yield lambda figures: None
            return
        with SummaryWriter(self.folder / "logs", purge_step=self.step + 1) as board:
            yield record

    def _update(self, batch: Batch) -> dict[str, float]:
        # Seeded afresh each step, so that a resumed run draws what an unbroken one would.
        random = np.random.default_rng([self.seed, self.step, ranks.rank()])
        torch.manual_seed(int(random.integers(2**62)))
        rate = self.schedule.set_step(self.step)
        losses = self._differentiate(batch)
        self.scaler.unscale_(self.optimiser)
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        total, triplet, cross_entropy, spread = torch.stack(losses).detach().tolist()
        with ranks.together():
            self._check_health(total, float(norm), spread)
        if self.recipe.clip_grad:
            nn.utils.clip_grads_with_norm_(self.model.parameters(), self.recipe.clip_grad, norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.step += 1
        return {
            "loss/total": total,
            "loss/triplet": triplet,
            "loss/cross_entropy": cross_entropy,
            "spread": spread,
            "lr": rate,
        }

    def _differentiate(self, batch: Batch) -> Losses:
        self.optimiser.zero_grad()
        try:
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                losses = self.objective(*batch, self.step)
            self.scaler.scale(losses.total).backward()
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                f"a batch does not fit in {self.device}'s memory; pass --grad-checkpointing, "
                "share it among more GPUs with torchrun, or lower --people"
            ) from error
        return losses

    def _check_health(self, loss: float, gradient: float, spread: float) -> None:
        # With loss scaling, an overflowing gradient is routine: the scaler skips that update.
        if fault := self.health.fault(loss, 0.0 if self.scaler.is_enabled() else gradient, spread):
            kept = f"{self.folder / CHECKPOINT} keeps step {self.saved}"
            kept = kept if self.saved else "nothing was saved yet"
            raise TrainingError(f"stopped at step {self.step + 1}: {fault} ({kept})")

    def _save_is_due(self) -> bool:
        if self.step == self.recipe.steps:
            return True
        if self.execution.save_every:
            return self.step % self.execution.save_every == 0
        return time.monotonic() - self.saved_at > _SECONDS_BETWEEN_SAVES

    def _save(self) -> None:
        if self.health.flat_steps and self.step < self.recipe.steps:
            return  # Keep the last healthy state.
        with ranks.together():
            if ranks.rank() == 0:
                save_checkpoint(self.folder, self.step, self.model, self.optimiser, self.scaler)
        self.saved, self.saved_at = self.step, time.monotonic()

    def _validate(self, validation: GaitDataset | None) -> dict[str, float]:
        if validation is None:
            return {}
        report = evaluate(self.model, validation, protocol=own_data(), progress=False)
        scores = {f"validation {name}": report.scores["all"][name] for name in ("Rank-1", "mAP")}
        listed = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
        if ranks.rank() == 0:
            log.info("step %d: %s", self.step, listed)
        return scores

    def _fit_tokenizer(self, training: GaitDataset) -> None:
        if isinstance(self.model, SilLang) and not self.model.tokenizer.fitted:
            with ranks.together():
                walks = progress_bar(
                    range(len(training)), "counting tokens", len(training), self.execution.progress
                )
                self.model.tokenizer.fit(training[index][0].to(self.device) for index in walks)


def _set_up(
    model: GaitModel, recipe: Recipe, execution: Execution, device: torch.device
) -> GaitModel:
    if device.type == "cuda" and ranks.world_size() > 1:
        nn.SyncBatchNorm.convert_sync_batchnorm(model)
    model.to(device).train()
    for module in model.modules():
        if recipe.freeze_batch_norm and isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()
    if not recipe.cross_entropy and model.head.neck is not None:
        model.head.neck.requires_grad_(False)  # DDP would wait for its gradient.
    if execution.grad_checkpointing:
        model.set_grad_checkpointing()
    if execution.compile:
        model.compile()
    return model
