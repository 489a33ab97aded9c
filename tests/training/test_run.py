import json
import shutil
import signal
from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gaitzoo
from gaitzoo.errors import DatasetError, TrainingError
from gaitzoo.training import Recipe, checkpoints, loop
from tests.helpers import (
    FAMILIES,
    ROOT,
    TINY_GAT,
    assert_near,
    python,
    tiny,
    tiny_options,
    torchrun,
)
from tests.walkers import draw_walk

SMALL = {"steps": 10, "people": 3, "clips": 2, "frames": (2, 4), "device": "cpu"}
GAT = {**SMALL, "options": TINY_GAT | {"drop_path": 0.3}, "save_every": 5}


def train(data, out, model="gat_nano", **settings):
    return gaitzoo.train(model, data, out, **(GAT if model == "gat_nano" else SMALL) | settings)


def weights(folder):
    return load_file(folder / "model.safetensors")


def logged(folder, tag):
    return EventAccumulator(str(folder / "logs")).Reload().Scalars(tag)


def interrupt_at(monkeypatch, step, action):
    update = loop.Trainer._update

    def patched(self, batch):
        if self.step == step:
            action(self)
        return update(self, batch)

    monkeypatch.setattr(loop.Trainer, "_update", patched)


def ctrl_c(trainer):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def unbroken(people, tmp_path_factory):
    train(people, out := tmp_path_factory.mktemp("unbroken"))
    return out


def test_it_learns_validates_and_leaves_a_model_folder(people, tmp_path, caplog):
    model = train(
        people, tmp_path, steps=40, people=32, lr=5e-3, validation_people=2, validate_every=20
    )
    losses = [event.value for event in logged(tmp_path, "loss/total")]
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])
    assert [event.step for event in logged(tmp_path, "validation mAP")] == [20, 40]
    assert "a batch has 4 in place of 32" in caplog.text
    assert "steps = 40 (recipe: " in caplog.text
    loaded = gaitzoo.create_model(f"local-dir:{tmp_path}")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    assert (loaded.num_classes, loaded.provenance.trained_on) == (4, "own data")
    assert "validation Rank-1" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_trains_by_its_recipe(name, people, language_model, tmp_path):
    start = {}
    if name.startswith("swingait"):
        donor = gaitzoo.save_model(
            tiny("deepgaitv2_p3d_gait3d"), tmp_path / "donor", trained_on="lab"
        )
        start = {"init_from": str(donor)}
    model = train(
        people,
        tmp_path / "run",
        name,
        options=tiny_options(name, language_model),
        steps=3,
        grad_checkpointing=True,
        **start,
    )
    assert len(logged(tmp_path / "run", "lr")) == 3
    assert model.num_classes == (0 if name.startswith(("gaitset", "gaitpart")) else 6)
    if start:
        assert model.provenance.started_from == "weights trained on lab"
        assert_near(model.stages[0].weight, weights(donor)["stages.0.weight"], 0.01)
    if name.startswith("sillang"):
        assert model.tokenizer.fitted
        assert model.tokenizer.coefficients.max() > 15


def test_fine_tuning_starts_from_the_weights_with_its_own_recipe(people, unbroken, tmp_path):
    train(people, tmp_path, f"local-dir:{unbroken}", steps=2, precision="bfloat16")
    before, after = weights(unbroken), weights(tmp_path)
    assert (
        json.loads((tmp_path / "run.json").read_text())["lr"]
        == gaitzoo.training.RECIPES["finetune"].lr
    )
    assert not torch.equal(after["pool.key.weight"], before["pool.key.weight"])
    assert_near(after["pool.key.weight"], before["pool.key.weight"], 0.05)


def test_the_start_is_blended_in_once_even_after_a_resume(people, unbroken, tmp_path, monkeypatch):
    tune = partial(train, people, model=str(unbroken), steps=3)
    tune(tmp_path / "raw", retain=0)
    for step in (1, 2):  # The second stop comes after the last update.
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_at(patch, step, ctrl_c)
            tune(tmp_path / "blended", retain=0.25)
    tune(tmp_path / "blended", retain=0.25)
    start, raw, blended = map(weights, (unbroken, tmp_path / "raw", tmp_path / "blended"))
    for name in ("pool.key.weight", "head.fc.weight"):
        assert_near(blended[name] - start[name], 0.75 * (raw[name] - start[name]), 1e-2)
    assert blended["head.classifier.weight"].equal(raw["head.classifier.weight"])


def test_ctrl_c_loses_nothing_and_only_the_same_run_resumes(
    people, unbroken, tmp_path, monkeypatch, caplog
):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 6, ctrl_c)
        train(people, tmp_path)
    for change, message in [
        ({"lr": 0.5}, "lr was"),
        ({"seed": 1}, "seed was 0"),
        ({"validation_people": 2}, "walks was"),
    ]:
        with pytest.raises(TrainingError, match=f"different run.*{message}"):
            train(people, tmp_path, **change)
    train(people, tmp_path, workers=1)
    assert "after step 7" in caplog.text
    torch.testing.assert_close(weights(tmp_path), weights(unbroken), rtol=0, atol=0)
    assert [event.step for event in logged(tmp_path, "lr")] == list(range(1, 11))


KILLED = """
import os, pathlib, signal, sys, gaitzoo
from tests.training.test_run import GAT

replace, targets = pathlib.Path.replace, []

def replace_or_die(self, target):
    targets.append(target.name)
    if targets.count(sys.argv[3]) == int(sys.argv[4]):
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)

pathlib.Path.replace = replace_or_die
gaitzoo.train("gat_nano", sys.argv[1], sys.argv[2], **GAT)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "nth", "step"), [("checkpoint.safetensors", 2, 5), ("config.json", 1, 10)]
)
def test_a_kill_during_a_save_ends_in_the_same_weights(
    file, nth, step, people, unbroken, tmp_path, caplog
):
    assert (
        python("-c", KILLED, people, tmp_path, file, nth, check=False).returncode == -signal.SIGKILL
    )
    train(people, tmp_path)
    assert f"after step {step}" in caplog.text
    torch.testing.assert_close(weights(tmp_path), weights(unbroken), rtol=0, atol=0)
    assert not list(tmp_path.glob(".partial*"))


TERMINATED = """
import os, signal, sys, time, gaitzoo
from gaitzoo.training import loop
from tests.training.test_run import GAT

update = loop.Trainer._update

def update_and_stop(self, batch):
    if self.step == 2:
        os.killpg(0, signal.SIGTERM)
        time.sleep(0.5)
    return update(self, batch)

loop.Trainer._update = update_and_stop
gaitzoo.train("gat_nano", sys.argv[1], sys.argv[2], **GAT, workers=2)
"""


@pytest.mark.slow
def test_sigterm_to_the_whole_group_saves(people, tmp_path):
    done = python("-c", TERMINATED, people, tmp_path, check=False, start_new_session=True)
    assert "resumes after step 3" in done.stderr
    assert (tmp_path / "checkpoint.safetensors").exists()


def test_every_seed_validates_on_the_same_people(people, tmp_path):
    runs = [
        train(people, tmp_path / f"{s}", steps=1, validation_people=2, seed=s) for s in range(3)
    ]
    assert len({model.provenance.seen for model in runs}) == 1


def test_nothing_is_overwritten(people, unbroken, tmp_path):
    (tmp_path / "thesis.tex").touch()
    for out, message in [(unbroken, "finished model"), (tmp_path, r"other files \(thesis\.tex\)")]:
        with pytest.raises(TrainingError, match=message):
            train(people, out)
    with (
        checkpoints.claim(tmp_path / "run", {}),
        pytest.raises(TrainingError, match="another process"),
    ):
        train(people, tmp_path / "run")


@pytest.mark.parametrize(("takes", "steps"), [(4, 100), (300, 120)])
def test_fine_tuning_is_as_long_as_the_data_warrants(takes, steps, tmp_path, monkeypatch):
    def stop(job, model, recipe, facts):
        raise InterruptedError(f"{recipe.steps} steps")

    monkeypatch.setattr("gaitzoo.training.job.Job.claim", stop)
    clip = gaitzoo.read_clip(draw_walk(0, 1))
    with pytest.raises(Exception, match=f"(^| ){steps} steps"):
        gaitzoo.train("gat_nano.synth", [(clip, "a"), (clip, "b")] * takes, tmp_path / "run")


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_every_format_resumes(version, people, tmp_path, caplog):
    run = shutil.copytree(ROOT / f"tests/stored/run-{version}", tmp_path / "run")
    stored = load_file(run / "checkpoint.safetensors")
    settings = json.loads((run / "run.json").read_text())
    recipe = Recipe(
        **{name: settings[name] for name in Recipe().to_dict().keys() & settings.keys()}
    )
    model = gaitzoo.train("gat_nano", people, run, recipe=recipe, options=TINY_GAT | {"parts": 1})
    assert "after step 2" in caplog.text
    assert_near(model.pool.key.weight, stored["model.pool.key.weight"], 0.05)


@pytest.mark.parametrize(
    ("value", "reason"), [(torch.nan, "step 8: the loss .* NaN"), (0, "collapsed")]
)
def test_a_broken_run_stops_says_why_and_keeps_the_last_good_state(
    value, reason, people, tmp_path, monkeypatch
):
    def ruin(trainer):
        trainer.model.head.fc.register_forward_hook(
            lambda module, inputs, output: output * value + 1
        )

    interrupt_at(monkeypatch, 7, ruin)
    with pytest.raises(TrainingError, match=f"{reason}.*keeps step 5"):
        train(people, tmp_path, steps=100)
    assert all(
        tensor.isfinite().all()
        for tensor in load_file(tmp_path / "checkpoint.safetensors").values()
    )
    assert not (tmp_path / "config.json").exists()


def test_running_out_of_memory_names_the_ways_out(people, tmp_path, monkeypatch):
    def overflow(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(loop.IdentityObjective, "forward", overflow)
    with pytest.raises(TrainingError, match="memory; share it among more GPUs"):
        train(people, tmp_path)


def test_a_batch_that_does_not_fit_is_recomputed(people, tmp_path, monkeypatch, unbroken):
    forward = loop.IdentityObjective.forward

    def tight(self, model, batch):
        if batch.step >= 3 and not model.stages.grad_checkpointing:
            torch.rand(1)
            raise torch.OutOfMemoryError
        return forward(self, model, batch)

    monkeypatch.setattr(loop.IdentityObjective, "forward", tight)
    train(people, tmp_path)
    torch.testing.assert_close(weights(tmp_path), weights(unbroken))


def test_damaged_walks_are_skipped_and_listed(people, tmp_path, caplog):
    data = shutil.copytree(people, tmp_path / "data")
    (data / "p0/cut.pkl").touch()
    (data / "p1/walk0/001.png").write_bytes(b"")
    train(data, tmp_path / "run", steps=2)
    assert "001.png" in caplog.messages[-2]
    assert "cut.pkl" in caplog.messages[-1]


def test_a_failed_upload_keeps_the_model_and_says_how_to_retry(people, hub, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 1, lambda trainer: setattr(hub.repositories["org/m"], "gated", True))
    with pytest.raises(TrainingError, match=r"upload failed.*gaitzoo\.push_to_hub"):
        train(people, tmp_path, steps=2, push_to_hub="org/m")
    assert gaitzoo.create_model(f"local-dir:{tmp_path}").num_classes == 6


def test_one_level_too_high_is_explained(people, tmp_path):
    shutil.copytree(people, tmp_path / "data/Dataset")
    with pytest.raises(DatasetError, match=r"at least 2 people.*leaves Dataset"):
        train(tmp_path / "data", tmp_path / "run")


@pytest.mark.slow
def test_two_ranks_train_as_one_process(people, tmp_path):
    source = gaitzoo.save_model(tiny(), tmp_path / "start")
    settings = {
        "steps": 3,
        "people": 4,
        "clips": 2,
        "frames": 4,
        "optimizer": "momentum",
        "lr": 0.01,
        "ctl_start": 1,
        "clip_grad": 0,
    }
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    torchrun(
        "-m",
        "gaitzoo",
        "train",
        source,
        "--data",
        people,
        "--out",
        tmp_path / "two",
        "--device",
        "cpu",
        *flags,
    )
    gaitzoo.train(str(source), people, tmp_path / "one", device="cpu", **settings)
    start, one, two = (weights(tmp_path / name) for name in ("start", "one", "two"))
    keys = [key for key in start if "classifier" not in key]
    assert_near(
        *(torch.cat([(end[key] - start[key]).flatten() for key in keys]) for end in (two, one)),
        1e-3,
    )
    assert_near(two["head.classifier.weight"], one["head.classifier.weight"])


FAILING = """
import os, sys, gaitzoo
from gaitzoo.data import GaitDataset
from gaitzoo.training import loop

def fail(self, index):
    raise OSError("the disk went away")

if os.environ["RANK"] == "1":
    GaitDataset.__getitem__ = fail
try:
    gaitzoo.train("gat_nano", sys.argv[1], sys.argv[2], steps=3, frames=2, people=2, device="cpu")
except Exception as error:
    print(f"rank {os.environ['RANK']}: {error}\\n", end="", flush=True)
"""


@pytest.mark.slow
def test_one_rank_s_loader_error_reaches_every_rank(people, tmp_path):
    (tmp_path / "failing.py").write_text(FAILING)
    lines = sorted(torchrun(tmp_path / "failing.py", people, tmp_path / "run").stdout.splitlines())
    assert lines == [
        "rank 0: rank 1 failed with OSError: the disk went away",
        "rank 1: the disk went away",
    ]
