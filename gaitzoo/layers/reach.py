"""How far a block looks along time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reach:
    """Says where a long clip may be cut. ``gaitzoo.runtime.register_reach`` gives a type one.

    Attributes:
        frames: the context that it needs on each side of a cut.
        period: it groups frames in runs of this many, so a chunk must begin at a multiple.
        phase: the groups end at ``phase + k * period``.
        stride: input frames to an output frame.
        shortest: it treats clips of fewer frames differently.
    """

    frames: int = 0
    period: int = 1
    phase: int = 0
    stride: int = 1
    shortest: int = 1
