"""Check a GPU against the CPU, and time it against a baseline, within five minutes.

python -m tests.benchmarks.gpu [--peer MODULE:FUNCTION]
"""

import argparse
import gc
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import gaitzoo
from gaitzoo.distributed import best_device
from gaitzoo.tables import to_markdown
from tests.benchmarks import plain, worker
from tests.walkers import draw_walk

MODELS = ["deepgaitv2_p3d_gait3d", "gat_gait3d", "gaitbase_gait3d", "swingait_gait3d", "gat_micro"]
#: Relative L2. Random weights at a temperature of 64 magnify GaT's rounding.
TOLERANCES = {"float32": 5e-3, None: 0.1}


def seconds(calls, device):
    """Return the last call's time and peak memory in GB, or Nones if one does not fit."""
    on_gpu = device.type == "cuda"
    gc.collect()
    try:
        for call in calls:
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            start = time.perf_counter()
            call().flatten()[-1].item()
        return time.perf_counter() - start, on_gpu * torch.cuda.max_memory_allocated() / 1e9
    except torch.OutOfMemoryError:
        return None, None


def ratio(theirs, ours):
    return f"{theirs / ours:.2f}x" if theirs and ours else "out of memory"


def measure(name, baseline, model, device, walk, args):
    row, sample = {"Model": name}, [walk[:9], walk[:14]]
    expected = torch.cat([model(clip[None]) for clip in sample]).detach()
    model, baseline, agrees = model.to(device), baseline.eval().to(device), True
    for precision, tolerance in TOLERANCES.items():
        found = gaitzoo.embed(model, sample, precision=precision).cpu()
        error = float((found - expected).norm() / expected.norm())
        row[f"Off the CPU, {precision or 'default'}"] = f"{error:.0e}"
        agrees &= error < tolerance

    # Warmed on other clips, since a test set does not come twice and each new shape costs time.
    lengths = np.random.default_rng(0).lognormal(4.4, 0.6, args.clips).clip(10, len(walk))
    clips = [walk[: int(length)] for length in lengths]
    sets = clips[: len(clips) // 10 + 1], clips[len(clips) // 10 :]

    @torch.no_grad()
    def one_by_one(clips):
        with torch.autocast(device.type, torch.float16, device.type == "cuda"):
            return torch.cat([baseline(clip[None].to(device) / 255) for clip in clips])

    theirs, ours = (
        seconds([partial(embed, clips) for clips in sets], device)[0]
        for embed in (one_by_one, gaitzoo.Embedder(model))
    )
    row |= {
        "Frames a second": f"{sum(map(len, sets[1])) / ours:,.0f}",
        "embed": ratio(theirs, ours),
    }
    row |= {"Training step": "-", "Our step": "-"}
    if model.num_classes:
        for child in model.children() if args.compile else ():
            child.compile()
        (theirs, _), (ours, memory) = (
            seconds([worker.training_step(each, walk, args.people, 4, device, fast)] * 4, device)
            for each, fast in ((baseline, False), (model, True))
        )
        row["Training step"] = ratio(theirs, ours)
        row["Our step"] = f"{1000 * ours:.0f} ms, {memory:.0f} GB" if ours else "out of memory"
    return row, agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="see plain.py; the default is plainly written PyTorch")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--clips", type=int, default=500, help="of mixed lengths, to embed")
    parser.add_argument("--people", type=int, default=8, help="in a training step, 4 clips each")
    parser.add_argument("--compile", action="store_true", help="our training step; takes longer")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    device = best_device(args.device)
    walk, rows, wrong = gaitzoo.read_clip(draw_walk(0, 720)), [], []
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = Path(folder, "weights.pt")
            peer = args.peer and worker.find_peer(args.peer)("model", name, checkpoint)
            baseline = peer or plain.load(name, checkpoint)
            model = gaitzoo.create_model(name, checkpoint_path=checkpoint)
        row, agrees = measure(name, baseline, model, device, walk, args)
        rows.append({"Model": name, "Against": "peer" if peer else "plain"} | row)
        print(*rows[-1].values(), file=sys.stderr)
        wrong += [name] * (not agrees)
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU", torch.__version__)
    print(to_markdown(rows))
    sys.exit(f"these differ from the CPU: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
