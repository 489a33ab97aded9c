"""The examples, the pictures and the benchmark run."""

import re
import runpy
import sys

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.layers import silhouette_maps
from tests.helpers import ROOT, clips, python, tiny


@pytest.fixture
def example(monkeypatch, capsys, people, tmp_path):
    def run(name, *words):
        monkeypatch.setattr(
            sys, "argv", [name, *map(str, [people, "--out", tmp_path / "out", *words])]
        )
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finetune.py", "finetune_lightning.py"])
def test_fine_tuning(name, example, tmp_path):
    start = tiny()
    gaitzoo.save_model(start, tmp_path / "start")
    example(name, "--model", f"local-dir:{tmp_path / 'start'}", "--steps", 3)
    change = (
        gaitzoo.create_model(f"local-dir:{tmp_path / 'out'}").stages[1].mlp[0].weight
        - start.stages[1].mlp[0].weight
    )
    assert 0 < change.abs().max() < 0.01


@pytest.mark.slow
def test_sillang(example, language_model):
    printed = example("sillang.py", "--language-model", language_model, "--steps", 10)
    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at last", printed).groups())
    assert last < 0.8 * first
    assert "same embeddings" in printed


@pytest.mark.hub
def test_sillang_through_a_real_language_model(example):
    first, last = re.search(
        r"loss: (\S+) at first, (\S+) at last", example("sillang.py", "--steps", 20)
    ).groups()
    assert float(last) < 0.8 * float(first)


def test_pictures_show_the_maps_and_the_words(language_model, tmp_path):
    walks = clips(2, 5)
    maps = silhouette_maps(walks[..., 10:54])
    strip, heat = gaitzoo.plot.strip(walks[0]), gaitzoo.plot.token_frequencies(walks)
    for kind in range(3):
        assert np.array_equal(
            strip.axes[kind].images[0].get_array(), np.hstack(list(maps[0, :, kind]))
        )
        np.testing.assert_allclose(
            heat.axes[kind].images[0].get_array(), maps[:, :, kind].float().mean((0, 1))
        )
    words = gaitzoo.plot.vocabulary(tiny("sillang_p3d_gait3d", language_model), walks)
    texts = {text.get_text() for text in words.axes[0].texts}
    assert len(texts) > 3
    assert all(re.fullmatch(r"\$\d+_", text) for text in texts)
    gaitzoo.plot.save(words, tmp_path / "words.png")


@pytest.mark.slow
def test_the_benchmark_compares_like_with_like():
    words = ["--jobs", "inference", "--models", "gat_nano", "--cases", "30", "--rounds", "1"]
    row = python("-m", "tests.benchmarks", *words).stdout.splitlines()[2]
    assert float(row.strip("| ").rpartition("|")[2]) < 1e-4


@pytest.mark.slow
def test_the_gpu_check_runs_on_any_device():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    words = ["--device", device, "--models", "gat_nano", "--clips", 2]
    assert "| gat_nano | plain" in python("-m", "tests.benchmarks.gpu", *words).stdout
