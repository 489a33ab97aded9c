"""Objectives, datasets and labels of the user's own."""

import csv
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import gaitzoo
from gaitzoo.errors import DatasetError
from tests.helpers import python, tiny, torchrun
from tests.training.test_run import ctrl_c, interrupt_at, logged, train, weights
from tests.walkers import draw_walk, write_people


class Jittered(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        clip = gaitzoo.read_clip(draw_walk(index // 2, 6, index % 2))
        return clip.roll(np.random.randint(-2, 3), 2).roll(int(torch.randint(6, ())), 0), 5 * (
            index // 2
        )


class Centres(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres, self.labels = nn.Parameter(torch.zeros(30, 16, 8)), set()

    def forward(self, embeddings, labels):
        self.labels |= set(labels.tolist())
        return (embeddings - self.centres[labels] - labels[:, None, None] / 30).square().mean()


def test_an_own_dataset_and_loss_train_validate_and_resume(tmp_path, monkeypatch):
    train(Jittered(), tmp_path / "whole", objective=(loss := Centres()), validation_people=2)
    assert len(loss.labels) == 4
    assert loss.labels < {0, 5, 10, 15, 20, 25}
    assert loss.centres.abs().sum() > 0
    assert logged(tmp_path / "whole", "validation Rank-1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 3, ctrl_c)
        train(Jittered(), tmp_path / "cut", objective=Centres(), validation_people=2)
    train(Jittered(), tmp_path / "cut", objective=Centres(), validation_people=2)
    whole, cut = weights(tmp_path / "whole"), weights(tmp_path / "cut")
    assert all(whole[key].equal(cut[key]) for key in whole)
    assert gaitzoo.evaluate(gaitzoo.create_model(tmp_path / "cut"), Jittered()).people == 2


def test_bad_datasets_and_losses_are_named(people, tmp_path):
    with pytest.raises(DatasetError, match=r"must be \(clip, person\)"):
        train([{"clip": 1}], tmp_path)
    with pytest.raises(ValueError, match="one number"):
        train(people, tmp_path, objective=lambda embeddings, labels: embeddings)


@pytest.mark.slow
def test_an_own_dataset_and_loss_train_on_two_processes(tmp_path):
    (script := tmp_path / "run.py").write_text(
        "import sys; sys.path.insert(0, '.')\n"
        "from tests.training.test_other_jobs import *\n"
        "train(Jittered(), sys.argv[1], objective=Centres(), people=4, validation_people=2)"
    )
    torchrun(script, tmp_path / "out")
    assert gaitzoo.create_model(tmp_path / "out").provenance.scores


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Sixteen people, labelled by their girth."""
    root = tmp_path_factory.mktemp("clinic")
    write_people(root / "walks", people=16, takes=2)
    girths = [np.random.default_rng(person).uniform(0.07, 0.2) for person in range(16)]
    rows = [
        f"P{p};{'=broad' if girth > np.median(girths) else 'slim'};{100 * girth:.2f};{p % 3}"
        for p, girth in enumerate(girths)
    ]
    (root / "labels.csv").write_text(
        "\n".join(["Person;Build;Girth;Site", *rows]).replace(".", ",")
    )
    return root


def test_cross_validation_gives_a_model_that_predicts_by_name(clinic, tmp_path):
    table = {"labels": clinic / "labels.csv", "target": "build", "repeats": 1, "permutations": 19}
    report = gaitzoo.cross_validate("gat_nano", clinic / "walks", group="site", **table)
    assert report.scores["all"]["AUC"] > 70
    assert "3 folds, one for each site" in report.notes
    report.save_predictions(tmp_path / "predictions.csv")
    rows = list(csv.DictReader((tmp_path / "predictions.csv").open()))
    right = np.mean([row["predicted"] == row["true"] for row in rows])
    assert 100 * right == pytest.approx(report.scores["by walk"]["Balanced accuracy"])
    assert {row["true"] for row in rows} == {"'=broad", "slim"}

    model = gaitzoo.create_model(gaitzoo.save_model(report.model, tmp_path / "model"))
    predicted = gaitzoo.predict(model, clinic / "walks")
    assert np.mean(np.array(predicted.labels) == report.truth) > 0.8
    assert len(predicted.by_person().rows()) == 16
    start = gaitzoo.create_model("gat_nano", pretrained=True)
    assert model.provenance.fingerprint == start.provenance.fingerprint
    with pytest.raises(DatasetError, match="trained on"):
        gaitzoo.cross_validate(model, clinic / "walks", **table)
    with pytest.raises(ValueError, match="not fitted to a label"):
        gaitzoo.predict(start, clinic / "walks")
    frames, heat = gaitzoo.inference.saliency(model, clinic / "walks/p0/walk0", label="slim")
    assert heat.shape == frames.shape
    assert heat[..., :3].max() == 0 < heat[..., 32].mean()


def test_one_walk_under_two_names_is_refused(clinic, tmp_path):
    walks = shutil.copytree(clinic / "walks", tmp_path / "walks")
    shutil.copytree(walks / "p0/walk0", walks / "p1/copy")
    with pytest.raises(DatasetError, match="p0/walk0 and p1/copy"):
        gaitzoo.cross_validate(tiny(), walks, labels=clinic / "labels.csv", target="girth")


def test_training_on_a_number_lowers_its_loss_and_predicts_it(clinic, tmp_path):
    settings = {"labels": clinic / "labels.csv", "target": "girth", "steps": 25, "frames": 4}
    model = gaitzoo.train(
        "gat_nano.synth", clinic / "walks", tmp_path, validation_people=4, **settings
    )
    losses = [each.value for each in logged(tmp_path, "loss/total")]
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:3])
    assert model.provenance.scores["validation MAE"] < 3
    predicted = gaitzoo.predict(gaitzoo.create_model(tmp_path), clinic / "walks")
    assert 7 < np.mean(predicted.labels) < 20


def test_fine_tuning_sees_no_person_of_its_test_fold(clinic, monkeypatch):
    from gaitzoo.training import cross_validation

    seen = []

    def spy(model, data, *words, **settings):
        seen.append(set(data.people))
        return gaitzoo.train(model, data, *words, **settings)

    monkeypatch.setattr(cross_validation, "train", spy)
    table = {"labels": clinic / "labels.csv", "target": "build", "folds": 2}
    report = gaitzoo.cross_validate(
        tiny(), clinic / "walks", finetune={"steps": 2, "frames": 2}, **table
    )
    assert not seen[0] & seen[1]
    assert seen[0] | seen[1] == seen[2]
    assert report.model.config.classes == ("=broad", "slim")


@pytest.mark.slow
def test_an_own_model_works_on_the_command_line(clinic, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from gaitzoo.models import DeepGait, DeepGaitConfig, register\n"
        "class Mine(DeepGait):\n"
        "    def forward(self, clips, lengths=None): return 2 * super().forward(clips, lengths)\n"
        "register('mine', Mine, DeepGaitConfig(width=4, depths=(1, 1, 1, 1), embed_dim=4))\n"
    )

    def run(*words):
        return python("-m", "gaitzoo", *words, "--import", "mine", cwd=tmp_path).stdout

    table = ["--data", clinic / "walks", "--labels", clinic / "labels.csv", "--target", "build"]
    run("train", "mine", *table, "--out", "run", "--steps", 2, "--frames", 2)
    rows = run("predict", "run", clinic / "walks", "--format", "csv", "--by-person").splitlines()
    assert rows[0] == "person,predicted,score =broad,score slim"
    assert len(rows) == 17
