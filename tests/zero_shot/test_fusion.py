import dataclasses
import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.made_up_people import make_camera_ring, project_boxes
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.zero_shot.fusion import Fusion
from mvbev.zero_shot.options import FusionOptions
from tests.sites import ROOM

PEOPLE = np.array([[1.0, 1.0], [4.0, 3.0], [4.6, 3.5], [7.6, 5.9], [2.5, 5.0]])
HEIGHTS = np.array([1.55, 1.95, 1.7, 1.8, 1.62])
RING_CAMERAS = make_camera_ring(ROOM.area, 4)


def make_boxes(cameras=ROOM.cameras, positions=PEOPLE, heights=HEIGHTS):
    positions = np.array(positions, float)
    views = [project_boxes(x, positions, np.array(heights[: len(positions)])) for x in cameras]
    return [boxes[boxes[:, 2:4].min(1) > 3] for boxes in views]


def select_strong(detections):
    return detections.where(detections.scores >= FusionOptions.threshold)


def fuse_boxes(boxes, cameras=ROOM.cameras, area=ROOM.area):
    return select_strong(Fusion(cameras, area)(boxes))


def assert_detected(detections, positions=PEOPLE, tolerance_m=0.25):
    assert len(detections.places) == len(positions)
    assert cdist(positions, detections.places).min(1).max() < tolerance_m


def test_people_of_different_heights_are_detected_with_a_camera_missing():
    assert_detected(fuse_boxes([None, *make_boxes()[1:]]))


def test_heights_from_a_childs_to_a_tall_persons_are_estimated():
    heights = np.array([0.95, 2.05, 1.2, 1.75, 1.45])
    detections = fuse_boxes(make_boxes(RING_CAMERAS, heights=heights), RING_CAMERAS)
    assert_detected(detections, tolerance_m=0.1)
    nearest = cdist(PEOPLE, detections.places).argmin(1)
    np.testing.assert_allclose(detections.heights[nearest], heights, atol=0.07)


def test_occluded_feet_and_a_false_positive_box_are_tolerated():
    boxes = make_boxes()
    for view_boxes in boxes[:2]:
        view_boxes[:, 3] *= 0.6
    boxes[3] = np.r_[boxes[3], [[150, 120, 35, 95, 0.9]]]
    assert_detected(fuse_boxes(boxes))


def test_people_outside_the_area_are_excluded():
    assert_detected(fuse_boxes(make_boxes(), area=Area((0, 4.25), (0, 4.6))), PEOPLE[:2])


def test_one_camera_is_enough():
    positions, cameras = [[3.0, 1.5], [2.0, 4.0]], ROOM.cameras[:1]
    assert_detected(fuse_boxes(make_boxes(cameras, positions), cameras), positions, 0.5)


@pytest.mark.parametrize(
    "pose",
    [
        [[1, 0, 0, -4], [0, -1, 0, 3], [0, 0, -1, 5]],  # straight down
        [[1, 0, 0, -4], [0, 0, -1, 0.9], [0, 1, 0, 3]],  # level, at hip height
    ],
)
def test_a_camera_may_look_in_any_direction(pose):
    cameras = [Camera.create([[290, 0, 320], [0, 290, 240], [0, 0, 1]], pose, (640, 480))]
    positions, fusion = [[4, 3], [1.5, 2], [6, 4.5]], Fusion(cameras, ROOM.area)
    for time in (0, 0.3):
        detections = fusion(make_boxes(cameras, positions, [1.7, 1.8, 1.75]), time)
    assert_detected(select_strong(detections), positions)


@pytest.mark.parametrize("camera_count", [1, 4])
def test_a_person_who_crouches_and_stands_up_stays_detected(camera_count):
    cameras = RING_CAMERAS[:camera_count]
    fusion = Fusion(cameras, ROOM.area)
    for step, height in enumerate([1.8] * 3 + [1.5, 1.2] + [1] * 4 + [1.4] + [1.8] * 3):
        detections = fusion(make_boxes(cameras, [[4, 3]], [height]), step / 3)
        assert_detected(detections.where(detections.scores > 0.15), [[4, 3]], 0.4)
        if step == 8 and camera_count > 1:
            assert detections.heights == pytest.approx(1, abs=0.15)


def test_tracklets_stay_apart_when_two_people_pass_closely():
    fusion, ids = Fusion(RING_CAMERAS, ROOM.area), set()
    for step, x in enumerate(np.linspace(-1.5, 1.5, 11)):
        positions = [[4 + x, 3], [4 - x, 3.3]]
        detections = fusion(make_boxes(RING_CAMERAS, positions, [1.7, 1.7]), step / 3)
        assert_detected(select_strong(detections), positions, 0.1)
        ids.add(tuple(detections.tracklet_ids[detections.places[:, 1].argsort()]))
    assert len(ids) == 1


def test_each_box_is_compared_at_its_frames_own_time():
    fusion, delays_s = Fusion(RING_CAMERAS, ROOM.area), np.array([0.16, 0.16, 0.1, -0.05])
    for time in np.arange(8) / 3:
        boxes = [
            make_boxes([camera], [[1 + 2 * frame_time, 3]])[0]
            for camera, frame_time in zip(RING_CAMERAS, time + delays_s, strict=True)
        ]
        detections = fusion(boxes, time, list(time + delays_s))
    assert_detected(detections, [[1 + 2 * time, 3]], 0.05)


def test_floor_behind_a_wall_is_learned_in_constant_memory():
    """Only the first camera detects anyone, although all cover the floor."""
    fusion, scores, sizes = Fusion(RING_CAMERAS, ROOM.area), [], []
    for step in range(60):
        position = [[4 + 0.6 * np.cos(step / 2), 3 + 0.6 * np.sin(step / 2)]]
        boxes = make_boxes(RING_CAMERAS, position, [1.75])
        detections = fusion([boxes[0], *[np.zeros((0, 5))] * 3], step / 3)
        scores.append(detections.scores.max(initial=0))
        sizes.append(len(pickle.dumps(fusion)))
    assert scores[0] < 0.5 < min(scores[-10:]) and sizes[-1] < sizes[-20] + 100


def test_a_static_box_in_one_camera_is_not_learned_as_a_person():
    fusion, boxes = Fusion(RING_CAMERAS, ROOM.area), make_boxes(RING_CAMERAS, [[4, 3]], [1.75])
    for step in range(60):
        detections = fusion([boxes[0], *[np.zeros((0, 5))] * 3], step / 3)
        assert not len(select_strong(detections).places)


@pytest.mark.parametrize("boxes", [None, np.zeros((0, 5))])
def test_no_boxes_give_no_detections(boxes):
    fusion = Fusion(ROOM.cameras, ROOM.area)
    fusion(make_boxes(), 0)
    assert fusion([boxes] * 4, 0.3).places.shape == (0, 2)


def test_each_option_is_read():
    class RecordingOptions(FusionOptions):
        def __getattribute__(self, name):
            names.add(name)
            return super().__getattribute__(name)

    names = {"threshold"}  # which the caller applies
    fusion = Fusion(ROOM.cameras, ROOM.area, RecordingOptions())
    for time in (0, 0.3):
        fusion(make_boxes(), time)
    assert names >= {field.name for field in dataclasses.fields(FusionOptions)}
