"""A dressed walker in one vector, for a model to regress."""

from functools import cache

import numpy as np

from gaitzoo.synth.body import Body, rig, skin
from gaitzoo.synth.figure import Figure
from gaitzoo.synth.skeleton import mirrored
from gaitzoo.synth.strides import Stride

_PHASES, _SPACING_METRES = 12, 0.07


def traits(figure: Figure, body: Body, stride: Stride) -> np.ndarray:
    """Return the mean and spread over a stride of points on the clothes, and its log seconds.

    Left and right are averaged, so a mirrored clip has the same traits.
    """
    poses, chosen = stride.poses(np.arange(_PHASES) / _PHASES), _landmarks()
    both_sides = np.concatenate([poses, mirrored(poses)])
    points, _ = skin(figure.points[chosen], figure.weights[chosen], body.joints, both_sides)
    points = (points - points.mean((0, 1)) * [0, 1, 1]).reshape(2, _PHASES, -1)
    return np.concatenate([points.mean((0, 1)), points.std(1).mean(0), [np.log(stride.seconds)]])


@cache
def _landmarks() -> np.ndarray:
    """Choose evenly spaced vertices of the left half."""
    template = rig().template_vertices.numpy()
    _, chosen = np.unique(np.floor(template / _SPACING_METRES), axis=0, return_index=True)
    return chosen[template[chosen, 0] >= 0]
