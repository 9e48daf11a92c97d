"""Registers a drone's frames to the first one.

Each frame is matched to the oldest keyframe that it overlaps, so that errors do not accumulate
while the drone hovers.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from mvbev.tracking.camera_motion import (
    CameraMotion,
    Grayscale,
    Homography,
    Image,
    make_homography,
    match_orb_features,
)

MAX_CORNER_COUNT, MIN_CORNER_COUNT = 400, 30
MIN_INLIER_RATIO = 0.3  # of a keyframe's visible corners
KEYFRAME_INLIER_RATIO = 0.45  # of all its corners. Below it, the frame becomes a new keyframe
MIN_COVERAGE = 0.1  # of the image, by the inliers' convex hull
RANSAC_THRESHOLD_PX = 1.0
MAX_KEYFRAME_COUNT, MAX_ATTEMPT_COUNT = 40, 3


class Keyframe(NamedTuple):
    image: Grayscale
    corners: Float[np.ndarray, "n 2"]
    pose: Homography  # from its pixels to the first frame's


class Fit(NamedTuple):
    pose: Homography
    inlier_ratio: float  # of all the keyframe's corners


class Registration:
    def __init__(self) -> None:
        self._keyframes: list[Keyframe] = []
        self._pose = np.eye(3)

    def locate_frame(self, image: Image, camera_motion: CameraMotion | None) -> Homography | None:
        """Returns the homography from `image` to the first frame, or None if matching fails."""
        gray = _normalize_contrast(image)
        self._pose = self._pose @ np.linalg.inv(make_homography(camera_motion))
        fit = (
            self._match_keyframes(gray, self._pose) or self._relocalize_frame(gray)
            if self._keyframes
            else Fit(np.eye(3), inlier_ratio=0)  # the first frame is a keyframe
        )
        if not fit:
            return None
        self._pose = fit.pose
        if fit.inlier_ratio < KEYFRAME_INLIER_RATIO:
            self._add_keyframe(gray)
        return self._pose

    def _add_keyframe(self, gray: Grayscale) -> None:
        min_distance_px = np.sqrt(gray.size / MAX_CORNER_COUNT) / 2
        corners = cv2.goodFeaturesToTrack(gray, MAX_CORNER_COUNT, 0.01, min_distance_px)
        points = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
        self._keyframes.append(Keyframe(gray, points, self._pose))
        if len(self._keyframes) > MAX_KEYFRAME_COUNT:
            del self._keyframes[MAX_KEYFRAME_COUNT // 2]

    def _match_keyframes(self, gray: Grayscale, pose: Homography) -> Fit | None:
        """Refines `pose` against the oldest keyframes that mostly overlap, then the newest."""
        visible = [x for x in self._keyframes if _is_visible(x, pose).sum() >= MIN_CORNER_COUNT]
        older = [x for x in visible[:-1] if _is_visible(x, pose).mean() > KEYFRAME_INLIER_RATIO]
        fallback = None
        for keyframe in older[: MAX_ATTEMPT_COUNT - 1] + visible[-1:]:
            fit = _fit_homography(keyframe, gray, pose)
            if fit and fit.inlier_ratio >= KEYFRAME_INLIER_RATIO:
                return fit
            fallback = fallback or fit
        return fallback

    def _relocalize_frame(self, gray: Grayscale) -> Fit | None:
        """Needs no initial pose: matches ORB features to the first and the last keyframe."""
        for keyframe in self._keyframes[:1] + self._keyframes[1:][-1:]:
            points, keyframe_points = match_orb_features(gray, keyframe.image, 1500)
            if len(points) < MIN_CORNER_COUNT:
                continue
            transform, inliers = cv2.estimateAffinePartial2D(points, keyframe_points)
            if inliers.sum() >= MIN_CORNER_COUNT // 2 and (
                fit := self._match_keyframes(gray, keyframe.pose @ make_homography(transform))
            ):
                return fit
        return None


def stack_poses(poses: Iterable[Homography | None]) -> Float[np.ndarray, "poses 3 3"]:
    """An unknown pose becomes NaN."""
    return np.array([np.full((3, 3), np.nan) if pose is None else pose for pose in poses])


def apply_homography(
    homography: Float[np.ndarray, "*#n 3 3"], points: Float[np.ndarray, "n 2"]
) -> Float[np.ndarray, "n 2"]:
    homogeneous = (homography[..., :2] @ points[..., None])[..., 0] + homography[..., 2]
    return homogeneous[:, :2] / homogeneous[:, 2:]


def _is_visible(keyframe: Keyframe, pose: Homography) -> Bool[np.ndarray, "corners"]:
    pixels = apply_homography(np.linalg.solve(pose, keyframe.pose), keyframe.corners)
    return np.all((pixels > 10) & (pixels < np.subtract(keyframe.image.shape[::-1], 10)), axis=1)


def _fit_homography(keyframe: Keyframe, gray: Grayscale, pose: Homography) -> Fit | None:
    """Warps `gray` by the approximate `pose`, and measures the residual by optical flow."""
    keyframe_from_frame = np.linalg.solve(keyframe.pose, pose)
    corners = keyframe.corners[_is_visible(keyframe, pose)]
    warped = cv2.warpPerspective(gray, keyframe_from_frame, gray.shape[::-1], borderValue=(128,))
    tracked, status, errors = cv2.calcOpticalFlowPyrLK(
        keyframe.image, warped, corners, corners.copy(), winSize=(17, 17), maxLevel=2
    )
    is_matched = (status.ravel() > 0) & (errors.ravel() < 16)
    if is_matched.sum() < MIN_CORNER_COUNT:
        return None
    correction, inlier_mask = cv2.findHomography(
        tracked[is_matched], corners[is_matched], cv2.RANSAC, RANSAC_THRESHOLD_PX
    )
    inliers = corners[is_matched][inlier_mask.ravel() > 0]
    if (
        correction is None
        or len(inliers) < max(MIN_CORNER_COUNT, MIN_INLIER_RATIO * len(corners))
        or cv2.contourArea(cv2.convexHull(inliers)) < MIN_COVERAGE * gray.size
    ):
        return None
    return Fit(
        keyframe.pose @ correction @ keyframe_from_frame, len(inliers) / len(keyframe.corners)
    )


def _normalize_contrast(image: Image) -> Grayscale:
    """Local contrast normalization, for invariance to cloud shadows and exposure."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = cv2.blur(gray, (3, 3)) - cv2.blur(gray, (21, 21))
    return cv2.convertScaleAbs(
        (detail / (cv2.blur(np.abs(detail), (21, 21)) + 2)).clip(-4, 4), None, 32, 128
    )
