"""TransTrack's association: tracking boxes are matched to detection boxes by GIoU."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int

from mvbev.geometry.boxes import compute_giou
from mvbev.geometry.oriented import compute_angle_difference
from mvbev.records import Detections, Rows, make_shape_columns
from mvbev.tracking.options import DEFAULT_OPTIONS, TrackerOptions
from mvbev.tracking.tracker import AssociationStrategy, Candidates, TrackState, select_candidates


@dataclasses.dataclass
class BoxState(TrackState):
    boxes: Float[np.ndarray, "tracks 4"]
    shapes: Float[np.ndarray, "tracks 3"] | None
    detection_indices: Int[np.ndarray, "tracks"]  # of the last hit, within its step
    histories: Float[np.ndarray, "tracks entries 6"]  # box, step index and time; newest first


@dataclasses.dataclass
class BoxAssociation(AssociationStrategy[BoxState]):
    """Tracking boxes come from `forecast`, or else from `Detections.tracking_boxes`."""

    heading_weight: float = 0.0  # the cost of a 180-degree difference
    # Maps `BoxState.histories`, which is padded with NaN, to the boxes of the following steps.
    forecast: Callable[[np.ndarray], Float[np.ndarray, "tracks steps 4"]] | None = None
    history_length: int = 1  # entries that `forecast` reads
    options: TrackerOptions = DEFAULT_OPTIONS

    def create_tracks(self, base: TrackState, detections: Detections) -> BoxState:
        histories = np.full((len(base.ids), self.history_length, 6), np.nan)
        histories[:, 0] = np.c_[detections.places, np.zeros(len(base.ids)), base.times]
        return BoxState(
            **vars(base),
            boxes=detections.places.astype(float),
            shapes=detections.shapes,
            detection_indices=np.arange(len(base.ids)),
            histories=histories,
        )

    def predict_tracks(
        self, tracks: BoxState, time: float, dt: float, detections: Detections
    ) -> BoxState:
        tracks = tracks.select(tracks.miss_counts <= self.options.paper_boxes.max_missed_steps)
        if self.forecast:
            future_boxes = self.forecast(tracks.histories)
            horizons = tracks.miss_counts.clip(max=future_boxes.shape[1] - 1)
            tracks.boxes = future_boxes[np.arange(len(horizons)), horizons]
        elif detections.tracking_boxes is not None:
            is_active = tracks.miss_counts == 0
            tracks.boxes[is_active] = detections.tracking_boxes[tracks.detection_indices[is_active]]
        return tracks

    def find_candidates(
        self, tracks: BoxState, detected: BoxState, time: float, dt: float
    ) -> Iterator[Candidates]:
        """Costs are relative to the maximum, so that allowed pairs have negative ones."""
        options, is_active = self.options.paper_boxes, (tracks.miss_counts == 0)[:, None]
        # A forecast from one box has no motion. Without slack, a fast car is never matched again.
        is_new = is_active & np.isnan(tracks.histories[:, 1:2, 0]).any(1, keepdims=True)
        gious, max_cost = compute_giou(tracks.boxes[:, None], detected.boxes), options.max_cost
        costs = 1 - gious - options.first_step_slack * is_new
        if detected.last_embeddings.shape[1]:
            cosine_distances = 1 - tracks.last_embeddings @ detected.last_embeddings.T
            costs, max_cost = (costs + cosine_distances) / 2, options.max_reid_cost
        if tracks.shapes is not None and detected.shapes is not None:
            angles = compute_angle_difference(tracks.shapes[:, :1], detected.shapes[:, 0])
            costs += self.heading_weight * angles / 180
        # Lost tracks are matched last, or their stale boxes would match passing vehicles.
        for group in (is_active & ~is_new, is_new, ~is_active):
            yield select_candidates(group & (costs < max_cost), costs - max_cost)

    def correct_tracks(self, tracks: BoxState, detected: BoxState) -> None:
        detected.histories[:, 1:] = tracks.histories[:, :-1]
        detected.histories[:, 0, 4] = tracks.histories[:, 0, 4] + tracks.miss_counts

    def get_columns(self, tracks: BoxState) -> Rows:
        return {"places": tracks.boxes, **make_shape_columns(tracks.shapes)}
