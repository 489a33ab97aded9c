import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import gaitzoo
from gaitzoo.errors import WeightsError
from gaitzoo.layers import LanguageBranch, text_embedding
from tests.helpers import FAMILIES, assert_near, clips, tiny, tiny_options

NAME = "sillang_p3d_gait3d"


@pytest.fixture
def on_hub(hub, language_model):
    return hub.put(
        "org/qwen", {path.name: path.read_bytes() for path in Path(language_model).iterdir()}
    )


def step(model):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    model.train()(clips(3), [6, 4, 5]).square().mean().backward()
    optimiser.step()
    return model.eval()


def test_branch_equals_transformers_and_holds_no_word_table(language_model):
    from transformers import AutoModel

    branch, tokens = LanguageBranch(language_model), torch.randn(2, 5, 32)
    reference = AutoModel.from_pretrained(language_model)
    expected = reference(inputs_embeds=tokens[1:, :3]).last_hidden_state[:, -1]
    assert_near(
        text_embedding(branch(tokens), torch.tensor([5, 3]))[1:], expected / expected.norm()
    )
    count = sum(p.numel() for p in branch.parameters())
    assert count == sum(p.numel() for p in reference.parameters()) - 64 * 32
    words = reference.embed_tokens.weight[[7, 30]]
    assert branch.nearest_words(3 * words) == ["$7_", "$30_"]


def test_gradients_pass_through_the_frozen_branch(language_model):
    model = tiny(NAME, language_model).train()
    model(clips()).square().sum().backward()
    assert not model.language.model.training
    assert model.tokenizer.coefficients.grad.any()
    assert all(parameter.grad is None for parameter in model.language.parameters())


def test_the_branch_checkpoints_its_layers_in_eval_mode(language_model):
    branch, calls, results = LanguageBranch(language_model), [], []
    branch.model.layers[0].self_attn.register_forward_hook(lambda *_: calls.append(1))
    tokens = torch.randn(1, 4, 32, requires_grad=True)
    for enable in (True, False):
        branch.set_grad_checkpointing(enable)
        results += torch.autograd.grad(branch(tokens)[..., 0].sum(), tokens)
    assert len(calls) == 2 + 1
    assert_near(*results)


def test_bfloat16_on_request(language_model, tmp_path):
    model = tiny(NAME, language_model)
    gaitzoo.save_model(model, tmp_path)
    low = gaitzoo.create_model(f"local-dir:{tmp_path}", language_dtype="bfloat16")
    assert (model.language.model.dtype, low.language.model.dtype) == (torch.float32, torch.bfloat16)
    assert low.language.model.rotary_emb.inv_freq.dtype == torch.float32
    assert_near(low(clips()), model(clips()), 0.05)


@pytest.mark.parametrize("expand_align", [True, False])
def test_blank_frames_give_finite_outputs_and_modest_gradients(language_model, expand_align):
    options = {**tiny_options(NAME, language_model), "expand_align": expand_align}
    model = gaitzoo.create_model(NAME, **options, train_language=True)
    model.tokenizer.fit(clips())
    x = clips()
    x[0], x[1, 2] = 0, 0
    model(x).square().mean().backward()
    assert all(p.grad.norm() < 1e3 for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize(
    "options",
    [
        {"fusion": "token"},
        {"fusion": "attention"},
        {"velocity": False},
        {"expand_align": False},
        {"vocabulary": (32, 22)},
        {"train_backbone": False},
        {"train_language": True},
        *(
            {"backbone": name, "backbone_options": tiny_options(name)}
            for name in FAMILIES
            if "sillang" not in name
        ),
    ],
    ids=lambda options: str(next(iter(options.items()))),
)
def test_ablations_and_backbones_train_pad_and_reload(options, language_model, tmp_path):
    model, x = step(tiny(NAME, language_model, **options)), clips(2, 35)
    assert_near(model(x, [35, 4])[1], model(x[1:, :4])[0])
    gaitzoo.save_model(model, tmp_path)
    assert_near(gaitzoo.embed(gaitzoo.create_model(f"local-dir:{tmp_path}"), x), model(x), 1e-4)


@pytest.mark.parametrize("backbone", [False, True])
@pytest.mark.parametrize("language", [False, True])
def test_table_6_trains_just_the_branches_asked_for(backbone, language, language_model):
    model = tiny(NAME, language_model, train_backbone=backbone, train_language=language)

    def values():
        branches = model.stages, model.language.model
        return [
            torch.cat([t.flatten().float() for t in each.state_dict().values()])
            for each in branches
        ]

    before = values()
    step(model)
    assert [not torch.equal(*pair) for pair in zip(before, values(), strict=True)] == [
        backbone,
        language,
    ]


def test_a_saved_model_names_its_language_model_and_pins_it(hub, on_hub, tmp_path):
    model = tiny(NAME, "org/qwen")
    model.tokenizer.fit(clips())
    gaitzoo.save_model(model, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())["config"]
    assert (config["language_model"], config["language_revision"]) == ("org/qwen", on_hub)
    assert not any(key.startswith("language") for key in load_file(tmp_path / "model.safetensors"))
    hub.put("org/qwen", {"model.safetensors": b"a later, different commit"})
    assert_near(gaitzoo.create_model(f"local-dir:{tmp_path}")(clips()), model(clips()), 1e-6)


def test_a_language_model_unfrozen_by_hand_is_saved_and_stays_saved(language_model, tmp_path):
    model = step(tiny(NAME, language_model).requires_grad_())
    for folder in (tmp_path / "first", tmp_path / "second"):
        gaitzoo.save_model(model, folder)
        expected, model = model(clips()), gaitzoo.create_model(f"local-dir:{folder}")
        assert_near(model(clips()), expected, 1e-6)


def test_no_fallback_to_random_weights(hub, language_model, tmp_path):
    with pytest.raises(WeightsError, match=r"Qwen/Qwen3-Embedding-0\.6B.*pass its folder"):
        gaitzoo.create_model(NAME)
    partial = shutil.copytree(language_model, tmp_path / "partial")
    state = load_file(partial / "model.safetensors")
    save_file(
        {key: tensor.clone() for key, tensor in state.items() if key != "norm.weight"},
        partial / "new",
    )
    (partial / "new").replace(partial / "model.safetensors")
    with pytest.raises(WeightsError, match=r"lack 1 tensors, such as norm\.weight"):
        tiny(NAME, partial)


def test_the_4b_model_is_an_option():
    with torch.device("meta"):
        model = gaitzoo.create_model(NAME, language_model="Qwen/Qwen3-Embedding-4B")
    assert model.tokenizer.expand[-1].out_features == 2560


def test_a_local_folder_is_not_published(hub, language_model):
    with pytest.raises(WeightsError, match="Hub id"):
        gaitzoo.push_to_hub(tiny(NAME, language_model), "org/sillang")
    assert not hub.repositories


def test_init_from_starts_the_backbone(language_model, caplog):
    donor = tiny("gat_nano")
    model = gaitzoo.create_model(
        NAME,
        init_from=donor,
        language_model=language_model,
        backbone="gat_nano",
        backbone_options=tiny_options("gat_nano"),
    ).eval()
    assert torch.equal(
        model.pool(model.forward_features(clips()).visual),
        donor.pool(donor.forward_features(clips())),
    )
    assert "pool from gat_nano; still untrained: tokenizer, fusion, head.fc" in caplog.text
