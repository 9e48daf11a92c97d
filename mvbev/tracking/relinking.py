"""Relinks finished tracks' rows, by how well a forward filter's state fits a backward one's."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mvbev.geometry.assignment import Indices, find_neighbours, solve_min_cost_assignment
from mvbev.geometry.oriented import compute_angle_difference
from mvbev.records import CLASS_INDEX, Tracks
from mvbev.tracking.camera_motion import CameraPath, transform_states
from mvbev.tracking.identity import compute_cosines, compute_point_return_stds, compute_return_costs
from mvbev.tracking.motion import (
    IS_AT_EDGE,
    LOG_HEIGHT,
    NOISE_FACTOR,
    PROCESS_FACTOR,
    TRACKLET_ID,
    Covariances,
    Means,
    Scalars,
    are_disjoint,
    compute_bounds,
    compute_centres_and_scales,
    compute_log_sizes,
    compute_squared_norms,
    compute_student_t_cost,
    create_motion_model,
    is_out_of_bounds,
    make_class_masks,
    normalize_rows,
)
from mvbev.tracking.options import TrackerOptions
from mvbev.tracking.paths import compute_path_costs

Times = Float[np.ndarray, "frames"]
Embeddings = Float[np.ndarray, "rows d"]


class _Estimates(NamedTuple):
    """Each row's state and mean appearance, from its track's past or from its future."""

    means: Means
    covariances: Covariances
    embeddings: Embeddings
    log_heights: Scalars  # NaN if unknown


class Relinker:
    """Joins fragments and undoes id switches. A link goes from a source row to a later target."""

    def __init__(
        self,
        tracks: Tracks,
        times: Times,
        embeddings: Embeddings,
        camera_path: CameraPath,
        options: TrackerOptions,
    ) -> None:
        self._tracks, self._steps, self._times = tracks, tracks.steps, times
        self._embeddings, self._camera_path = embeddings, camera_path
        self._options, self._all_options = options.refinement, options
        self._dof, self._model = (
            options.motion.student_t_dof,
            create_motion_model(tracks.places, options),
        )
        self._centres, self._scales = compute_centres_and_scales(tracks.places)
        self._bounds = compute_bounds(self._centres)
        self._noise_factors = tracks.columns.get(NOISE_FACTOR, np.ones(len(tracks.ids)))
        self._process_scales = self._scales * tracks.columns.get(PROCESS_FACTOR, 1)
        self._online_successors = find_successors(tracks.ids)

    def relink_tracks(self, slack: float, spans_occlusions: bool) -> Tracks:
        """Returns the tracks with new ids. A link may cost `slack` more than an online match."""
        round_count = self._options.round_count
        for round_index in range(round_count):
            sources, targets, costs = self._compute_link_costs(slack, spans_occlusions)
            # A link's cost depends on the adjacent links, so each round frees only some steps'.
            successors = find_successors(self._tracks.ids)[sources]
            is_frozen = (successors >= 0) & (self._steps[sources] % round_count != round_index)
            costs = np.where(is_frozen, np.where(successors == targets, -1000, 0), costs)
            is_linked = solve_min_cost_assignment(sources, targets, costs)
            ids = label_components(sources[is_linked], targets[is_linked], len(self._steps))
            self._tracks = dataclasses.replace(self._tracks, ids=ids)
        return self._tracks

    def _run_filter(self, direction: int) -> _Estimates:
        """`direction` is 1 to estimate from the past, and -1 from the future."""
        model, centres, scales, steps = self._model, self._centres, self._scales, self._steps
        means, covariances = model.initialize_states(centres, scales, self._noise_factors)
        times, embeddings = self._tracks.columns["time"], self._embeddings.astype(np.float32)
        log_heights = self._tracks.columns.get(LOG_HEIGHT, np.full(len(steps), np.nan))
        height_sums = np.c_[np.nan_to_num(log_heights), np.isfinite(log_heights)]
        decaying_sums = [
            (sums, decay_s)
            for sums, decay_s in (
                (embeddings, self._options.embedding_decay_s),
                (height_sums, self._options.height_decay_s),
            )
            if sums.any()
        ]
        successors = find_successors(self._tracks.ids, direction)
        rows = _find_absent_rows(successors, len(steps))
        next_steps = np.where(successors < 0, steps, steps[successors])
        transforms = self._camera_path.compose_motions(steps, next_steps)
        intervals_s, noise_scales = np.abs(times[successors] - times), scales * self._noise_factors
        while len(previous := rows[successors[rows] >= 0]):
            rows, dt = successors[previous], intervals_s[previous]
            prior_means, prior_covariances = model.predict_states(
                means[previous], covariances[previous], dt, self._process_scales[previous]
            )
            if transforms is not None:
                prior_means = transform_states(prior_means, transforms[previous])
            means[rows], covariances[rows] = model.correct_states(
                prior_means, prior_covariances, centres[rows], noise_scales[rows]
            )
            for sums, decay_s in decaying_sums:
                sums[rows] += np.exp(-dt / decay_s)[:, None] * sums[previous]
        signs = np.array([[1], [direction]])  # so that velocities point forward in time
        return _Estimates(
            means * signs,
            covariances * signs * signs.T,
            normalize_rows(embeddings),
            height_sums[:, 0] / np.where(height_sums[:, 1], height_sums[:, 1], np.nan),
        )

    def _compute_link_costs(
        self, slack: float, spans_occlusions: bool
    ) -> tuple[Indices, Indices, Scalars]:
        """Returns source rows, target rows, and costs. Allowed links have negative ones."""
        tracks, options, steps = self._tracks, self._options, self._steps
        past, future = self._run_filter(1), self._run_filter(-1)
        sources, targets = self._find_candidates(past, spans_occlusions)
        gaps_s = self._times[steps[targets]] - self._times[steps[sources]]
        log_sizes = compute_log_sizes(
            tracks.places, tracks.shapes if "length" in tracks.columns else None
        )
        size_changes = compute_squared_norms(log_sizes[sources] - log_sizes[targets])
        size_costs = compute_student_t_cost(size_changes / options.size_std**2, 2, self._dof)
        costs = self._compute_motion_costs(past, future, sources, targets, gaps_s) + size_costs
        # The online costs know more about a box seen from the side, such as its truncation.
        is_side_view = tracks.are_boxes and "length" not in tracks.columns
        is_online = (self._online_successors[sources] == targets) & is_side_view
        max_gap_s = (
            options.max_embedding_link_gap_s if self._embeddings.any() else options.max_link_gap_s
        )
        costs[gaps_s > max_gap_s] = np.inf
        costs[is_online] = costs[is_online].clip(max=options.max_online_link_cost)
        costs -= slack
        is_linked = find_successors(tracks.ids)[sources] == targets
        cue_costs = self._compute_cue_costs(past, future, sources, targets, is_linked)
        costs += cue_costs
        is_long = (gaps_s >= options.min_return_gap_s) & (steps[targets] > steps[sources] + 1)
        if spans_occlusions and is_long.any():
            long_costs = self._compute_occlusion_costs(
                past, future, sources[is_long], targets[is_long], (size_costs + cue_costs)[is_long]
            )
            costs[is_long] = np.minimum(costs[is_long], long_costs)
        return sources, targets, costs

    def _compute_motion_costs(
        self, past: _Estimates, future: _Estimates, sources: Indices, targets: Indices, dt: Scalars
    ) -> Scalars:
        options, model, steps = self._options, self._model, self._steps
        means, covariances = model.predict_states(
            past.means[sources], past.covariances[sources], dt, self._process_scales[sources]
        )
        transforms = self._camera_path.compose_motions(steps[sources], steps[targets])
        means = transform_states(means, transforms)
        squared_distances, determinants = _compute_mahalanobis_distances(
            future.means[targets] - means, covariances + future.covariances[targets]
        )
        initial_determinants = (
            model.position_std * model.speed_std * self._scales[sources] ** 2
        ) ** 2
        # An exit followed by an entry is likelier two objects than one that reverses.
        origins = self._camera_path.transform_points(
            self._centres[targets] - dt[:, None] * future.means[targets, 1],
            steps[targets],
            steps[sources],
        )
        exit_counts = sum(is_out_of_bounds(end, self._bounds) for end in (means[:, 0], origins))
        gap_cost = options.box_gap_cost if self._tracks.are_boxes else options.gap_cost
        costs = (
            compute_student_t_cost(squared_distances, 4, self._dof)
            + np.log(determinants / initial_determinants)
            - model.max_cost
            + gap_cost * np.log(steps[targets] - steps[sources])
            + options.exit_cost * exit_counts
        )
        if (headings := self._tracks.columns.get("heading")) is not None:
            angles = compute_angle_difference(headings[sources], headings[targets])
            costs += options.reversal_cost * (angles > options.reversal_angle_deg)
        return costs

    def _compute_occlusion_costs(
        self,
        past: _Estimates,
        future: _Estimates,
        sources: Indices,
        targets: Indices,
        cue_costs: Scalars,
    ) -> Scalars:
        """A box followed a path. A point reappears as in `LikelihoodAssociation.find_returns`."""
        tracks, options, identity = self._tracks, self._all_options, self._all_options.identity
        times = tracks.columns["time"]
        gaps_s = times[targets] - times[sources]
        # A lane may be the bound itself, so a box needs a margin.
        bounds = self._bounds + tracks.are_boxes * np.median(self._scales) * np.array([[-1], [1]])
        is_exit, is_entry = (
            tracks.columns[IS_AT_EDGE]
            if IS_AT_EDGE in tracks.columns
            else is_out_of_bounds(self._centres + identity.exit_horizon_s * velocities, bounds)
            for velocities in (past.means[:, 1], -future.means[:, 1])
        )
        edge_costs = identity.edge_cost * (1 * is_exit[sources] + is_entry[targets])
        if tracks.are_boxes:
            past_means, future_means = (
                self._camera_path.stabilize_states(x.means, self._steps) / np.median(self._scales)
                for x in (past, future)
            )
            return (
                edge_costs
                + cue_costs
                + compute_path_costs(
                    tracks.ids, past_means, future_means, sources, targets, gaps_s, options
                )
            )
        end_times = times[(find_successors(tracks.ids) < 0) & ~is_exit]
        hidden_counts = end_times.searchsorted(times[targets]) - end_times.searchsorted(
            times[targets] - identity.hidden_track_timeout_s
        )
        offsets, stds = (
            self._centres[targets] - self._centres[sources],
            compute_point_return_stds(gaps_s, identity),
        )
        return (
            edge_costs
            + np.log(hidden_counts.clip(1))
            + compute_return_costs(offsets, stds, cue_costs, options)
        )

    def _compute_cue_costs(
        self,
        past: _Estimates,
        future: _Estimates,
        sources: Indices,
        targets: Indices,
        is_linked: Bool[np.ndarray, "pairs"],
    ) -> Scalars:
        """The costs of class, embedding and height, which are 0 where those say nothing."""
        tracks, options, costs = self._tracks, self._options, np.zeros(len(sources))
        if CLASS_INDEX in tracks.columns:
            masks = np.zeros(tracks.ids.max() + 1, np.uint64)  # every class that each id has
            np.bitwise_or.at(masks, tracks.ids, make_class_masks(tracks.columns[CLASS_INDEX]))
            costs[are_disjoint(masks[tracks.ids[sources]], masks[tracks.ids[targets]])] = np.inf
        if (is_seen := past.embeddings.any(1)[sources] & future.embeddings.any(1)[targets]).any():
            cosines = compute_cosines(past.embeddings, sources, future.embeddings, targets)
            # If all look alike, as on grey video, similarity is no evidence.
            if cosines[is_seen].min() < self._all_options.association.max_background_cosine:
                linked_cosines = cosines[is_seen & is_linked]
                typical_cosine = np.median(linked_cosines) if len(linked_cosines) else 1
                neutral_cosine = typical_cosine - options.neutral_cosine_margin
                costs += options.appearance_weight * (neutral_cosine - cosines) * is_seen
        if (tracklet_ids := tracks.columns.get(TRACKLET_ID)) is not None:
            costs -= self._all_options.association.tracklet_evidence * (
                tracklet_ids[sources] == tracklet_ids[targets]
            )
        changes = np.abs(past.log_heights[sources] - future.log_heights[targets])
        if len(linked_changes := changes[is_linked & np.isfinite(changes)]):
            association = self._all_options.association
            std = max(2 * np.median(linked_changes), association.min_height_std)
            height_costs = compute_student_t_cost((changes / std) ** 2, 1, self._dof)
            height_costs += min(np.log(std / association.size_std), 0)
            costs += options.height_weight * np.nan_to_num(
                height_costs.clip(max=options.max_height_cost)
            )
        return costs

    def _find_candidates(self, past: _Estimates, spans_occlusions: bool) -> tuple[Indices, Indices]:
        """Existing links, nearby rows in consecutive steps, and fragment ends near later starts."""
        options, model, steps, times = self._options, self._model, self._steps, self._times
        successors, row_count = find_successors(self._tracks.ids), len(steps)
        linked = np.flatnonzero(successors >= 0)

        next_steps = (steps + 1).clip(max=len(times) - 1)
        dt = times[next_steps] - times[steps]
        means, covariances = model.predict_states(
            past.means, past.covariances, dt, self._process_scales
        )
        means = transform_states(means, self._camera_path.compose_motions(steps, next_steps))
        radii = options.gate_std * np.sqrt(
            covariances[:, 0, 0] + (model.position_std * self._scales) ** 2
        )
        spacing = 2 * radii.max()  # along a third axis, which separates the steps
        neighbours = find_neighbours(
            np.c_[means[:, 0], spacing * (steps + 1)],
            np.c_[self._centres, spacing * steps],
            radii,
            self._all_options.association.max_candidate_count,
        )

        contiguous = linked[steps[successors[linked]] == steps[linked] + 1]
        ends, starts = (
            _find_absent_rows(x, row_count) for x in (contiguous, successors[contiguous])
        )
        max_speed = options.gate_std * model.speed_std * np.median(self._scales)
        pairs = [
            (linked, successors[linked]),
            neighbours,
            self._find_nearest_starts(
                ends, starts, max_speed, np.median(dt), options.max_embedding_link_gap_s
            ),
        ]
        if spans_occlusions:
            is_long = (successors < 0) | (
                times[steps[successors]] - times[steps] >= options.min_return_gap_s
            )
            ends, starts = ends[is_long[ends]], np.setdiff1d(starts, successors[~is_long])
            timeout_s, speed = (
                (self._all_options.paths.max_gap_s, max_speed / 10)
                if self._tracks.are_boxes
                else (self._all_options.identity.hidden_track_timeout_s, max_speed / 50)
            )
            pairs.append(self._find_nearest_starts(ends, starts, speed, timeout_s / 2, timeout_s))
        # `unique_counts` sorts. `unique` hashes, which is far slower on long recordings.
        keys, _ = np.unique_counts(np.concatenate([x * row_count + y for x, y in pairs]))
        sources, targets = np.divmod(keys, row_count)
        is_forward = steps[targets] > steps[sources]
        return sources[is_forward], targets[is_forward]

    def _find_nearest_starts(
        self, ends: Indices, starts: Indices, speed: float, gap_s: float, max_gap_s: float
    ) -> tuple[Indices, Indices]:
        """Searches space and time, converted by `speed`, around `gap_s` after each of `ends`."""
        times = self._times[self._steps]
        stabilized = self._camera_path.subtract_translation(self._centres, self._steps)
        space_time = np.c_[stabilized, speed * times]
        _, nearest = KDTree(space_time[starts]).query(
            space_time[ends] + (0, 0, speed * gap_s),
            range(1, min(self._options.candidate_count, len(starts)) + 1),
        )
        ends, starts = ends.repeat(nearest.shape[1]), starts[nearest.ravel()]
        is_in_range = times[starts] - times[ends] <= max_gap_s
        return ends[is_in_range], starts[is_in_range]


def label_components(sources: Indices, targets: Indices, node_count: int) -> Indices:
    graph = coo_array((np.ones(len(sources)), (sources, targets)), (node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(int)


def find_successors(ids: Indices, direction: int = 1) -> Indices:
    """Returns each row's next row with the same id, or -1. A `direction` of -1 reverses time."""
    order, successors = np.argsort(ids, kind="stable")[::direction], np.full(len(ids), -1)
    is_same_track = np.diff(ids[order]) == 0
    successors[order[:-1][is_same_track]] = order[1:][is_same_track]
    return successors


def _find_absent_rows(rows: Indices, row_count: int) -> Indices:
    return np.flatnonzero(np.bincount(rows[rows >= 0], minlength=row_count) == 0)


def _compute_mahalanobis_distances(
    residuals: Float[np.ndarray, "n 2 2"], covariances: Float[np.ndarray, "n 2 2"]
) -> tuple[Scalars, Scalars]:
    """Returns squared distances and determinants, in closed form: `np.linalg` is slower."""
    position_variance, covariance, _, velocity_variance = covariances.reshape(-1, 4).T
    determinants = position_variance * velocity_variance - covariance * covariance
    return (
        velocity_variance * compute_squared_norms(residuals[:, 0])
        - 2 * covariance * (residuals[:, 0] * residuals[:, 1]).sum(1)
        + position_variance * compute_squared_norms(residuals[:, 1])
    ) / determinants, determinants
