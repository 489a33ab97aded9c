import json
import re

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from gaitzoo.errors import DatasetError
from gaitzoo.evaluation import PROTOCOLS, Report, Sample, own_data, retrieval, score, scoring
from tests.helpers import GOLDEN

EXPECTED = json.loads((GOLDEN / "eval_expected.json").read_text())


def golden(protocol, keep=lambda sample: True):
    data = np.load(GOLDEN / f"eval_{PROTOCOLS[protocol].dataset}.npz")
    listed = {*data.get("probe_set", []), *data.get("gallery_set", [])}
    keys = zip(*(data[name].tolist() for name in ("labels", "types", "views")), strict=True)
    samples = [Sample(*key, listed="-".join(key) in listed) for key in keys]
    kept = [index for index, sample in enumerate(samples) if keep(sample)]
    return score(
        PROTOCOLS[protocol],
        torch.from_numpy(data["embeddings"]).mT[kept],
        [samples[i] for i in kept],
    )


def near(expected):
    return pytest.approx(expected, abs=1e-3)


def assert_matrices(report, expected):
    for task, matrix in expected.items():
        rows = report.view_pairs[task.replace("Umberalla", "Umbrella")].values()
        np.testing.assert_allclose([list(row.values()) for row in rows], matrix, atol=1e-3)


def test_retrieval_protocols():
    assert golden("gait3d").scores["all"] == near(EXPECTED["gait3d"]["euc"])
    assert golden("ccgr_mini").scores["all"] == near(EXPECTED["ccgr_mini"])


@pytest.mark.parametrize("name", ["casiab", "oumvlp", "sustech1k"])
def test_view_pair_protocols(name):
    report, expected = golden(name), EXPECTED[name]
    theirs = {task: task.replace("Umbrella", "Umberalla") for task in report.scores}
    assert {f"{theirs[task]}@R1": row["Rank-1"] for task, row in report.scores.items()} == near(
        expected["returned"]
    )
    assert_matrices(report, expected["rank1_matrix"])
    if name == "sustech1k":
        assert {theirs[task]: row["Rank-5"] for task, row in report.scores.items()} == near(
            expected["logged_rank5"]
        )


@pytest.mark.parametrize("name", ["casiab", "oumvlp"])
def test_cross_view_galleries(name, monkeypatch):
    monkeypatch.setattr(scoring, "BLOCK", 1)
    scores = golden(f"{name}_cross_view").scores
    flat = {
        f"{task}-{metric.replace('-', '@')}": value
        for task, row in scores.items()
        for metric, value in row.items()
    }
    assert flat == near(EXPECTED[name]["cross_view_gallery"])


def test_ccpg():
    report, expected = golden("ccpg"), EXPECTED["ccpg"]
    assert_matrices(report, expected["rank1_matrix"])
    for task in ("CL", "UP", "DN", "BG"):
        assert report.scores[task]["Rank-1"] == near(
            expected["logged_rank1_excluding_same_view"][task]
        )
        assert report.scores[f"{task} with same view"]["Rank-1"] == near(
            expected["logged_rank1_including_same_view"][task]
        )
        assert report.scores[f"{task} retrieval"] == near(expected["logged_reid"][task])


def test_grew(tmp_path):
    assert golden("grew_local").scores["local"] == near(EXPECTED["grew_local"]["logged"])
    golden("grew").save_submission(tmp_path / "submission.csv")
    assert (tmp_path / "submission.csv").read_bytes() == (GOLDEN / "eval_grew.csv").read_bytes()


def test_a_folder_name_in_the_csv_stays_text(tmp_path):
    Report("grew", submission={"=SUM(1,2)": [3]}).save_submission(tmp_path / "submission.csv")
    assert (tmp_path / "submission.csv").read_text().splitlines()[1] == '"\'=SUM(1,2)",3'


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=5),
    st.lists(st.integers(0, 3), min_size=1, max_size=12),
    st.integers(0, 99),
)
def test_retrieval_matches_sorting_with_ties_against_the_match(probes, gallery, seed):
    assume(set(probes) & set(gallery))
    distances = np.random.default_rng(seed).integers(0, 6, (len(probes), len(gallery)))
    rows = []
    for row, probe in zip(distances, probes, strict=True):
        ordered = sorted(
            (apart, person == probe) for apart, person in zip(row, gallery, strict=True)
        )
        if ranks := [rank for rank, (_, match) in enumerate(ordered, 1) if match]:
            precisions = [found / rank for found, rank in enumerate(ranks, 1)]
            rows.append([ranks[0] <= 1, ranks[0] <= 5, np.mean(precisions), precisions[-1]])
    scores = retrieval(distances, torch.tensor(probes), list(torch.tensor(gallery)))
    assert [scores.rank1, scores.rank5, scores.map, scores.minp] == pytest.approx(np.mean(rows, 0))
    assert (scores.probes, scores.skipped) == (len(rows), len(probes) - len(rows))


@pytest.mark.parametrize(
    ("distances", "probes", "message"),
    [
        ([[0.0, 1.0]], "c", "nothing to score"),
        ([[0.0, np.nan]], "a", "NaN"),
        ([[0.0]], "a", r"\[1, 2\]"),
    ],
)
def test_retrieval_refuses_what_it_cannot_score(distances, probes, message):
    with pytest.raises(ValueError, match=message):
        retrieval(distances, probes, "ab")


def test_a_view_without_probes_is_left_out_and_named():
    report = golden(
        "casiab", lambda sample: not (sample.view == "090" and sample.type.startswith("bg"))
    )
    matrix = np.array(EXPECTED["casiab"]["rank1_matrix"]["BG"])
    matrix[5] = np.nan
    np.fill_diagonal(matrix, np.nan)
    assert report.scores["BG"]["Rank-1"] == near(np.nanmean(matrix))
    assert any(re.match("BG: left out views.*090", note) for note in report.notes)


def test_one_person_and_a_gallery_smaller_than_the_rank():
    person = str(np.load(GOLDEN / "eval_sustech1k.npz")["labels"][0])
    report = golden("sustech1k", lambda sample: sample.person == person)
    assert report.scores["Overall"] == {"Rank-1": 100, "Rank-5": 100}
    assert "every match is right" in report.notes[-1]


def test_own_splits():
    samples = [Sample(*key) for key in ["a1", "a2", "b1", "b2", "c2"]]
    embeddings = torch.tensor([0.0, 1, 5, 2.2, 9]).view(-1, 1, 1)
    everyone = score(own_data(), embeddings, samples)
    assert everyone.scores["all"]["Rank-1"] == 75
    assert "1 probe(s) lack a match" in everyone.notes[0]
    for split in (own_data(gallery="1"), own_data(probes="[2-9]"), own_data("1", "*")):
        assert score(split, embeddings, samples).cmc["all"][:2] == [50, 100]
    with pytest.raises(DatasetError, match="no probes or no gallery among: 1, 2"):
        score(own_data(gallery="*_1"), embeddings, samples)
    with pytest.raises(DatasetError, match="no probe has another clip"):
        score(own_data(), embeddings[::2], samples[::2])
