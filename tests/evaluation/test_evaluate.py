"""Threshold selection, and evaluation of each family with each tracker from cached detections."""

import shutil
from pathlib import Path

import pytest

from mvbev import api
from mvbev.evaluation.evaluate import THRESHOLDS, select_threshold
from tests import tiny  # noqa: F401 (registers its datasets)

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(("false_score", "true_score"), [(0.1, 0.3), (0.2, 0.9), (0.6, 0.8)])
def test_the_threshold_lies_midway_between_false_and_true_scores(false_score, true_score):
    error_counts = 1.0 * (false_score >= THRESHOLDS) + (true_score < THRESHOLDS)
    assert select_threshold(error_counts) == pytest.approx(
        (false_score + true_score) / 2, abs=0.015
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "threshold"),
    [("v1_room", 0.1), ("v1_crossing", 0.008), ("v1_multiview", 0.2), ("v1_aerial", 0.13)],
)
def test_cached_detections_give_the_uncached_tracks_with_any_tracker(
    tmp_path, monkeypatch, archive, threshold
):
    shutil.unpack_archive(STORED_DIRECTORY / f"{archive}.tar.xz", tmp_path, filter="data")
    model = api.load_model(tmp_path)
    spec = f"{model.config['method']}:{model.config['dataset']}"
    sequences, area = api.load_test_split(spec, tmp_path)
    name, steps = next(iter(sequences.items()))

    def evaluate_run(tracker):
        overrides = {
            "tracker": tracker,
            "threshold": threshold,
            "tracker_options.refinement.max_fill_gap_s": 1,
        }
        scores = api.evaluate(spec, overrides, data=tmp_path, workdir=tmp_path).scores
        return str(scores), (tmp_path / f"eval/{name}.csv").read_text()

    expected = {}
    for tracker in ("ours", "paper"):
        shutil.rmtree(tmp_path / "detection_cache", ignore_errors=True)
        expected[tracker] = evaluate_run(tracker)
        # The live tracker detects at its own threshold, and not at the cache's score floor.
        variant = api.Model(model.config | {"tracker": tracker}, model.params, threshold)
        ids = [i for *_, x in api.LiveTracker(variant, area).run(steps) for i in x.ids.tolist()]
        rows = [line.split(",") for line in expected[tracker][1].splitlines()[1:]]
        assert ids and ids == [int(row[1]) for row in rows if row[1]]
    assert expected["ours"] != expected["paper"]
    monkeypatch.setattr(model.family.load_detector_class(), "detect", None)
    assert {tracker: evaluate_run(tracker) for tracker in expected} == expected
