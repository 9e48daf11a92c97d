"""The default association, for points and boxes: a match costs its negative log-likelihood."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logit

from mvbev.geometry.assignment import Indices, Values, find_neighbours
from mvbev.geometry.boxes import compute_iou, make_boxes
from mvbev.geometry.grid import Area
from mvbev.geometry.oriented import make_unit_vectors
from mvbev.records import CLASS_INDEX, UNKNOWN_ID, Detections, Rows
from mvbev.tracking.camera_motion import MotionExtrapolator
from mvbev.tracking.cues import CueModel, CueState
from mvbev.tracking.headings import HeadingEstimator, OrientedState
from mvbev.tracking.identity import compute_point_return_stds, compute_return_costs
from mvbev.tracking.motion import (
    IS_AT_EDGE,
    LOG_HEIGHT,
    NOISE_FACTOR,
    PROCESS_FACTOR,
    TRACKLET_ID,
    Centres,
    compute_bounds,
    compute_centres_and_scales,
    compute_log_aspects,
    compute_noise_factors,
    compute_squared_norms,
    compute_student_t_cost,
    create_motion_model,
    is_out_of_bounds,
)
from mvbev.tracking.options import DEFAULT_OPTIONS, TrackerOptions
from mvbev.tracking.shift import ShiftEstimator
from mvbev.tracking.tracker import AssociationStrategy, Candidates, TrackState

Mask = Bool[np.ndarray, "tracks"]


@dataclasses.dataclass
class LikelihoodState(CueState):
    geometry: Float[np.ndarray, "tracks 2_or_4"]  # of the last hit, as are the next three
    noise_factors: Float[np.ndarray, "tracks"]
    position_covariances: Float[np.ndarray, "tracks 2 2"] | None
    is_at_edge: Mask | None  # of the area, or of the cameras' views
    mean_aspects: Float[np.ndarray, "tracks"] | None  # a box's running mean log aspect ratio
    evidence: Float[np.ndarray, "tracks"]


@dataclasses.dataclass
class OrientedLikelihoodState(LikelihoodState, OrientedState):
    """For detections that have shapes."""


class LikelihoodAssociation(AssociationStrategy[LikelihoodState]):
    """For one sequence. A detection is strong if it scores at least `threshold`, and else weak."""

    def __init__(
        self,
        threshold: float = 0.5,
        area: Area | None = None,
        options: TrackerOptions = DEFAULT_OPTIONS,
    ) -> None:
        self.threshold, self.area, self.options = threshold, area, options
        self._headings = HeadingEstimator(options.headings)
        self._extrapolator = MotionExtrapolator()
        self._shift_estimator = ShiftEstimator(options.association)
        self._cues = CueModel(options)
        self._bounds = (  # of all detections
            np.transpose(area.expand(options.association.area_margin_m))
            if area
            else np.zeros((0, 2))
        )
        self._speed_std, self._process_factor, self._dt = 0.0, 1.0, np.inf

    def create_tracks(self, base: TrackState, detections: Detections) -> LikelihoodState:
        self._has_camera_motion = detections.camera_motion is not None
        self._are_boxes = detections.places.shape[1] == 4
        self._model = create_motion_model(detections.places, self.options)
        centres, scales = compute_centres_and_scales(detections.places)
        factors = compute_noise_factors(detections, self.options.motion)
        means, covariances = self._model.initialize_states(centres, scales, factors)
        self._bounds = compute_bounds(np.concatenate([centres, self._bounds]))
        evidence = logit(detections.scores.clip(1e-3, 0.999)) - logit(min(self.threshold, 0.999))
        is_at_edge = detections.is_at_view_edge
        if self.area:
            is_inside = self.area.expand(-self.options.identity.edge_margin_m).contains(centres)
            is_at_edge = ~is_inside if is_at_edge is None else is_at_edge | ~is_inside
        tracks = LikelihoodState(
            **vars(base),
            **self._cues.create_fields(detections, factors),
            means=means,
            covariances=covariances,
            embeddings=detections.embeddings,
            centres=centres,
            scales=scales,
            geometry=detections.places,
            noise_factors=factors,
            position_covariances=detections.position_covariances,
            is_at_edge=is_at_edge,
            mean_aspects=compute_log_aspects(detections.places) if self._are_boxes else None,
            evidence=np.minimum(evidence, self.options.life_cycle.max_evidence),
        )
        if detections.shapes is None:
            return tracks
        logits = (
            np.ones(len(base.ids)) if detections.front_logits is None else detections.front_logits
        )
        return OrientedLikelihoodState(
            **vars(tracks),
            shapes=detections.shapes,
            front_logits=logits.clip(max=self.options.headings.motion_logit / 2),
            displacements=np.zeros_like(centres),
        )

    def predict_tracks(
        self, tracks: LikelihoodState, time: float, dt: float, detections: Detections
    ) -> LikelihoodState:
        options, self._dt = self.options.association, dt
        is_kept = self._is_recent(tracks, time)
        if (has_speed := is_kept & (tracks.hit_counts >= options.min_speed_hits)).any():
            squared_speeds = compute_squared_norms(tracks.means[:, 1]) / tracks.scales**2
            self._speed_std = np.sqrt(squared_speeds[has_speed].sum() / has_speed.sum() / 2)
        if not is_kept.all():
            is_kept |= np.isfinite(self._compute_return_stds(tracks, time))
        tracks = tracks.select(is_kept)
        is_new = tracks.hit_counts + tracks.miss_counts == 1
        speed_std = max(self._speed_std, self._model.speed_std)
        if tracks.mean_aspects is not None:
            speed_std = max(speed_std, options.box_step_std / dt)
            # The centre of a partly occluded box is off by about the part that is missing.
            aspects = compute_log_aspects(tracks.geometry)
            offsets = options.truncation_std * (aspects - tracks.mean_aspects) * tracks.scales
            tracks.covariances[:, 0, 0] += offsets**2 * (tracks.miss_counts == 1)
        tracks.covariances[is_new, 1, 1] = (speed_std * tracks.scales[is_new]) ** 2
        tracks.size_variances += options.size_variance_rate_hz * dt
        tracks.means, tracks.covariances = self._model.predict_states(
            tracks.means, tracks.covariances, dt, tracks.scales * self._process_factor
        )
        self.camera_motion = None
        if (camera_motion := self._extrapolator.fill_motion(detections.camera_motion)) is not None:
            tracks.means = tracks.means @ camera_motion[:, :2].T + [camera_motion[:, 2], [0, 0]]
            tracks.centres = tracks.centres @ camera_motion[:, :2].T + camera_motion[:, 2]
            self._headings.apply_camera_motion(camera_motion)
        elif self._are_boxes:
            self.camera_motion = np.eye(2, 3)
            self._shift_tracks(tracks, self._shift_estimator.predict_shift(dt))
        return tracks

    def find_candidates(
        self, tracks: LikelihoodState, detected: LikelihoodState, time: float, dt: float
    ) -> Iterator[Candidates]:
        """Yields strong detections, then weak ones. Allowed pairs have negative costs."""
        options, dof = self.options.association, self.options.motion.student_t_dof
        predicted, prior_variances = tracks.means[:, 0], tracks.covariances[:, 0, 0]
        reference_variances = (self._model.position_std * tracks.scales) ** 2
        is_lost = tracks.miss_counts > 0
        has_embeddings = detected.embeddings.shape[1] > 0 and self._cues.are_embeddings_distinct
        gates = np.where(is_lost & (not has_embeddings), options.lost_gate_std, options.gate_std)
        radii = gates * np.sqrt(
            prior_variances + reference_variances + self._shift_estimator.variance
        )
        recent = self._is_recent(tracks, time).nonzero()[0]
        rows, columns = find_neighbours(
            predicted[recent], detected.centres, radii[recent], options.max_candidate_count
        )
        rows = recent[rows]
        residuals = detected.centres[columns] - predicted[rows]
        noise_variances = reference_variances[rows] * detected.noise_factors[columns] ** 2
        variances = prior_variances[rows] + noise_variances
        track_costs = (
            options.lost_cost * is_lost
            + options.miss_cost * np.log(np.maximum(tracks.miss_counts, 1))
            - np.minimum(tracks.evidence, 0)
            + options.exit_cost * is_out_of_bounds(predicted, self._bounds)
            - self._model.max_cost
        )
        costs = (
            track_costs[rows]
            + np.log(variances / reference_variances[rows] / 2)
            + self._cues.compute_costs(tracks, detected, rows, columns)
        )
        if self._are_boxes:  # occlusion lowers a score gradually
            costs += options.score_weight * np.abs(detected.scores[columns] - tracks.scores[rows])
        if self.camera_motion is not None:
            shift = self._shift_estimator.correct_shift(
                (rows, columns, np.where(is_lost[rows], np.inf, costs)),
                residuals,
                variances,
                dt,
                dof,
            )
            self._shift_tracks(tracks, shift)
            residuals -= shift
        if isinstance(tracks, OrientedState):
            offsets = (residuals * make_unit_vectors(tracks.shapes[rows, 0] + 90)).sum(1)
            lateral_variances = options.lateral_std**2 * (variances + tracks.scales[rows] ** 2)
            # 0.5 is about this term's expected value.
            costs += compute_student_t_cost(offsets**2 / lateral_variances, 1, dof) - 0.5
        if detected.position_covariances is None:
            costs += compute_student_t_cost(compute_squared_norms(residuals) / variances, 2, dof)
        else:
            covariances = options.covariance_gain * detected.position_covariances[columns]
            costs += _compute_anisotropic_costs(residuals, variances, covariances, dof)

        if (is_strong := detected.scores[columns] >= self.threshold).all():
            yield rows, columns, costs
            return
        yield rows[is_strong], columns[is_strong], costs[is_strong]
        timeout_s = max(options.weak_timeout_steps * dt, options.weak_timeout_s)
        is_weak = ~is_strong & (time - tracks.times[rows] <= timeout_s)
        yield rows[is_weak], columns[is_weak], costs[is_weak] + options.weak_cost

    def find_returns(self, tracks: LikelihoodState, new_rows: Indices, time: float) -> Candidates:
        options, stds = self.options.identity, self._compute_return_stds(tracks, time)
        hidden = np.flatnonzero(np.isfinite(stds) & (tracks.miss_counts > 0))
        rows, columns = find_neighbours(
            tracks.centres[hidden],
            tracks.centres[new_rows],
            options.gate_std * (stds * tracks.scales)[hidden],
            self.options.association.max_candidate_count,
        )
        rows, columns = hidden[rows], new_rows[columns]
        is_later = tracks.hit_counts[columns] <= tracks.miss_counts[rows]
        rows, columns = rows[is_later], columns[is_later]
        offsets = (tracks.centres[columns] - tracks.centres[rows]) / tracks.scales[rows, None]
        cue_costs = self._cues.compute_costs(tracks, tracks, rows, columns)
        costs = compute_return_costs(offsets, stds[rows], cue_costs, self.options)
        if self._are_boxes:
            if self._shift_estimator.variance:  # such a camera motion is too inexact for long gaps
                costs[time - tracks.times[rows] > options.max_moving_gap_s] = np.inf
            return rows, columns, costs
        if tracks.is_at_edge is None:  # the edge is then as far as any detection has been
            exits = tracks.centres + options.exit_horizon_s * tracks.means[:, 1]
            is_exit = is_out_of_bounds(exits, self._bounds)
            costs += 2 * options.edge_cost * is_exit[rows]
        else:
            is_exit = tracks.is_at_edge
            costs += options.edge_cost * is_exit[rows] + options.edge_cost * is_exit[columns]
        # The more tracks end away from the edge, the less likely each one is to return.
        return rows, columns, costs + np.log(max((~is_exit[hidden]).sum(), 1))

    def correct_tracks(self, tracks: LikelihoodState, detected: LikelihoodState) -> None:
        options, life_cycle = self.options.association, self.options.life_cycle
        centres, dt = detected.centres, detected.times - tracks.times
        if not self._are_boxes:
            self._update_process_factor(tracks, detected)
        detected.means, detected.covariances = self._model.correct_states(
            tracks.means, tracks.covariances, centres, detected.scales * detected.noise_factors
        )
        self._cues.correct_cues(tracks, detected)
        if tracks.mean_aspects is not None and detected.mean_aspects is not None:
            decay = np.exp(-dt / options.aspect_decay_s)
            detected.mean_aspects += decay * (tracks.mean_aspects - detected.mean_aspects)
            # In perspective, a box that grows both ways also speeds up.
            width, height = (detected.log_sizes - tracks.log_sizes).T
            growth = np.where(np.abs(width) < np.abs(height), width, height) * (width * height > 0)
            detected.means[:, 1] *= np.exp(options.perspective_exponent * growth)[:, None]
        is_moving = self._has_camera_motion and (
            compute_squared_norms(detected.means[:, 1])
            > (life_cycle.min_moving_speed * detected.scales) ** 2
        )
        evidence = detected.evidence + life_cycle.motion_evidence * np.asarray(is_moving)
        # Errors in consecutive frames are correlated, so evidence is weighted by time.
        evidence = tracks.evidence + evidence * (life_cycle.evidence_rate_hz * dt).clip(max=1)
        detected.evidence = evidence.clip(-life_cycle.max_evidence, life_cycle.max_evidence)
        if isinstance(tracks, OrientedState) and isinstance(detected, OrientedState):
            self._headings.correct_headings(tracks, detected, centres)

    def select_reported(self, tracks: LikelihoodState, time: float, is_first_step: bool) -> Mask:
        options, is_present = self.options.life_cycle, tracks.miss_counts == 0
        if self.area:
            positions, velocities = tracks.means.swapaxes(0, 1)
            can_coast = (
                (time - tracks.times <= options.coast_timeout_s)
                & (tracks.hit_counts >= options.min_coast_hits)
                & (tracks.evidence > options.min_coast_evidence)
                & self.area.contains(positions + options.coast_timeout_s * velocities)
            )
            # Two adjacent people can yield one detection. An isolated miss is likelier an exit.
            radii = np.full(len(positions), options.coast_radius_m)
            adjacent_rows, _ = find_neighbours(positions, positions[is_present], radii, 1)
            is_present[adjacent_rows] |= can_coast[adjacent_rows]
        is_confirmed = (
            (tracks.ids != UNKNOWN_ID)
            | (tracks.evidence >= options.instant_evidence)
            | (tracks.hit_counts * self._dt >= options.confirmation_s)
        )
        if not self._are_boxes:
            is_confirmed[self._find_possible_duplicates(tracks)] = False
        return is_present & is_confirmed & (tracks.evidence >= 0)

    def select_new(
        self, detected: LikelihoodState, is_unmatched: Bool[np.ndarray, "detections"]
    ) -> Bool[np.ndarray, "detections"]:
        """A box that nearly equals a matched or higher-scoring one is a duplicate."""
        if not (self._are_boxes and is_unmatched.any()):
            return is_unmatched
        new, centres = is_unmatched.nonzero()[0], detected.centres
        rows, others = find_neighbours(
            centres[new],
            centres,
            detected.scales[new] / 2,
            self.options.association.max_candidate_count,
        )
        ranks = np.lexsort((-detected.scores, is_unmatched)).argsort()
        is_outranked = ranks[others] < ranks[new[rows]]
        rows, others, is_new = new[rows[is_outranked]], others[is_outranked], is_unmatched.copy()
        if len(rows):
            ious = compute_iou(detected.geometry[rows], detected.geometry[others])
            is_new[rows[ious > self.options.life_cycle.duplicate_iou]] = False
        return is_new

    def get_columns(self, tracks: LikelihoodState) -> Rows:
        columns = {"places": tracks.geometry}
        if not self._are_boxes:
            columns = {
                "places": np.where(
                    tracks.miss_counts[:, None], tracks.means[:, 0], tracks.geometry
                ),
                "speed": np.sqrt(compute_squared_norms(tracks.means[:, 1])),
            }
        elif isinstance(tracks, OrientedState):
            columns |= self._headings.compute_shape_columns(tracks)
        elif not self._has_camera_motion and (is_weak := tracks.scores < self.threshold).any():
            # An occluded box is less precise than the estimate.
            estimates = make_boxes(tracks.means[:, 0], np.exp(tracks.log_sizes))
            columns = {"places": np.where(is_weak[:, None], estimates, tracks.geometry)}
        return columns | (
            {} if tracks.class_indices is None else {CLASS_INDEX: tracks.class_indices}
        )

    def get_link_cues(self, tracks: LikelihoodState) -> Rows:
        cues = {
            NOISE_FACTOR: tracks.noise_factors,
            PROCESS_FACTOR: np.full(len(tracks.ids), self._process_factor),
            TRACKLET_ID: tracks.tracklet_ids,
            IS_AT_EDGE: tracks.is_at_edge,
            LOG_HEIGHT: tracks.last_log_sizes[:, 0]
            if tracks.last_log_sizes.shape[1] == 1
            else None,
        }
        return {name: values for name, values in cues.items() if values is not None}

    def _find_possible_duplicates(self, tracks: LikelihoodState) -> Indices:
        """A person may be detected twice for a step, and the duplicate then replace them."""
        options, has_id = self.options.life_cycle, tracks.ids != UNKNOWN_ID
        is_young = tracks.hit_counts * self._dt < options.adjacent_confirmation_s
        new = np.flatnonzero(~has_id & is_young & (tracks.evidence < options.adjacent_evidence))
        if not len(new):
            return new
        radii = np.full(len(new), options.adjacent_radius_m)
        centres = tracks.centres[has_id & (tracks.miss_counts == 0)]
        return new[find_neighbours(tracks.centres[new], centres, radii, 1)[0]]

    def _is_recent(self, tracks: LikelihoodState, time: float) -> Mask:
        """Selects the tracks whose motion is still predicted."""
        timeout_s = self.options.life_cycle.lost_track_timeout_s
        return (time - tracks.times <= timeout_s) | (tracks.miss_counts == 0)

    def _compute_return_stds(self, tracks: LikelihoodState, time: float) -> Values:
        """NaN for a track that has timed out, or has too few hits to be trusted."""
        options, gaps_s = self.options.identity, time - tracks.times
        if self._are_boxes:
            speeds = np.sqrt(compute_squared_norms(tracks.means[:, 1])) / tracks.scales
            stds = np.where(speeds <= options.max_parked_speed, options.parked_return_std, np.nan)
            stds[gaps_s <= options.max_moving_gap_s] = options.box_return_std
        else:
            stds = compute_point_return_stds(gaps_s, options)
        is_trusted = tracks.hit_counts >= options.min_hits
        return np.where(is_trusted & (gaps_s <= options.hidden_track_timeout_s), stds, np.nan)

    def _shift_tracks(self, tracks: LikelihoodState, shift: Float[np.ndarray, "2"]) -> None:
        assert self.camera_motion is not None
        if not (shift[0] or shift[1]):
            return
        tracks.means[:, 0] += shift
        self.camera_motion[:, 2] += shift

    def _update_process_factor(self, tracks: LikelihoodState, detected: LikelihoodState) -> None:
        """Raises the process noise while residuals exceed their predicted spread."""
        options = self.options.association
        variances = tracks.covariances[:, 0, 0] + detected.covariances[:, 0, 0]
        squared = compute_squared_norms(detected.centres - tracks.means[:, 0]) / variances
        distances = np.sqrt(squared[tracks.hit_counts >= options.min_speed_hits]).clip(max=3)
        excess = (distances - options.expected_distance_std).sum()
        factor = self._process_factor * np.exp(
            excess / (len(distances) + options.process_prior_count)
        )
        self._process_factor = min(max(factor, 1), options.max_process_factor)


def _compute_anisotropic_costs(
    residuals: Centres, variances: Values, covariances: Float[np.ndarray, "pairs 2 2"], dof: float
) -> Values:
    """Gives the part of the isotropic `variances` that `covariances` explain their shape.

    One camera knows a bearing far better than a depth. A fifth always stays isotropic.
    """
    mean_variances = np.linalg.trace(covariances) / 2
    shapes = covariances - mean_variances[:, None, None] * np.eye(2)
    shapes = np.eye(2) + shapes / np.maximum(variances, mean_variances / 0.8)[:, None, None]
    squared_distances = np.vecdot(residuals, np.linalg.solve(shapes, residuals[..., None])[..., 0])
    return (
        compute_student_t_cost(squared_distances / variances, 2, dof)
        + np.log(np.linalg.det(shapes)) / 2
    )
