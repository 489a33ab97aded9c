"""A recipe's optimiser and learning rates, from timm."""

import re
from itertools import chain
from typing import Any

from torch import nn
from torch.optim import Optimizer

from gaitzoo.errors import unknown
from gaitzoo.models import GaitModel
from gaitzoo.training.muon import Muon
from gaitzoo.training.recipe import Recipe

MUON = "muon_fp32"


def create_optimiser(model: nn.Module, recipe: Recipe, *others: nn.Module) -> Optimizer:
    """Group the trainable parameters of a model and any other modules by decay and rate.

    Weight decay spares the model's ``no_weight_decay()`` and the recipe's ``no_decay`` pattern.
    """
    from timm.optim import create_optimizer_v2, list_optimizers

    known = [MUON, *map(str, list_optimizers())]
    if (kind := recipe.optimizer.lower()) not in known:
        raise ValueError(unknown("optimizer", recipe.optimizer, known))
    exempt = model.no_weight_decay() if isinstance(model, GaitModel) else set()
    groups: dict[tuple[bool, ...], dict[str, Any]] = {}
    for name, parameter in trainable(model, *others).items():
        spared = name in exempt or matches(recipe.no_decay, name)
        low = matches(recipe.low_lr, name)
        matrix = name.startswith("stages.") and name.endswith("weight") and parameter.ndim > 1
        settings: dict[str, Any] = {
            "params": [],
            "weight_decay": 0.0 if spared else recipe.weight_decay,
            "lr": recipe.lr * (recipe.low_lr_factor if low else 1),
        }
        if kind == MUON:  # What is no matrix of a stage goes to AdamW, which needs a lower rate.
            settings |= {"orthogonal": matrix, "lr": settings["lr"] / (1 if matrix else 3)}
        key = spared, low, matrix and kind == MUON
        groups.setdefault(key, settings)["params"].append(parameter)
    if kind == MUON:
        return Muon(list(groups.values()), recipe.lr)
    return create_optimizer_v2(list(groups.values()), recipe.optimizer, lr=recipe.lr)


def trainable(model: nn.Module, *others: nn.Module) -> dict[str, nn.Parameter]:
    """Name the parameters that learn. Those of the other modules start with ``objective.``."""
    named = chain(
        model.named_parameters(), *(each.named_parameters("objective") for each in others)
    )
    return {name: parameter for name, parameter in named if parameter.requires_grad}


def matches(pattern: str, name: str) -> bool:
    return bool(pattern and re.search(pattern, name))


class Schedule:
    """Sets the rates from the step alone, so there is no state to save."""

    def __init__(self, optimiser: Optimizer, recipe: Recipe) -> None:
        from timm.scheduler import CosineLRScheduler, MultiStepLRScheduler, PolyLRScheduler

        self.optimiser, self.recipe = optimiser, recipe
        shared: dict[str, Any] = {
            "warmup_t": recipe.warmup_steps,
            "warmup_prefix": False,
            "t_in_epochs": False,
        }
        self.timm: Any
        if recipe.schedule == "cosine":
            self.timm = CosineLRScheduler(optimiser, recipe.cosine_steps or recipe.steps, **shared)
        elif recipe.schedule == "linear":
            self.timm = PolyLRScheduler(optimiser, recipe.steps, power=1, **shared)
        else:  # timm lowers the rate one step before each milestone.
            milestones = sorted(step + 1 for step in recipe.milestones)
            self.timm = MultiStepLRScheduler(optimiser, milestones, recipe.gamma, **shared)

    def set_step(self, step: int) -> float:
        """Set the rates for the update numbered ``step``, from 0, and return the largest."""
        warming = step < self.recipe.warmup_steps  # From 1, or the first update would do nothing.
        self.timm.step_update(step + 1 if warming else step - step % self.recipe.lr_every)
        for group in self.optimiser.param_groups:
            group["lr"] = max(group["lr"], self.recipe.min_lr)
        return max(group["lr"] for group in self.optimiser.param_groups)
