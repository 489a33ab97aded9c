"""The starter weights' first stage. Their card has the commands.

Each part's embedding regresses the walker's own body and motion, and each frame's features regress
its joints and camera. Run it again to resume; --steps may change until the rate begins to fall.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from lessons import Batch, Lessons
from muon import Muon
from torch import Tensor, nn

import gaitzoo
from gaitzoo import ranks
from gaitzoo.files import atomic_file
from gaitzoo.models import GaitModel

RATE, WARMUP, FALLING, LONG_CLIPS = 3e-3, 200, 0.5, 0.2  # The last two are shares of the run.


class Pupil(nn.Module):
    """gat_nano, with a head that reads each frame's pose and is thrown away afterwards."""

    def __init__(self, model: GaitModel, pose_size: int) -> None:
        super().__init__()
        self.model = model
        self.pose = nn.Linear(model.head.parts * model.head.in_channels, pose_size)
        # The later components of the traits show less, so they count less.
        weights = 1 / (1 + torch.arange(model.head.dim) / 16)
        self.register_buffer("weights", weights / weights.mean())
        model.head.neck.requires_grad_(False)
        self.initialise()

    @torch.no_grad()
    def initialise(self) -> None:
        """Start with soft attention and strong signals, which suits a short run."""
        self.pose.weight.mul_(0.1)
        for name, parameter in self.model.named_parameters():
            if name.endswith("temperature"):
                parameter.fill_(3 if name.startswith("pool") else 6)
            elif name.endswith("class_tokens"):
                parameter.normal_()
            elif name.endswith("table") and "bias" not in name:
                parameter.normal_(std=0.2)
            elif parameter.ndim == 3 and name.endswith("weight"):
                gain = 0.1 if name.startswith("head") else 0.7
                parameter.normal_(std=gain * parameter.shape[1] ** -0.5)

    def forward(self, batch: Batch) -> Tensor:
        """Return the losses of the traits and of the poses."""
        features = self.model.forward_features(batch.clips)
        errors = self.model.forward_head(features) - batch.traits[:, None]
        together, alone = errors.mean(1).square(), errors.square().mean(1)
        traits = (self.weights * (together + 0.3 * alone)).mean()
        poses = F.smooth_l1_loss(self.pose(features.mean(3).flatten(2)), batch.poses)
        return torch.stack([traits, poses])


def create_optimisers(pupil: Pupil) -> list[torch.optim.Optimizer]:
    """Muon for the matrices of the stages, and AdamW for the rest."""
    matrices = {
        parameter: None
        for name, parameter in pupil.model.stages.named_parameters()
        if parameter.ndim > 1 and name.endswith("weight")
    }
    groups = [
        {"params": [p for p in pupil.model.parameters() if p not in matrices], "lr": RATE / 3},
        {"params": pupil.pose.parameters(), "lr": RATE / 8},
    ]
    return [
        Muon(list(matrices), RATE, weight_decay=0.05),
        torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.02, fused=True),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder from `gaitzoo synth`, of at least 12 frames a walk")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=13_000)
    parser.add_argument("--frames", type=int, default=512, help="in a step, over all processes")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    model = gaitzoo.create_model("gat_nano")
    lessons = Lessons(args.data, components=model.head.dim)
    pupil = Pupil(model, len(lessons.mean_pose)).train()
    optimisers = create_optimisers(pupil)
    rates = [group["lr"] for each in optimisers for group in each.param_groups]
    checkpoint, start = args.out / "checkpoint.pt", 0
    if checkpoint.exists():
        start, *states = torch.load(checkpoint, weights_only=True)
        for holder, state in zip([pupil, *optimisers], states, strict=True):
            holder.load_state_dict(state)
    groups = [group for each in optimisers for group in each.param_groups]

    with ranks.launched(torch.device("cpu")):
        shared = nn.parallel.DistributedDataParallel(pupil) if ranks.world_size() > 1 else pupil
        recent = []
        for step in range(start, args.steps):
            left = 1 - step / args.steps
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate * min((step + 1) / WARMUP, 1, left / FALLING)
            frames = (6, 12)[step % 2] if left < LONG_CLIPS else 4
            random = np.random.default_rng([step, ranks.rank()])
            losses = shared(
                lessons.batch(random, args.frames // ranks.world_size() // frames, frames)
            )
            losses.sum().backward()
            nn.utils.clip_grad_norm_(pupil.parameters(), 1.0, error_if_nonfinite=True)
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()

            recent.append(losses.detach())
            if ranks.rank() == 0 and ((step + 1) % 200 == 0 or step + 1 == args.steps):
                traits, poses = torch.stack(recent[-200:]).mean(0)
                print(f"step {step + 1}: traits {traits:.4f}, poses {poses:.4f}", flush=True)
                with atomic_file(checkpoint) as scratch:
                    states = [holder.state_dict() for holder in (pupil, *optimisers)]
                    torch.save([step + 1, *states], scratch)
                gaitzoo.save_model(model, args.out, trained_on="synth", licence="apache-2.0")


if __name__ == "__main__":
    main()
