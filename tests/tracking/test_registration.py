import cv2
import numpy as np
import pytest

from mvbev.tracking.camera_motion import align_image, estimate_camera_motion
from mvbev.tracking.registration import Registration, apply_homography

SIZE, POINTS = (320, 240), np.array([[20.0, 20], [300, 30], [160, 220]])


def make_ground(seed):
    noise = np.random.default_rng(seed).integers(0, 255, (120, 250, 3), np.uint8)
    return cv2.resize(noise, None, fx=6, fy=6, interpolation=cv2.INTER_CUBIC)


GROUND = make_ground(0)


def render_view(shift=0.0, yaw=0.0, zoom=1.0):
    """Returns the image, and the homography from `GROUND` to it."""
    image_from_ground = cv2.getRotationMatrix2D((360 + shift, 360), yaw, zoom) - [
        [0, 0, 200 + shift],
        [0, 0, 240],
    ]
    return cv2.warpAffine(GROUND, image_from_ground, SIZE), np.r_[image_from_ground, [[0, 0, 1]]]


def compute_errors(views):
    registration, previous, first = Registration(), None, views[0][1]
    for image, image_from_ground in views:
        pose = registration.locate_frame(
            image, None if previous is None else estimate_camera_motion(previous, image)
        )
        previous, expected = image, first @ np.linalg.inv(image_from_ground)
        yield (
            np.nan
            if pose is None
            else np.abs(apply_homography(pose, POINTS) - apply_homography(expected, POINTS)).max()
        )


def test_camera_motion_is_estimated_and_compensated():
    (previous, start), (current, end) = render_view(), render_view(shift=5.3, yaw=1.5)
    camera_motion = estimate_camera_motion(previous, current)
    np.testing.assert_allclose(camera_motion, (end @ np.linalg.inv(start))[:2], atol=0.1)
    assert np.abs(align_image(previous, current, camera_motion) - current.astype(int)).mean() < 2


@pytest.mark.parametrize(
    "unrelated", [np.full((240, 320, 3), 90, np.uint8), make_ground(1)[:240, :320]]
)
def test_unrelated_images_have_no_camera_motion(unrelated):
    image, _ = render_view()
    assert (
        estimate_camera_motion(image, unrelated) is None
        and estimate_camera_motion(unrelated, image) is None
    )


@pytest.mark.parametrize("pose", [(110, 0), (10, 60)])
def test_camera_motion_beyond_the_range_of_optical_flow_is_estimated(pose):
    (previous, start), (current, end) = render_view(), render_view(*pose)
    motion, centre = estimate_camera_motion(previous, current), (160, 120, 1)
    np.testing.assert_allclose(motion @ centre, (end @ np.linalg.inv(start) @ centre)[:2], atol=1)


def test_errors_do_not_accumulate_while_hovering():
    times = np.arange(60)
    poses = zip(30 * np.sin(times / 7), 20 * np.sin(times / 11), 1 - times / 600, strict=True)
    assert (
        np.max(list(compute_errors([render_view(*pose) for pose in poses]))) < 0.4
    )  # propagates NaN


def test_keyframes_extend_registration_beyond_the_first_frame():
    assert np.max(list(compute_errors([render_view(shift) for shift in range(0, 600, 12)]))) < 3


@pytest.mark.parametrize(
    "unrelated", [np.zeros((240, 320, 3), np.uint8), make_ground(1)[:240, :320]]
)
def test_an_unrelated_frame_has_no_pose_and_the_next_one_is_relocalized(unrelated):
    errors_px = list(
        compute_errors(
            [render_view(), render_view(3), (unrelated, np.eye(3)), render_view(40, yaw=35)]
        )
    )
    assert np.isnan(errors_px[2]) and errors_px[3] < 0.5
