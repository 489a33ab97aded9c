import json
import logging
import shlex
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import gaitzoo
from gaitzoo import cli
from tests.helpers import ROOT, assert_near, python, tiny
from tests.walkers import draw_walk, write_frames


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command line in this process, in an empty folder, and return what it printed."""
    log = logging.getLogger("gaitzoo")
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, attribute, getattr(log, attribute))
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        return stop.value.code or printed.out + printed.err

    return run


def test_help_imports_nothing_heavy_and_models_import_no_transformers():
    assert " torch\n" not in (done := python("-X", "importtime", "-m", "gaitzoo", "--help")).stderr
    assert "embed" in done.stdout
    program = (
        "import sys, gaitzoo; gaitzoo.create_model('gat_nano'); gaitzoo.embed; print(*sys.modules)"
    )
    assert not {"transformers", "timm", "matplotlib"} & set(python("-c", program).stdout.split())


def test_the_demo_identifies_most_walks_with_no_request(run, hub):
    printed = run("gaitzoo demo --picture demo.png")
    rows = [line.split() for line in printed.splitlines() if "/walk-" in line]
    right = sum(row[1][0] == row[3] for row in rows)
    assert len(rows) == 10
    assert right >= 8
    assert f"{right} of 10 probes" in printed
    assert Image.open("demo.png").size == (800, 860)
    assert not hub.requests


def test_embed_saves_and_ranks(run, people):
    model = tiny()
    gaitzoo.save_model(model, "mine")
    assert "[18, 16, 8]" in run(f"gaitzoo embed mine {people} --out all.npz")
    saved = np.load("all.npz")
    embeddings = gaitzoo.embed(model, saved["names"].tolist())
    assert_near(torch.from_numpy(saved["embeddings"]), embeddings, 1e-3)
    rows = [
        line.split("|") for line in run(f"gaitzoo embed local-dir:mine {people}").splitlines()[2:]
    ]
    nearest = gaitzoo.distance(embeddings, embeddings).fill_diagonal_(torch.inf).argmin(1)
    assert [row[2].strip() for row in rows] == saved["names"][nearest].tolist()


def test_identify_as_a_table_csv_and_json(run, people):
    gaitzoo.save_model(tiny(), "mine")
    shutil.copytree(people, "people")
    shutil.move("people/p1", "people/=cmd")
    probe = f"{people}/p1/walk0"
    table = run(f"gaitzoo identify mine {probe} --gallery people")
    assert "=cmd" in table.splitlines()[2]
    assert "verdict" not in table
    assert "18 clips of 6 people" in run(
        "gaitzoo identify mine --gallery people --false-accept-rate 0.2 --save g"
    )
    line = f"gaitzoo identify mine {probe} --gallery g --top 1 --format"
    assert run(f"{line} csv").splitlines()[1] == f"{probe},1,'=cmd,0.0000,match"
    assert json.loads(run(f"{line} json"))["results"][probe]["person"] == "=cmd"
    assert "other weights" in run(f"gaitzoo identify gat_nano --untrained {probe} --gallery g")


def test_random_weights_run_only_when_asked_for(run, people):
    assert run(f"gaitzoo embed gat_grew {people}/p0").startswith("error: we know of no published")
    line = f"gaitzoo embed gat_nano {people}/p0 --untrained"
    assert run(line) == run(line)
    assert run(line).count("walk") == 6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed gat_nano --bogus", "No such option"),
        ("embed", "Missing argument"),
        ("embed gat_nanno x --untrained", "did you mean gat_nano"),
        ("embed gat_nano absent --untrained", "absent"),
        ("embed gat_nano . --untrained --device tpu", "unknown device"),
        ("embed absent.onnx .", "cannot use absent.onnx"),
        ("models swimgait_grew", "did you mean swingait_grew"),
        ("prepare . --out x --dataset gate3d", "did you mean gait3d"),
        ("train gat_nano --data {people} --out r --set flip=true", "flip is not a switch"),
        ("train gat_nano --data {people} --out r --set lr", "NAME=VALUE"),
        ("train gat_nano --data {people} --out r --set seed=3", "unknown option 'seed'"),
        ("train gat_nano --data {people} --out r --set optimizer=adamv", "did you mean adam"),
        ("train gat_nano --data {people} --out r --config absent.toml", "absent.toml"),
        ("evaluate gat_nano --untrained --data {people} --protocol gait3d", "gait3d's layout"),
    ],
)
def test_errors_are_one_line(run, people, line, message):
    printed = run(f"gaitzoo {line.format(people=people)}")
    assert printed.startswith("error: ")
    assert message in printed
    assert "\n" not in printed


def test_evaluate_prints_writes_and_plots(run, people, tmp_path):
    printed = run(
        f"gaitzoo evaluate gat_nano --untrained --data {people} --json r.json --plot cmc.png"
    )
    assert f"{json.loads((tmp_path / 'r.json').read_text())['scores']['all']['mAP']:.2f}" in printed
    assert (tmp_path / "cmc.png").read_bytes().startswith(b"\x89PNG")


def test_grew_writes_a_submission_without_replacing_one(run, tmp_path):
    for person, folder in enumerate(["gallery/00001/a", "gallery/00002/b", "probe/c"]):
        write_frames(tmp_path / "grew/test" / folder, draw_walk(person % 2, 3))
    for name in ("grew-submission.csv", "grew-submission-2.csv"):
        assert name in run("gaitzoo evaluate gat_nano --untrained --data grew --protocol grew")
        assert (tmp_path / name).read_text().splitlines()[1] == "c,1,2"


@pytest.mark.slow
def test_export_then_embed(run, people):
    gaitzoo.save_model(tiny("gaitbase_gait3d"), "mine")
    assert "of PyTorch" in run("gaitzoo export mine --out mine.onnx")
    for model in ("mine", "mine.onnx"):
        run(f"gaitzoo embed {model} {people}/p0 --out {model}.npz --device cpu")
    assert_near(
        *(
            torch.from_numpy(np.load(f"{model}.npz")["embeddings"])
            for model in ("mine", "mine.onnx")
        )
    )


@pytest.mark.slow
def test_the_documented_gait3d_chain(run, hub, monkeypatch, tmp_path):
    """The commands are read from the manual; only the size of the run is changed."""
    for person in range(4):
        for take in range(2):
            write_frames(
                tmp_path / f"Gait3D/2D_Silhouettes/{person:04}/camid{take}_videoid1/seq0",
                draw_walk(person, 3, take),
            )
    probes = ["0002-camid0_videoid1-seq0", "0003-camid1_videoid1-seq0"]
    split = {"TRAIN_SET": ["0000", "0001"], "TEST_SET": ["0002", "0003"], "PROBE_SET": probes}
    (tmp_path / "Gait3D.json").write_text(json.dumps(split))

    manual = (
        (ROOT / "docs/training.md")
        .read_text("utf-8")
        .partition("## Making GaT's Gait3D weights")[2]
    )
    prepare, train, export, evaluate = manual.split("```")[1].strip().splitlines()[1:]
    assert "8 clips, 24 frames" in run(prepare)
    printed = run(f"{train} --steps 2 --frames 2 --clips 2")
    assert "recipe: gat_gait3d (ours)" in printed
    monkeypatch.setenv(*export.removeprefix("export ").split("="))
    model = gaitzoo.create_model("gat_gait3d", pretrained=True)
    assert (model.config.width, model.provenance.trained_on, model.provenance.alignment) == (
        288,
        "gait3d",
        "exact",
    )
    assert b"gait3d" in hub.repositories["my-lab/gat_gait3d"].files()["README.md"]
    assert "mINP" in run(evaluate)
