"""A run's folder: what run it holds, and its latest checkpoint."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from gaitzoo.errors import TrainingError, explain, name_some
from gaitzoo.files import (
    SCRATCH_PREFIX,
    atomic_file,
    check_version,
    read_versioned,
    write_json,
    writing,
)
from gaitzoo.models.registry import VARIANTS
from gaitzoo.training.optimiser import matches, trainable
from gaitzoo.training.recipe import RENAMED, Recipe
from gaitzoo.zoo.folder import CONFIG, TENSORS

FORMAT_VERSION = 2
RUN, CHECKPOINT, _LOCK = "run.json", "checkpoint.safetensors", ".lock"


def check_unfinished(folder: Path) -> None:
    """Refuse a folder that holds a model, or anything but a run."""
    if (folder / CONFIG).exists():
        raise TrainingError(
            f"{folder} holds a finished model; choose a new --out, and to train it further "
            f"pass that folder as the model"
        )
    others = [path.name for path in folder.glob("*") if not path.name.startswith(".")]
    if others and RUN not in others:
        raise TrainingError(f"{folder} holds other files ({name_some(others)}); choose a new --out")


@contextmanager
def claim(folder: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Hold ``folder`` for the run described by ``identity``, which may be there already."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise TrainingError(f"another process is training in {folder}") from None
    with lock:
        check_unfinished(folder)
        identity = json.loads(json.dumps({"format_version": FORMAT_VERSION, **identity}))
        _check_same_run(folder, identity)
        write_json(folder / RUN, identity)
        # Leftovers of a kill during a save. The checkpoint outlives the final one.
        (folder / TENSORS).unlink(missing_ok=True)
        for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(scratch)
        yield


def unfinished_run(folder: Path) -> dict[str, Any]:
    """Describe the run that has a checkpoint here. One without any has nothing to lose."""
    if not (folder / RUN).exists() or not (folder / CHECKPOINT).exists():
        return {}
    try:
        stored = read_versioned(folder / RUN, FORMAT_VERSION)
    except ValueError as error:
        raise TrainingError(f"cannot use {folder / RUN}: {explain(error)}") from error
    return _from_format_1(stored) if stored["format_version"] == 1 else stored


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    options = {key[6:]: value for key, value in stored.items() if key.startswith("model.")}
    variant = VARIANTS.get(stored.get("model") or "")
    added = variant.config.format_1_options(options) if variant else {}
    return (
        {RENAMED.get(name, name): value for name, value in stored.items()}
        # A run that is under way has its temperatures already.
        | {"temperature": 0.0, "validation seed": stored.get("seed", 0), "added options": added}
        | {f"model.{name}": value for name, value in added.items()}
    )


def _check_same_run(folder: Path, identity: dict[str, Any]) -> None:
    stored = unfinished_run(folder) | {"format_version": FORMAT_VERSION}
    changes = [
        f"{key} was {stored[key]}"
        for key in identity
        if not _agrees(stored.get(key, identity[key]), identity[key])
    ]
    if changes:
        raise TrainingError(
            f"{folder} holds a different run ({name_some(changes)}); repeat its command to resume "
            "it, or choose a new --out"
        )


def _agrees(stored: Any, now: Any) -> bool:
    """Compare values, where an option that is newer than the run is no difference."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return all(now.get(name) == value for name, value in stored.items())
    return stored == now


@dataclass(frozen=True)
class State:
    """All that changes as a run goes on."""

    model: nn.Module
    objective: nn.Module
    optimiser: Optimizer
    scaler: GradScaler

    def save(self, folder: Path, step: int) -> None:
        """Replace the checkpoint with the state after ``step`` updates."""
        values = {f"model.{key}": tensor for key, tensor in self.model.state_dict().items()}
        values |= {f"objective.{key}": t for key, t in self.objective.state_dict().items()}
        state = self.optimiser.state_dict()
        for index, slots in state["state"].items():
            values |= {f"optimiser.{index}.{name}": value for name, value in slots.items()}
        tensors = {key: value for key, value in values.items() if isinstance(value, Tensor)}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise TrainingError(f"the weights hold NaN or infinity after step {step}")
        facts = {
            "format_version": FORMAT_VERSION,
            "step": step,
            "numbers": {key: value for key, value in values.items() if key not in tensors},
            "groups": state["param_groups"],
            "parameters": self._parameter_names(),
            "scaler": self.scaler.state_dict(),
        }
        with atomic_file(folder / CHECKPOINT) as scratch:
            tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
            save_file(tensors, scratch, {"gaitzoo": json.dumps(facts)})

    def load(self, folder: Path, recipe: Recipe) -> int:
        """Restore the checkpoint, if there is one, and return how many updates it had."""
        if not (path := folder / CHECKPOINT).exists():
            return 0
        try:
            with safe_open(path, "pt") as file:
                facts = json.loads((file.metadata() or {}).get("gaitzoo", "{}"))
            check_version(facts, FORMAT_VERSION)
            held: dict[str, dict[str, Any]] = {"model": {}, "objective": {}, "optimiser": {}}
            for key, value in (load_file(path) | facts["numbers"]).items():
                owner, _, key = key.partition(".")
                held[owner][key] = value
            self.model.load_state_dict(held["model"])
            self.objective.load_state_dict(held["objective"])
            self._load_optimiser(held["optimiser"], facts, recipe)
        except (ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise TrainingError(f"cannot resume from {path}: {explain(error)[:300]}") from error
        if facts["scaler"]:
            self.scaler.load_state_dict(facts["scaler"])
        return facts["step"]

    def _load_optimiser(self, held: dict[str, Any], facts: dict[str, Any], recipe: Recipe) -> None:
        stored_names = facts.get("parameters") or _format_1_order(self.model, recipe)
        now = {name: index for index, name in enumerate(self._parameter_names())}
        slots: dict[int, dict[str, Any]] = {}
        for key, value in held.items():
            index, _, slot = key.partition(".")
            if (name := stored_names[int(index)]) in now:
                own = value.clone() if torch.is_tensor(value) else value
                slots.setdefault(now[name], {})[slot] = own
        regrouped = stored_names != list(now)
        groups = self.optimiser.state_dict()["param_groups"] if regrouped else facts["groups"]
        self.optimiser.load_state_dict({"state": slots, "param_groups": groups})

    def _parameter_names(self) -> list[str]:
        names = {p: name for name, p in trainable(self.model, self.objective).items()}
        return [names[p] for group in self.optimiser.param_groups for p in group["params"]]


def _format_1_order(model: nn.Module, recipe: Recipe) -> list[str]:
    """Format 1 numbers the parameters, grouped by the recipe's two patterns alone."""
    groups: dict[tuple[bool, bool], list[str]] = {}
    for name in trainable(model):
        kind = matches(recipe.no_decay, name), matches(recipe.low_lr, name)
        groups.setdefault(kind, []).append(name)
    return [name for names in groups.values() for name in names]
