"""Opening whatever a command line names as its model."""

from pathlib import Path

import torch
from torch import nn

from gaitzoo.distributed import best_device
from gaitzoo.files import StrPath
from gaitzoo.models import AverageSilhouette, GaitModel
from gaitzoo.runtime import OnnxModel
from gaitzoo.zoo import create_model
from gaitzoo.zoo.factory import check_unambiguous
from gaitzoo.zoo.tensors import unwrap


def as_model(model: StrPath | nn.Module, device: str | None = None) -> GaitModel:
    """Return a model as it is, or load the weights of a name or a folder on a device."""
    if isinstance(model, nn.Module):
        return unwrap(model)
    check_unambiguous(model)
    return create_model(model, pretrained=True).to(best_device(device))


def load_model(
    name: str, device: torch.device, *, checkpoint: StrPath | None = None, untrained: bool = False
) -> nn.Module | OnnxModel:
    """Load the weights of a name, source, model folder or ``.onnx`` file.

    Random weights are given only if ``untrained`` asks for them, and are the same each time.
    """
    if untrained and checkpoint:
        raise ValueError("give either --untrained or --checkpoint, not both")
    if name == "average_silhouette":
        return AverageSilhouette()
    if Path(name).suffix.lower() == ".onnx":
        if untrained or checkpoint:
            raise ValueError("an exported file has its weights; drop --untrained and --checkpoint")
        return OnnxModel(name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        check_unambiguous(name)
        model = create_model(name, not (untrained or checkpoint), checkpoint_path=checkpoint)
    return model.eval().to(device)
