"""Everything that decides how a model trains, as typed data."""

import re
import tomllib
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from gaitzoo.config import Settings, frozen
from gaitzoo.errors import explain
from gaitzoo.files import StrPath, read_bounded

Step = Annotated[int, Field(ge=0, le=10**8)]
Size = Annotated[int, Field(ge=1, le=4096)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

#: Fields as version 0.1 and its runs name them.
RENAMED = {"slow": "low_lr", "slow_factor": "low_lr_factor"}
#: Settings counted in steps, which stretch with the run unless they are given as well.
_TIMED = ("warmup_steps", "cosine_steps", "ctl_start")


@frozen
class Recipe(Settings):
    """The defaults are DeepGaitV2's on Gait3D. docs/training.md explains each field."""

    steps: Annotated[Step, Field(ge=1)] = 60_000
    people: Annotated[Size, Field(ge=2)] = 32
    clips: Size = 4

    frames: Size | tuple[Size, Size] = 30
    ordered: bool = True
    skip: Annotated[int, Field(ge=0, le=4096)] = 4

    perspective: Share = 0.2
    flip: Share = 0.2
    rotate: Share = 0.2
    erase: Share = 0.0
    swapped_pivot: bool = True

    optimizer: str = "momentum"
    lr: Annotated[float, Field(gt=0)] = 0.1
    weight_decay: Amount = 5e-4
    no_decay: str = ""
    low_lr: str = ""
    low_lr_factor: Amount = 0.1
    clip_grad: Amount = 0.0

    schedule: Literal["step", "cosine", "linear"] = "step"
    milestones: tuple[Step, ...] = (20_000, 40_000, 50_000)
    gamma: Share = 0.1
    warmup_steps: Step = 0
    cosine_steps: Step | None = None
    lr_every: Annotated[Step, Field(ge=1)] = 1
    min_lr: Amount = 0.0

    triplet: Amount = 1.0
    margin: Amount = 0.2
    ctl_start: Step | None = None
    contrast: Amount = 0.0
    cross_entropy: Amount = 1.0
    scale: Amount = 16.0
    smoothing: Share = 0.1

    freeze_batch_norm: bool = False
    retain: Annotated[float, Field(ge=0, lt=1)] = 0.0
    temperature: Amount = 0.0
    init_from: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.frames, tuple) and self.frames[0] > self.frames[1]:
            raise ValueError("frames must be a number or [fewest, most]")
        for pattern in (self.no_decay, self.low_lr):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None

    def with_options(self, /, **options: Any) -> Self:
        """Return a copy with these fields changed. New ``steps`` stretch the schedule to fit."""
        options = {RENAMED.get(name, name): value for name, value in options.items()}
        ratio = super().with_options(**options).steps / self.steps
        stretched: dict[str, Any] = {
            name: getattr(self, name) and round(getattr(self, name) * ratio) for name in _TIMED
        }
        stretched["milestones"] = tuple(max(round(step * ratio), 1) for step in self.milestones)
        stretched["lr_every"] = max(round(self.lr_every * min(ratio, 1)), 1)
        return super().with_options(**stretched | options)

    def departures(self, base: "Recipe") -> list[str]:
        """List what differs from ``base``."""
        ours, theirs = self.to_dict(), base.to_dict()
        return [
            f"{name} = {ours[name]} (recipe: {theirs[name]})"
            for name in ours
            if ours[name] != theirs[name]
        ]


def read_overrides(path: StrPath) -> dict[str, Any]:
    """Read a TOML file of ``field = value`` lines."""
    try:
        return tomllib.loads(read_bounded(path, mebibytes=1).decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path} as UTF-8 TOML: {explain(error)}") from error
