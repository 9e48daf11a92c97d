"""Selects the scored frames, and derives the metrics and the erroneous rows from their matches."""

import collections
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from mvbev.metrics.counts import (
    compute_clear_counts,
    compute_detection_counts,
    compute_hota_counts,
    compute_identity_counts,
    find_clear_matches,
    find_detection_matches,
)
from mvbev.metrics.pairs import Counts, Pairs, find_pairs
from mvbev.records import MODEL_LABELLED_COLUMN, UNKNOWN_ID, Tracks

DETECTION_RADIUS_M, TRACK_RADIUS_M = 0.5, 1.0  # as in the published WILDTRACK results
HOTA_RADIUS_M = 1.0  # a similarity of 1 - d / 2 m
TOTAL_NAMES = ("gt", "mt", "pt", "ml", "id_switches", "fm", "unlisted_rows")

Metrics = dict[str, float | None]


def count_detections(
    labels: Tracks, detections: Tracks, radius: float = DETECTION_RADIUS_M
) -> Counts:
    row_count = len(detections.ids)
    detections = _select_listed_frames(labels, detections)
    counts = compute_detection_counts(labels, detections, radius)
    return counts | {"unlisted_rows": row_count - len(detections.ids)}


def _select_listed_frames(labels: Tracks, rows: Tracks) -> Tracks:
    frames = labels.listed_frames
    return rows if frames is None else rows.where(np.isin(rows.frames, frames))


def select_scored_rows(labels: Tracks, tracks: Tracks) -> tuple[Tracks, Tracks]:
    """Returns the rows of the labelled frames in which every label has an id."""
    tracks = _select_listed_frames(labels, tracks)
    frames_without_ids = labels.frames[labels.ids == UNKNOWN_ID]
    return (
        labels.where(~np.isin(labels.frames, frames_without_ids)),
        tracks.where(~np.isin(tracks.frames, frames_without_ids)),
    )


def count_tracks(labels: Tracks, tracks: Tracks, radius: float = TRACK_RADIUS_M) -> Counts:
    """Returns no counts if a row of `tracks` has no id, or no label has one."""
    has_no_id = labels.ids == UNKNOWN_ID
    if (tracks.ids == UNKNOWN_ID).any() or (has_no_id.any() and has_no_id.all()):
        return {}
    frame_count = (
        np.r_[-1, labels.frames, tracks.frames].max() + 1
        if labels.listed_frames is None
        else len(labels.listed_frames)
    ) - len(np.unique(labels.frames[has_no_id]))
    labels, tracks = select_scored_rows(labels, tracks)

    hota_pairs = find_pairs(labels, tracks, HOTA_RADIUS_M)
    has_same_pairs = labels.are_boxes or radius == HOTA_RADIUS_M
    pairs = (
        hota_pairs if has_same_pairs else find_pairs(labels, tracks, radius)
    ).select_matchable()
    counts = compute_clear_counts(labels, tracks, pairs) | compute_identity_counts(
        labels, tracks, pairs
    )
    if not labels.are_boxes:
        counts["distance"] = (counts["tp"] - counts["similarity"]) * 2 * radius
        counts["similarity"] = counts["tp"] - counts["distance"] / radius
    return counts | compute_hota_counts(labels, tracks, hota_pairs) | {"frames": frame_count}


def summarise_counts(
    sequences: Mapping[str, Counts], is_model_labelled: bool = False
) -> dict[str, Any]:
    """Returns the content of `metrics.json`."""
    return {
        "overall": compute_metrics(sum_counts(sequences.values())),
        "sequences": {name: compute_metrics(counts) for name, counts in sequences.items()},
        **({MODEL_LABELLED_COLUMN: True} if is_model_labelled else {}),
    }


def compute_metrics(counts: Counts) -> Metrics:
    """Ratios are in percent, and None where they are undefined."""
    values: dict[str, Any] = collections.defaultdict(lambda: np.nan, counts)
    detection_tp, detection_fp, detection_fn = (
        values[f"detection_{name}"] for name in ("tp", "fp", "fn")
    )
    tp, fp, fn, switch_count = (values[name] for name in ("tp", "fp", "fn", "id_switches"))
    # One value per threshold. With no match, TrackEval's AssA is 0 and its LocA is 1.
    hota_tp = values["hota_tp"]
    detas = _divide(hota_tp, 2 * tp + fp + fn - hota_tp)
    assas = values["hota_association"] / np.maximum(hota_tp, 1)
    locas = np.maximum(values["hota_similarity"], 1e-10) / np.maximum(hota_tp, 1e-10)
    ratios = {
        "moda": 100 * _divide(detection_tp - detection_fp, detection_tp + detection_fn),
        "modp": 100 * _divide(values["detection_similarity"], detection_tp),
        "precision": 100 * _divide(detection_tp, detection_tp + detection_fp),
        "recall": 100 * _divide(detection_tp, detection_tp + detection_fn),
        "mota": 100 * _divide(tp - fp - switch_count, tp + fn),
        "motp": 100 * _divide(values["similarity"], tp),
        "motal": 100 * _divide(tp - fp - np.log10(switch_count + 1), tp + fn),
        "idf1": 100 * _divide(2 * values["id_tp"], 2 * tp + fp + fn),
        "idp": 100 * _divide(values["id_tp"], tp + fp),
        "idr": 100 * _divide(values["id_tp"], tp + fn),
        "hota": 100 * np.mean(np.sqrt(detas * assas)),
        "deta": 100 * np.mean(detas),
        "assa": 100 * np.mean(assas),
        "loca": 100 * np.mean(locas),
        "far": _divide(fp, values["frames"]),
        "mean_distance": _divide(values["distance"], tp),
        "angle_error": _divide(values["angle_sum"], values["angle_pairs"]),
    }
    totals = {name: values[name] for name in TOTAL_NAMES}
    for name in ("tp", "fp", "fn"):
        count = values[f"detection_{name}"]
        totals |= {f"detection_{name}": count, name: counts.get(name, count)}
    return {name: None if np.isnan(x) else float(x) for name, x in ratios.items()} | {
        name: None if np.isnan(x) else int(x) for name, x in totals.items()
    }


def _divide(numerator: float, denominator: float) -> float:
    return numerator / denominator if np.all(denominator) else np.nan


def sum_counts(sequences: Collection[Counts]) -> Counts:
    return {name: sum(x.get(name, 0) for x in sequences) for name in set().union(*sequences)}


class TrackingErrors(NamedTuple):
    misses: Tracks  # labels
    false_positives: Tracks
    switches: Tracks  # the new track's row at each id switch, with label_id and previous_track_id


def find_tracking_errors(labels: Tracks, tracks: Tracks) -> TrackingErrors:
    labels, tracks = select_scored_rows(labels, tracks)
    matches, is_switch, _ = find_clear_matches(
        labels, tracks, find_pairs(labels, tracks, TRACK_RADIUS_M).select_matchable()
    )
    return _collect_errors(labels, tracks, matches, np.flatnonzero(is_switch))


def find_detection_errors(labels: Tracks, detections: Tracks) -> TrackingErrors:
    """For labels without ids: the errors that MODA counts."""
    detections = _select_listed_frames(labels, detections)
    matches = find_detection_matches(labels, detections, DETECTION_RADIUS_M)
    return _collect_errors(labels, detections, matches, np.zeros(0, int))


def _collect_errors(
    labels: Tracks, tracks: Tracks, matches: Pairs, switches: Int[np.ndarray, "switches"]
) -> TrackingErrors:
    """`switches` index `matches`, each of which follows the previous match of its label id."""
    switches = switches[np.argsort(matches.track_rows[switches])]
    columns = {
        "label_id": labels.ids[matches.label_rows[switches]],
        "previous_track_id": tracks.ids[matches.track_rows[switches - 1]],
    }
    return TrackingErrors(
        labels.where(np.delete(np.arange(len(labels.ids)), matches.label_rows)),
        tracks.where(np.delete(np.arange(len(tracks.ids)), matches.track_rows)),
        dataclasses.replace(tracks.where(matches.track_rows[switches]), columns=columns),
    )
