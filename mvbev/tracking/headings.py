"""Tells a vehicle's front from its rear, by its motion or else by the traffic in its lane."""

import dataclasses

import numpy as np
from jaxtyping import Float

from mvbev.geometry.oriented import make_unit_vectors
from mvbev.records import Rows, make_shape_columns
from mvbev.tracking.camera_motion import CameraMotion
from mvbev.tracking.motion import Centres, KalmanState
from mvbev.tracking.options import HeadingOptions


@dataclasses.dataclass
class OrientedState(KalmanState):
    shapes: Float[np.ndarray, "tracks 3"]
    front_logits: Float[np.ndarray, "tracks"]  # that the heading in `shapes` is not reversed
    displacements: Float[np.ndarray, "tracks 2"]  # exponentially decayed


class HeadingEstimator:
    """Stores the recent positions and directions of moving vehicles, which define the lanes."""

    def __init__(self, options: HeadingOptions) -> None:
        self._options = options
        self._positions, self._directions = np.zeros((0, 2)), np.zeros((0, 2))

    def apply_camera_motion(self, camera_motion: CameraMotion) -> None:
        self._positions = self._positions @ camera_motion[:, :2].T + camera_motion[:, 2]
        self._directions = self._directions @ camera_motion[:, :2].T

    def correct_headings(
        self, tracks: OrientedState, detected: OrientedState, centres: Centres
    ) -> None:
        """Updates `detected` in place. Its `means` are already corrected; `centres` are not."""
        options, directions = self._options, make_unit_vectors(detected.shapes[:, 0])
        cosines = (directions * make_unit_vectors(tracks.shapes[:, 0])).sum(1)
        prior_logits = tracks.front_logits * np.sign(cosines)
        # A stationary vehicle's detections are correlated, so logits are averaged and not summed.
        window = np.minimum(tracks.hit_counts + 1, options.max_averaged_hits)
        mean_logits = prior_logits + (detected.front_logits - prior_logits) / window
        dt, velocities = (detected.times - tracks.times)[:, None], detected.means[:, 1]
        detected.displacements = (
            tracks.displacements * np.exp(-dt / options.travel_decay_s) + velocities * dt
        )
        speeds, travels = (
            (vectors * directions).sum(1) / detected.shapes[:, 1]
            for vectors in (velocities, detected.displacements)
        )
        is_moving = (np.abs(speeds) > options.min_speed) | (np.abs(travels) > options.min_travel)
        signs = np.sign(speeds / options.min_speed + travels / options.min_travel)
        recent = slice(-options.lane_sample_count, None)
        self._positions = np.r_[self._positions, centres[is_moving]][recent]
        self._directions = np.r_[self._directions, (signs[:, None] * directions)[is_moving]][recent]
        logits = np.where(np.abs(prior_logits) == options.motion_logit, prior_logits, mean_logits)
        detected.front_logits = np.where(is_moving, options.motion_logit * signs, logits)

    def compute_shape_columns(self, tracks: OrientedState) -> Rows:
        """A stationary vehicle's heading is reversed if the traffic in its lane outvotes it."""
        options, shapes, logits = self._options, tracks.shapes.copy(), tracks.front_logits.copy()
        is_stationary = np.abs(logits) < options.motion_logit
        axes = make_unit_vectors(shapes[is_stationary, :1] + [0, 90])
        offsets = axes @ self._positions.T - axes @ tracks.means[is_stationary, 0, :, None]
        cosines = axes[:, 0] @ self._directions.T
        stds = shapes[is_stationary, 1:] * (options.lane_length_std, options.lane_breadth_std)
        weights = np.exp(-((offsets / stds[..., None]) ** 2).sum(1) / 2)
        weights *= np.abs(cosines) > options.min_lane_cosine
        votes = (weights * cosines).sum(1) / (weights.sum(1) + options.lane_prior_weight)  # -1 to 1
        logits[is_stationary] += options.lane_weight * votes
        shapes[:, 0] = (shapes[:, 0] + 180 * (logits < 0)) % 360
        return make_shape_columns(shapes)
