"""Wrong floor points, and points that leave the focal length open. OpenCV projects them."""

import cv2
import numpy as np
import pytest

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.geometry.floor_points import Lens, fit_floor_points
from tests.lenses import SIZE, K, project_with_opencv
from tests.scenes.test_calibration import POINTS, RVEC, TVEC, read_test_scene

PIXELS = project_with_opencv("pinhole", POINTS, RVEC, TVEC)


@pytest.mark.parametrize("error_m", [0, 0.5, 3, 300])
def test_only_the_wrong_point_is_named(error_m):
    rng = np.random.default_rng(0)
    for index in (0, 4, 8):
        angle, positions = rng.uniform(0, 2 * np.pi), POINTS[:, :2].copy()
        positions[index] += error_m * np.array([np.cos(angle), np.sin(angle)])
        fit = fit_floor_points(PIXELS + rng.normal(0, 0.4, PIXELS.shape), positions, SIZE, Lens())
        assert np.flatnonzero(fit.is_outlier).tolist() == [index] * (error_m > 0)
        assert fit.errors_m[index] == pytest.approx(error_m, abs=0.2)


def test_a_scene_is_calibrated_without_its_wrong_point(tmp_path):
    rows = np.c_[PIXELS.round(1), POINTS[:, :2]]
    rows[1, 3] = 2500  # in other units
    with collect_diagnostics() as diagnostics:
        (source,) = read_test_scene(tmp_path, {"floor_points": rows.tolist()}).sources
    assert "2.2, 2500] is 2497" in diagnostics[0].message and source.floor_error_m < 0.02
    np.testing.assert_allclose(source.camera.project(POINTS)[0], PIXELS, atol=0.3)


def test_a_camera_that_looks_straight_down_needs_its_height(tmp_path):
    pose = np.array([np.pi, 0, 0]), np.array([-4.0, 3, 5])
    pixels = cv2.projectPoints(POINTS, *pose, K, None)[0][:, 0].round()
    camera = {"floor_points": np.c_[pixels, POINTS[:, :2]].tolist()}
    with pytest.raises(InputError, match="do not determine the focal length"):
        read_test_scene(tmp_path, camera)
    (source,) = read_test_scene(tmp_path, camera | {"height": 5}).sources
    heads = POINTS[[1, 4, 7]] + [0, 0, 1.75]
    expected = cv2.projectPoints(heads, *pose, K, None)[0][:, 0]
    np.testing.assert_allclose(source.camera.project(heads)[0], expected, atol=2)
