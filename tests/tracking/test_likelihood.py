import numpy as np
import pytest

from mvbev.geometry.boxes import make_boxes
from mvbev.geometry.grid import Area
from mvbev.records import Detections, Tracks
from mvbev.tracking.likelihood import LikelihoodAssociation
from mvbev.tracking.refinement import refine_tracks
from mvbev.tracking.tracker import Tracker

parametrize_fps = pytest.mark.parametrize("fps", [1, 2, 10, 30])


def update_tracker(tracker, time, geometry, scores=0.9, **fields):
    geometry = np.array(geometry, float)
    scores = np.broadcast_to(scores, len(geometry)).copy()
    detections = Detections(geometry, scores, geometry[:, :0])._replace(**fields)
    return tracker.update(time, detections)


def get_nearest_ids(tracked, geometry):
    return tracked.ids[
        np.linalg.norm(np.array(geometry)[:, None] - tracked.places, axis=2).argmin(1)
    ].tolist()


def make_cars(centres):
    return make_boxes(np.array(centres, float), np.tile([30.0, 13.0], (len(centres), 1)))


@parametrize_fps
def test_crossing_pedestrians_keep_their_ids_under_noise(fps):
    rng, tracker = np.random.default_rng(0), Tracker(LikelihoodAssociation())
    for time in np.arange(0, 10, 1 / fps):
        geometry = np.array([(1.4 * time, 0), (14 - 1.4 * time, 0.9), (7, 1.4 * time - 4)])
        order = rng.permutation(3) if time else np.arange(3)
        tracked = update_tracker(tracker, time, geometry[order] + rng.normal(0, 0.07, (3, 2)))
        assert get_nearest_ids(tracked, geometry) == [1, 2, 3]


@pytest.mark.parametrize("speed", [80, 130])
def test_cars_whose_boxes_never_overlap_are_tracked(speed):
    tracker = Tracker(LikelihoodAssociation())
    for time in np.arange(0, 4, 0.5):
        boxes = make_cars([(speed * time, 0), (900 - speed * time, 90)])
        assert get_nearest_ids(update_tracker(tracker, time, boxes), boxes) == [1, 2]


def test_a_weak_detection_extends_a_track_and_starts_none():
    tracker = Tracker(LikelihoodAssociation())
    for time in range(3):
        update_tracker(tracker, time / 2, [(time / 2, 0)])
    assert update_tracker(tracker, 1.5, [(1.5, 0), (9, 9)], scores=0.3).ids.tolist() == [1]


def test_a_low_scoring_track_is_not_reported_for_isolated_high_scores():
    tracker = Tracker(LikelihoodAssociation())
    scores = [0.3, 0.35, 0.55, 0.3, 0.6, 0.3]
    assert not any(
        len(update_tracker(tracker, t, [(0, 0)], score).ids) for t, score in enumerate(scores)
    )


def test_camera_motion_preserves_parked_cars_ids_when_the_image_shifts_by_their_spacing():
    tracker, row = Tracker(LikelihoodAssociation()), np.c_[np.zeros(5), 16 * np.arange(5)]
    for time in range(4):
        update_tracker(tracker, time, make_cars(row))
    shifted = make_cars(row + [0, 16])
    tracked = update_tracker(tracker, 4, shifted, camera_motion=np.array([[1.0, 0, 0], [0, 1, 16]]))
    assert get_nearest_ids(tracked, shifted) == [1, 2, 3, 4, 5]


def test_embeddings_override_misleading_motion():
    tracker = Tracker(LikelihoodAssociation())
    update_tracker(tracker, 0, [(0, 0), (1, 0)], embeddings=np.eye(2))
    geometry = [(0.6, 0), (0.4, 0)]
    assert get_nearest_ids(
        update_tracker(tracker, 0.5, geometry, embeddings=np.eye(2)), geometry
    ) == [1, 2]


@pytest.mark.parametrize(
    ("separation_m", "max_x_m", "expected"), [(0.6, 20, [3, 3]), (2, 20, [3]), (0.6, 3.1, [3])]
)
def test_a_missed_track_next_to_another_coasts_unless_it_is_leaving_the_area(
    separation_m, max_x_m, expected
):
    tracker = Tracker(LikelihoodAssociation(area=Area((0, max_x_m), (-5, 5))))
    for time in np.arange(0, 3, 0.5):
        update_tracker(tracker, time, [(time, 0), (time, separation_m)])
    merged = update_tracker(tracker, 3, [(3, 0)])
    assert merged.places[:, 0] == pytest.approx(expected, abs=0.1)
    assert np.isnan(merged.columns["score"][1:]).all()
    assert len(update_tracker(tracker, 4, [(4, 0)]).ids) == 1


def test_motion_reverses_a_heading_and_a_stationary_car_takes_that_of_its_lane():
    tracker, shapes = Tracker(LikelihoodAssociation()), np.tile([180.0, 30, 13], (3, 1))
    for time in np.arange(0, 3, 0.5):
        boxes = make_cars([(60 + 30 * time, 0), (0, 0), (0, 60)])
        tracked = update_tracker(
            tracker, time, boxes, shapes=shapes.copy(), front_logits=np.full(3, 0.5)
        )
    assert tracked.columns["heading"].tolist() == [0, 0, 180]


def test_ground_motion_compensates_for_a_score_below_the_threshold():
    tracker = Tracker(LikelihoodAssociation())
    for time in np.arange(0, 3, 0.5):
        boxes = make_cars([(40 * time, 0), (0, 200)])
        tracked = update_tracker(tracker, time, boxes, scores=0.4, camera_motion=np.eye(2, 3))
    assert tracked.places.tolist() == boxes[:1].tolist()


def test_transtrack_detections_are_tracked_and_refined():
    """They have shapes and 512-d embeddings, but no front logits or camera motion."""
    tracker, times, outputs = Tracker(LikelihoodAssociation()), np.arange(8) / 2, []
    for time in times:
        rows = np.arange(0 if time in (0, 2) else 2)[:: 1 if time % 1 else -1]
        outputs.append(
            update_tracker(
                tracker,
                time,
                make_cars([(40 * time, 0), (300, 60)])[rows],
                embeddings=np.eye(2, 512, dtype=np.float32)[rows],
                shapes=np.array([[180, 30, 13], [90, 30, 13]], np.float32)[rows],
                tracking_boxes=np.zeros((len(outputs[-1].ids) if outputs else 0, 4)),
            )
        )
    online = Tracks.from_frames({index: output.rows() for index, output in enumerate(outputs)})
    refined = refine_tracks(online, times, 0.5, np.concatenate([x.embeddings for x in outputs]))
    assert online.ids.tolist() == [1, 2] * 6
    assert refined.ids.tolist() == [1, 2] * 7  # the missed step is interpolated
    assert refined.columns["heading"].tolist() == [0, 90] * 7
