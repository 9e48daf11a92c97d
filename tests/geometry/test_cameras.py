import cv2
import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mvbev.geometry.cameras import Camera, scale_pixels

K = np.array([[500, 0, 319.5], [0, 520, 239.5], [0, 0, 1]])
parametrize_seed = pytest.mark.parametrize("seed", range(5))


def sample_camera_and_points(seed):
    rng = np.random.default_rng(seed)
    rotation, translation = Rotation.random(random_state=seed).as_matrix(), rng.normal(size=3)
    distortion = rng.uniform(-1, 1, 5) * (0.2, 0.05, 0.01, 0.01, 0.01)
    local = np.c_[rng.uniform(-0.4, 0.4, (50, 2)), np.ones(50)] * rng.uniform(1, 30, (50, 1))
    camera = Camera.create(K, np.c_[rotation, translation], (640, 480), distortion)
    return camera, (local - translation) @ rotation


@parametrize_seed
def test_projection_equals_opencv_in_numpy_and_jax(seed):
    camera, points = sample_camera_and_points(seed)
    rvec, tvec = cv2.Rodrigues(camera.camera_from_world[:, :3])[0], camera.camera_from_world[:, 3]
    expected = cv2.projectPoints(points, rvec, tvec.copy(), K, camera.distortion)[0][:, 0]
    for project, tolerance in ((Camera.project, 1e-8), (jax.jit(Camera.project), 1e-3)):
        pixels, in_view = project(camera, points)
        np.testing.assert_allclose(pixels, expected, atol=tolerance)
        assert in_view.all()


@parametrize_seed
def test_rays_invert_projection(seed):
    camera, points = sample_camera_and_points(seed)
    directions = points - camera.centre
    expected = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    np.testing.assert_allclose(camera.compute_rays(camera.project(points)[0]), expected, atol=1e-6)


@parametrize_seed
def test_projection_is_consistent_with_rescale_and_shift_origin(seed):
    camera, points = sample_camera_and_points(seed)
    pixels, scale, shift = camera.project(points)[0], np.array([0.5, 1.3]), np.array([7, -20])
    transformed = camera.rescale(scale, shift).shift_origin(np.array([1000, -30]))
    np.testing.assert_allclose(
        transformed.project(points - (1000, -30, 0))[0],
        scale_pixels(pixels, scale, shift),
        atol=1e-6,
    )


def test_points_behind_beside_or_outside_are_not_in_view():
    camera = Camera.create(K, np.eye(3, 4), (640, 480))
    points = np.array([(0, 0, 1), (0, 0, -1), (0, 0, 0), (1, 0, 0), (0.639, 0, 1), (0.641, 0, 1)])
    pixels, in_view = camera.project(points)
    assert in_view.tolist() == [True, False, False, False, True, False]
    assert np.isfinite(pixels).all()


@pytest.mark.parametrize(
    ("distortion", "point"),
    [((-0.3, 0, 0, 0, 0), (1.8, 0, 1)), ((0, 0, 0.02, 0, 0), (0, -16.6, 1))],
)
def test_a_point_beyond_fold_radius_is_not_in_view(distortion, point):
    camera, points = Camera.create(K, np.eye(3, 4), (640, 480), distortion), np.array([point])
    folded = cv2.projectPoints(points, np.zeros(3), np.zeros(3), K, camera.distortion)[0][:, 0]
    assert camera.contains(folded).all()
    assert not camera.project(points)[1].any()
