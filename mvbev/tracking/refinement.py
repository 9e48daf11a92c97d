"""Offline refinement: relinks finished tracks, drops invalid ones, fills gaps and fits speeds."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from mvbev.geometry.assignment import expand_ranges, find_neighbours
from mvbev.geometry.oriented import compute_angle_difference
from mvbev.records import CLASS_INDEX, Rows, Tracks
from mvbev.tracking.camera_motion import CameraMotion, CameraPath
from mvbev.tracking.identity import find_reidentified_pairs
from mvbev.tracking.motion import (
    IS_AT_EDGE,
    LINK_CUES,
    Centres,
    compute_centres_and_scales,
    compute_squared_norms,
)
from mvbev.tracking.options import (
    DEFAULT_OPTIONS,
    IdentityOptions,
    RefinementOptions,
    TrackerOptions,
)
from mvbev.tracking.relinking import Embeddings, Relinker, Times, find_successors, label_components


def refine_tracks(
    tracks: Tracks,
    times: Times,
    threshold: float,
    embeddings: Embeddings | None = None,
    camera_motions: Sequence[CameraMotion | None] = (),
    options: TrackerOptions = DEFAULT_OPTIONS,
) -> Tracks:
    """`times` and any `camera_motions` have one entry per listed frame, which is one step."""
    camera_path, refinement = CameraPath(camera_motions or [None] * len(times)), options.refinement
    is_detected = np.isfinite(tracks.columns["score"])  # predicted rows have no score
    embeddings = (tracks.places[:, :0] if embeddings is None else embeddings)[is_detected]
    tracks = tracks.where(is_detected)
    # The first pass is strict, or false positives would join valid tracks before being dropped.
    for is_last, slack in enumerate((refinement.first_pass_slack, refinement.second_pass_slack)):
        if len(tracks.ids):
            tracks = Relinker(tracks, times, embeddings, camera_path, options).relink_tracks(
                slack, bool(is_last)
            )
            is_valid = _is_valid_track(tracks, times, threshold, camera_path, refinement)
            if not is_last and IS_AT_EDGE in tracks.columns:
                is_valid[is_valid] = ~_is_early_duplicate(tracks.where(is_valid), times, refinement)
            tracks, embeddings = tracks.where(is_valid), embeddings[is_valid]
    if not len(tracks.ids):
        return dataclasses.replace(tracks, columns=_drop_link_cues(tracks))
    if embeddings.any() and not tracks.are_boxes:
        tracks = _reidentify_tracks(tracks, embeddings, options.identity)
    if "heading" in tracks.columns:
        tracks = _align_headings(tracks, refinement.heading_vote_decay)
    tracks = _interpolate_gaps(assign_majority_class(tracks), times, camera_path, refinement)
    if tracks.are_boxes:
        return tracks
    velocities = estimate_velocities(
        tracks.ids, tracks.columns["time"], tracks.places, online=False, options=options
    )
    return _replace_column(tracks, "speed", np.sqrt(compute_squared_norms(velocities)))


def estimate_velocities(
    ids: Int[np.ndarray, "rows"],
    times: Float[np.ndarray, "rows"],
    positions: Float[np.ndarray, "rows 2"],
    online: bool,
    options: TrackerOptions = DEFAULT_OPTIONS,
) -> Float[np.ndarray, "rows 2"]:
    """Fits a line to each row's time window, which has no later rows if `online`.

    The velocity is NaN for a row with no position, or alone in its window.
    """
    order = np.lexsort((times, ids))
    rows = order[np.isfinite(positions[order, 0])]
    # With t and x relative to each row: the sums of (1, t, t^2), and of (x, t * x).
    time_sums, position_sums = np.tile([1.0, 0, 0], (len(rows), 1)), np.zeros((len(rows), 2, 2))
    for lag in range(1, len(rows)):
        dt, refinement = times[rows[lag:]] - times[rows[:-lag]], options.refinement
        window_s = refinement.velocity_window_s if lag > 1 else refinement.max_velocity_gap_s
        earlier = np.flatnonzero((ids[rows[lag:]] == ids[rows[:-lag]]) & (dt <= window_s))
        if not len(earlier):
            break
        displacements = positions[rows[earlier + lag]] - positions[rows[earlier]]
        for indices, sign in [(earlier + lag, -1)] + [(earlier, 1)] * (not online):
            t = sign * dt[earlier, None]
            time_sums[indices] += np.c_[np.ones_like(t), t, t**2]
            position_sums[indices] += sign * np.stack([displacements, t * displacements], 1)
    mean_times = time_sums[:, 1:2] / time_sums[:, :1]
    variances = time_sums[:, 2:] - mean_times * time_sums[:, 1:2]
    covariances = position_sums[:, 1] - mean_times * position_sums[:, 0]
    velocities = np.full(positions.shape, np.nan)
    velocities[rows] = covariances / np.where(variances > 0, variances, np.nan)
    return velocities


def assign_majority_class(tracks: Tracks) -> Tracks:
    """Sets each track's class to that with the highest sum of scores. Ties go to the earliest."""
    if CLASS_INDEX not in tracks.columns:
        return tracks
    indices = tracks.columns[CLASS_INDEX].astype(int)
    stride = indices.max(initial=0) + 2
    keys, first_rows, key_indices, _ = np.unique_all(tracks.ids * stride + indices + 1)
    ids, classes = np.divmod(keys, stride)
    votes = np.bincount(key_indices, np.nan_to_num(tracks.columns["score"]) * (indices >= 0))
    order = np.lexsort((first_rows, -votes, ids))
    return _replace_column(
        tracks, CLASS_INDEX, classes[order[ids[order].searchsorted(tracks.ids)]] - 1
    )


def _is_early_duplicate(
    tracks: Tracks, times: Times, options: RefinementOptions
) -> Bool[np.ndarray, "rows"]:
    """Selects the first rows of a track that replaces another, which would prevent their link.

    Away from the edge, a start next to an end shortly after it is one person detected twice.
    """
    row_times, steps = tracks.columns["time"], tracks.steps
    is_inside = ~tracks.columns[IS_AT_EDGE] & (steps > 0) & (steps < len(times) - 1)
    ends, starts = (
        np.flatnonzero(is_inside & (find_successors(tracks.ids, x) < 0)) for x in (1, -1)
    )
    points = np.c_[tracks.places, row_times]  # a second counts as a metre
    rows, columns = find_neighbours(
        points[ends], points[starts], np.full(len(ends), options.max_overlap_distance)
    )
    ends, starts = ends[rows], starts[columns]
    is_other = tracks.ids[ends] != tracks.ids[starts]
    last_times = np.full(tracks.ids.max(initial=0) + 1, -np.inf)
    np.maximum.at(last_times, tracks.ids[starts[is_other]], row_times[ends[is_other]])
    return row_times <= last_times[tracks.ids]


def _reidentify_tracks(tracks: Tracks, embeddings: Embeddings, options: IdentityOptions) -> Tracks:
    _, first_rows, ids, _ = np.unique_all(tracks.ids)
    times, sums = tracks.columns["time"], np.zeros((len(first_rows), embeddings.shape[1]))
    end_times = times[first_rows]
    np.maximum.at(end_times, ids, times)
    np.add.at(sums, ids, embeddings)
    pairs = find_reidentified_pairs(times[first_rows], end_times, sums, options)
    return dataclasses.replace(tracks, ids=label_components(*pairs, len(first_rows))[ids])


def _align_headings(tracks: Tracks, vote_decay: float) -> Tracks:
    """A track's rows vote on its front. Later rows weigh more, but the last box may be clipped."""
    order = np.lexsort((-tracks.frames, tracks.ids))
    ids, headings = tracks.ids[order], tracks.columns["heading"][order]
    signs = np.where(compute_angle_difference(headings, np.roll(headings, 1)) > 90, -1, 1).cumprod()
    ages = np.arange(len(ids)) - ids.searchsorted(ids)
    is_reversed = signs * np.bincount(ids, signs * vote_decay**ages)[ids] < 0
    return _replace_column(
        tracks, "heading", ((headings + 180 * is_reversed) % 360)[order.argsort()]
    )


def _drop_link_cues(tracks: Tracks) -> Rows:
    return {name: values for name, values in tracks.columns.items() if name not in LINK_CUES}


def _replace_column(tracks: Tracks, name: str, values: np.ndarray) -> Tracks:
    return dataclasses.replace(tracks, columns={**tracks.columns, name: values})


def _is_valid_track(
    tracks: Tracks,
    times: Times,
    threshold: float,
    camera_path: CameraPath,
    options: RefinementOptions,
) -> Bool[np.ndarray, "rows"]:
    """Tests each track's duration, and its mean score with every step to be interpolated as 0.

    A short track is valid if the recording's start or end truncates it, if it moves (through a
    corner of the view), or if most tracks are as short (in a narrow view).
    """
    ids, steps, successors = tracks.ids, tracks.steps, find_successors(tracks.ids)
    durations_s = np.bincount(ids, (np.gradient(times) if len(times) > 1 else np.ones(1))[steps])
    is_truncated = np.bincount(ids, (steps == 0) | (steps == len(times) - 1)) > 0
    row_counts, (centres, scales) = np.bincount(ids), compute_centres_and_scales(tracks.places)
    next_rows = np.where(successors < 0, np.arange(len(ids)), successors)

    def measure_displacements(origins: Centres) -> Float[np.ndarray, "ids"]:
        increments = (centres[next_rows] - origins) / scales[:, None]
        return np.hypot(*(np.bincount(ids, component) for component in increments.T))

    displacements = measure_displacements(
        camera_path.transform_points(centres, steps, steps[next_rows])
    )
    is_moving = (
        np.maximum(measure_displacements(centres), displacements) > options.min_box_displacement
        if tracks.are_boxes
        else (displacements > options.min_point_displacement_m)
        & (row_counts >= options.min_point_observation_count)
    )
    is_typical = (durations_s >= options.min_duration_ratio * np.median(durations_s[ids])) & (
        row_counts >= options.min_observation_count
    )
    # A box that travels far over the ground is not a static false positive, such as a roof.
    is_far = tracks.are_boxes & (displacements > options.far_displacement)
    thresholds = np.where(is_far, options.far_score_ratio * threshold, threshold)[ids]
    step_counts = _count_covered_steps(tracks, times, options)
    margins = np.bincount(
        ids,
        tracks.columns["score"] - thresholds * step_counts.clip(max=options.short_gap_step_count),
    )
    is_long = (durations_s >= options.min_duration_s) | (
        row_counts >= options.sufficient_observation_count
    )
    return ((is_long | is_truncated | is_moving | is_typical) & (margins >= 0))[ids]


def _count_covered_steps(
    tracks: Tracks, times: Times, options: RefinementOptions
) -> Int[np.ndarray, "rows"]:
    """Counts each row's own step, and those of a following gap that will be interpolated."""
    steps, successors = tracks.steps, find_successors(tracks.ids)
    step_counts, gaps_s = steps[successors] - steps, times[steps[successors]] - times[steps]
    is_filled = (successors >= 0) & (gaps_s <= options.max_fill_gap_s)
    if tracks.are_boxes:
        is_filled &= (gaps_s <= options.max_box_fill_gap_s) | (
            step_counts <= options.short_gap_step_count
        )
    if (is_at_edge := tracks.columns.get(IS_AT_EDGE)) is not None:  # the gap may be outside
        is_filled &= ~(is_at_edge & is_at_edge[successors]) | (step_counts <= 2)
    return np.where(is_filled, step_counts, 1)


def _interpolate_gaps(
    tracks: Tracks, times: Times, camera_path: CameraPath, options: RefinementOptions
) -> Tracks:
    """Interpolated rows have no score. Ids are renumbered from 1, in order of first appearance."""
    frames, steps = tracks.listed_frames, tracks.steps
    assert frames is not None
    step_counts = _count_covered_steps(tracks, times, options)
    before, offsets = expand_ranges(0 * step_counts, step_counts)
    is_gap, new_steps = offsets > 0, steps[before] + offsets
    after = np.where(is_gap, find_successors(tracks.ids)[before], before)
    start_times = times[steps[before]]
    fractions = (times[new_steps] - start_times) / (times[steps[after]] - start_times).clip(1e-9)

    def interpolate_rows(values: np.ndarray) -> np.ndarray:
        return values[before] + (fractions * (values[after] - values[before]).T).T

    columns = {
        name: values[before] if name == "heading" else interpolate_rows(values)
        for name, values in _drop_link_cues(tracks).items()
    } | {"time": times[new_steps]}
    columns["score"][is_gap] = np.nan
    ids = np.unique_inverse(tracks.ids).inverse_indices[before] + 1
    geometry = interpolate_rows(tracks.places)
    centres, _ = compute_centres_and_scales(tracks.places)
    for rows, weights in ((before, 1 - fractions), (after, fractions)):
        origins = centres[rows[is_gap]]
        transformed = camera_path.transform_points(origins, steps[rows[is_gap]], new_steps[is_gap])
        geometry[is_gap, :2] += weights[is_gap, None] * (transformed - origins)
    return Tracks(frames[new_steps], ids, geometry, frames, columns).where(
        np.argsort(new_steps, kind="stable")
    )
