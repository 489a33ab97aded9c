"""Pretraining on rendered people. It needs the ``synth`` extra."""

from gaitzoo.training.pretraining.recipe import PretrainingRecipe
from gaitzoo.training.pretraining.run import pretrain

__all__ = ["PretrainingRecipe", "pretrain"]
