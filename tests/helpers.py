"""Small models and other things that many tests need."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import gaitzoo
from gaitzoo.models.registry import VARIANTS
from tests.golden.fill import fill

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "golden"

TINY_GAT = {
    "stem": (4, 8, 8),
    "norm_groups": 2,
    "width": 12,
    "depth": 2,
    "heads": 2,
    "class_tokens": 2,
    "long_range_heads": 2,
    "embed_dim": 8,
    # The paper's layout, which gat_nano coarsens.
    "patch": 4,
    "stem_strides": None,
    "stem_frames": 3,
    "window": (4, 4, 4),
    "parts": 16,
}
#: The first registered name of every family.
FAMILIES = list({v.family: v.name for v in reversed(VARIANTS.values())}.values())[::-1]


def tiny_options(name, language_model=None):
    """Shrink any registered model by the options that its config has."""
    config = VARIANTS[name].config
    if hasattr(config, "stem"):
        return TINY_GAT
    if hasattr(config, "backbone"):
        inner = tiny_options(config.backbone)
        return {
            "language_model": language_model,
            "backbone_options": inner,
            "text_channels": 4,
            "embed_dim": 8,
        }
    small = {"width": 4, "depths": (1, 1, 2, 1), "embed_dim": 8}
    return {option: value for option, value in small.items() if hasattr(config, option)}


def tiny(name="gat_nano", language_model=None, **options):
    """A small model in evaluation mode whose every tensor matters to its output."""
    options = {"num_classes": 5, **tiny_options(name, language_model), **options}
    return scramble(gaitzoo.create_model(name, **options)).eval()


@torch.no_grad()
def scramble(module):
    """Move biases, norms and tables off the neutral values that would hide a mistake."""
    for key, tensor in module.state_dict(keep_vars=True).items():
        if key.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif key.endswith("temperature"):
            tensor.uniform_(4, 12)
        elif key.endswith(("bias", "running_mean", "table")):
            tensor.normal_(std=0.2)
    for layer in module.modules():
        if isinstance(layer, nn.Linear) and layer.weight.requires_grad:
            layer.weight.normal_(std=layer.in_features**-0.5)
    return module


def clips(count=2, frames=6, seed=0):
    """Aligned uint8 clips [B, T, 64, 64] of different drawn people."""
    from tests.walkers import draw_walk

    return torch.stack(
        [gaitzoo.read_clip(draw_walk(seed + person, frames)) for person in range(count)]
    )


def assert_near(actual, expected, tolerance=1e-5):
    """Compare by relative L2 distance."""
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm()
    assert expected.norm() > 0


def peer_checkpoint(name, path):
    """Write golden weights the way OpenGait saves a run, optimiser and scheduler included."""
    manifest = json.loads((GOLDEN / f"{name}.json").read_text())
    state = {key: torch.from_numpy(value) for key, value in fill(manifest).items()}
    for key, spec in manifest["tensors"].items():
        if spec.get("derived"):
            state[key] = torch.from_numpy(
                np.load(GOLDEN / f"{name}.npz")["relative_position_index"]
            )
    return save_as_peer(state, path)


def save_as_peer(state, path):
    weight = nn.Parameter(torch.ones(2))
    optimiser = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimiser, [20_000, 40_000])
    weight.grad = torch.ones(2)
    optimiser.step()
    run = {"model": state, "optimizer": optimiser.state_dict(), "scheduler": scheduler.state_dict()}
    torch.save({**run, "iteration": 60_000}, path)
    return path


def python(*words, check=True, **options):
    """Run Python in a new process, from the repository's root."""
    done = subprocess.run(
        [sys.executable, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=300,
        **{"cwd": ROOT, **options},
    )
    assert not (check and done.returncode), done.stderr
    return done


def torchrun(*words, check=True):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    return python(
        *launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *words, check=check
    )
