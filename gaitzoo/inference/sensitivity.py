"""Which parts of which frames a match or a prediction rests on."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.data.sources import ClipSource
from gaitzoo.errors import unknown
from gaitzoo.models import GaitModel
from gaitzoo.models.stock import evaluating
from gaitzoo.runtime import embed
from gaitzoo.runtime.embedder import preprocessing_for
from gaitzoo.zoo.tensors import unwrap

#: The gradient holds every layer's output, so it takes the middle of a longer clip.
MAX_FRAMES = 120


def saliency(
    model: nn.Module, clip: ClipSource, against: ClipSource | None = None, label: str | None = None
) -> tuple[Tensor, Tensor]:
    """Return a clip's aligned frames, and a map ``[T, H, W]`` that peaks at 1.

    The map is the smoothed size of a gradient: of the distance to the clip ``against``, or else of
    the model's score for ``label``, which by default is what it predicts. It shows where a change
    would matter most, whether for or against.
    """
    model = unwrap(model)
    frames = torch.from_numpy(preprocessing_for(model).read(clip))
    frames = frames[max(len(frames) - MAX_FRAMES, 0) // 2 :][:MAX_FRAMES]
    other = None if against is None else embed(model, [against], progress=False).float()
    with evaluating(model), torch.enable_grad():
        pixels = (frames / 255).to(next(model.parameters()).device).requires_grad_()
        embedding = model(pixels[None])
        if other is None:
            score = _score(model, embedding, label)
        else:
            score = (embedding - other).norm(dim=-1).mean()
        (gradient,) = torch.autograd.grad(score, pixels)
    heat = gradient.abs().reshape(*frames.shape[:3], -1).sum(3).cpu()
    reach = frames.shape[1] // 32
    for _ in range(2):
        heat = F.avg_pool2d(heat, 2 * reach + 1, 1, reach)
    return frames, heat / heat.max().clamp(min=1e-30)


def _score(model: GaitModel, embedding: Tensor, label: str | None) -> Tensor:
    scores, classes = model.predict(embedding)[0], model.config.classes
    if label is not None and label not in classes:
        raise ValueError(unknown("class", label, classes))
    if not classes:
        return scores[0]
    return scores[scores.argmax() if label is None else classes.index(label)] - scores.mean()
