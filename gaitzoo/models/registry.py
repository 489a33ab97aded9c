"""The table of model names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gaitzoo.errors import unknown
from gaitzoo.models.base import GaitModel, ModelConfig

#: People in each benchmark's training split.
TRAINING_PEOPLE = {
    "casiab": 74,
    "ccgr_mini": 571,
    "ccpg": 100,
    "gait3d": 3000,
    "grew": 20000,
    "oumvlp": 5153,
    "sustech1k": 250,
}


@dataclass(frozen=True)
class Variant:
    """A named configuration.

    Attributes:
        dataset: the training set that the name promises, if it names one.
        reported: the Rank-1 percentage that its authors report there.
    """

    name: str
    family: Callable[[Any], GaitModel]
    config: ModelConfig
    dataset: str | None
    reported: float | None

    def build(self, config: ModelConfig | None = None) -> GaitModel:
        """Make the model, with random weights."""
        model = self.family(config or self.config)
        model.name = self.name
        if model.config.target is not None:
            model.reset_predictor(model.config.target, model.config.classes)
        return model


VARIANTS: dict[str, Variant] = {}


def register(
    prefix: str,
    family: Callable[[Any], GaitModel],
    config: ModelConfig,
    dataset: str | None = None,
    *,
    reported: float | None = None,
    classifier: bool = True,
) -> None:
    """Add ``<prefix>_<dataset>``, with a class for each training person, or just ``prefix``."""
    name = f"{prefix}_{dataset}" if dataset else prefix
    if name in VARIANTS:
        raise ValueError(f"{name} is registered already")
    if classifier and dataset in TRAINING_PEOPLE:
        config = config.with_options(num_classes=TRAINING_PEOPLE[dataset])
    VARIANTS[name] = Variant(name, family, config, dataset, reported)


def find_variant(name: str, advice: str = "") -> Variant:
    """Look a name up, suggesting the nearest ones for a typo."""
    if name not in VARIANTS:
        raise ValueError(unknown("model", name, VARIANTS) + (advice and f" ({advice})"))
    return VARIANTS[name]
