"""Train small models from scratch on CASIA-B's people 001 to 054, and score them on 055 to 074.

python -m tests.benchmarks.ablations CASIA-B
"""

import argparse
import dataclasses
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import gaitzoo
from gaitzoo import layers
from gaitzoo.evaluation import PROTOCOLS
from gaitzoo.models import register
from gaitzoo.models.gat import GaT

#: The small DeepGaitV2's step takes twice as long as GaT's, so it gets half as many.
STEPS = 300
SMALL_CNN = {"width": 8, "embed_dim": 64}
#: A model, its options, and what differs from gat_nano's recipe.
RUNS = {
    "GaT": ("gat_nano", {}, {}),
    "temperature 64": ("gat_nano", {}, {"temperature": 64}),
    "no RoPE": ("gat_nano", {"rope": False}, {}),
    "no GroupBatchNorm": ("gat_nano", {"stem_norm": "batch"}, {}),
    "no long-range mixer": ("gat_pooled", {}, {}),
    "DeepGaitV2": ("deepgaitv2_p3d_casiab", SMALL_CNN, {"steps": STEPS // 2}),
    "DeepGaitV2 with SilLang": (
        "sillang_p3d_sustech1k",
        {
            "backbone_options": {"width": 8},
            "embed_dim": 64,
            "language_model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        },
        {"steps": STEPS // 2},
    ),
}


class PooledGaT(GaT):
    def __init__(self, config):
        super().__init__(config)
        self.pool = layers.MaxOverTime(layers.PartPool(config.parts))


def run(name, data, seed, precision):
    """Return NM, BG and CL Rank-1 on the first 30 frames of each walk, and the training time."""
    model, options, settings = RUNS[name]
    people = [f"{number:03}" for number in range(1, 75)]
    with tempfile.TemporaryDirectory() as folder:
        split = Path(folder, "split.json")
        split.write_text(json.dumps({"TRAIN_SET": people[:54], "TEST_SET": people[54:]}))
        start = time.perf_counter()
        trained = gaitzoo.train(
            model,
            data,
            Path(folder, "run"),
            options=options,
            recipe="gat_nano",
            dataset="casiab",
            partition=split,
            seed=seed,
            precision=precision,
            **{"steps": STEPS} | settings,
        )
        seconds = time.perf_counter() - start
        protocol = dataclasses.replace(PROTOCOLS["casiab"], max_frames=30)
        embedder = gaitzoo.Embedder(trained, precision)
        report = gaitzoo.evaluate(embedder, data, protocol=protocol, partition=split)
    return [*(report.scores[task]["Rank-1"] for task in ("NM", "BG", "CL")), seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--runs", nargs="+", default=RUNS, choices=RUNS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision", default="bfloat16")
    args = parser.parse_args()
    register("gat_pooled", PooledGaT, gaitzoo.create_model("gat_nano").config)
    print("| Model | NM | BG | CL | Seconds |\n|---|--:|--:|--:|--:|")
    for name in args.runs:
        rows = np.array([run(name, args.data, seed, args.precision) for seed in range(args.seeds)])
        cells = [f"{each.mean():.1f} ({each.min():.1f} to {each.max():.1f})" for each in rows.T]
        print("", name, *cells[:3], f"{rows[:, 3].mean():.0f}", "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
