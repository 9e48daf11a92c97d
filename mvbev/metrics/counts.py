"""The counts behind the detection, CLEAR MOT, identity and HOTA metrics, by TrackEval's rules."""

import numpy as np
from jaxtyping import Bool

from mvbev.geometry.assignment import (
    MAX_EXACT_ROW_COUNT,
    solve_max_cardinality_assignment,
    solve_max_weight_assignment,
)
from mvbev.geometry.oriented import compute_angle_difference
from mvbev.metrics.id_assignment import compute_max_assignment_weight
from mvbev.metrics.pairs import EPSILON, Counts, Pairs, find_pairs
from mvbev.records import Tracks

CONTINUITY_WEIGHT = 1000  # keeping the previous frame's match outweighs any similarity
HOTA_THRESHOLDS = np.arange(1, 20) / 20


def find_detection_matches(labels: Tracks, detections: Tracks, radius: float) -> Pairs:
    pairs = find_pairs(labels, detections, radius).select_matchable()
    return pairs.where(
        solve_max_cardinality_assignment(pairs.label_rows, pairs.track_rows, 1 - pairs.similarities)
    )


def compute_detection_counts(labels: Tracks, detections: Tracks, radius: float) -> Counts:
    """For MODA, MODP, precision, recall and the angle error, which need no ids."""
    pairs = find_detection_matches(labels, detections, radius)
    angles = compute_angle_difference(
        labels.shapes[pairs.label_rows, 0], detections.shapes[pairs.track_rows, 0]
    )
    # IoU for boxes, and 1 - distance / radius for points.
    precisions = pairs.similarities if labels.are_boxes else 2 * pairs.similarities - 1
    return {
        "detection_tp": len(precisions),
        "detection_fp": len(detections.ids) - len(precisions),
        "detection_fn": len(labels.ids) - len(precisions),
        "detection_similarity": precisions.sum(),
        "angle_pairs": np.isfinite(angles).sum(),
        "angle_sum": np.nansum(angles),
    }


def find_clear_matches(
    labels: Tracks, tracks: Tracks, pairs: Pairs
) -> tuple[Pairs, Bool[np.ndarray, "matches"], Bool[np.ndarray, "matches"]]:
    """Returns the matches among matchable `pairs`, and masks of id switches and fragmentations."""
    id_pairs, label_indices, _ = pairs.index_id_pairs(labels, tracks)
    # A frame with no labels or no tracks does not interrupt a match.
    frame_indices = np.searchsorted(np.intersect1d(labels.frames, tracks.frames), pairs.frames)
    # Only pairs that share a row need an assignment, which is solved frame by frame.
    is_matched = np.bincount(pairs.label_rows)[pairs.label_rows] == 1
    is_matched &= np.bincount(pairs.track_rows)[pairs.track_rows] == 1
    conflicts = np.flatnonzero(~is_matched)
    frame_starts = np.flatnonzero(np.diff(pairs.frames[conflicts])) + 1
    for indices in filter(len, np.split(conflicts, frame_starts)):
        index = frame_indices[indices[0]]
        previous = slice(*frame_indices.searchsorted([index - 1, index]))
        is_continued = np.isin(id_pairs[indices], id_pairs[previous][is_matched[previous]])
        weights = pairs.similarities[indices] + CONTINUITY_WEIGHT * is_continued
        is_matched[indices] = solve_max_weight_assignment(
            pairs.label_rows[indices], pairs.track_rows[indices], weights
        )

    # Sorted by label id, then by frame.
    matches = np.flatnonzero(is_matched)
    matches = matches[np.argsort(label_indices[id_pairs[matches]], kind="stable")]
    is_same_id = np.diff(label_indices[id_pairs[matches]], prepend=-1) == 0
    is_switch = is_same_id & (np.diff(id_pairs[matches], prepend=0) != 0)
    return (
        pairs.where(matches),
        is_switch,
        is_same_id & (np.diff(frame_indices[matches], prepend=0) > 1),
    )


def compute_clear_counts(labels: Tracks, tracks: Tracks, pairs: Pairs) -> Counts:
    """For CLEAR MOT (Bernardin and Stiefelhagen). `pairs` must be matchable."""
    matches, is_switch, is_fragmentation = find_clear_matches(labels, tracks, pairs)
    _, _, label_indices, label_counts = np.unique_all(labels.ids)
    coverage = (
        np.bincount(label_indices[matches.label_rows], minlength=len(label_counts)) / label_counts
    )
    return {
        "tp": len(matches.frames),
        "fp": len(tracks.ids) - len(matches.frames),
        "fn": len(labels.ids) - len(matches.frames),
        "similarity": matches.similarities.sum(),
        "id_switches": is_switch.sum(),
        "fm": is_fragmentation.sum(),
        "gt": len(label_counts),
        "mt": (coverage > 0.8).sum(),
        "pt": ((coverage >= 0.2) & (coverage <= 0.8)).sum(),
        "ml": (coverage < 0.2).sum(),
    }


def compute_identity_counts(labels: Tracks, tracks: Tracks, pairs: Pairs) -> Counts:
    """For IDF1 (Ristani et al.): assigns one track to each label id. `pairs` must be matchable."""
    id_pairs, label_indices, track_indices = pairs.index_id_pairs(labels, tracks)
    overlaps = np.bincount(id_pairs)
    if label_indices.max(initial=0) >= MAX_EXACT_ROW_COUNT:
        return {"id_tp": compute_max_assignment_weight(label_indices, track_indices, overlaps)}
    is_assigned = solve_max_weight_assignment(label_indices, track_indices, overlaps.astype(float))
    return {"id_tp": overlaps[is_assigned].sum()}


def compute_hota_counts(labels: Tracks, tracks: Tracks, pairs: Pairs) -> Counts:
    """For HOTA (Luiten et al.): one count per similarity threshold."""
    id_pairs, label_indices, track_indices = pairs.index_id_pairs(labels, tracks)
    row_counts = (
        np.unique_counts(labels.ids).counts[label_indices]
        + np.unique_counts(tracks.ids).counts[track_indices]
    )
    _, label_rows, track_rows, similarities = pairs
    similarity_sums = sum(
        np.bincount(rows, similarities)[rows] for rows in (label_rows, track_rows)
    )
    soft_counts = np.bincount(id_pairs, similarities / (similarity_sums - similarities))
    is_matched = solve_max_weight_assignment(
        label_rows, track_rows, (soft_counts / (row_counts - soft_counts))[id_pairs] * similarities
    )

    id_pairs, similarities = id_pairs[is_matched], similarities[is_matched]
    totals = []
    for threshold in HOTA_THRESHOLDS:
        is_similar = similarities >= threshold - EPSILON
        match_counts = np.bincount(id_pairs[is_similar], minlength=len(row_counts))
        association = (match_counts * match_counts / (row_counts - match_counts)).sum()
        totals.append((is_similar.sum(), association, similarities[is_similar].sum()))
    names = "hota_tp", "hota_association", "hota_similarity"
    return dict(zip(names, np.transpose(totals), strict=True))
