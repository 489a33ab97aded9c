"""Score weights on CASIA-A, beside the average silhouette, with 95 % intervals over people.

python examples/starter/score_casia_a.py CASIA-A [MODEL ...]    # CASIA-A/<person>/<view>_<take>/
"""

import argparse
from itertools import permutations

import numpy as np
import torch

import gaitzoo
from gaitzoo.data import GaitDataset

VIEWS = ("00", "45", "90")
#: The gallery's takes, the probes' takes, and the pairs of their views.
SCORES = {
    "Same view": ((1, 2), (3, 4), [(view, view) for view in VIEWS]),
    "Opposite direction": ((1, 3), (2, 4), [(view, view) for view in VIEWS]),
    "Cross-view": ((1, 2), (3, 4), list(permutations(VIEWS, 2))),
}


def score(embeddings: torch.Tensor, dataset: GaitDataset) -> list[str]:
    """Return each Rank-1 percentage. Its interval resamples whose probes are counted."""
    distances, people = gaitzoo.distance(embeddings, embeddings).numpy(), np.array(dataset.labels)
    views, takes = np.array([walk.key[-1].split("_") for walk in dataset.walks]).T
    takes, cells = takes.astype(int), []
    for gallery_takes, probe_takes, pairs in SCORES.values():
        right = np.zeros(len(dataset.people))
        for gallery_view, probe_view in pairs:
            gallery = (views == gallery_view) & np.isin(takes, gallery_takes)
            probes = (views == probe_view) & np.isin(takes, probe_takes)
            nearest = people[gallery][distances[probes][:, gallery].argmin(1)]
            np.add.at(right, people[probes], nearest == people[probes])
        rates = 100 * right / (len(pairs) * len(probe_takes))
        resampled = np.random.default_rng(0).choice(rates, (10_000, len(rates))).mean(1)
        low, high = np.percentile(resampled, [2.5, 97.5])
        cells.append(f"{rates.mean():.1f} ({low:.0f} to {high:.0f})")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="*", default=["gat_nano.synth"])
    parser.add_argument("--partition", help="score only the test people of this file")
    args = parser.parse_args()
    dataset = GaitDataset(args.data, split="test", partition=args.partition)
    clips = [clip for clip, _ in dataset]

    print("Rank-1, %", *SCORES, sep=" | ")
    averages = torch.stack([clip.float().mean(0).view(1, -1) for clip in clips])
    print("average silhouette", *score(averages, dataset), sep=" | ")
    for name in args.models:
        embeddings = gaitzoo.embed(gaitzoo.create_model(name, pretrained=True), clips)
        print(name, *score(embeddings, dataset), sep=" | ")


if __name__ == "__main__":
    main()
