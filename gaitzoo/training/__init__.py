"""Recipes, and the training run that follows one."""

from gaitzoo.training.batches import Batch
from gaitzoo.training.cross_validation import cross_validate
from gaitzoo.training.objective import Losses, Objective
from gaitzoo.training.published import RECIPES
from gaitzoo.training.recipe import Recipe
from gaitzoo.training.run import train

__all__ = ["RECIPES", "Batch", "Losses", "Objective", "Recipe", "cross_validate", "train"]
