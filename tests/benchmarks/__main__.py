"""Time gaitzoo and a baseline in turn, and print medians, ratios and peak memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from statistics import median

import numpy as np
from tabulate import tabulate

from tests.benchmarks import inputs, worker
from tests.walkers import write_people

PLAIN = "tests.benchmarks.plain:peer"
JOBS = ["inference", "bfloat16", "memory", "language", "export", "training", "prepare", "score"]


@dataclass
class Timing:
    seconds: list = field(default_factory=list)
    cold: list = field(default_factory=list)
    megabytes: float = 0
    output: np.ndarray | None = None

    def ratio(self, other, kind="seconds"):
        return f"{median(getattr(self, kind)) / median(getattr(other, kind)):.2f}x"

    def error(self, other):
        return f"{np.linalg.norm(other.output - self.output) / np.linalg.norm(self.output):.0e}"

    def __str__(self):
        return f"{median(self.seconds):.2f} s"


class Benchmark:
    def __init__(self, args):
        self.args, self.peers = args, {}

    def inference(self):
        for name in self.args.models:
            for case in self.args.cases:
                sides = ["baseline", "forward", "embed", "Embedder", "command"]
                base, forward, embed, embedder, command = self.in_turn(
                    "inference", sides, name, case
                )
                yield {
                    **self.heading(name),
                    "Frames": case,
                    "Its time": base,
                    "model(clips)": base.ratio(forward),
                    "embed": base.ratio(embed),
                    "Embedder": base.ratio(embedder),
                    "Command": base.ratio(command, "cold"),
                    "Its MB": round(base.megabytes),
                    "embed MB": round(embed.megabytes),
                    "Difference": base.error(embed),
                }

    def bfloat16(self):
        """Against the float32 baseline. It is slow on a processor without the instructions."""
        for name in self.args.models:
            base, low = self.in_turn("inference", ["baseline", "bfloat16"], name, "30")
            yield {**self.heading(name), "bfloat16": base.ratio(low), "Difference": base.error(low)}

    def memory(self):
        for name in self.args.models:
            if name.startswith(("glgait", "sillang")):  # They attend over the whole clip.
                continue
            (embed,) = self.in_turn("inference", ["embed"], name, "7200")
            yield {"Model": name, "embed at 7,200": embed, "embed MB": round(embed.megabytes)}

    def language(self):
        """SilLang's language branch beside its visual backbone."""
        for case in ("30", "720"):
            row = {"Frames": case}
            for side, name in [
                ("language", "sillang_p3d_gait3d"),
                ("embed", "deepgaitv2_p3d_gait3d"),
            ]:
                (timing,) = self.in_turn("inference", [side], name, case)
                row[side] = f"{timing}, {timing.megabytes:.0f} MB"
            yield row

    def export(self):
        import gaitzoo
        from gaitzoo.runtime.onnx.export import calibration_clips
        from gaitzoo.runtime.onnx.quantisation import quantise

        for name in self.headline_models():
            self.peer_for("model", name)
            model = worker.load("embed", name, None)
            exported, quantised = (
                inputs.folder() / f"{name}-{side}.onnx" for side in ("onnx", "int8")
            )
            gaitzoo.export_onnx(model, exported)
            # Without export's check, which a random GaT fails in int8; the table shows its error.
            quantise(exported, quantised, calibration_clips(inputs.clip_files("mixed"), model))
            for case in self.args.cases:
                base, exact, int8 = self.in_turn(
                    "inference", ["baseline", "onnx", "int8"], name, case
                )
                yield {
                    **self.heading(name),
                    "Frames": case,
                    "ONNX float32": base.ratio(exact),
                    "ONNX int8": base.ratio(int8),
                    "int8 difference": base.error(int8),
                }

    def training(self):
        inputs.clip_files("720")
        on_gpu = self.args.device == "cuda"
        batch, sides = "32x4" if on_gpu else "2x2", ["baseline", "ours", *["checkpointed"] * on_gpu]
        for name in self.headline_models():
            base, *ours = self.in_turn("training", sides, name, batch)
            row = {
                **self.heading(name),
                "Batch": f"{batch}x30",
                "Its step": base,
                "Its MB": round(base.megabytes),
            }
            for side, timing in zip(sides[1:], ours, strict=True):
                row |= {side: base.ratio(timing), f"{side} MB": round(timing.megabytes)}
            yield row

    def prepare(self):
        tree = (
            self.args.masks
            or write_people(inputs.folder() / "masks" / "all", 10, 8, 80, (240, 352)).parent
        )
        base, one, every = self.in_turn(
            "prepare", ["baseline", "one core", "all cores"], "", str(tree)
        )
        yield {
            "Job": "prepare",
            "Its time": base,
            "One core": base.ratio(one),
            "All cores": base.ratio(every),
        }

    def score(self):
        base, ours = self.in_turn("score", ["baseline", "ours"], "", "")
        yield {
            "Job": "score 1,000 x 5,369",
            "Its time": base,
            "Ours": base.ratio(ours),
            "mAP difference": base.error(ours),
        }

    def in_turn(self, job, sides, name, case):
        """Run each side once a round. A short job is also called again, warm, in its process."""
        small = name in ("gat_nano", "gat_micro")
        long = job == "inference" and case != "30" and not small
        peer = self.peer_for("model" if name else job, name)
        if job == "inference":
            inputs.clip_files(case)
        calls = 1 if long or job == "prepare" else 2 if job == "training" else 20 if small else 4
        timings = [Timing() for _ in sides]
        result = inputs.folder() / "result.npy"
        for _ in range(self.args.long_rounds if long else self.args.rounds):
            for side, timing in zip(sides, timings, strict=True):
                start = time.time()
                if side == "command":
                    self.command(name, case)
                    timing.cold.append(time.time() - start)
                    continue
                words = [job, side, name, case, peer, self.args.device, calls, result]
                report = json.loads(run("tests.benchmarks.worker", *words).splitlines()[-1])
                timing.seconds += report["seconds"][1:] or report["seconds"]
                timing.cold.append(report["first_ended"] - start)
                timing.megabytes = max(timing.megabytes, report["megabytes"])
                timing.output = np.load(result)
        return timings

    def command(self, name, case):
        folder = inputs.folder()
        arguments = [
            *inputs.clip_files(case),
            "--out",
            folder / "out.npz",
            "--device",
            self.args.device,
        ]
        run("gaitzoo", "embed", folder / name, *arguments)

    def peer_for(self, job, name):
        """Use the peer if it has this job, or else the plain baseline. It makes the weights."""
        if (job, name) not in self.peers:
            arguments = (name, inputs.folder() / f"{name}.pt") if name else ()
            self.peers[job, name] = next(
                spec
                for spec in (self.args.peer, PLAIN)
                if worker.find_peer(spec)(job, *arguments) is not None
            )
            if name:
                import gaitzoo

                gaitzoo.save_model(worker.load("embed", name, None), inputs.folder() / name)
        return self.peers[job, name]

    def heading(self, name):
        return {"Model": name, "Against": "plain" if self.peers["model", name] == PLAIN else "peer"}

    def headline_models(self):
        return [name for name in self.args.models if name.startswith(("deepgaitv2", "gat"))]


def run(module, *words):
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, words)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--peer", default=PLAIN, metavar="MODULE:FUNCTION", help="see plain.py")
    parser.add_argument("--jobs", nargs="+", default=JOBS, choices=JOBS)
    parser.add_argument("--models", nargs="+", default=inputs.MODELS)
    parser.add_argument("--cases", nargs="+", default=["30", "60-100", "720"], choices=inputs.CASES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--long-rounds", type=int, default=1, help="for the cases beyond 30 frames")
    parser.add_argument("--masks", help="a tree of mask folders for prepare; the default is drawn")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ[inputs.FOLDER_VARIABLE] = folder
        benchmark = Benchmark(args)
        for job in args.jobs:
            rows = []
            for row in getattr(benchmark, job)():
                print(*row.values(), sep="  ", file=sys.stderr)
                rows.append(row)
            print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
