"""What the benchmark runs on."""

import os
from pathlib import Path

import numpy as np

from tests.walkers import draw_walk

MODELS = [
    "deepgaitv2_p3d_gait3d",
    "gaitbase_gait3d",
    "glgait_l_gait3d",
    "swingait_gait3d",
    "gat_gait3d",
    "gat_micro",
    "gat_nano",
    "sillang_p3d_gait3d",
    "gaitset_casiab",
    "gaitpart_casiab",
    "gaitgl_casiab",
]
#: The clip lengths of each case.
CASES = {
    "30": [30],
    "60-100": [60, 80, 100],
    "mixed": [20, 47, 113, 300],
    "720": [720],
    "7200": [7200],
}
#: Where the processes of one benchmark keep their files.
FOLDER_VARIABLE = "GAITZOO_BENCHMARK_FOLDER"


def folder():
    return Path(os.environ[FOLDER_VARIABLE])


def clip_files(case):
    """Return a case's aligned clips as .npy files, drawing them the first time."""
    from gaitzoo.data.align import align_frame

    paths = [folder() / f"clip-{length}.npy" for length in CASES[case]]
    for path, length in zip(paths, CASES[case], strict=True):
        if not path.exists():
            np.save(path, [align_frame(mask) for mask in draw_walk(length, length)])
    return paths


def model_options(name):
    """Give SilLang a random language model in Qwen3-Embedding-0.6B's shape: time needs no more."""
    if not name.startswith("sillang"):
        return {}
    path = folder() / "qwen3-random"
    if not path.exists():
        from transformers import Qwen3Config, Qwen3Model

        shape = Qwen3Config(
            vocab_size=64,
            hidden_size=1024,
            intermediate_size=3072,
            num_hidden_layers=28,
            num_attention_heads=16,
            num_key_value_heads=8,
            head_dim=128,
            max_position_embeddings=32768,
        )
        Qwen3Model(shape).save_pretrained(path)
    return {"language_model": str(path)}
