import json

import pytest
import torch
from safetensors.torch import save_file

import gaitzoo
from gaitzoo import Gallery
from gaitzoo.errors import ClipError, GalleryError
from tests.helpers import ROOT, clips, tiny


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


def test_calibration_accepts_the_enrolled_and_lapses_when_the_gallery_grows(gallery, people):
    with pytest.raises(GalleryError, match=r"6 clips are too few .* 0\.01, which needs 149"):
        gallery.calibrate(0.01)
    gallery.calibrate(0.25, strangers=[people / "p3/walk0"])
    assert gallery.identify(people / "p1/walk0").person == "p1"
    assert gallery.verify(people / "p1/walk0", "p1")
    assert gallery.verify(people / "p1/walk0", "p2").accepted is False
    assert gallery.identify(people / "p3/walk0").person is None
    gallery.add("p4", people / "p4/walk0")
    assert gallery.threshold is None


@pytest.mark.parametrize("enrolled", [4, 100])
def test_strangers_pass_at_about_the_calibrated_rate(enrolled):
    model, rates = tiny(parts=1), []
    for _ in range(20):
        gallery = Gallery(model)
        gallery.add_embeddings(
            [f"p{index % enrolled}" for index in range(400)], torch.randn(400, 1, 8)
        )
        gallery.calibrate(0.1)
        rates += [
            result.person is not None for result in gallery.search(torch.randn(500, 1, 8), k=1)
        ]
    assert sum(rates) / len(rates) == pytest.approx(0.1, abs=0.02)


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
    gallery.model.head.fc.weight.data += 1
    with pytest.raises(GalleryError, match="other weights"):
        gallery.identify(people / "p0/walk0")


def test_other_files_are_neither_opened_nor_replaced(gallery, tmp_path):
    save_file({}, tmp_path / "newer", {"gaitzoo.gallery": json.dumps({"format_version": 2})})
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


def test_format_1_still_opens():
    model = gaitzoo.create_model(f"local-dir:{ROOT / 'tests/stored/model-1'}")
    gallery = Gallery.load(ROOT / "tests/stored/gallery-1.safetensors", model)
    assert gallery.identify(clips(1, seed=1)[0]).person == "p1"
