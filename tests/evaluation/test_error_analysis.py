import csv
import json

import grain
import numpy as np
import pytest

from mvbev.datasets.rendered_scenes import make_look_at_camera
from mvbev.evaluation import evaluate
from mvbev.evaluation.split import Split
from mvbev.geometry.grid import Area
from mvbev.model_file import Model
from mvbev.pipeline.detector import Detector
from mvbev.records import UNKNOWN_ID, Detections, Labels, Step
from mvbev.registry import FAMILIES, Family

# The first camera sees only the near position, and the second sees both.
NEAR, FAR = (0.0, 0.0), (6.0, 0.0)
CAMERAS = (
    make_look_at_camera(np.array([0, -3, 3.0]), np.zeros(3)),
    make_look_at_camera(np.array([3, -9, 3.0]), np.array([3, 0, 0])),
)
FRAME_COUNT = 8


class ScriptedDetector(Detector):
    """Misses the far person in frame 3, and from frame 5 has a false detection beside the near."""

    def detect(self, steps):
        for step in steps:
            places = np.array([NEAR, *[FAR] * (step.frame != 3), *[(0, 1.5)] * (step.frame >= 5)])
            yield Detections(places, np.ones(len(places)), places[:, :0])


def evaluate_script(directory, monkeypatch, get_ids):
    monkeypatch.setitem(FAMILIES, "scripted", Family("", ScriptedDetector, is_aerial=False))
    images = (np.full((256, 384, 3), 99, np.uint8),) * 2
    steps = [
        Step(n, n / 2, images, CAMERAS, Labels(np.array(get_ids(n)), np.array([NEAR, FAR]), None))
        for n in range(FRAME_COUNT)
    ]
    model = Model({"family": "scripted", "tracker": "paper"}, {}, 0.5)
    split = Split({"room": grain.MapDataset.source(steps)}, Area((-1, 7), (-1, 2)))
    metrics = evaluate.evaluate_model(model, split, directory, None)
    assert metrics == json.loads((directory / "metrics.json").read_text())
    return metrics, list(csv.DictReader((directory / "errors.csv").read_text().splitlines()))


def test_each_error_is_listed_with_its_ids_position_and_view_count(tmp_path, monkeypatch):
    # The labels exchange their ids in frame 7, which is a switch for each.
    metrics, rows = evaluate_script(
        tmp_path, monkeypatch, lambda n: [10, 20][:: 1 if n < 7 else -1]
    )
    tracks = csv.DictReader((tmp_path / "room.csv").read_text().splitlines())
    ids = {(round(float(x["x"])), round(float(x["y"]) / 1.5)): x["id"] for x in tracks if x["id"]}
    near_id, far_id, false_id = ids[0, 0], ids[6, 0], ids[0, 1]
    assert [tuple(row.values())[1:] for row in rows if row["frame"] in ("3", "7")] == [
        ("3", "miss", "20", "", "", "6.0000", "0.0000", "1"),
        ("7", "false_positive", "", false_id, "", "0.0000", "1.5000", "2"),
        ("7", "switch", "20", near_id, far_id, "0.0000", "0.0000", "2"),
        ("7", "switch", "10", far_id, near_id, "6.0000", "0.0000", "1"),
    ]
    for kind, key in {"miss": "fn", "false_positive": "fp", "switch": "id_switches"}.items():
        view_counts = [row["view_count"] for row in rows if row["kind"] == kind]
        assert len(view_counts) == metrics["overall"][key]
        assert all(x[key] == view_counts.count(n) for n, x in metrics["by_view_count"].items())
    one_view, two_views = (metrics["by_view_count"][count] for count in "12")
    assert one_view["labels"] == two_views["labels"] == FRAME_COUNT
    assert (one_view["mota"] + two_views["mota"]) / 2 == pytest.approx(metrics["overall"]["mota"])
    assert (tmp_path / "room_errors.png").read_bytes().startswith(b"\x89PNG")


def test_labels_without_ids_list_the_detection_errors(tmp_path, monkeypatch):
    _, rows = evaluate_script(tmp_path, monkeypatch, lambda _: [UNKNOWN_ID] * 2)
    assert [(row["frame"], row["kind"], row["label_id"] + row["track_id"]) for row in rows] == [
        ("3", "miss", ""),
        *((frame, "false_positive", "") for frame in "567"),
    ]
