"""A constant-velocity Kalman filter, vectorized over tracks, and the terms of matching costs.

Noise is relative to an object's scale, so that one tracker serves points and boxes. The scale of
a point is 1 m, and that of a box is the square root of its area. The axes are independent and have
equal noise, so they share one 2 x 2 covariance of position and velocity.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from mvbev.geometry.boxes import get_centres
from mvbev.records import Detections
from mvbev.tracking.options import MotionOptions, TrackerOptions
from mvbev.tracking.tracker import TrackState

# The names of `Tracked.link_cues`. The factors scale the model's position and process noise.
NOISE_FACTOR, PROCESS_FACTOR = "noise_factor", "process_factor"
IS_AT_EDGE, LOG_HEIGHT, TRACKLET_ID = "is_at_edge", "log_height", "tracklet_id"
LINK_CUES = NOISE_FACTOR, PROCESS_FACTOR, IS_AT_EDGE, LOG_HEIGHT, TRACKLET_ID

Geometry = Float[np.ndarray, "n 2_or_4"]  # points or boxes
Centres = Float[np.ndarray, "n 2"]
Scalars = Float[np.ndarray, "n"]
Means = Float[np.ndarray, "n 2 axes"]  # position, velocity
Covariances = Float[np.ndarray, "n 2 2"]
ClassMasks = UInt64[np.ndarray, "n"]  # sets of classes, as bits. Beyond 64, some share a bit


@dataclasses.dataclass
class KalmanState(TrackState):
    means: Means
    covariances: Covariances
    embeddings: Float[np.ndarray, "tracks d"]  # normalized running means


class MotionModel(NamedTuple):
    """The filter's noise, as in `MotionOptions`. Process noise is per second."""

    position_std: float
    speed_std: float
    process_std: float = 0.0
    relative_process_std: float = 0.0
    process_variance: float = 0.0  # a further term, independent of scale and speed
    max_cost: float = np.inf  # of a match

    def initialize_states(
        self, centres: Centres, scales: Scalars | float = 1.0, noise_factors: Scalars | float = 1.0
    ) -> tuple[Means, Covariances]:
        covariances = np.zeros((len(centres), 2, 2))
        covariances[:, 0, 0] = (self.position_std * scales * noise_factors) ** 2
        covariances[:, 1, 1] = (self.speed_std * scales) ** 2
        return np.concatenate([centres[:, None], 0 * centres[:, None]], 1), covariances

    def predict_states(
        self,
        means: Means,
        covariances: Covariances,
        dt: Scalars | float,
        scales: Scalars | float = 1.0,
    ) -> tuple[Means, Covariances]:
        noise = dt * (
            (self.process_std * scales) ** 2
            + self.relative_process_std**2 * compute_squared_norms(means[:, 1])
            + self.process_variance
        )
        position_variance, covariance, _, velocity_variance = covariances.reshape(-1, 4).T
        off_diagonal = covariance + dt * (velocity_variance + noise / 2)
        entries = (
            position_variance + dt * (2 * covariance + dt * (velocity_variance + noise / 3)),
            off_diagonal,
            off_diagonal,
            velocity_variance + noise,
        )
        means = means.copy()
        means[:, 0] += np.reshape(dt, (-1, 1)) * means[:, 1]
        return means, np.array(entries).T.reshape(-1, 2, 2)  # `np.stack` is slower

    def correct_states(
        self,
        means: Means,
        covariances: Covariances,
        centres: Centres,
        scales: Scalars | float = 1.0,
    ) -> tuple[Means, Covariances]:
        variances = covariances[:, 0, 0] + (self.position_std * scales) ** 2
        gains = covariances[:, :, :1] / variances[:, None, None]
        innovations = centres[:, None] - means[:, :1]
        return means + gains * innovations, covariances - gains * covariances[:, :1]


def create_motion_model(geometry: Geometry, options: TrackerOptions) -> MotionModel:
    motion, are_points = options.motion, geometry.shape[1] == 2
    return MotionModel(
        motion.point_position_std_m if are_points else motion.box_position_std,
        motion.point_speed_std_mps if are_points else motion.box_speed_std,
        motion.point_process_std_mps if are_points else motion.box_process_std,
        motion.relative_process_std,
        max_cost=options.association.max_point_cost
        if are_points
        else options.association.max_box_cost,
    )


def compute_centres_and_scales(geometry: Geometry) -> tuple[Centres, Scalars]:
    if geometry.shape[1] == 2:
        return geometry.astype(float), np.ones(len(geometry))
    return get_centres(geometry).astype(float), np.sqrt(
        np.maximum(geometry[:, 2] * geometry[:, 3], 1e-18)
    )


def compute_noise_factors(detections: Detections, options: MotionOptions) -> Scalars:
    """Each detection's error, relative to the model's. A box with a lower score is less precise."""
    if detections.places.shape[1] == 4:
        return 1 + options.score_noise * np.maximum(options.reference_score - detections.scores, 0)
    if detections.position_covariances is None:
        return np.ones(len(detections.scores))
    variances = np.linalg.trace(detections.position_covariances) / 2
    return np.sqrt(variances + options.min_point_std_m**2) / options.point_position_std_m


def compute_log_sizes(
    geometry: Geometry, shapes: Float[np.ndarray, "n 3"] | None
) -> Float[np.ndarray, "n 0_or_2"]:
    """Uses length and breadth if known, because an axis-aligned box changes size in a turn."""
    return np.log((geometry[:, 2:] if shapes is None else shapes[:, 1:]).clip(1e-9))


def compute_log_aspects(boxes: Float[np.ndarray, "n 4"]) -> Scalars:
    return np.log((boxes[:, 2] + 1e-9) / (boxes[:, 3] + 1e-9))


def compute_bounds(centres: Centres) -> Centres:
    """Returns the minimum and maximum corners, or no rows if `centres` is empty."""
    return np.array([centres.min(0), centres.max(0)]) if len(centres) else centres


def is_out_of_bounds(centres: Centres, bounds: Centres) -> Bool[np.ndarray, "n"]:
    return np.any((centres < bounds[:1]) | (centres > bounds[1:]), axis=1)


def make_class_masks(class_indices: Int[np.ndarray, "n"]) -> ClassMasks:
    return (class_indices >= 0).astype(np.uint64) << (class_indices % 64).astype(np.uint64)


def are_disjoint(first: ClassMasks, second: ClassMasks) -> Bool[np.ndarray, "n"]:
    """An empty mask is an unknown class, which matches any."""
    return (first & second == 0) & (first != 0) & (second != 0)


def compute_student_t_cost(squared_distances: Scalars, dimension_count: int, dof: float) -> Scalars:
    """The negative log-likelihood at squared Mahalanobis distances, minus its value at 0."""
    return (dof + dimension_count) / 2 * np.log1p(squared_distances / dof)


def compute_squared_norms(vectors: Float[np.ndarray, "n d"]) -> Scalars:
    return np.einsum("nd,nd->n", vectors, vectors)


def normalize_rows(vectors: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    return vectors / np.sqrt(compute_squared_norms(vectors)).clip(1e-6)[:, None]
