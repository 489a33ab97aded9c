"""A recipe's optimiser and learning rates, from timm."""

import re
from typing import Any

from torch import nn
from torch.optim import Optimizer

from gaitzoo.errors import unknown
from gaitzoo.training.recipe import Recipe


def create_optimiser(model: nn.Module, recipe: Recipe) -> Optimizer:
    """Group the trainable parameters by the recipe's ``no_decay`` and ``slow`` patterns."""
    from timm.optim import create_optimizer_v2, list_optimizers

    known = [str(name) for name in list_optimizers()]
    if recipe.optimizer.lower() not in known:
        raise ValueError(unknown("optimizer", recipe.optimizer, known))
    groups: dict[tuple[bool, ...], dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            spared, slow = kind = tuple(
                bool(pattern and re.search(pattern, name))
                for pattern in (recipe.no_decay, recipe.slow)
            )
            settings = {
                "params": [],
                "weight_decay": 0.0 if spared else recipe.weight_decay,
                "lr": recipe.lr * (recipe.slow_factor if slow else 1),
            }
            groups.setdefault(kind, settings)["params"].append(parameter)
    return create_optimizer_v2(list(groups.values()), recipe.optimizer, lr=recipe.lr)


class Schedule:
    """Sets the rates from the step alone, so there is no state to save."""

    def __init__(self, optimiser: Optimizer, recipe: Recipe) -> None:
        from timm.scheduler import CosineLRScheduler, MultiStepLRScheduler

        self.optimiser, self.recipe = optimiser, recipe
        shared: dict[str, Any] = {
            "warmup_t": recipe.warmup_steps,
            "warmup_prefix": False,
            "t_in_epochs": False,
        }
        self.timm: Any
        if recipe.schedule == "cosine":
            self.timm = CosineLRScheduler(optimiser, recipe.cosine_steps or recipe.steps, **shared)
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
