"""A run's folder: what run it holds, and its latest checkpoint."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
from gaitzoo.files import SCRATCH_PREFIX, atomic_file, check_version, read_versioned, write_json
from gaitzoo.zoo.folder import CONFIG, TENSORS

FORMAT_VERSION = 1
RUN, CHECKPOINT, _LOCK = "run.json", "checkpoint.safetensors", ".lock"


def check_unfinished(folder: Path) -> None:
    """Refuse a folder that holds a model, or anything but a run."""
    if (folder / CONFIG).exists():
        raise TrainingError(
            f"{folder} holds a finished model; choose a new --out, and to train it further "
            f"pass local-dir:{folder} as the model"
        )
    others = [path.name for path in folder.glob("*") if not path.name.startswith(".")]
    if others and RUN not in others:
        raise TrainingError(f"{folder} holds other files ({name_some(others)}); choose a new --out")


@contextmanager
def claim(folder: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Hold ``folder`` for the run described by ``identity``, which may be there already."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise TrainingError(f"another process is training in {folder}") from None
    with lock:
        check_unfinished(folder)
        identity = json.loads(json.dumps({"format_version": FORMAT_VERSION, **identity}))
        if (folder / RUN).exists():
            _check_same_run(folder, identity)
        write_json(folder / RUN, identity)
        # Leftovers of a kill during a save. The checkpoint outlives the final one.
        (folder / TENSORS).unlink(missing_ok=True)
        for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(scratch)
        yield


def _check_same_run(folder: Path, identity: dict[str, Any]) -> None:
    try:
        stored = read_versioned(folder / RUN, FORMAT_VERSION)
    except ValueError as error:
        raise TrainingError(f"cannot use {folder / RUN}: {explain(error)}") from error
    changes = [
        f"{key} was {stored[key]}"
        for key, value in identity.items()
        if stored.get(key, value) != value
    ]
    # A run that never reached a checkpoint has nothing to lose.
    if changes and (folder / CHECKPOINT).exists():
        raise TrainingError(
            f"{folder} holds a different run ({name_some(changes)}); repeat its command to resume "
            "it, or choose a new --out"
        )


def save_checkpoint(
    folder: Path, step: int, model: nn.Module, optimiser: Optimizer, scaler: GradScaler
) -> None:
    """Replace the checkpoint with the state after ``step`` updates."""
    tensors = {f"model.{key}": tensor for key, tensor in model.state_dict().items()}
    numbers: dict[str, Any] = {}
    state = optimiser.state_dict()
    for index, slots in state["state"].items():
        for name, value in slots.items():
            (tensors if isinstance(value, Tensor) else numbers)[f"optimiser.{index}.{name}"] = value
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise TrainingError(f"the weights hold NaN or infinity after step {step}")
    facts = {
        "format_version": FORMAT_VERSION,
        "step": step,
        "numbers": numbers,
        "groups": state["param_groups"],
        "scaler": scaler.state_dict(),
    }
    with atomic_file(folder / CHECKPOINT) as scratch:
        tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        save_file(tensors, scratch, {"gaitzoo": json.dumps(facts)})


def load_checkpoint(
    folder: Path, model: nn.Module, optimiser: Optimizer, scaler: GradScaler
) -> int:
    """Restore the checkpoint, if there is one, and return how many updates it had."""
    if not (path := folder / CHECKPOINT).exists():
        return 0
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {}).get("gaitzoo", "{}"))
        check_version(facts, FORMAT_VERSION)
        weights, slots = {}, dict[int, dict[str, Any]]()
        for key, value in (load_file(path) | facts["numbers"]).items():
            owner, _, key = key.partition(".")
            if owner == "model":
                weights[key] = value
            else:
                index, _, name = key.partition(".")
                slots.setdefault(int(index), {})[name] = (
                    value.clone() if torch.is_tensor(value) else value
                )
        model.load_state_dict(weights)
    except (ValueError, RuntimeError, SafetensorError) as error:
        raise TrainingError(f"cannot resume from {path}: {explain(error)[:300]}") from error
    optimiser.load_state_dict({"state": slots, "param_groups": facts["groups"]})
    if facts["scaler"]:
        scaler.load_state_dict(facts["scaler"])
    return facts["step"]
