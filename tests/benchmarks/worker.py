"""Runs one side of one job in a process of its own, so that memory and start-up are its own.

Prints JSON: the seconds of each call, when the first call ended, and the peak memory (on Linux)
above the loaded model. Saves the last result for the two sides to be compared.
"""

import importlib
import json
import re
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from tests.benchmarks import inputs


def find_peer(spec):
    module, _, function = spec.partition(":")
    return getattr(importlib.import_module(module), function)


def load(side, name, peer):
    checkpoint = inputs.folder() / f"{name}.pt"
    if side == "baseline":
        return find_peer(peer)("model", name, checkpoint)
    import gaitzoo

    if side in ("onnx", "int8"):
        return gaitzoo.load_onnx(inputs.folder() / f"{name}-{side}.onnx")
    return gaitzoo.create_model(name, checkpoint_path=checkpoint, **inputs.model_options(name))


def inference(side, name, case, peer, device):
    model = load(side, name, peer)
    if isinstance(model, torch.nn.Module):
        for parameter in model.eval().to(device).parameters():
            parameter.sum()  # Memory-mapped weights count as loaded only once they are read.
    clips = [
        torch.from_numpy(np.load(inputs.folder() / f"clip-{n}.npy")) for n in inputs.CASES[case]
    ]
    if side in ("baseline", "forward"):
        return torch.no_grad()(
            lambda: torch.cat([model(clip[None].to(device) / 255) for clip in clips])
        )
    if side == "language":
        return torch.no_grad()(lambda: model.language(model.tokenizer(clips[0][None].to(device))))
    import gaitzoo

    if side in ("Embedder", "bfloat16"):
        model = gaitzoo.Embedder(model, "bfloat16" if side == "bfloat16" else None)
    return lambda: gaitzoo.embed(model, clips)


def training(side, name, case, peer, device):
    model = load(side, name, peer).to(device)
    if side == "checkpointed":
        model.set_grad_checkpointing()
    walk = torch.from_numpy(np.load(inputs.folder() / "clip-720.npy"))
    people, each = map(int, case.split("x"))
    return training_step(model, walk, people, each, torch.device(device), side != "baseline")


def training_step(model, walk, people, each, device, ours):
    """Return a function that takes one step on clips of 30 frames, as ``gaitzoo train`` would."""
    from gaitzoo.losses import PartCrossEntropy, TripletLoss
    from gaitzoo.runtime import fast_training

    starts = range(0, 5 * people * each, 5)
    clips = torch.stack([walk[start : start + 30] for start in starts]).to(device) / 255
    labels = torch.arange(people, device=device).repeat_interleave(each)
    optimiser = torch.optim.SGD(model.train().parameters(), lr=1e-4, momentum=0.9)

    def step():
        with fast_training(model) if ours else nullcontext():
            with torch.autocast(device.type, torch.float16, device.type == "cuda"):
                embeddings = model(clips)
                logits = model.classify(embeddings)
            loss = TripletLoss()(embeddings.float(), labels) + PartCrossEntropy()(
                logits.float(), labels
            )
            optimiser.zero_grad()
            loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def preparing(side, name, case, peer, device):
    if side == "baseline":
        run = find_peer(peer)("prepare")
    else:
        from gaitzoo.data import prepare

        def run(source, out):
            prepare(source, out, workers=1 if side == "one core" else -1)

    def call():
        with tempfile.TemporaryDirectory() as out:
            run(Path(case), Path(out))
        return torch.zeros(())

    return call


def scoring(side, name, case, peer, device):
    torch.manual_seed(0)
    probe_ids, gallery_ids = np.arange(1000), np.arange(5369) % 1000
    people = torch.randn(1000, 16, 256)
    probes, gallery = (
        people[ids] + 4 * torch.randn(len(ids), 16, 256) for ids in (probe_ids, gallery_ids)
    )
    if side == "baseline":
        score = find_peer(peer)("score")
        return lambda: torch.tensor(float(score(probes, gallery, probe_ids, gallery_ids)))
    from gaitzoo import distance
    from gaitzoo.evaluation import retrieval

    return lambda: torch.tensor(retrieval(distance(probes, gallery), probe_ids, gallery_ids).map)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(job, side, name, case, peer, device, calls, result):
    jobs = {"inference": inference, "training": training, "prepare": preparing, "score": scoring}
    call = jobs[job](side, name, case, peer, device)
    if linux := sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of loading.
        loaded = megabytes("VmRSS")
    seconds, ended = [], []
    for _ in range(int(calls)):
        start = time.perf_counter()
        with torch.autocast(device, torch.float16, enabled=device == "cuda" and job == "inference"):
            output = call().float().cpu()
        seconds.append(time.perf_counter() - start)
        ended.append(time.time())
    np.save(result, output.numpy())
    memory = megabytes("VmHWM") - loaded if linux else float("nan")
    if device == "cuda":
        memory = torch.cuda.max_memory_allocated() / 2**20
    print(json.dumps({"seconds": seconds, "first_ended": ended[0], "megabytes": memory}))


if __name__ == "__main__":
    main(*sys.argv[1:])
