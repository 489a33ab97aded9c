import copy
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import gaitzoo
from gaitzoo import Gallery
from gaitzoo.errors import ClipError, GalleryError
from tests.helpers import ROOT, clips, tiny
from tests.walkers import draw_walk


@pytest.fixture
def gallery(people):
    gallery = Gallery(tiny())
    for person in ("p0", "p1", "p2"):
        gallery.add(person, sorted((people / person).glob("walk[01]")))
    return gallery


def test_identify_ranks_people_by_their_nearest_clip_and_claims_nothing(gallery, people):
    probe, model = people / "p1/walk2", gallery.model
    enrolled = gaitzoo.embed(model, sorted(people.glob("p[012]/walk[01]")))
    nearest = gaitzoo.distance(gaitzoo.embed(model, probe), enrolled).view(3, 2).amin(1).sort()
    result = gallery.identify(probe, k=9)
    assert [match.person for match in result.ranking] == [f"p{index}" for index in nearest.indices]
    assert [match.distance for match in result.ranking] == pytest.approx(
        nearest.values.tolist(), rel=1e-3
    )
    assert result.person is None
    verdict = gallery.verify(people / "p1/walk0", "p1")
    assert (verdict.accepted, bool(verdict)) == (None, False)


def test_each_outcome_has_its_own_verdict(gallery, people):
    known, stranger = people / "p1/walk0", draw_walk(3, 20)
    assert gallery.identify(known).verdict == "uncalibrated"
    with pytest.raises(GalleryError, match=r"6 clips of 3 people are too few .* support 0\.21 or"):
        gallery.calibrate(0.01)
    gallery.calibrate(0.21, strangers=[stranger, stranger[:9]])
    results = [gallery.identify(clip) for clip in (known, stranger, stranger[:9], draw_walk(1, 5))]
    assert [(result.person, result.verdict) for result in results] == [
        ("p1", "match"),
        (None, "unknown"),
        (None, "too short"),
        (None, "too short"),
    ]
    assert gallery.verify(known, "p1")
    assert gallery.verify(stranger, "p2").accepted is False
    assert gallery.verify(draw_walk(1, 5), "p1").accepted is None


def crowd(people, clips, spread=0.25):
    """Names and embeddings [N, 1, 8] of people whose clips cluster."""
    points = torch.randn(people, 1, 1, 8) + spread * torch.randn(people, clips, 1, 8)
    return [f"p{index // clips}" for index in range(people * clips)], points.flatten(0, 1)


@pytest.fixture(scope="module")
def flat():
    return gaitzoo.Embedder(tiny(parts=1))


@pytest.mark.parametrize(
    ("people", "each", "rate", "trials"),
    [(5, 6, 0.05, 200), (10, 12, 0.02, 200), (50, 3, 0.01, 60), (500, 2, 0.05, 6)],
)
def test_strangers_pass_at_most_at_the_rate_and_most_known_people_do(
    people, each, rate, trials, flat
):
    strangers, known = [], []
    for _ in range(trials):
        gallery, (names, points) = Gallery(flat), crowd(people, each + 1, 0.12)
        enrolled = torch.arange(len(points)) % (each + 1) > 0
        gallery.add_embeddings(np.array(names)[enrolled], points[enrolled].numpy())
        gallery.calibrate(rate)
        strangers += [result.person is not None for result in gallery.search(crowd(400, 1)[1], 1)]
        known += [result.person is not None for result in gallery.search(points[~enrolled], 1)]
    assert 0.1 * rate < np.mean(strangers) <= rate
    assert np.mean(known) > 0.7


def test_the_rate_is_met_again_after_a_change_and_a_reload(flat, tmp_path):
    (names, points), gallery, fresh = crowd(30, 2), Gallery(flat), Gallery(flat)
    gallery.add_embeddings(names[:20], points[:20])
    first = gallery.calibrate(0.1)
    gallery.save(tmp_path / "g")
    gallery = Gallery.load(tmp_path / "g")
    gallery.add_embeddings(names[20:], points[20:])
    fresh.add_embeddings(names, points)
    assert gallery.threshold == fresh.calibrate(0.1) != first
    for person in gallery.people[2:]:  # Too few to calibrate, and fewer accept no more strangers.
        gallery.remove(person)
    assert gallery.threshold == fresh.threshold


def test_one_walk_cannot_be_two_people(flat):
    (names, points), gallery = crowd(20, 2), Gallery(flat)
    gallery.add_embeddings(names, points)
    gallery.add_embeddings("p0", points[:2])
    for twice in (
        torch.cat([points[:1] + 9, points[5:6] * (1 + 1e-6)]),
        points[:1].repeat(2, 1, 1) + 9,
    ):
        with pytest.raises(GalleryError, match="one walk cannot be both 'y' and"):
            gallery.add_embeddings(["x", "y"], twice)
    assert len(gallery) == 40
    gallery.add_embeddings("re-encoded", points[5:6] + 0.01)
    with pytest.raises(GalleryError, match=r"(p2.*re-encoded|re-encoded.*p2).*one walk"):
        gallery.calibrate(0.1)


def test_threads_never_mix_people_up(flat):
    (names, points), gallery = crowd(400, 1), Gallery(flat)

    def work(first):
        for index in range(first, len(names), 4):
            gallery.add_embeddings(names[index], points[index : index + 1])
            assert gallery.search(points[index : index + 1], 1)[0].ranking[0].person == names[index]
            if index % 3 == 0:
                gallery.remove(names[index])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    found = [result.ranking[0] for result in gallery.search(points, 1)]
    assert [match.person for match in found if not match.distance] == [
        name for index, name in enumerate(names) if index % 3
    ]


def test_embeddings_from_inference_mode_and_copies(flat):
    (names, points), gallery = crowd(3, 1), Gallery(flat)
    with torch.inference_mode():
        gallery.add_embeddings(names[:2], points[:2].clone())
        gallery.remove("p1")
    gallery.add_embeddings(names[2:], points[2:].requires_grad_())
    assert copy.deepcopy(gallery).people == ["p0", "p2"]


def test_frames_are_one_walk_and_no_clips_are_an_error(gallery, people):
    gallery.add("p3", (people / "p3/walk0").glob("*.png"))
    gallery.add("p4", draw_walk(4)[:, None])
    assert gallery.clip_counts() == {"p0": 2, "p1": 2, "p2": 2, "p3": 1, "p4": 1}
    assert gallery.identify(people / "p3/walk0").ranking[0].distance == 0
    for clips_given, message in [(people.glob("*.tpyo"), "no clips"), (draw_walk(5, 2), "2 frame")]:
        with pytest.raises(GalleryError, match=message):
            gallery.add("p5", clips_given)


def test_a_removed_person_survives_in_no_leftover_link_or_stale_copy(gallery, tmp_path):
    real, link = tmp_path / "store/real", tmp_path / "link"
    gallery.save(real)
    link.symlink_to(real)
    (tmp_path / "store/.partial-killed").mkdir()
    shutil.copy(real, tmp_path / "store/.partial-killed")
    one, other = Gallery.load(link), Gallery.load(real)
    one.remove("p1")
    one.save(link)
    with pytest.raises(GalleryError, match="has changed since"):
        other.save(real)
    assert link.is_symlink()
    assert list(real.parent.iterdir()) == [real]
    assert Gallery.load(real).people == ["p0", "p2"]


def test_a_save_drops_nobody_unless_told_to(gallery, tmp_path):
    gallery.save(path := tmp_path / "g")
    with pytest.raises(GalleryError, match=r"lacks \(p0, p1, p2\)"):
        Gallery(gallery.model).save(path)
    Gallery(gallery.model).save(path, overwrite=True)
    assert Gallery.load(path).people == []


def test_a_zeroed_tail_is_damage_in_either_format(gallery, tmp_path):
    gallery.save(tmp_path / "2")
    shutil.copy(ROOT / "tests/stored/gallery-1.safetensors", tmp_path / "1")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-16] + bytes(16))
        with pytest.raises(GalleryError, match="damaged"):
            Gallery.load(path)


def test_saving_is_private_and_a_removed_person_is_gone(gallery, people, tmp_path):
    path, probe = tmp_path / "people.gallery", people / "p0/walk2"
    gallery.add("Zoë Secret", people / "p5/walk0")
    gallery.calibrate(0.5)
    gallery.save(path)
    loaded = Gallery.load(path, gallery.model)
    assert loaded.identify(probe) == gallery.identify(probe)
    assert (loaded.people, loaded.threshold) == (gallery.people, gallery.threshold)
    traces = [b"Secret", gaitzoo.embed(gallery.model, people / "p5/walk0").numpy().tobytes()]
    assert all(trace in path.read_bytes() for trace in traces)
    loaded.remove("Zoë Secret")
    loaded.save(path)
    assert not any(trace in path.read_bytes() for trace in traces)
    assert path.stat().st_mode & 0o077 == 0
    assert list(tmp_path.iterdir()) == [path]


def test_other_weights_are_refused(gallery, people, tmp_path):
    gallery.save(path := tmp_path / "people.gallery")
    source = f"local-dir:{gaitzoo.save_model(gallery.model, tmp_path / 'model')}"
    assert len(Gallery.load(path, gaitzoo.create_model(source, num_classes=0))) == 6
    for other, difference in [
        (tiny(), "tensors"),
        (gaitzoo.create_model(source, rope=False), "rope"),
    ]:
        with pytest.raises(GalleryError, match=f"other weights .differing in {difference}"):
            Gallery.load(path, other)
    gallery.model.stages[1].mlp[1] = torch.nn.ReLU()
    with pytest.raises(GalleryError, match="it was edited"):
        Gallery.load(path, gallery.model)
    assert gallery.identify(people / "p0/walk0").ranking[0].distance == 0  # It has a snapshot.


def test_other_files_are_neither_opened_nor_replaced(gallery, tmp_path):
    save_file({}, tmp_path / "newer", {"gaitzoo.gallery": json.dumps({"format_version": 3})})
    (tmp_path / "notes").write_text("my notes")
    for name, message in [("newer", "newer gaitzoo"), ("notes", "not a gallery")]:
        with pytest.raises(GalleryError, match=message):
            Gallery.load(tmp_path / name, gallery.model)
        with pytest.raises(GalleryError, match=message):
            gallery.save(tmp_path / name)


def test_a_failed_enrolment_adds_nothing(gallery, people):
    with pytest.raises(ClipError):
        gallery.add("new", [people / "p3/walk0", people / "absent"])
    with pytest.raises(GalleryError, match="NaN"):
        gallery.add_embeddings(["new"], torch.full((1, 16, 8), torch.nan))
    with pytest.raises(GalleryError, match="not enrolled"):
        gallery.remove("new")
    assert len(gallery) == 6
    with pytest.raises(GalleryError, match="nobody is enrolled"):
        Gallery(gallery.model).identify(clips(1)[0])


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_still_opens(version):
    model = gaitzoo.create_model(f"local-dir:{ROOT / 'tests/stored/model-1'}")
    gallery = Gallery.load(ROOT / f"tests/stored/gallery-{version}.safetensors", model)
    assert gallery.identify(clips(1, seed=1)[0]).person == "p1"
