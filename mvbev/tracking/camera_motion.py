"""A downward-facing camera's motion: estimated between two images, and composed over steps."""

import itertools
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from mvbev.tracking.motion import Centres, Means

Image = UInt8[np.ndarray, "h w 3"]
CameraMotion = Float[np.ndarray, "2 3"]  # from the earlier image's pixels to the later one's
Grayscale = UInt8[np.ndarray, "h w"]
Steps = Int[np.ndarray, "n"]
Homography = Float[np.ndarray, "3 3"]
Transforms = Float[np.ndarray, "n 3 3"] | None  # None for a fixed camera

MAX_SCALE_CHANGE = 2  # beyond this, the fit is degenerate
WORKING_SIZE_PX = 480  # images are downscaled until their longer side is about this
MAX_STEP_INTERVAL_S = 2.5  # two frames further apart count as unrelated

Matches = tuple[Centres, Centres, Bool[np.ndarray, "n"], float]


def estimate_camera_motion(previous: Image, current: Image) -> CameraMotion | None:
    """A rotation, a scale and a translation, or None if the images share too few features."""
    factor = max(1, round(max(current.shape) / WORKING_SIZE_PX))
    earlier, later = (
        cv2.resize(
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY),
            None,
            fx=1 / factor,
            fy=1 / factor,
            interpolation=cv2.INTER_AREA,
        )
        for image in (previous, current)
    )
    for match_points, tolerance_px in ((_match_by_flow, 0.5), (_match_by_descriptors, 2)):
        start, end, is_valid, min_inlier_count = match_points(earlier, later)
        if is_valid.sum() < min_inlier_count:
            continue
        start, end = ((points + 0.5) * factor - 0.5 for points in (start, end))
        motion, inliers = cv2.estimateAffinePartial2D(
            start, end, ransacReprojThreshold=factor * tolerance_px
        )
        if (
            motion is not None
            and inliers[is_valid].sum() >= min_inlier_count
            and 1 / MAX_SCALE_CHANGE < np.hypot(*motion[:, 0]) < MAX_SCALE_CHANGE
        ):
            return motion
    return None


class MotionExtrapolator:
    """Where an estimate fails, the camera is more likely to continue its motion than to stop."""

    def __init__(self) -> None:
        self._recent_motions = deque[CameraMotion](maxlen=3)

    def fill_motion(self, motion: CameraMotion | None) -> CameraMotion | None:
        """Call once per step. Returns `motion`, or else the median of the last known ones."""
        if motion is not None:
            self._recent_motions.append(motion)
            return motion
        return np.median(self._recent_motions, 0) if self._recent_motions else None


class CameraPath:
    """Composes motions locally: in one global frame, a forward motion's scale would diverge."""

    def __init__(self, camera_motions: Sequence[CameraMotion | None]) -> None:
        filled = list(map(MotionExtrapolator().fill_motion, camera_motions))
        self._motions = np.array(list(map(make_homography, filled)))
        self._is_fixed = bool((self._motions == np.eye(3)).all())

    def compose_motions(self, from_steps: Steps, to_steps: Steps) -> Transforms:
        """Returns the transform from each of `from_steps`' pixels to those of `to_steps`."""
        if self._is_fixed:
            return None
        pairs, pair_indices = np.unique_inverse(from_steps * len(self._motions) + to_steps)
        starts, ends = np.divmod(pairs, len(self._motions))
        transforms, steps = np.tile(np.eye(3), (len(pairs), 1, 1)), np.minimum(starts, ends)
        last_steps, active = np.maximum(starts, ends), np.arange(len(pairs))
        while len(active := active[steps[active] < last_steps[active]]):
            steps[active] += 1
            transforms[active] = self._motions[steps[active]] @ transforms[active]
        transforms[ends < starts] = np.linalg.inv(transforms[ends < starts])
        return transforms[pair_indices]

    def transform_points(self, points: Centres, from_steps: Steps, to_steps: Steps) -> Centres:
        return transform_states(points[:, None], self.compose_motions(from_steps, to_steps))[:, 0]

    def stabilize_states(self, means: Means, steps: Steps) -> Means:
        """Transforms `means` to the first step's pixels."""
        if self._is_fixed:
            return means
        inverses = np.array(list(itertools.accumulate(np.linalg.inv(self._motions), np.matmul)))
        return transform_states(means, inverses[steps])

    def subtract_translation(self, points: Centres, steps: Steps) -> Centres:
        """Stabilizes approximately, so that points close in time can be searched by distance."""
        centre = points.mean(0)
        translations = self._motions[:, :2] @ np.r_[centre, 1] - centre
        return points - translations.cumsum(0)[steps]


def transform_states(means: Means, transforms: Transforms) -> Means:
    """Positions are transformed, and velocities only rotated and scaled."""
    if transforms is None:
        return means
    means = means @ transforms[:, :2, :2].mT
    means[:, 0] += transforms[:, :2, 2]
    return means


def make_homography(motion: CameraMotion | None) -> Homography:
    """An unknown `motion` becomes the identity."""
    return np.eye(3) if motion is None else np.concatenate([motion, [[0, 0, 1]]])


def align_image(previous: Image, current: Image, camera_motion: CameraMotion | None) -> Image:
    """Warps `previous` into the pixels of `current`, which fills the uncovered region."""
    if camera_motion is None:
        return current
    return cv2.warpAffine(
        previous,
        camera_motion,
        current.shape[1::-1],
        current.copy(),
        borderMode=cv2.BORDER_TRANSPARENT,
    )


def _match_by_flow(earlier: Grayscale, later: Grayscale) -> Matches:
    """Returns the matching points of each image, which are valid, and the inliers required."""
    corners = cv2.goodFeaturesToTrack(earlier, 200, 0.01, 12)
    if corners is None:
        return np.zeros((0, 2)), np.zeros((0, 2)), np.zeros(0, bool), 1
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(
        earlier, later, corners, corners.copy(), winSize=(15, 15)
    )
    # Flow reports success on a blank image, and a failed corner keeps its position.
    _, reverse_status, _ = cv2.calcOpticalFlowPyrLK(
        later, earlier, tracked, corners.copy(), winSize=(15, 15), maxLevel=0
    )
    is_tracked = (status & reverse_status).ravel() > 0
    return corners, tracked, is_tracked, max(3, 0.2 * len(corners))


def _match_by_descriptors(earlier: Grayscale, later: Grayscale) -> Matches:
    """Slower and less precise than optical flow, but for any translation or rotation."""
    start, end = match_orb_features(earlier, later, 1000)
    return start, end, np.ones(len(start), bool), max(15, 0.1 * len(start))


def match_orb_features(
    first: Grayscale, second: Grayscale, max_feature_count: int
) -> tuple[Centres, Centres]:
    """Returns the matching points of each image."""
    (start, start_descriptors), (end, end_descriptors) = (
        cv2.ORB.create(max_feature_count).detectAndCompute(image, None) for image in (first, second)
    )
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    matches = matcher.match(start_descriptors, end_descriptors) if start and end else ()
    return (
        np.array([start[match.queryIdx].pt for match in matches]),
        np.array([end[match.trainIdx].pt for match in matches]),
    )
