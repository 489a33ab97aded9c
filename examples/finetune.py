"""Train gat_nano on half of a folder's people in a plain PyTorch loop, and rank the other half.

python examples/finetune.py DIR    # DIR/<person>/.../<sequence>
"""

import argparse

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

import gaitzoo
from gaitzoo.data import Augment, FrameSampler, GaitDataset, PKSampler, pad_clips
from gaitzoo.losses import PartCrossEntropy, TripletLoss


def report(model: torch.nn.Module, people: GaitDataset, when: str) -> None:
    """Match each walk against all the others."""
    scores = gaitzoo.evaluate(model, people).scores["all"]
    print(f"{when}: Rank-1 {scores['Rank-1']:.1f} %, mAP {scores['mAP']:.1f} %")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="gat_nano", help="or weights: gat_micro.synth")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", help="save the model in this folder")
    args = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    everyone = GaitDataset(args.data)
    half = len(everyone.people) // 2
    training = everyone.select(everyone.people[:half])
    held_out = everyone.select(everyone.people[half:])
    training.frames = FrameSampler(12, skip=4)
    sampler = PKSampler(training.labels, people=6, clips=3, steps=args.steps)
    loader = DataLoader(training, batch_sampler=sampler, collate_fn=pad_clips)
    augment = Augment(flip=0.5)

    model = gaitzoo.create_model(args.model, num_classes=half).to(device).train()
    triplet, cross_entropy = TripletLoss(), PartCrossEntropy()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, args.steps)

    report(model, held_out, "before")
    for clips, _, labels in (bar := tqdm(loader)):
        clips, labels = augment(clips.to(device)), labels.to(device)
        embeddings = model(clips)
        loss = triplet(embeddings, labels) + cross_entropy(model.classify(embeddings), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    report(model, held_out, "after")
    if args.out:
        gaitzoo.save_model(model, args.out, trained_on="own data")


if __name__ == "__main__":
    main()
