import math

import pytest
import torch

import gaitzoo
from gaitzoo.losses import CenterAugmentedTripletLoss, TripletLoss
from gaitzoo.training import RECIPES, Batch, Recipe
from gaitzoo.training.muon import orthogonal
from gaitzoo.training.objective import IdentityObjective
from gaitzoo.training.optimiser import Schedule, create_optimiser
from gaitzoo.training.recipe import read_overrides
from tests.helpers import FAMILIES, clips, tiny


def test_every_model_has_a_recipe():
    assert RECIPES.keys() == {*gaitzoo.list_models(), "finetune"}


def test_sgd_and_its_milestones_match_torch():
    recipe = RECIPES["glgait_l_grew"].with_options(steps=18)
    assert (recipe.milestones, recipe.ctl_start) == ((6, 12, 15), 5)
    ours, theirs = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    theirs.load_state_dict(ours.state_dict())
    optimiser = create_optimiser(ours, recipe)
    schedule = Schedule(optimiser, recipe)
    reference = torch.optim.SGD(theirs.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
    steps = torch.optim.lr_scheduler.MultiStepLR(reference, [6, 12, 15], 0.2)
    for step in range(18):
        assert schedule.set_step(step) == pytest.approx(steps.get_last_lr()[0])
        for model, each in [(ours, optimiser), (theirs, reference)]:
            each.zero_grad()
            model(torch.ones(2)).square().sum().backward()
            each.step()
        steps.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_swingait_groups_and_stepped_cosine():
    model, recipe = tiny("swingait_gait3d"), RECIPES["swingait_gait3d"]
    optimiser = create_optimiser(model, recipe)
    schedule = Schedule(optimiser, recipe)
    groups = {id(p): group for group in optimiser.param_groups for p in group["params"]}
    expected = {
        "stages.0.norm.batch.bias": (3e-5, 0.02),
        "stages.3.1.weight": (3e-4, 0),
        "stages.4.0.attention.qkv.bias": (3e-4, 0.02),
        "stages.4.0.attention.relative_bias.table": (3e-4, 0),
        "stages.4.0.norm2.weight": (3e-4, 0),
        "stages.5.layer.0.weight": (3e-4, 0.02),
        "stages.7.layer.weight": (3e-4, 0),
        "head.fc.weight": (3e-5, 0.02),
    }
    for step in (0, 999, 30_500, 59_999, 70_000):
        schedule.set_step(step)
        factor = (1 + math.cos(math.pi * min(step // 1000, 60) / 60)) / 2
        for name, (rate, decay) in expected.items():
            group = groups[id(model.get_parameter(name))]
            assert (group["lr"], group["weight_decay"]) == pytest.approx(
                (max(rate * factor, 1e-6), decay)
            )


def test_gat_warms_up_and_spares_its_tables():
    model, recipe = tiny(), RECIPES["gat_gait3d"]
    optimiser = create_optimiser(model, recipe)
    spared = {
        id(p)
        for group in optimiser.param_groups
        if not group["weight_decay"]
        for p in group["params"]
    }
    assert spared == {
        id(p)
        for name, p in model.named_parameters()
        if p.ndim == 1 or name in model.no_weight_decay()
    }
    assert Schedule(optimiser, recipe).set_step(999) == pytest.approx(recipe.lr / 2)


@pytest.mark.parametrize("name", FAMILIES)
def test_no_recipe_decays_what_the_model_exempts(name, language_model):
    model = tiny(name, language_model)
    groups = create_optimiser(model, RECIPES[name].with_options(weight_decay=0.1)).param_groups
    decay = {p: group["weight_decay"] for group in groups for p in group["params"]}
    assert not any(decay[model.get_parameter(key)] for key in model.no_weight_decay())
    assert decay[model.head.fc.weight] == 0.1


def test_gaitgl_keeps_its_logit_scale_with_bnneck():
    assert RECIPES["gaitgl_bnneck_grew"].scale == 1


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_muon_s_update_is_near_the_polar_factor(shape):
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    scales = left.T @ orthogonal(matrix[None])[0] @ right.T
    torch.testing.assert_close(scales, scales.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < scales.diag().min() < scales.diag().max() < 1.25


def test_ctl_starts_at_its_step():
    model, x, labels = tiny(), clips(4), torch.tensor([0, 0, 1, 1])
    objective = IdentityObjective(Recipe(ctl_start=3))
    centred = CenterAugmentedTripletLoss()(model(x), labels, model.get_classifier().weight)
    assert (
        objective(model, Batch(2, x, None, labels)).terms["triplet"]
        == TripletLoss()(model(x), labels)
        != centred
    )
    assert objective(model, Batch(3, x, None, labels)).terms["triplet"] == centred


def test_toml_as_editors_save_it(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_bytes(
        "# größer\r\nsteps = 6_000\r\nframes = [10, 20]\r\nlr = 1e-2\r\n".encode("utf-8-sig")
    )
    recipe = Recipe().with_options(**read_overrides(path))
    assert (recipe.frames, recipe.lr, recipe.milestones) == ((10, 20), 0.01, (2000, 4000, 5000))
    path.write_text("lr = 0,1")
    with pytest.raises(ValueError, match=r"recipe\.toml.*line 1"):
        read_overrides(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 5}, "did you mean steps"),
        ({"lr": -1}, "lr: Input"),
        ({"frames": (9, 3)}, "fewest"),
        ({"low_lr": "("}, "regular"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        Recipe().with_options(**options)
