import argparse
import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from torch import nn

import gaitzoo
from gaitzoo.errors import WeightsError
from gaitzoo.models import GaT, GaTConfig
from gaitzoo.zoo import folder as folder_module
from tests.helpers import ROOT, TINY_GAT, assert_near, clips, tiny, tiny_options


@pytest.fixture
def saved(tmp_path):
    return gaitzoo.save_model(tiny(), tmp_path / "model", trained_on="lab", scores={"Rank-1": 50})


def load(folder, **options):
    return gaitzoo.create_model(f"local-dir:{folder}", **options)


def edit(folder, **changes):
    fields = json.loads((folder / "config.json").read_text())
    fields["config"] |= changes.pop("config", {})
    (folder / "config.json").write_text(json.dumps(fields | changes))


def test_names_and_options():
    assert gaitzoo.list_models("gat_g*") == ["gat_gait3d", "gat_grew"]
    assert "gaitbase_grew" in gaitzoo.list_models(pretrained=True)
    with pytest.raises(ValueError, match="did you mean gat_gait3d"):
        gaitzoo.create_model("GaT_gait3D")
    with pytest.raises(ValueError, match="unknown option 'dept'; did you mean depth"):
        gaitzoo.create_model("gat_nano", dept=3)
    with pytest.raises(ValueError, match="depth: Input should be"):
        gaitzoo.create_model("gat_nano", depth=None)
    with pytest.raises(ValueError, match="only one of"):
        gaitzoo.create_model("gat_nano", True, checkpoint_path="run.pt")


@pytest.mark.parametrize("classes", [0, 5, 11])
def test_a_new_class_count_changes_only_the_classifier(saved, classes):
    before, model = load(saved).state_dict(), load(saved, num_classes=classes)
    after = model.state_dict()
    if classes != 5:
        del before["head.classifier.weight"]
        assert after.pop("head.classifier.weight", torch.empty(0)).shape[-1] == classes
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99, "surprise": 1}, "newer gaitzoo"),
        ({"format_version": None}, "did not write it"),
        ({"architecture": "gat_nanno"}, "did you mean gat_nano"),
        ({"config": {"width": 16380}}, r"model\.safetensors does not fit.*wrong shape"),
        ({"config": {"depth": 3}}, r"missing: .*stages\.3\.norm1"),
        ({"config": {"depth": 10**9}}, "depth: Input should be less"),
        ({"config": {"num_classes": 10**6}}, r"head\.classifier\.weight is \[16, 8, 5\]"),
        ({"config": {"colour": True}}, "unknown option"),
    ],
)
def test_a_bad_config_is_refused_before_any_tensor_is_read(saved, changes, message, monkeypatch):
    edit(saved, **changes)
    monkeypatch.delattr(folder_module, "load_file")
    with pytest.raises(WeightsError, match=message):
        load(saved)


def test_damaged_and_mismatched_tensors_are_refused(saved, tmp_path):
    path = saved / "model.safetensors"
    whole = path.read_bytes()
    other = (gaitzoo.save_model(tiny(), tmp_path / "other") / path.name).read_bytes()
    for content, message in [
        (whole[:-1], "cut off"),
        (b"", "cut off"),
        (other, "not the file that"),
    ]:
        path.write_bytes(content)
        with pytest.raises(WeightsError, match=rf"model\.safetensors.*{message}"):
            load(saved)


def test_a_loaded_model_does_not_depend_on_its_file(saved):
    model = load(saved)
    expected = model(clips())
    with (saved / "model.safetensors").open("r+b") as file:
        file.write(bytes((saved / "model.safetensors").stat().st_size))
    assert torch.equal(model(clips()), expected)


def test_scores_stay_only_with_the_weights_that_earned_them(saved, tmp_path):
    model = load(saved, num_classes=3)
    assert load(gaitzoo.save_model(model, tmp_path / "same")).provenance.scores == {"Rank-1": 50}
    model.head.fc.weight.data += 1
    changed = load(gaitzoo.save_model(model, tmp_path / "changed")).provenance
    assert (changed.trained_on, changed.scores, changed.started_from) == (
        None,
        {},
        "weights trained on lab",
    )


def test_a_failed_save_loses_nothing(saved, monkeypatch):
    before = {path.name: path.read_bytes() for path in saved.iterdir()}
    monkeypatch.setattr(folder_module, "model_card", None)
    with pytest.raises(TypeError):
        gaitzoo.save_model(tiny(), saved)
    assert {path.name: path.read_bytes() for path in saved.iterdir()} == before


def test_other_peoples_files_are_not_overwritten(saved):
    (saved / "README.md").write_text("my notes")
    gaitzoo.save_model(tiny(), saved)
    assert (saved / "README.md").read_text() == "my notes"
    (saved / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(WeightsError, match="not overwriting"):
        gaitzoo.save_model(tiny(), saved)


def test_users_text_in_the_card_stays_text(tmp_path):
    text = "<script>|[a](b)\n---\n# x"
    gaitzoo.save_model(tiny(), tmp_path, trained_on=text, licence=text, scores={text: 1})
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license == "other"
    assert not any(markup in card.text for markup in ("<script", "[a]", "\n# x"))
    assert load(tmp_path).provenance.trained_on == text


def test_direct_half_precision_and_compiled_models_save(tmp_path):
    model = GaT(GaTConfig(**TINY_GAT)).half()
    gaitzoo.save_model(torch.compile(model), tmp_path)
    assert_near(load(tmp_path)(clips()), model.float().eval()(clips()))


def relu(model):
    model.stages[1].mlp[1] = nn.ReLU()


def subclass(model):
    model.__class__ = type("Mine", (GaT,), {})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (relu, r"stages\.1\.mlp\.1 is ReLU, not GELU"),
        (subclass, "the model is Mine, not GaT"),
        (
            lambda model: setattr(model.stages[1].attention, "rope", nn.Identity()),
            "rope is Identity",
        ),
        (lambda model: setattr(model.stages[1].norm1, "eps", 0.1), "eps is 0.1"),
        (lambda model: setattr(model, "input_size", (64, 64)), "input_size is"),
        (lambda model: model.stages.append(nn.Linear(24, 24)), "was added"),
        (
            lambda model: model.pool.register_forward_hook(lambda _, i, out: 2 * out),
            "pool is hooked",
        ),
    ],
)
def test_an_edited_model_is_refused_before_saving_or_training(change, message, people, tmp_path):
    change(model := tiny())
    for job in (gaitzoo.save_model, lambda model, out: gaitzoo.train(model, people, out)):
        with pytest.raises(WeightsError, match=rf"{message}.*models\.register"):
            job(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_changes_that_leave_the_embedding_alone_save(tmp_path):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(tiny())
    model.stages[1].drop_path = 0.3
    model.pool.register_forward_hook(lambda *_: None)
    assert torch.equal(load(gaitzoo.save_model(model, tmp_path))(clips()), model(clips()))


def test_another_option_loses_the_scores(saved):
    assert (
        load(saved, drop_path=0.2).provenance.scores,
        load(saved, rope=False).provenance.scores,
    ) == ({"Rank-1": 50}, {})


def test_nan_neither_saves_nor_loads(saved, tmp_path):
    model = load(saved)
    model.pool.temperature.data[0] = torch.nan
    torch.save(model.state_dict(), tmp_path / "run.pt")
    for job in (
        lambda: gaitzoo.save_model(model, saved),
        lambda: load(saved, checkpoint_path=tmp_path / "run.pt"),
    ):
        with pytest.raises(WeightsError, match=r"NaN or infinity in pool\.temperature"):
            job()


class Settings(dict):
    pass


CHECKPOINTS = {
    "parallel": lambda model: nn.DataParallel(model).state_dict(),
    "compiled": lambda model: {"model": nn.DataParallel(torch.compile(model)).state_dict()},
    "lightning": lambda model: {
        "state_dict": nn.ModuleDict({"net": model, "loss": nn.Linear(1, 1)}).state_dict(),
        "hyper_parameters": Settings(path=ROOT, args=argparse.Namespace(lr=1)),
    },
    "numpy": lambda model: {
        "weights": model.state_dict(),
        "best": np.float64(1),
        "curve": np.ones(3),
    },
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_ordinary_checkpoints_load_with_their_own_classes(kind, saved, tmp_path):
    torch.save(CHECKPOINTS[kind](model := tiny(num_classes=9)), tmp_path / "run.pt")
    loaded = load(saved, checkpoint_path=tmp_path / "run.pt")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_git_lfs_pointer_is_named(saved):
    (saved / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\nsize 9")
    shutil.copy(saved / "model.safetensors", saved / "run.pt")
    for options in ({}, {"checkpoint_path": saved / "run.pt"}):
        with pytest.raises(WeightsError, match="Git LFS pointer"):
            load(saved, **options)


@pytest.mark.parametrize("licence", ["cc-by-nc-sa-4.0", "GPL-3.0", "openrail++", "CC BY 4.0"])
def test_the_card_keeps_a_licence_that_the_hub_knows(licence, tmp_path):
    gaitzoo.save_model(tiny(), tmp_path, licence=licence)
    assert ModelCard.load(tmp_path / "README.md").data.license == licence.lower().replace(" ", "-")


def test_a_tilde_is_home_for_writers_too(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    gaitzoo.save_model(tiny(), "~/model")
    gaitzoo.Gallery(model := gaitzoo.create_model("~/model")).save("~/gallery")
    assert len(gaitzoo.Gallery.load("~/gallery", model)) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_still_opens(version, tmp_path):
    stored = shutil.copytree(ROOT / f"tests/stored/model-{version}", tmp_path / "model")
    expected = torch.tensor(json.loads((stored / "embedding.json").read_text()))
    assert_near(load(stored)(torch.eye(64).expand(1, 2, -1, -1))[0], expected, 1e-4)


def test_swingait_starts_from_deepgaitv2(caplog):
    donor = tiny("deepgaitv2_p3d_gait3d")
    model = gaitzoo.create_model(
        "swingait_gait3d", init_from=donor, num_classes=5, **tiny_options("swingait_gait3d")
    )
    ours, theirs = (
        each.eval().forward_intermediates(clips(), indices=[2])[1] for each in (model, donor)
    )
    torch.testing.assert_close(ours, theirs)
    parts = torch.randn(2, 16, 32)
    assert_near(
        model.classify(model.head(parts[:, :15])), donor.classify(donor.head(parts))[:, :15]
    )
    assert (
        "took stages.0, stages.1, stages.2, head.fc, head.neck, head.classifier from" in caplog.text
    )
    with pytest.raises(WeightsError, match="shares no stem"):
        gaitzoo.create_model("gat_nano", init_from=donor)
