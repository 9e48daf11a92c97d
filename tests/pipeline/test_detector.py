import numpy as np
import pytest

from mvbev.errors import InputError
from mvbev.model_file import Model
from mvbev.pipeline.detector import Detector, LiveTracker
from mvbev.records import Detections, Step
from mvbev.registry import FAMILIES, Family


def create_tracker(monkeypatch, detect_step, **config):
    class StubDetector(Detector):
        def detect(self, steps):
            return map(detect_step, steps)

    monkeypatch.setitem(FAMILIES, "stub", Family(object, StubDetector, is_aerial=True))
    return LiveTracker(Model({"family": "stub", "tracker": "ours", **config}, {}, 0.5))


def make_detections(lefts, scores):
    boxes = np.array([[left, 0, 20.0, 10] for left in lefts]).reshape(-1, 4)
    return Detections(boxes, np.array(scores, float), boxes[:, :0])


def track_ids(tracker, step_count):
    return [tracker.update(Step(n, n / 2, (), ())).ids.tolist() for n in range(step_count)]


@pytest.mark.parametrize("invalid_time", [1.0, 0.5, np.nan, np.inf])
def test_a_step_whose_time_does_not_increase_is_rejected_before_detection(
    monkeypatch, invalid_time
):
    detected_times = []

    def detect_step(step):
        detected_times.append(step.time)
        return make_detections([0], [1])

    tracker = create_tracker(monkeypatch, detect_step)
    tracker.update(Step(0, 1.0, (), ()))
    with pytest.raises(InputError, match="Time must increase"):
        tracker.update(Step(1, invalid_time, (), ()))
    assert tracker.update(Step(1, 1.5, (), ())).ids.tolist() == [1]
    assert detected_times == [1.0, 1.5]


@pytest.mark.parametrize(
    ("config", "expected_ids"),
    [
        ({}, [[1], [1], [1]]),
        ({"tracker_options": {"association": {"weak_score_ratio": 0.9}}}, [[1], [], [1]]),
        ({"tracker": "paper"}, [[1], [], [1]]),
    ],
)
def test_the_config_decides_whether_a_weak_detection_continues_a_track(
    monkeypatch, config, expected_ids
):
    def detect_step(step):
        return make_detections([0], [0.4 if step.frame == 1 else 0.9])

    assert track_ids(create_tracker(monkeypatch, detect_step, **config), 3) == expected_ids


@pytest.mark.parametrize(("max_missed_steps", "expected_id"), [(5, 1), (0, 2)])
def test_options_reach_the_paper_tracker(monkeypatch, max_missed_steps, expected_id):
    def detect_step(step):
        return make_detections([0], [step.frame in (0, 3)])

    options = {"paper_boxes": {"max_missed_steps": max_missed_steps}}
    tracker = create_tracker(monkeypatch, detect_step, tracker="paper", tracker_options=options)
    assert track_ids(tracker, 4)[-1] == [expected_id]


def test_tracking_boxes_stay_aligned_when_low_scores_are_discarded(monkeypatch):
    """Both objects jump further than a match allows, so only their tracking boxes keep the ids."""

    def detect_step(step):
        detections = make_detections(np.add([0, 100, 200], 1000 * step.frame), [0.1, 0.9, 0.9])
        return detections._replace(tracking_boxes=detections.places[: 3 * step.frame])

    tracker = create_tracker(monkeypatch, detect_step, tracker="paper")
    assert track_ids(tracker, 3) == [[1, 2]] * 3
