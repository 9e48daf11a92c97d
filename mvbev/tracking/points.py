"""The multi-view paper's association: a Kalman filter and embeddings, matched in two passes."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool
from scipy.spatial.distance import cdist

from mvbev.geometry.assignment import solve_max_cardinality_assignment
from mvbev.records import Detections, Rows
from mvbev.tracking.motion import KalmanState, MotionModel, normalize_rows
from mvbev.tracking.options import DEFAULT_OPTIONS, TrackerOptions
from mvbev.tracking.tracker import AssociationStrategy, Candidates, TrackState, select_candidates


class PointAssociation(AssociationStrategy[KalmanState]):
    solve_assignment = staticmethod(solve_max_cardinality_assignment)

    def __init__(self, options: TrackerOptions = DEFAULT_OPTIONS) -> None:
        self._options, self._life_cycle = options.paper_points, options.life_cycle
        self._model = MotionModel(
            options.motion.point_position_std_m,
            self._options.speed_std_mps,
            process_variance=self._options.process_variance,
        )

    def create_tracks(self, base: TrackState, detections: Detections) -> KalmanState:
        means, covariances = self._model.initialize_states(detections.places.astype(float))
        return KalmanState(
            **vars(base), means=means, covariances=covariances, embeddings=detections.embeddings
        )

    def predict_tracks(
        self, tracks: KalmanState, time: float, dt: float, detections: Detections
    ) -> KalmanState:
        tracks = tracks.select(time - tracks.times <= self._life_cycle.lost_track_timeout_s + 1e-6)
        tracks.means, tracks.covariances = self._model.predict_states(
            tracks.means, tracks.covariances, dt
        )
        return tracks

    def find_candidates(
        self, tracks: KalmanState, detected: KalmanState, time: float, dt: float
    ) -> Iterator[Candidates]:
        options, weight = self._options, self._options.appearance_weight
        distances = cdist(tracks.means[:, 0], detected.means[:, 0])
        stds = np.sqrt(tracks.covariances[:, 0, :1] + self._model.position_std**2)
        cosine_distances = 1 - tracks.embeddings @ detected.embeddings.T
        costs = weight * cosine_distances + (1 - weight) * distances / stds
        # As in the paper, a lost track's gates stop growing after one step.
        elapsed_s = np.minimum(time - tracks.times, max(dt, options.step_s))[:, None]
        for gate_m in (
            options.first_gate_m + options.first_gate_mps * elapsed_s,
            options.second_gate_m + options.second_gate_mps * elapsed_s,
        ):
            yield select_candidates(distances <= gate_m, costs)

    def correct_tracks(self, tracks: KalmanState, detected: KalmanState) -> None:
        detected.means, detected.covariances = self._model.correct_states(
            tracks.means, tracks.covariances, detected.means[:, 0]
        )
        elapsed_steps = np.minimum((detected.times - tracks.times) / self._options.step_s, 1)
        momentum = self._options.embedding_momentum ** elapsed_steps[:, None]
        detected.embeddings = normalize_rows(
            momentum * tracks.embeddings + (1 - momentum) * detected.embeddings
        )

    def select_reported(
        self, tracks: KalmanState, time: float, is_first_step: bool
    ) -> Bool[np.ndarray, "tracks"]:
        """A track is reported from its second hit, or immediately in the first step."""
        return (tracks.miss_counts == 0) & ((tracks.hit_counts > 1) | is_first_step)

    def get_columns(self, tracks: KalmanState) -> Rows:
        return {"places": tracks.means[:, 0], "speed": np.linalg.norm(tracks.means[:, 1], axis=1)}
