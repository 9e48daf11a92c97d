"""Boxes from a camera near the ground: perspective, truncation, duplicates and shake."""

import numpy as np
import pytest

from mvbev.pipeline.tracking import DetectedStep, Pipeline
from mvbev.records import CLASS_INDEX, Detections
from tests.tracking.sequences import has_one_id_each, track_objects


def clip_box(left, top, width, height, min_x=0, max_x=1920):
    right, bottom = min(left + width, max_x), min(top + height, 1080)
    left = max(left, min_x)
    return (
        right - left > 0.25 * width
        and bottom - top > 0.4 * height
        and (left, top, right - left, bottom - top)
    )


def get_approaching_car(time):
    scale = 1000 / (60 - 20 * time)  # pixels per metre
    return {
        0: time < 2.85 and clip_box(960 + 0.5 * scale, 230 + 2 * scale, 1.8 * scale, 1.5 * scale)
    }


def get_small_fast_box(time):
    return {0: (600 * time, 300, 14, 14)}


def get_car_that_enters_and_leaves(time):
    return {0: clip_box(500 * time - 150, 300, 140, 60, max_x=1000)}


def get_car_behind_a_wall(time):
    box = 220 * time, 300, 200, 80
    return {0: clip_box(*box, max_x=380) or clip_box(*box, min_x=530)}


def get_person_who_turns_while_missed(time):
    return {
        0: not 1.45 < time < 1.55
        and (400 - 120 * abs(time - 1.5), 200, 70 + 20 * (time > 1.5), 170)
    }


@pytest.mark.parametrize(
    "get_objects",
    [
        get_approaching_car,
        get_small_fast_box,
        get_car_that_enters_and_leaves,
        get_car_behind_a_wall,
        get_person_who_turns_while_missed,
    ],
)
def test_one_object_has_one_id(get_objects):
    assert all(has_one_id_each(ids, 1) for ids in track_objects(get_objects, 3, 20, noise_std=0.5))


def test_a_duplicate_box_starts_no_track():
    def get_boxes(time):
        return {n: (200 * time + 4 * n, 300, 160, 90) for n in range(2)}

    for ids in track_objects(get_boxes, 2, 10, noise_std=2):
        assert set().union(*ids.values()) == {1}


def test_a_hidden_person_follows_a_pan_that_only_the_other_boxes_show():
    def get_people(time):
        pan = 200 * np.sin(1.5 * time) + 12 * np.sin(17 * time)
        boxes = {n: (150 * n + pan, 300 + 20 * n, 40, 100) for n in range(6)}
        return boxes | {2: not 2 < time < 3.5 and boxes[2]}

    assert all(has_one_id_each(ids, 6) for ids in track_objects(get_people, 5, 15, noise_std=0.5))


@pytest.mark.parametrize("online", [True, False])
def test_a_track_has_the_class_that_most_of_its_detections_have(online):
    def create_step(frame):
        boxes, classes = np.array([[20.0 * frame, 0, 30, 13], [0, 90, 60, 15]]), [frame % 4 == 0, 2]
        detections = Detections(
            boxes, np.full(2, 0.9), boxes[:, :0], class_indices=np.array(classes)
        )
        return DetectedStep(frame, frame / 2, detections.where(np.array([frame != 5, True])))

    (tracks,) = Pipeline(0.5).run(map(create_step, range(12)), online)
    assert set(zip(tracks.ids, tracks.columns[CLASS_INDEX], strict=True)) == {(1, 0), (2, 2)}
