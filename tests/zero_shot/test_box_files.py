"""Scenes whose cameras have `detections` files."""

from pathlib import Path

import numpy as np
import pytest

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.scenes.scene import read_scene
from mvbev.zero_shot.detector import ZeroShotDetector
from mvbev.zero_shot.view_detector import ViewDetector
from tests.box_scenes import CAMERA_POSITIONS, FPS, FRAME_COUNT, get_positions, write_scene


def open_detector(path):
    view_detector = ViewDetector(read_scene(path))
    return ZeroShotDetector(view_detector.scene, view_detector), view_detector


def detect_people(path):
    """Returns each frame's positions, sorted by y, and the diagnostics."""
    with collect_diagnostics() as diagnostics:
        detector, view_detector = open_detector(path)
        results = list(map(detector.detect, view_detector.iterate_timeline(FPS)))
        detector.finish()
    positions = [detections.places[detections.scores >= 0.5] for detections in results]
    return [xy[xy[:, 1].argsort()] for xy in positions], diagnostics


def assert_true_positions(positions, tolerance=0.1):
    expected = list(map(get_positions, range(FRAME_COUNT)))
    np.testing.assert_allclose(positions, expected, atol=tolerance, rtol=0)


def test_mixed_lenses_are_fused_in_utm_coordinates(tmp_path):
    origin = 512_340, 5_412_340
    positions, diagnostics = detect_people(write_scene(tmp_path, origin=origin))
    assert_true_positions(np.subtract(positions, origin))
    assert not diagnostics


@pytest.mark.parametrize(("person", "other"), [("Person", "chair"), (0, 1), (1, 3)])
def test_only_the_person_class_is_used(tmp_path, person, other):
    def add_classes(name, rows):
        return [[*row, other if index % 2 else person] for index, row in enumerate(rows)]

    positions, _ = detect_people(write_scene(tmp_path, add_classes, ",class"))
    np.testing.assert_allclose(np.array(positions)[..., 1], np.full((FRAME_COUNT, 1), 2), atol=0.1)


@pytest.mark.parametrize(
    ("names", "scale", "cause"),
    [
        (["fisheye"], 2, r"^\S*fisheye.csv: .* 640 x 360, and the frames are 320 x 180"),
        (["rational"], 0.5, r"^\S*rational.csv: .* 160 x 90"),
        (CAMERA_POSITIONS, 0.5, "pinhole.csv and .*fisheye.csv and .* 160 x 90"),
        (["pinhole"], 40, "pinhole.csv: its boxes reach .* another image size"),
    ],
)
def test_boxes_for_another_image_size_are_rejected(tmp_path, names, scale, cause):
    def rescale(name, rows):
        return rows * [1, *[scale if name in names else 1] * 4]

    with pytest.raises(InputError, match=cause):
        open_detector(write_scene(tmp_path, rescale))


@pytest.mark.parametrize(
    ("kept_rows", "message"),
    [
        (slice(20), "end early, at frame 9, so it has no boxes from 5.0 to 11.5 s"),
        (slice(28, None), "start late, at frame 14, so it has no boxes from 0.0 to 6.5 s"),
    ],
)
def test_incomplete_files_are_named_and_other_cameras_used(tmp_path, kept_rows, message):
    path = write_scene(tmp_path, lambda name, rows: rows if name == "pinhole" else rows[kept_rows])
    positions, diagnostics = detect_people(path)
    assert_true_positions(positions, tolerance=0.25)
    assert [Path(item.source).stem for item in diagnostics] == ["fisheye", "rational"]
    assert all(message in item.message and not item.uncovered_range_s for item in diagnostics)


def test_a_file_that_lists_its_empty_last_frame_is_complete(tmp_path):
    path = write_scene(tmp_path, lambda name, rows: [*rows[:20], [FRAME_COUNT - 1, *[""] * 4]])
    assert not detect_people(path)[1]
