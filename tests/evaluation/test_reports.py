import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gaitzoo
from gaitzoo.evaluation import PROTOCOLS, Sample, own_data, score
from gaitzoo.evaluation.verification import verification
from gaitzoo.tables import to_latex

VIEWS, TYPES = ("000", "090", "180"), ("nm-01", "nm-02", "nm-05", "bg-01")
SAMPLES = [
    Sample(f"{person:03}", kind, view, name=f"{person:03}/{kind}/{view}")
    for person in range(30)
    for kind in TYPES
    for view in VIEWS
]


def embeddings(noise, seed=0):
    random = torch.Generator().manual_seed(seed)
    people = torch.randn(30, 2, 4, generator=random).repeat_interleave(12, 0)
    return people + noise * torch.randn(360, 2, 4, generator=random)


def test_views_and_probes_add_up_to_the_score():
    x = embeddings(0.8)
    report, distances = score(PROTOCOLS["casiab"], x, SAMPLES), gaitzoo.distance(x, x)
    rows = [row for row in report.probe_rows() if row["task"] == "NM"]
    assert len(rows) == 30 * 3 * 2
    index = {sample.name: i for i, sample in enumerate(SAMPLES)}
    for row in rows:
        gallery = [s.name for s in SAMPLES if s.type in TYPES[:2] and s.view == row["gallery view"]]
        gallery.sort(key=lambda name: distances[index[row["probe"]], index[name]])
        assert row["nearest"] == gallery[0]
        assert int(row["rank"]) == 1 + [name[:3] for name in gallery].index(row["person"])
    by_view = report.view_rows()[0]
    for view in VIEWS:
        hits = [row["rank"] == "1" for row in rows if row["probe"].endswith(view)]
        assert float(by_view[view]) == pytest.approx(100 * np.mean(hits), abs=0.06)
    assert float(by_view["mean"]) == pytest.approx(report.scores["NM"]["Rank-1"], abs=0.05)


def test_an_interval_resamples_people():
    report = score(own_data(), embeddings(0.8), SAMPLES)
    hits = np.array([row["rank"] == "1" for row in report.probe_rows()]).reshape(30, 12)
    draws = np.random.default_rng(1).choice(100 * hits.mean(1), (5000, 30)).mean(1)
    expected = np.percentile(draws, [2.5, 97.5])
    assert report.intervals()["all"]["Rank-1"] == pytest.approx(expected, abs=1)


def test_a_paired_comparison_sees_a_lead_that_the_intervals_hide():
    better, worse = (score(own_data(), embeddings(noise), SAMPLES) for noise in (0.8, 0.85))
    assert better.intervals()["all"]["mAP"][0] < worse.intervals()["all"]["mAP"][1]
    lead = better.compare(worse)["all"]["mAP"]
    assert 0 < lead.interval[0] < lead.points < lead.interval[1]
    assert lead.p_value < 0.01
    assert better.compare(better)["all"]["mAP"] == (0, (0, 0), 1)
    with pytest.raises(ValueError, match="different probes"):
        better.compare(score(own_data(), embeddings(0.8)[12:], SAMPLES[12:]))


@given(st.integers(0, 99), st.floats(0, 4))
def test_verification_matches_trying_every_threshold(seed, gap):
    random = np.random.default_rng(seed)
    genuine, impostor = random.normal(0, 1, 50).round(1), random.normal(gap, 1, 1000).round(1)
    rates = [(np.mean(impostor <= t), np.mean(genuine > t)) for t in [-9, *genuine, *impostor]]
    found = verification(genuine, impostor)
    assert found["EER"] == pytest.approx(100 * min(map(max, rates)))
    assert found["TAR at FAR 1 %"] == pytest.approx(100 * max(1 - r for a, r in rates if a <= 0.01))
    assert "TAR at FAR 0.1 %" not in found


@pytest.mark.parametrize(("most", "error"), [(2**21, 1e-6), (20_000, 1)])
def test_a_reports_pairs_leave_out_a_walk_against_itself(most, error, monkeypatch):
    monkeypatch.setattr("gaitzoo.evaluation.trials.RESAMPLES", 2)
    monkeypatch.setattr("gaitzoo.evaluation.verification._MOST_PAIRS", most)
    x, people = embeddings(0.8), torch.arange(360) // 12
    distances, same = gaitzoo.distance(x, x).numpy(), (people[:, None] == people).numpy()
    expected = verification(distances[same & ~np.eye(360, dtype=bool)], distances[~same])
    found = score(own_data(), x, SAMPLES).verification["all"]
    assert found["EER"] == pytest.approx(expected["EER"], abs=error)


def test_tables_keep_names_as_text(tmp_path):
    samples = [Sample(f"={s.person}", s.type, s.view, name=s.name) for s in SAMPLES]
    report = score(PROTOCOLS["casiab"], embeddings(0.5), samples)
    report.save(tmp_path / "probes.csv", "probes")
    assert next(csv.DictReader((tmp_path / "probes.csv").open()))["person"] == "'=000"
    report.save(tmp_path / "views.md", "views")
    assert "| mean" in (tmp_path / "views.md").read_text()
    line = to_latex([{"a": r"\input{x} & 5%_"}]).splitlines()[4]
    assert line == r"\textbackslash{}input\{x\} \& 5\%\_ \\"
    with pytest.raises(ValueError, match=r"\.csv, \.md, \.tex"):
        report.save(tmp_path / "scores.xlsx")
