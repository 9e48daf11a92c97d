"""Finds the likely cause of a low score in how two files number frames or define coordinates."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from mvbev.metrics.pairs import find_pairs
from mvbev.metrics.preprocessing import drop_classes
from mvbev.records import Tracks

MAX_SAMPLED_ROWS, SAMPLED_RUN_LENGTH = 3000, 50
MIN_ROWS, MIN_FRAMES = 10, 5
MAX_FRACTION_OUTSIDE_RANGE = 0.2
MAX_ERROR_RATIO = 0.5  # a correction must halve the error
MAX_ERROR_RATIO_FOR_SHIFTED_RANGE = 0.98  # the frame ranges are evidence too


def has_corner_columns(rows: Tracks, reference: Tracks) -> bool:
    """Whether `rows` matches `reference` far better with its sizes read as a second corner."""
    if not rows.are_boxes or not len(rows.ids) or (rows.places[:, 2:] < rows.places[:, :2]).any():
        return False
    boxes = np.c_[rows.places[:, :2], rows.places[:, 2:] - rows.places[:, :2]]
    error = _compute_error(reference, dataclasses.replace(rows, places=boxes), 1)
    return error < MAX_ERROR_RATIO * _compute_error(reference, rows, 1)


def find_mismatches(labels: Tracks, tracks: Tracks, radius: float) -> Iterator[str]:
    """Yields a message for each likely cause."""
    if min(len(labels.ids), len(tracks.ids)) < MIN_ROWS:
        return
    label_frames, track_frames = list_frames(labels), list_frames(tracks)
    label_stride, track_stride = _compute_stride(label_frames), _compute_stride(track_frames)
    if track_stride > label_stride > 0:
        yield (
            f"predictions are {track_stride} frames apart and labels {label_stride}, so labels in "
            "the frames between count as misses. Track every labelled frame, or score against a "
            "CSV of only the tracked frames."
        )
    elif label_stride > track_stride > 0 and labels.listed_frames is None:
        yield (
            f"labels are {label_stride} frames apart, and in this format every frame counts, so "
            "predictions in the frames between are false positives. Save the labels as a CSV "
            "with a header, which scores only the frames that it lists."
        )
    if labels.listed_frames is None and (row_count := _count_rows_outside(tracks, label_frames)):
        yield (
            f"{row_count} predicted rows are before the first or after the last labelled frame. In "
            "this format every frame counts, so they are false positives."
        )
    if row_count := _count_rows_outside(labels, track_frames):
        yield f"{row_count} labels are before the first or after the last predicted frame: misses."
    error = _compute_error(labels, tracks, radius)
    candidates = [
        (corrected_error, message)
        for corrected, max_ratio, message in _propose_corrections(labels, tracks, error)
        if (corrected_error := _compute_error(labels, corrected, radius)) < max_ratio * error
    ]
    if candidates:
        yield min(candidates)[1]
    elif error > 0.95:
        yield (
            "almost no prediction is near a label. Check that both files have the same sequence, "
            "frame numbers, units and image size."
        )


def _propose_corrections(
    labels: Tracks, tracks: Tracks, error: float
) -> Iterator[tuple[Tracks, float, str]]:
    """Yields corrected predictions, the error ratio that confirms them, and a message."""
    label_range, track_range = list_frames(labels)[[0, -1]], list_frames(tracks)[[0, -1]]
    range_offsets = track_range - label_range
    for offset in sorted({-1, 1, *range_offsets.tolist()} - {0}):
        yield (
            dataclasses.replace(tracks, frames=tracks.frames - offset),
            MAX_ERROR_RATIO_FOR_SHIFTED_RANGE if all(range_offsets == offset) else MAX_ERROR_RATIO,
            f"predictions fit the labels better with {-offset:+d} added to their frame numbers. "
            "A CSV counts frames from 0, and MOTChallenge's format from 1: renumber one file.",
        )
    if (stride := round(np.ptp(label_range) / max(np.ptp(track_range), 1))) > 1:
        frames = (tracks.frames - track_range[0]) * stride + label_range[0]
        yield (
            dataclasses.replace(tracks, frames=frames),
            MAX_ERROR_RATIO,
            f"predictions fit the labels better with their frame numbers multiplied by {stride}. "
            "Number them by the source's frames, not by the tracker's steps.",
        )
    if "class" in tracks.columns and error > 0.5:  # a detector confuses some classes
        yield (
            drop_classes(tracks),
            MAX_ERROR_RATIO,
            "many predictions have another class than their label. Compare the class columns.",
        )
    values = tracks.places
    if tracks.are_boxes:
        for sign, side in ((-1, "predictions"), (1, "labels")):
            boxes = np.c_[values[:, :2] + sign * values[:, 2:] / 2, values[:, 2:]]
            yield (
                dataclasses.replace(tracks, places=boxes),
                MAX_ERROR_RATIO,
                f"the {side} seem to contain box centres. Name those columns cx and cy.",
            )
    yield (
        dataclasses.replace(tracks, places=values[:, [1, 0, 3, 2][: values.shape[1]]]),
        MAX_ERROR_RATIO,
        "predictions fit the labels better with x and y swapped. Check the column order.",
    )


def _compute_error(labels: Tracks, tracks: Tracks, radius: float) -> float:
    """Returns the mean of 1 - best similarity, over a sample of predictions in labelled frames."""
    # Runs of adjacent rows span few frames, and so need few labels.
    run_indices = np.arange(len(tracks.ids)) // SAMPLED_RUN_LENGTH
    indices = np.flatnonzero(run_indices % (len(tracks.ids) // MAX_SAMPLED_ROWS + 1) == 0)
    is_labelled = np.isin(tracks.frames[indices], labels.frames)
    if is_labelled.sum() < min(MIN_ROWS, len(indices)) or not len(indices):
        return 1
    sample = tracks.where(indices[is_labelled])
    pairs = find_pairs(sample, labels.where(np.isin(labels.frames, sample.frames)), radius)
    similarities = np.zeros(len(sample.ids))
    np.maximum.at(similarities, pairs.label_rows, pairs.similarities)
    return max(1 - float(similarities.mean()), 1e-3)  # rounding errors are no evidence


def _count_rows_outside(rows: Tracks, frames: Int[np.ndarray, "frames"]) -> int:
    """Counts rows outside the range of `frames`. Returns 0 for a fraction that is normal."""
    row_count = int(((rows.frames < frames[0]) | (rows.frames > frames[-1])).sum())
    return row_count if row_count > max(MAX_FRACTION_OUTSIDE_RANGE * len(rows.ids), MIN_ROWS) else 0


def list_frames(rows: Tracks) -> Int[np.ndarray, "frames"]:
    return np.unique(rows.frames) if rows.listed_frames is None else rows.listed_frames


def _compute_stride(frames: Int[np.ndarray, "frames"]) -> int:
    """Returns the median interval between `frames`, or 0 if they are too few."""
    return (
        int(np.quantile(np.diff(frames), 0.5, method="lower")) if len(frames) >= MIN_FRAMES else 0
    )
