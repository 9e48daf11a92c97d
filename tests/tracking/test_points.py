import numpy as np
import pytest

from mvbev.errors import InputError
from mvbev.records import Detections
from mvbev.tracking.points import PointAssociation
from mvbev.tracking.tracker import Tracker

parametrize_fps = pytest.mark.parametrize("fps", [1, 2, 10, 30])


def update_tracker(tracker, time, people):
    """Maps person index to position, and returns the track ids of the reported indices."""
    indices = list(people)
    positions = np.reshape(list(people.values()), (-1, 2))
    tracked = tracker.update(
        time, Detections(positions, np.array(indices, float), np.eye(8)[indices])
    )
    return {
        int(index): int(track_id)
        for index, track_id in zip(tracked.columns["score"], tracked.ids, strict=True)
    }


@parametrize_fps
def test_crossing_pedestrians_keep_their_ids_under_noise(fps):
    rng, tracker = np.random.default_rng(0), Tracker(PointAssociation())
    for time in np.arange(0, 10, 1 / fps):
        positions = np.array([(1.4 * time, 0), (14 - 1.4 * time, 0.9), (7, 1.4 * time - 4)])
        order = range(3) if time == 0 else rng.permutation(3)
        people = {person: positions[person] + rng.normal(0, 0.07, 2) for person in order}
        assert update_tracker(tracker, time, people) == {0: 1, 1: 2, 2: 3}


def test_embeddings_override_misleading_motion():
    tracker = Tracker(PointAssociation())
    update_tracker(tracker, 0, {0: (0, 0), 1: (2, 0)})
    assert update_tracker(tracker, 0.5, {0: (1.3, 0), 1: (0.7, 0)}) == {0: 1, 1: 2}


@pytest.mark.parametrize(("displacement_m", "expected"), [(2.45, {0: 1}), (2.55, {})])
def test_the_wide_gate_is_the_papers_at_its_rate(displacement_m, expected):
    tracker = Tracker(PointAssociation())
    update_tracker(tracker, 0, {0: (0, 0)})
    assert update_tracker(tracker, 0.5, {0: (displacement_m, 0)}) == expected


@pytest.mark.parametrize(("displacement_m", "expected"), [(0.39, {1: 1}), (0.41, {0: 1})])
def test_the_narrow_gate_has_priority(displacement_m, expected):
    tracker = Tracker(PointAssociation())
    update_tracker(tracker, 0, {0: (0, 0)})
    assert update_tracker(tracker, 0.5, {0: (-1, 0), 1: (displacement_m, 0)}) == expected


def test_a_track_starts_on_its_second_consecutive_hit():
    tracker, person = Tracker(PointAssociation()), {0: (1, 1)}
    steps = [{}, person, {}, person, person]
    assert [update_tracker(tracker, i / 2, people) for i, people in enumerate(steps)] == [
        {}
    ] * 4 + [{0: 1}]


@parametrize_fps
@pytest.mark.parametrize(("gap", "final_id"), [(5, 1), (6, 2)])
def test_a_lost_track_times_out_after_five_seconds(fps, gap, final_id):
    tracker = Tracker(PointAssociation())
    for frame in range((gap + 6) * fps):
        is_occluded = 4 * fps < frame < (4 + gap) * fps
        ids = update_tracker(
            tracker, frame / fps, {} if is_occluded else {0: (1.2 * frame / fps, 0)}
        )
        assert not (is_occluded and ids)
    assert ids == {0: final_id}


@parametrize_fps
def test_speed_is_in_metres_per_second(fps):
    tracker = Tracker(PointAssociation())
    for time in np.arange(0, 5, 1 / fps):
        detections = Detections(np.array([[0.9, 1.2]]) * time, np.ones(1), np.ones((1, 1)))
        speeds = tracker.update(time, detections).columns["speed"]
    assert speeds == pytest.approx([1.5], abs=0.02)


def test_time_must_increase():
    tracker = Tracker(PointAssociation())
    update_tracker(tracker, 1, {})
    with pytest.raises(InputError, match="must increase"):
        update_tracker(tracker, 1, {})
