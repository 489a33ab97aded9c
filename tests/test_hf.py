import pytest
import torch
from peft import PeftModel, get_peft_model
from transformers import AutoModel, Trainer, TrainingArguments

import gaitzoo
import gaitzoo.hf
from gaitzoo.data import GaitDataset
from tests.helpers import assert_near, clips, python, tiny


@pytest.fixture
def folder(tmp_path):
    return gaitzoo.save_model(tiny(num_classes=6), tmp_path / "start")


def trainer(model, people, out, **settings):
    settings = {"max_steps": 4, "save_steps": 2, "learning_rate": 1e-2, "use_cpu": True} | settings
    data = GaitDataset(people)
    arguments = TrainingArguments(out, report_to=[], disable_tqdm=True, **settings)
    return Trainer(model, arguments, gaitzoo.hf.Collator(4), data, data)


def test_auto_model_opens_a_folder_and_a_repository(folder, hub):
    expected = gaitzoo.create_model(folder)(clips())
    gaitzoo.push_to_hub(gaitzoo.create_model(folder), "lab/model")
    for name in (folder, "lab/model"):
        assert AutoModel.from_pretrained(name)(clips()).embeddings.equal(expected)
    with pytest.raises(ValueError, match="num_labels"):
        AutoModel.from_pretrained(folder, num_labels=0)(clips(), labels=torch.arange(2))


def test_trainer_trains_resumes_and_saves_an_ordinary_folder(folder, people, tmp_path):
    first = trainer(AutoModel.from_pretrained(folder), people, tmp_path / "a")
    before = first.evaluate()["eval_loss"]
    first.train()
    assert first.evaluate()["eval_loss"] != before
    first.save_model(tmp_path / "end")
    assert_near(
        gaitzoo.embed(gaitzoo.create_model(tmp_path / "end"), clips()),
        gaitzoo.embed(first.model, clips()),
    )

    second = trainer(AutoModel.from_pretrained(folder), people, tmp_path / "b")
    second.train(resume_from_checkpoint=str(tmp_path / "a/checkpoint-4"))
    assert_near(gaitzoo.embed(second.model, clips()), gaitzoo.embed(first.model, clips()), 0.2)
    start = gaitzoo.embed(gaitzoo.create_model(folder), clips())
    assert (gaitzoo.embed(second.model, clips()) - start).norm() > 0.3 * start.norm()


def test_lora_trains_reloads_merges_and_enrols(folder, people, tmp_path):
    base, x = AutoModel.from_pretrained(folder), clips(2, 9)
    before = gaitzoo.embed(base, x)
    model = get_peft_model(base, gaitzoo.hf.lora_config(base, r=2))
    trainer(model, people, tmp_path / "run").train()
    tuned = model.eval()(x).embeddings.detach()
    assert (tuned - before).norm() > 0.05 * before.norm()
    assert_near(gaitzoo.embed(model, x), tuned, 1e-4)
    assert gaitzoo.evaluate(model, people).people == 6
    gallery = gaitzoo.Gallery(model)
    gallery.add("one", x[0])
    gallery.save(tmp_path / "gallery")

    model.save_pretrained(tmp_path / "adapter")
    reloaded = PeftModel.from_pretrained(AutoModel.from_pretrained(folder), tmp_path / "adapter")
    assert gaitzoo.embed(reloaded, x).equal(gaitzoo.embed(model, x))
    assert gaitzoo.Gallery.load(tmp_path / "gallery", reloaded).people == ["one"]
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert_near(gaitzoo.embed(gaitzoo.create_model(tmp_path / "merged"), x), tuned, 1e-4)


@pytest.mark.slow
def test_the_library_alone_imports_none_of_it():
    code = "import gaitzoo, sys; gaitzoo.embed; gaitzoo.train; print(*sys.modules)"
    assert not {"transformers", "peft", "sklearn", "timm"} & set(python("-c", code).stdout.split())
