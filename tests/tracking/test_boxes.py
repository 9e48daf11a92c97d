import numpy as np
import pytest

from mvbev.records import Detections
from mvbev.tracking.boxes import BoxAssociation
from mvbev.tracking.tracker import Tracker


def make_cars(lefts):
    return np.reshape([(left, 0.0, 30, 12) for left in lefts], (-1, 4))


def track_cars(steps, strategy=None):
    """Each step is the cars' left edges, or a dict with `lefts` and other fields. Returns ids."""
    tracker, ids = Tracker(strategy or BoxAssociation()), []
    for index, step in enumerate(steps):
        step = step if isinstance(step, dict) else {"lefts": step}
        car_count = len(step["lefts"])
        detections = Detections(
            make_cars(step["lefts"]),
            np.ones(car_count),
            np.eye(3)[step["embeddings"]] if "embeddings" in step else np.zeros((car_count, 0)),
            np.array([(h, 30, 12.0) for h in step["headings"]]) if "headings" in step else None,
            make_cars(step["tracking_lefts"]) if "tracking_lefts" in step else None,
        )
        tracked = tracker.update(index / 2, detections)
        id_by_left = dict(zip(tracked.places[:, 0], tracked.ids, strict=True))
        ids.append([id_by_left[left] for left in step["lefts"]])
    return ids


@pytest.mark.parametrize(("displacement", "expected"), [(44.9, 1), (45.1, 2)])
def test_a_match_may_cost_up_to_1_2(displacement, expected):
    assert track_cars([[0], [displacement]]) == [[1], [expected]]  # at 45, GIoU is -15 / 75


def test_a_track_starts_at_its_first_detection():
    assert track_cars([[], [0], [200, 0]]) == [[], [1], [2, 1]]


def test_tracking_boxes_belong_to_the_last_steps_detections_in_their_order():
    steps = [[0, 70], [70, 0], {"lefts": [70, 140], "tracking_lefts": [140, 70]}]
    assert track_cars(steps)[-1] == [1, 2]
    assert track_cars([*steps[:2], [70, 140]])[-1] == [2, 3]


@pytest.mark.parametrize(("gap", "expected"), [(32, 1), (33, 2)])
def test_a_lost_track_may_return_for_32_steps(gap, expected):
    assert track_cars([[0], *[[]] * gap, [0]])[-1] == [expected]


def test_a_lost_track_does_not_match_a_passing_car():
    assert track_cars([[0, 100], [35], [70], [100], [135]]) == [[1, 2], [1], [1], [1], [1]]


def test_embeddings_override_a_misleading_overlap():
    assert track_cars([[0, 40], [15, 25]])[-1] == [1, 2]
    steps = [{"lefts": [0, 40], "embeddings": [0, 1]}, {"lefts": [15, 25], "embeddings": [1, 0]}]
    assert track_cars(steps)[-1] == [2, 1]


@pytest.mark.parametrize(("weight", "expected"), [(0, [1, 2]), (0.5, [2, 1])])
def test_headings_separate_oncoming_cars_across_zero_degrees(weight, expected):
    steps = [{"lefts": [0, 40], "headings": [359, 180]}, {"lefts": [15, 25], "headings": [179, 1]}]
    assert track_cars(steps, BoxAssociation(heading_weight=weight))[-1] == expected


@pytest.mark.parametrize(("lefts", "expected"), [([0, 165], 1), ([0, 175], 2), ([0, 0, 50], 2)])
def test_with_a_forecast_only_a_tracks_first_match_may_cost_1_7(lefts, expected):
    strategy = BoxAssociation(forecast=lambda histories: histories[:, :1, :4], history_length=2)
    assert track_cars([[left] for left in lefts], strategy)[-1] == [expected]


def test_a_forecast_receives_the_newest_entries_and_bridges_a_gap():
    received = []

    def forecast(histories):
        received.append(histories[0].copy())
        return histories[:, :1, :4] + np.outer(np.arange(1, 6), [100, 0, 0, 0])

    steps = [[0], [100], [], [], [400], [500], [600]]
    assert track_cars(steps, BoxAssociation(forecast=forecast, history_length=3))[-3:] == [[1]] * 3
    assert np.isnan(received[0][1:]).all()
    assert received[-1][:, [0, 4, 5]].tolist() == [[500, 5, 2.5], [400, 4, 2], [100, 1, 0.5]]
