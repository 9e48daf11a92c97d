"""Prepares labels and predictions for scoring: aligns their classes, and removes ignored rows."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from mvbev.diagnostics import report_diagnostic
from mvbev.geometry.assignment import solve_max_weight_assignment
from mvbev.metrics.pairs import find_pairs
from mvbev.records import UNKNOWN_ID, Tracks

PEDESTRIAN_CLASS = "1"
DISTRACTOR_CLASSES = ("2", "7", "8", "12")  # on a vehicle, static, distractor, reflection
MOT20_DISTRACTOR_CLASSES = (*DISTRACTOR_CLASSES, "6")  # and non-motorised vehicle
MIN_REGION_COVERAGE = 0.5


def drop_classes(rows: Tracks) -> Tracks:
    columns = {name: values for name, values in rows.columns.items() if name != "class"}
    return dataclasses.replace(rows, columns=columns)


def list_classes(rows: Tracks) -> list[str]:
    return np.unique(rows.columns.get("class", np.zeros(0, str))).tolist()


def align_classes(labels: Tracks, tracks: Tracks, source: str) -> tuple[Tracks, Tracks]:
    """Returns both with comparable classes, or both without classes."""
    labels, tracks = _lowercase_classes(labels), _lowercase_classes(tracks)
    label_classes, track_classes = list_classes(labels), list_classes(tracks)
    has_indices = any(not any(map(str.isalpha, "".join(x))) for x in (label_classes, track_classes))
    if set(label_classes) & set(track_classes) or not has_indices:
        return _split_ids_by_class(labels), _split_ids_by_class(tracks)
    if len(tracks.ids) and len(label_classes) + len(track_classes) > 1:
        report_diagnostic(
            "note",
            source,
            f"the class column has {label_classes[:10] or 'no classes'} in the labels and "
            f"{track_classes[:10] or 'no classes'} in the predictions, so all rows are scored as "
            "one class. For per-class metrics, use the same classes in both.",
        )
    return _merge_classes(labels), _merge_classes(tracks)


def _lowercase_classes(rows: Tracks) -> Tracks:
    columns = {
        name: np.strings.lower(values.astype(str)) if name == "class" else values
        for name, values in rows.columns.items()
    }
    return dataclasses.replace(rows, columns=columns)


def _split_ids_by_class(rows: Tracks) -> Tracks:
    """Assigns a distinct id to each pair of id and class."""
    classes, class_indices = np.unique_inverse(rows.columns["class"])
    ids = np.unique_inverse(rows.ids).inverse_indices * len(classes) + class_indices
    return dataclasses.replace(rows, ids=np.where(rows.ids == UNKNOWN_ID, UNKNOWN_ID, ids))


def _merge_classes(rows: Tracks) -> Tracks:
    """An id that occurs twice in a frame is per class. Else a track may change its class."""
    keys = (rows.frames + 1j * rows.ids)[rows.ids != UNKNOWN_ID]
    has_ids_per_class = "class" in rows.columns and len(np.unique(keys)) < len(keys)
    return drop_classes(_split_ids_by_class(rows) if has_ids_per_class else rows)


def remove_ignored_rows(
    labels: Tracks, tracks: Tracks, benchmark: str | None
) -> tuple[Tracks, Tracks]:
    """Removes ignored labels, and the predictions that are neither true nor false positives."""
    if (is_region := labels.columns.get("is_region", np.zeros(len(labels.ids))) == 1).any():
        regions, labels = labels.where(is_region), labels.where(~is_region)
        labels, tracks = (x.where(~_is_inside_regions(x, regions)) for x in (labels, tracks))
    is_scored = labels.columns.get("considered", np.ones(len(labels.ids))) != 0
    if "considered" not in labels.columns or (classes := labels.columns.get("class")) is None:
        return labels.where(is_scored), tracks
    # MOTChallenge ignores all but pedestrians, so other considered classes mean another dataset.
    if benchmark or (
        (classes[is_scored] == PEDESTRIAN_CLASS).all() and "is_region" not in labels.columns
    ):
        is_distractor = np.isin(
            classes, MOT20_DISTRACTOR_CLASSES if benchmark == "MOT20" else DISTRACTOR_CLASSES
        )
        labels, is_scored = drop_classes(labels), is_scored & (classes == PEDESTRIAN_CLASS)
    else:
        is_distractor = ~is_scored
    if is_distractor.any() and labels.are_boxes:
        pairs = find_pairs(drop_classes(labels), tracks, radius=0).select_matchable()
        pairs = pairs.where(
            solve_max_weight_assignment(pairs.label_rows, pairs.track_rows, pairs.similarities)
        )
        ignored_rows = pairs.track_rows[is_distractor[pairs.label_rows]]
        tracks = tracks.where(np.delete(np.arange(len(tracks.ids)), ignored_rows))
    return labels.where(is_scored), tracks


def _is_inside_regions(rows: Tracks, regions: Tracks) -> Bool[np.ndarray, "rows"]:
    is_inside = np.zeros(len(rows.ids), bool)
    for frame in np.unique(regions.frames):
        indices = rows.get_frame_slice(frame)
        boxes = regions.places[regions.get_frame_slice(frame)]
        is_inside[indices] = _compute_coverage(rows.places[indices], boxes) >= MIN_REGION_COVERAGE
    return is_inside


def _compute_coverage(
    boxes: Float[np.ndarray, "boxes 4"], regions: Float[np.ndarray, "regions 4"]
) -> Float[np.ndarray, "boxes"]:
    """Returns each box's fraction inside the union of `regions`, on the grid of their edges."""
    overlaps, masks = [], []
    for axis in (0, 1):
        starts, ends = regions[:, axis, None], regions[:, axis, None] + regions[:, axis + 2, None]
        edges = np.unique(np.r_[starts, ends])
        masks.append((starts <= edges[:-1]) & (edges[1:] <= ends))
        box_starts = boxes[:, axis, None]
        overlaps.append(np.diff(edges.clip(box_starts, box_starts + boxes[:, axis + 2, None])))
    is_cell_covered = masks[0].T @ masks[1]
    return (overlaps[0] @ is_cell_covered * overlaps[1]).sum(1) / boxes[:, 2:].prod(1).clip(1e-12)
