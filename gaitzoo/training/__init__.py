"""Recipes, and the training run that follows one."""

from gaitzoo.training.objective import Objective
from gaitzoo.training.published import RECIPES
from gaitzoo.training.recipe import Recipe
from gaitzoo.training.run import train

__all__ = ["RECIPES", "Objective", "Recipe", "train"]
