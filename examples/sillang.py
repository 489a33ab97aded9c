"""Fit SilLang's tokenizer, train a small SilLang through a frozen language model, and reload it.

python examples/sillang.py DIR --out my-sillang    # DIR/<person>/.../<sequence>
"""

import argparse
from statistics import fmean

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

import gaitzoo
from gaitzoo.data import FrameSampler, GaitDataset, PKSampler, pad_clips
from gaitzoo.losses import PartCrossEntropy, TripletLoss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--language-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--out", required=True, help="save the model in this folder")
    args = parser.parse_args()
    torch.manual_seed(0)

    dataset = GaitDataset(args.data)
    model = gaitzoo.create_model(
        "sillang_p3d_gait3d",
        language_model=args.language_model,
        backbone_options={"width": 8, "depths": (1, 1, 1, 1)},
        text_channels=32,
        embed_dim=64,
        num_classes=len(dataset.people),
    )
    frequencies = model.tokenizer.fit(dataset[index][0] for index in range(len(dataset)))
    print(
        "token density: silhouette {:.1%}, contour {:.1%}, velocity {:.1%}".format(
            *frequencies.mean((1, 2))
        )
    )

    dataset.frames = FrameSampler(10)
    sampler = PKSampler(dataset.labels, people=6, clips=2, steps=args.steps)
    triplet, cross_entropy = TripletLoss(), PartCrossEntropy()
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    losses = []
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=pad_clips)
    for clips, _, labels in tqdm(loader):
        embeddings = model(clips)
        loss = triplet(embeddings, labels) + cross_entropy(model.classify(embeddings), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    tenth = max(args.steps // 10, 1)
    print(f"loss: {fmean(losses[:tenth]):.2f} at first, {fmean(losses[-tenth:]):.2f} at last")

    gaitzoo.save_model(model, args.out, trained_on="own data")
    reloaded = gaitzoo.create_model(f"local-dir:{args.out}")
    walks = [walk.path for walk in dataset.walks[:2]]
    torch.testing.assert_close(gaitzoo.embed(reloaded, walks), gaitzoo.embed(model, walks))
    print("the reloaded model gives the same embeddings")


if __name__ == "__main__":
    main()
