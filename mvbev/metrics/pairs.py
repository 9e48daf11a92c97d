"""Finds the label-prediction pairs with positive similarity, which every metric works on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mvbev.geometry.assignment import expand_ranges
from mvbev.geometry.boxes import compute_iou
from mvbev.geometry.oriented import compute_oriented_iou
from mvbev.records import Tracks

EPSILON = 1e-9  # so that rounding does not decide a pair that lies exactly on a threshold
CANDIDATE_BATCH_SIZE = 50_000
STRIP_HEIGHT_RATIO = 4  # to the distance at which two rows can overlap

Counts = dict[str, float | np.ndarray]
Rows = Int[np.ndarray, "rows"]


class Pairs(NamedTuple):
    """Sorted by frame."""

    frames: Int[np.ndarray, "pairs"]
    label_rows: Int[np.ndarray, "pairs"]
    track_rows: Int[np.ndarray, "pairs"]
    similarities: Float[np.ndarray, "pairs"]

    def where(self, selection: Bool[np.ndarray, "pairs"] | Int[np.ndarray, "kept"]) -> "Pairs":
        return Pairs(*(field[selection] for field in self))

    def select_matchable(self) -> "Pairs":
        return self.where(self.similarities >= 0.5 - EPSILON)

    def index_id_pairs(
        self, labels: Tracks, tracks: Tracks
    ) -> tuple[Int[np.ndarray, "pairs"], Int[np.ndarray, "id_pairs"], Int[np.ndarray, "id_pairs"]]:
        """Returns each pair's index among the distinct id pairs, and those pairs' two ids.

        Label ids and track ids are each renumbered from 0, in sorted order.
        """
        label_indices = np.unique_inverse(labels.ids).inverse_indices[self.label_rows]
        track_ids, track_indices = np.unique_inverse(tracks.ids)
        keys, id_pair_indices = np.unique_inverse(
            label_indices * len(track_ids) + track_indices[self.track_rows]
        )
        return id_pair_indices, *np.divmod(keys, max(len(track_ids), 1))


def find_pairs(labels: Tracks, tracks: Tracks, radius: float) -> Pairs:
    """Similarity is IoU for boxes, and 1 - d / (2 radius) for points: a match needs 0.5.

    Where two boxes overlap and both have a shape, the IoU is that of the oriented boxes.
    If both sides have a `class` column, only rows of the same class are paired.
    """
    batches = []
    for i, j in _find_candidates(labels, tracks, radius):
        first, second = labels.places.take(i, 0), tracks.places.take(j, 0)
        if labels.are_boxes:
            similarities = compute_iou(first, second)
        else:
            similarities = 1 - np.linalg.norm(first - second, axis=1) / (2 * radius)
        batches.append((i[is_near := similarities > 0], j[is_near], similarities[is_near]))
    label_rows, track_rows, similarities = map(np.concatenate, zip(*batches, strict=True))
    if "length" in labels.columns and "length" in tracks.columns:
        oriented_ious = compute_oriented_iou(
            labels.places[label_rows],
            labels.shapes[label_rows],
            tracks.places[track_rows],
            tracks.shapes[track_rows],
        )
        similarities = np.where(np.isnan(oriented_ious), similarities, oriented_ious)
    if "class" in labels.columns and "class" in tracks.columns:
        similarities *= labels.columns["class"][label_rows] == tracks.columns["class"][track_rows]
    return Pairs(labels.frames[label_rows], label_rows, track_rows, similarities).where(
        similarities > 0
    )


def _find_candidates(labels: Tracks, tracks: Tracks, radius: float) -> Iterator[tuple[Rows, Rows]]:
    """Yields batches of the label and track rows that may overlap, sorted by label row.

    Each frame is cut into horizontal strips, whose tracks are sorted by x. Complex numbers sort
    by their real and then their imaginary part, so one search serves all frames.
    """
    label_count = len(labels.ids)
    frame_indices = np.unique_inverse(np.r_[labels.frames, tracks.frames]).inverse_indices
    label_frames, track_frames = frame_indices[:label_count], frame_indices[label_count:]
    # By frame: how far a paired track's x and y can be below its label's.
    min_reach = EPSILON if labels.are_boxes else 2.0 * radius
    reaches = np.full((frame_indices.max(initial=0) + 1, 2), min_reach)
    if labels.are_boxes:
        for axis in (0, 1):
            np.maximum.at(reaches[:, axis], track_frames, tracks.places[:, 2 + axis])
    lows = labels.places[:, :2] - reaches[label_frames]
    highs = labels.places[:, :2] + (labels.places[:, 2:] if labels.are_boxes else 2 * radius)

    def get_strip_keys(frames: Rows, y: Float[np.ndarray, "rows"]) -> np.ndarray:
        return frames + 1j * np.floor(y / (STRIP_HEIGHT_RATIO * reaches[frames, 1]))

    strip_keys, track_strips = np.unique_inverse(get_strip_keys(track_frames, tracks.places[:, 1]))
    rows, strips = expand_ranges(
        strip_keys.searchsorted(get_strip_keys(label_frames, lows[:, 1])),
        strip_keys.searchsorted(get_strip_keys(label_frames, highs[:, 1]), "right"),
    )
    keys = track_strips + 1j * tracks.places[:, 0]
    order = np.argsort(keys, kind="stable")
    starts, stops = (keys[order].searchsorted(strips + 1j * x[rows, 0]) for x in (lows, highs))
    batch_indices = (stops - starts).clip(0).cumsum() // CANDIDATE_BATCH_SIZE
    for batch in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(batch_indices)) + 1):
        i, j = expand_ranges(starts[batch], stops[batch])
        yield rows[batch[i]], order[j]
