"""Fisheye and rational lenses, with OpenCV's projection as the oracle."""

import cv2
import jax
import numpy as np
import pytest

from mvbev.geometry.cameras import Camera, make_pixel_grid, stack_cameras
from mvbev.geometry.grid import Grid
from mvbev.models.directions import ray_mask
from mvbev.models.pulling import pull_each
from tests.lenses import LENSES, SIZE, K, create_camera, project_with_opencv

parametrize_lens = pytest.mark.parametrize("name", LENSES)
POSE = np.array([2.3, 0.1, -0.1]), np.array([-4, 1.4, 2.8])


def sample_floor_points(name):
    """Returns points whose true pixels fill the image, and those pixels."""
    points = np.random.default_rng(0).uniform((-2, 0, 0), (10, 8, 2), (500, 3))
    pixels = project_with_opencv(name, points, *POSE)
    local = points @ cv2.Rodrigues(POSE[0])[0].T + POSE[1]
    is_near_axis = np.hypot(*local[:, :2].T) < (10 if name == "fisheye" else 1.3) * local[:, 2]
    is_visible = is_near_axis & ((pixels > 0) & (pixels < np.subtract(SIZE, 1))).all(1)
    assert is_visible.sum() > 100
    return points[is_visible], pixels[is_visible]


@parametrize_lens
def test_projection_equals_opencv(name):
    points, expected = sample_floor_points(name)
    for camera in (create_camera(name, *POSE), create_camera(name, *POSE).pad_distortion()):
        pixels, is_visible = camera.project(points)
        np.testing.assert_allclose(pixels, expected, atol=1e-8)
        assert is_visible.all()


@parametrize_lens
def test_rays_invert_opencv_projection(name):
    camera, (points, pixels) = create_camera(name, *POSE), sample_floor_points(name)
    expected = (points - camera.centre) / np.linalg.norm(points - camera.centre, axis=1)[:, None]
    np.testing.assert_allclose(camera.pad_distortion().compute_rays(pixels), expected, atol=1e-6)


@pytest.mark.slow
def test_network_kernels_take_a_rig_of_mixed_lenses():
    cameras = [create_camera(name, *POSE) for name in LENSES]
    rig, grid = stack_cameras([*cameras, cameras[1].disable_view()], np.float32), Grid(1, 8, 6)
    coordinates = np.broadcast_to(make_pixel_grid(*SIZE), (len(cameras) + 1, *SIZE[::-1], 2))
    volumes, is_visible = map(np.asarray, pull_each(coordinates, rig, grid))
    masks = np.asarray(jax.jit(jax.vmap(lambda camera: ray_mask(camera, *SIZE)))(rig))
    assert np.isfinite(masks).all() and not is_visible[-1].any()
    for index, name in enumerate(LENSES):
        pixels = project_with_opencv(name, grid.voxels()[is_visible[index]], *POSE)
        is_interior = ((pixels > 0) & (pixels < np.subtract(SIZE, 1))).all(1)
        assert is_interior.sum() > 50
        pulled = volumes[index][is_visible[index]]
        np.testing.assert_allclose(pulled[is_interior], pixels[is_interior], atol=0.01)
        points = cameras[index].centre + masks[index, 30:-30:9, 60:-60:9].reshape(-1, 3)
        expected = make_pixel_grid(*SIZE)[30:-30:9, 60:-60:9].reshape(-1, 2)
        np.testing.assert_allclose(project_with_opencv(name, points, *POSE), expected, atol=0.01)


@pytest.mark.parametrize(
    ("distortion", "is_fisheye", "point"),
    [
        ((0, 0, 0, 0), True, (0.1, 0, -1)),
        ((-0.3, 0, 0, 0), True, (5, 0, 1)),
        ((0, 0, 0, 0, 0, 1, 0, 0), False, (3, 0, 1)),
    ],
)
def test_a_point_behind_the_camera_or_folded_back_is_not_visible(distortion, is_fisheye, point):
    camera = Camera.create(K, np.eye(3, 4), SIZE, distortion, is_fisheye=is_fisheye)
    assert camera.project(np.array([point, (0, 0, 1)]))[1].tolist() == [False, True]


def test_a_cancelling_pole_and_zero_do_not_hide_the_outer_image():
    (_, k1, k2), (_, k4, k5) = np.convolve([1, -4.0004], [1, 0.1]), np.convolve([1, -4], [1, 0.3])
    distortion, points = np.array([k1, k2, 0, 0, 0, k4, k5, 0]), np.array([[0.9, 0.2, 1.0]])
    pixels, is_visible = Camera.create(K, np.eye(3, 4), SIZE, distortion).project(points)
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), K, distortion)[0][:, 0]
    np.testing.assert_allclose(pixels, expected, atol=0.05)
    assert is_visible.all()
