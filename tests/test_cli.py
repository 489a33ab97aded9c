import csv
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import gaitzoo
from gaitzoo.cli.shared import print_table
from gaitzoo.files import csv_text
from tests.helpers import assert_near, python, tiny
from tests.walkers import draw_walk, write_frames


def test_help_imports_nothing_heavy_and_models_import_no_transformers():
    assert " torch\n" not in (done := python("-X", "importtime", "-m", "gaitzoo", "--help")).stderr
    assert "embed" in done.stdout
    program = """import sys, gaitzoo, numpy
gaitzoo.embed(gaitzoo.create_model("gat_nano", pretrained=True), numpy.tri(64, dtype=bool)[None])
print(*sys.modules)"""
    heavy = {"transformers", "timm", "matplotlib", "sympy"}
    assert not heavy & set(python("-c", program).stdout.split())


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
    assert "uncalibrated" in table.splitlines()[2]
    assert "18 clips of 6 people" in run(
        "gaitzoo identify mine --gallery people --false-accept-rate 0.2 --save g"
    )
    line = f"gaitzoo identify mine {probe} --gallery g --top 1 --format"
    assert run(f"{line} csv").splitlines()[1] == f"{probe},1,'=cmd,0.0000,match"
    assert json.loads(run(f"{line} json"))["results"][probe]["person"] == "=cmd"
    assert "other weights" in run(f"gaitzoo identify gat_nano --untrained {probe} --gallery g")


def test_a_gallery_loses_nobody_unless_asked(run, people):
    gaitzoo.save_model(tiny(), "mine")
    shutil.copytree(people, "people")
    for person, folder in [("p4", "newcomers"), ("p5", "later")]:
        os.renames(f"people/{person}", f"{folder}/{person}")
    assert "12 clips of 4 people; not calibrated" in run(
        "gaitzoo gallery add g people --model mine"
    )
    assert "support 0.11 or more" in run("gaitzoo gallery calibrate g")
    run("gaitzoo gallery calibrate g --false-accept-rate 0.2")
    assert "15 clips of 5" in run("gaitzoo identify mine --gallery newcomers --save g")
    assert "other weights" in run("gaitzoo gallery add g later")
    assert "16 clips of 6" in run("gaitzoo gallery add g later/p5/walk0 --person Zoë --model mine")
    assert "not enrolled" in run("gaitzoo gallery remove g p0 nobody")
    assert "13 clips of 5" in run("gaitzoo gallery remove g p1")
    listed = run("gaitzoo gallery list g")
    assert [line.split()[1] for line in listed.splitlines()[2:-1]] == [
        "p0",
        "p2",
        "p3",
        "p4",
        "Zoë",
    ]
    assert "false-accept rate of 0.2" in listed


def test_names_stay_text_in_tables_and_csv(capsys):
    print_table([{"person": "a|b\r\x1b[2J<img src=x>"}])
    assert "a\\|b\\r\\x1b\\[2J&lt;img src=x>" in capsys.readouterr().out
    names = ["a\r=1+1", " =1", "b;=1", "\n@c"]
    rows = csv.reader(io.StringIO(csv_text([name] for name in names), newline=""), delimiter=";")
    assert list(rows) == [["a\r=1+1"], ["' =1"], ["b;=1"], ["'\n@c"]]


@pytest.mark.slow
def test_a_name_outside_the_code_page_loses_no_output(tmp_path):
    gallery = gaitzoo.Gallery(tiny())
    gallery.add("步态", draw_walk())
    gallery.save(tmp_path / "g")
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert (
        "\\u6b65" in python("-m", "gaitzoo", "gallery", "list", tmp_path / "g", env=narrow).stdout
    )


@pytest.mark.parametrize(
    "line",
    [
        "identify gat_nano --gallery {people} --save out",
        "prepare {people} --out out --workers 1",
        "train gat_nano --data {people} --out out --steps 1 --frames 2",
    ],
)
def test_a_full_disk_is_named(line, run, people):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        printed = run(f"gaitzoo {line.format(people=people)}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.match("error: cannot write .*out.*File too large", printed)


def test_a_folder_named_as_a_model_is_not_passed_over(run, people):
    gaitzoo.save_model(tiny(), "gat_nano")
    assert "write ./gat_nano" in run(f"gaitzoo embed gat_nano {people}/p0")
    assert "[3, 16, 8]" in run(f"gaitzoo embed ./gat_nano {people}/p0 --out e.npz")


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
