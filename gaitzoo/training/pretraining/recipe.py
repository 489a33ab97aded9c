"""The recipe of the bundled weights."""

from typing import Annotated, Literal

from pydantic import Field

from gaitzoo.config import frozen
from gaitzoo.synth.crowd import PAIRS, WALKS
from gaitzoo.training.optimiser import MUON
from gaitzoo.training.published import NORMS_AND_BIASES
from gaitzoo.training.recipe import Amount, Recipe, Share, Size, Step

#: The fields of ``Recipe`` that belong to real walks and to the identity losses.
UNUSED = {"ordered", "skip", "perspective", "rotate", "erase", "swapped_pivot", "init_from"}
UNUSED |= {"triplet", "margin", "ctl_start", "cross_entropy", "scale", "smoothing"}


@frozen
class PretrainingRecipe(Recipe):
    """docs/pretraining.md explains each field."""

    crowd: Annotated[int, Field(ge=4, le=1_000_000)] = 32_000
    steps: Annotated[Step, Field(ge=1)] = 4500
    people: Annotated[Size, Field(ge=2)] = 64
    clips: Annotated[int, Field(ge=2, le=WALKS)] = 2
    frames: Annotated[int, Field(ge=2, le=2 * PAIRS, multiple_of=2)] = 4
    flip: Share = 0.5

    optimizer: str = MUON
    lr: Annotated[float, Field(gt=0)] = 3e-3
    weight_decay: Amount = 0.05
    no_decay: str = NORMS_AND_BIASES
    clip_grad: Amount = 1.0
    schedule: Literal["step", "cosine", "linear"] = "linear"
    warmup_steps: Step = 200
    temperature: Amount = 5.0

    traits: Amount = 1.0
    poses: Amount = 0.5
    contrast: Amount = 0.05
    prototypes: Amount = 0.07

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crowd < 2 * self.people:
            raise ValueError(
                f"a crowd of {self.crowd} is too small for {self.people} people a step"
            )
