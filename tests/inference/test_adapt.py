import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import gaitzoo
from gaitzoo.errors import DatasetError
from gaitzoo.evaluation import retrieval, whitening
from tests.helpers import assert_near, clips, tiny
from tests.walkers import draw_walk


def walks_by_view(seed, people=30):
    """Embeddings in which eight views lie along a line that is longer than people are apart."""
    random = torch.Generator().manual_seed(seed)
    owners = torch.arange(people).repeat_interleave(8)
    x = torch.randn(people, 2, 6, generator=random)[owners]
    x[..., 0] = torch.arange(8.0).repeat(people)[:, None] * 1.2
    return (x + 0.1 * torch.randn(x.shape, generator=random)).double(), owners


def test_the_maps_find_the_subspace_of_discriminant_analysis():
    x, owners = walks_by_view(0)
    maps, shrinkage = list(whitening._candidates(x, owners, 3))[1]
    assert shrinkage == 0.005
    reference = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.005).fit(x[:, 0], owners)
    ours, theirs = (np.linalg.qr(each)[0] for each in (maps[0].numpy(), reference.scalings_[:, :3]))
    assert np.linalg.svd(ours.T @ theirs)[1].min() > 0.99


@pytest.mark.parametrize("labels", [True, False])
def test_a_nuisance_shrinks_for_other_people(labels):
    (x, owners), (others, _) = walks_by_view(0), walks_by_view(1)
    if not labels:  # Neighbours stand in for names, so they must mostly be the same person.
        x = x + 2 * torch.randn(30, 2, 6, generator=torch.Generator().manual_seed(2))[owners]
    maps, _ = whitening.from_people(x, owners, 6) if labels else whitening.from_neighbours(x)
    scores = [
        retrieval(gaitzoo.distance(each[::2], each[1::2]), owners[::2], owners[1::2]).map
        for each in (others, whitening.apply(others, maps))
    ]
    assert scores[1] > scores[0] + 0.1


def test_a_few_people_cost_others_no_direction():
    """Six people span five directions, and strangers differ in all forty."""
    x = torch.randn(6, 1, 80).repeat_interleave(7, 0).double() + 0.3 * torch.randn(42, 1, 80)
    maps, _ = whitening.from_people(x, torch.arange(6).repeat_interleave(7), 40)
    gains = torch.linalg.svdvals(maps[0, :40])
    assert gains.min() > 0.5 * gains.max()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for person in range(10):
        (root / f"p{person}").mkdir()
        for take in range(4):
            walk = draw_walk(person, 6, take)
            np.save(root / f"p{person}/{take}.npy", walk[..., ::-1] if take % 2 else walk)
    return root


@pytest.mark.parametrize("name", ["gat_nano", "gaitgl_casiab"])
@pytest.mark.parametrize("labels", [None, False])
def test_the_result_is_an_ordinary_model_that_knows_whom_it_saw(name, labels, site, tmp_path):
    model = tiny(name)
    before = gaitzoo.embed(model, clips())
    adapted = gaitzoo.adapt(model, site, labels=labels)
    assert gaitzoo.embed(model, clips()).equal(before)
    reloaded = gaitzoo.create_model(gaitzoo.save_model(adapted, tmp_path))
    assert_near(gaitzoo.embed(reloaded, clips()), gaitzoo.embed(adapted, clips()))
    with pytest.raises(DatasetError, match="trained on"):
        gaitzoo.evaluate(reloaded, site)
    scores = [
        gaitzoo.evaluate(each, site, include_training_people=True).scores["all"]["mAP"]
        for each in (model, reloaded)
    ]
    assert scores[1] > scores[0] if labels is None else scores[1] != scores[0]


def test_too_few_walks_or_people_are_refused(people, site):
    with pytest.raises(DatasetError, match="needs 40 walks"):
        gaitzoo.adapt(tiny(), people)
    unnamed = [(path, "all") for path in site.rglob("*.npy")]
    with pytest.raises(DatasetError, match="6 people"):
        gaitzoo.adapt(tiny(), unnamed, labels=True)
    with pytest.raises(DatasetError, match="1 differ"):
        gaitzoo.adapt(tiny(), unnamed[:1] * 50)
