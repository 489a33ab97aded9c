"""Models by name, and their weights on disk and on the Hub."""

from gaitzoo.zoo.catalogue import ModelSummary, describe, list_models
from gaitzoo.zoo.factory import create_model
from gaitzoo.zoo.folder import save_model
from gaitzoo.zoo.hub import push_to_hub
from gaitzoo.zoo.table import WEIGHTS, PublishedWeights

__all__ = [
    "WEIGHTS",
    "ModelSummary",
    "PublishedWeights",
    "create_model",
    "describe",
    "list_models",
    "push_to_hub",
    "save_model",
]
