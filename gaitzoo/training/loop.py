"""The training loop."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
from gaitzoo.training.objective import Objective
from gaitzoo.training.optimiser import Schedule, create_optimiser
from gaitzoo.training.recipe import Recipe

log = logging.getLogger(__name__)

#: Embeddings that differ by less than this share of their size, for so many steps, have collapsed.
_COLLAPSED_SPREAD, _PATIENCE = 1e-3, 25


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
        self.flat_steps = 0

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
        steps = range(self.step, self.recipe.steps)
        with ExitStack() as stack:
            stop = stack.enter_context(_stop_requests())
            bar = stack.enter_context(
                progress_bar(
                    steps, "training", self.recipe.steps, self.execution.progress, self.step
                )
            )
            record = stack.enter_context(self._tensorboard())
            last_save = time.monotonic()
            for _ in bar:
                with ranks.together():
                    batch = next(feed)
                figures = self._update(batch)
                bar.set_postfix(loss=f"{figures['loss/total']:.3f}", refresh=False)
                every = self.execution.save_every
                due = self.step % every == 0 if every else time.monotonic() - last_save > 300
                stopping, due = np.any(ranks.gather_objects((stop.is_set(), due)), axis=0)
                if stopping or due or self.step == self.recipe.steps:
                    self._save()
                    last_save = time.monotonic()
                midway = self.step < self.recipe.steps and not stopping
                if midway and self.step % self.execution.validate_every == 0:
                    figures |= self._validate(validation)
                record(figures)
                if stopping:
                    log.warning("stopped; the same command resumes after step %d", self.saved)
                    raise KeyboardInterrupt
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
        torch.manual_seed(
            int(np.random.default_rng([self.seed, self.step, ranks.rank()]).integers(2**62))
        )
        rate = self.schedule.set_step(self.step)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            losses = self.objective(*batch, self.step)
        self.optimiser.zero_grad()
        self.scaler.scale(losses.total).backward()
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.get_total_norm(
            [p.grad for p in self.model.parameters() if p.grad is not None]
        )
        total, triplet, cross_entropy, spread, gradient = (
            torch.stack([*losses, norm]).detach().tolist()
        )
        with ranks.together():
            # With loss scaling, an overflowing gradient is routine: the scaler skips that update.
            self._check_health(total, 0.0 if self.scaler.is_enabled() else gradient, spread)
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

    def _check_health(self, loss: float, gradient: float, spread: float) -> None:
        self.flat_steps = self.flat_steps + 1 if spread < _COLLAPSED_SPREAD else 0
        if not np.isfinite([loss, gradient]).all():
            reason = (
                "the loss or its gradient is NaN or infinite; lower lr, or use --precision float32"
            )
        elif self.flat_steps >= _PATIENCE:
            reason = "the embeddings have collapsed to one point; lower lr, and check the clips"
        else:
            return
        kept = (
            f"{self.folder / CHECKPOINT} keeps step {self.saved}"
            if self.saved
            else "nothing was saved yet"
        )
        raise TrainingError(f"stopped at step {self.step + 1}: {reason} ({kept})")

    def _save(self) -> None:
        if self.flat_steps and self.step < self.recipe.steps:  # Keep the last healthy state.
            return
        with ranks.together():
            if ranks.rank() == 0:
                save_checkpoint(self.folder, self.step, self.model, self.optimiser, self.scaler)
        self.saved = self.step

    def _validate(self, validation: GaitDataset | None) -> dict[str, float]:
        if validation is None:
            return {}
        report = evaluate(self.model, validation, protocol=own_data(), progress=False)
        scores = {f"validation {name}": report.scores["all"][name] for name in ("Rank-1", "mAP")}
        log.info(
            "step %d: %s",
            self.step,
            ", ".join(f"{name} {value:.1f}" for name, value in scores.items()),
        )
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


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into a request to save and stop; a second acts at once."""
    stop = threading.Event()
    kinds = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    before = {kind: signal.getsignal(kind) for kind in kinds}

    def request(kind: int, _: object) -> None:
        stop.set()
        signal.signal(kind, before[signal.Signals(kind)])

    for kind in before:
        signal.signal(kind, request)
    try:
        yield stop
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
