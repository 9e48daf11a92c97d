"""The online cues of identity other than position: size or height, embedding, class, tracklet."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mvbev.geometry.assignment import Indices, Values
from mvbev.records import Detections
from mvbev.tracking.identity import compute_cosines
from mvbev.tracking.motion import (
    Centres,
    ClassMasks,
    KalmanState,
    Scalars,
    are_disjoint,
    compute_log_sizes,
    compute_squared_norms,
    compute_student_t_cost,
    make_class_masks,
    normalize_rows,
)
from mvbev.tracking.options import TrackerOptions

LogSizes = Float[np.ndarray, "tracks sizes"]  # a box's two, a person's height, or none


@dataclasses.dataclass
class CueState(KalmanState):
    centres: Centres  # of the last hit, moved with the camera if its images show that
    scales: Float[np.ndarray, "tracks"]  # of the last hit, as are the next three
    class_indices: Int[np.ndarray, "tracks"] | None
    tracklet_ids: Int[np.ndarray, "tracks"] | None
    last_log_sizes: LogSizes
    log_sizes: LogSizes  # filtered
    size_variances: Float[np.ndarray, "tracks"]  # relative to a precise detection's
    class_masks: ClassMasks | None  # of all hits


class CueModel:
    """Learns the noise of sizes, and whether embeddings tell objects apart, from one sequence."""

    def __init__(self, options: TrackerOptions) -> None:
        self._options, self._dof = options.association, options.motion.student_t_dof
        self._size_stds = np.array([self._options.size_std / 2])
        self._residual_count = self._options.size_std_prior_count
        self._background_cosine, self._background_count = 0.0, 0  # between different detections

    @property
    def are_embeddings_distinct(self) -> bool:
        return self._background_cosine < self._options.max_background_cosine

    def create_fields(self, detections: Detections, noise_factors: Scalars) -> dict[str, Any]:
        """Returns the fields of `CueState`, but for `centres` and `scales`. Call once per step."""
        self._update_background_cosine(detections.embeddings)
        log_sizes, variances = (
            compute_log_sizes(detections.places, detections.shapes),
            noise_factors**2,
        )
        if detections.heights is not None:
            log_sizes, variances = np.log(detections.heights)[:, None], np.ones(len(variances))
        classes = detections.class_indices
        return {
            "class_indices": classes,
            "tracklet_ids": detections.tracklet_ids,
            "last_log_sizes": log_sizes,
            "log_sizes": log_sizes.copy(),
            "size_variances": variances,
            "class_masks": None if classes is None else make_class_masks(classes),
        }

    def compute_costs(
        self, tracks: CueState, detected: CueState, rows: Indices, columns: Indices
    ) -> Values:
        """Each pair's negative log-likelihood ratio, which is 0 where the cues say nothing."""
        options, costs = self._options, np.zeros(len(rows))
        if detected.log_sizes.shape[1]:
            costs += self._compute_size_costs(tracks, detected, rows, columns)
        if detected.embeddings.shape[1] and self.are_embeddings_distinct:
            cosines = compute_cosines(tracks.embeddings, rows, detected.embeddings, columns)
            is_seen = tracks.embeddings.any(1)[rows] & detected.embeddings.any(1)[columns]
            costs += options.appearance_weight * (options.neutral_cosine - cosines) * is_seen
        if tracks.tracklet_ids is not None and detected.tracklet_ids is not None:
            is_same_tracklet = tracks.tracklet_ids[rows] == detected.tracklet_ids[columns]
            costs -= options.tracklet_evidence * is_same_tracklet
        if tracks.class_masks is not None and detected.class_masks is not None:
            # A detector's class is noisy, but a lost track does not return with another class.
            is_new_class = are_disjoint(tracks.class_masks[rows], detected.class_masks[columns])
            is_lost = tracks.miss_counts[rows[is_new_class]] > 0
            costs[is_new_class] += np.where(is_lost, np.inf, options.new_class_cost)
        return costs

    def correct_cues(self, tracks: CueState, detected: CueState) -> None:
        """Updates `detected` in place to the new state of `tracks`, row by row."""
        if detected.log_sizes.shape[1]:
            changes = detected.log_sizes - tracks.log_sizes
            variances = tracks.size_variances + detected.size_variances
            self._update_size_stds(changes / np.sqrt(variances)[:, None])
            gains = tracks.size_variances / variances
            detected.log_sizes = np.where(
                np.isnan(changes),  # a height may be unknown
                np.fmax(tracks.log_sizes, detected.log_sizes),
                tracks.log_sizes + gains[:, None] * changes,
            )
            detected.size_variances *= gains
        if detected.embeddings.shape[1]:
            dt = (detected.times - tracks.times).clip(max=1)
            gains = np.maximum(1 / (tracks.hit_counts + 1), self._options.embedding_rate_hz * dt)
            detected.embeddings = normalize_rows(
                tracks.embeddings + gains[:, None] * (detected.embeddings - tracks.embeddings)
            )
        if tracks.class_masks is not None and detected.class_masks is not None:
            detected.class_masks |= tracks.class_masks

    def _compute_size_costs(
        self, tracks: CueState, detected: CueState, rows: Indices, columns: Indices
    ) -> Values:
        options, sizes = self._options, detected.last_log_sizes[columns]
        are_boxes = sizes.shape[1] == 2
        stds = np.maximum(
            self._size_stds, options.min_size_std if are_boxes else options.min_height_std
        )
        variances = (tracks.size_variances[rows] + detected.size_variances[columns])[
            :, None
        ] * stds**2
        if are_boxes:  # perspective, or a turn, changes a moving box's size
            travels = compute_squared_norms(detected.centres[columns] - tracks.centres[rows])
            variances += (travels * (options.size_std_per_travel / tracks.scales[rows]) ** 2)[
                :, None
            ]
        # The last size fits where the size changes fast, and the filtered one after an outlier.
        changes = np.fmin(
            (sizes - tracks.log_sizes[rows]) ** 2, (sizes - tracks.last_log_sizes[rows]) ** 2
        )
        costs = compute_student_t_cost(changes / variances, 1, self._dof)
        costs += np.log(variances / options.size_std**2) / 2
        # The bound is for a side that is occluded, or a person who sits down.
        return np.where(np.isnan(costs), 0, np.minimum(costs, options.max_size_cost)).sum(1)

    def _update_size_stds(self, residuals: LogSizes) -> None:
        options, stds = self._options, self._size_stds
        samples = options.size_std_scale * np.minimum(np.abs(residuals), 4 * stds)  # no outliers
        self._residual_count = min(self._residual_count, options.size_std_window_count) + len(
            samples
        )
        changes = np.where(np.isnan(samples), 0, samples - stds).sum(0)
        self._size_stds = np.maximum(stds + changes / self._residual_count, 1e-3)

    def _update_background_cosine(self, embeddings: Float[np.ndarray, "n d"]) -> None:
        if embeddings.size and (count := embeddings.any(1).sum()) > 1:
            total = embeddings.sum(0, float)
            cosine = (total @ total - count) / (count * (count - 1))
            self._background_count += 1
            self._background_cosine += (cosine - self._background_cosine) / self._background_count
