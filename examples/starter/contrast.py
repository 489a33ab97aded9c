"""The starter weights' second stage: bring each person's walks together, across views.

A contrastive loss tunes the last block, the pool and the head of what regress.py has trained.
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

import gaitzoo
from gaitzoo import ranks
from gaitzoo.data import Augment, GaitDataset, PKSampler, pad_clips

RATE, SHARPNESS = 3e-4, 3.3


def contrastive(embeddings: Tensor, labels: Tensor) -> Tensor:
    """``[B, P, D]``, ``[B]``: each clip must pick out the one other clip of its person."""
    parts, itself = embeddings.transpose(0, 1), torch.eye(len(labels), dtype=torch.bool)
    logits = -SHARPNESS * torch.cdist(parts, parts).mean(0)
    partners = ((labels[:, None] == labels) & ~itself).int().argmax(1)
    return F.cross_entropy(logits.masked_fill(itself, -torch.inf), partners)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", help="the folder that regress.py wrote")
    parser.add_argument("data")
    parser.add_argument("--out", required=True)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    model = gaitzoo.create_model(f"local-dir:{args.start}").requires_grad_(False)
    tuned = nn.ModuleList([*list(model.stages)[-2:], model.pool, model.head.fc]).requires_grad_()
    optimiser = torch.optim.AdamW(tuned.parameters(), RATE, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1), args.steps - step) / args.steps
    )
    dataset, flip = GaitDataset(args.data, split="train"), Augment(0, 0.5, 0)
    random = np.random.default_rng(0)

    with ranks.launched(torch.device("cpu")):
        rank, world_size = ranks.rank(), ranks.world_size()
        shared = nn.parallel.DistributedDataParallel(model) if world_size > 1 else model
        sampler = PKSampler(
            dataset.labels, people=96, clips=2, steps=args.steps, rank=rank, world_size=world_size
        )
        loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=pad_clips)
        for clips, _, labels in tqdm(loader, disable=rank > 0):
            embeddings = shared(flip(clips[:, random.integers(2) :: 2]))
            contrastive(ranks.gather_batch(embeddings), ranks.gather_batch(labels)).backward()
            nn.utils.clip_grad_norm_(tuned.parameters(), 5.0, error_if_nonfinite=True)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    if rank == 0:
        gaitzoo.save_model(model, args.out, trained_on="synth")


if __name__ == "__main__":
    main()
