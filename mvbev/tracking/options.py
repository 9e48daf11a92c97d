"""Every parameter of tracking and refinement.

Costs and evidence are in nats. A "size" is 1 m for a point, and the square root of its area for
a box. `std` is a standard deviation.
"""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le

from mvbev.errors import InputError

# The upper bounds prevent overflow.
Positive = Annotated[float, Gt(0), Le(1_000_000)]
NonNegative = Annotated[float, Ge(0), Le(1_000_000)]
Fraction = Annotated[float, Ge(0), Le(1)]
Count = Annotated[int, Ge(1), Le(10_000_000)]


@dataclasses.dataclass(frozen=True)
class MotionOptions:
    """The constant-velocity model of `LikelihoodAssociation` and of refinement."""

    point_position_std_m: Positive = 0.15  # of a detection, in `PointAssociation` too
    point_speed_std_mps: Positive = 0.8  # of a new track, per axis
    point_process_std_mps: NonNegative = 0.23  # of the velocity's change in 1 s, at rest
    box_position_std: Positive = 0.09  # the same three for boxes, in sizes and sizes per second
    box_speed_std: Positive = 2.5
    box_process_std: NonNegative = 0.3
    reference_score: Fraction = 0.9  # a box's error is `box_position_std` from this score up,
    score_noise: NonNegative = 1.5  # and grows by this fraction per unit of score less
    min_point_std_m: Positive = 0.05  # added to the error that a detected point states for itself
    relative_process_std: NonNegative = 0.2  # further change in 1 s, as a fraction of the speed
    student_t_dof: Positive = 4.0  # degrees of freedom of all residuals; lower allows more outliers


@dataclasses.dataclass(frozen=True)
class AssociationOptions:
    """The matching costs of `LikelihoodAssociation`."""

    max_point_cost: float = 8.0  # above it, starting a new track is likelier than the match
    max_box_cost: float = 11.0
    gate_std: Positive = 6.0  # search radius, in stds of the predicted position
    lost_gate_std: Positive = 2.7  # the same for a lost track, if there are no embeddings
    lost_cost: NonNegative = 2.0  # for a track that missed the previous step
    miss_cost: NonNegative = 0.7  # times the log of the number of missed steps
    exit_cost: NonNegative = 3.0  # for a track predicted outside the bounds of all detections
    area_margin_m: NonNegative = 1.0  # those bounds start as the area plus this margin
    new_class_cost: NonNegative = 4.0  # for a class that the track has never had
    weak_score_ratio: Fraction = 0.3  # of the threshold: lower scores are discarded
    weak_cost: NonNegative = 2.0  # for a weak detection, which scores below the threshold
    weak_timeout_s: NonNegative = 1.5  # a weak detection matches this long after the last hit,
    weak_timeout_steps: NonNegative = 2.5  # or this many steps, if that is longer
    appearance_weight: NonNegative = 7.0  # cost per unit of the embeddings' cosine similarity
    neutral_cosine: Fraction = 0.6  # the similarity that costs 0
    embedding_rate_hz: Fraction = 0.2  # minimum weight of a new embedding, per second
    max_background_cosine: Fraction = 0.95  # between detections; above it, embeddings say nothing
    size_std: Positive = 0.08  # of log width and log height, between different objects
    min_size_std: Positive = 0.03  # of one box's; above this, it is estimated from the residuals
    min_height_std: Positive = 0.008  # the same for a person's log height
    size_variance_rate_hz: NonNegative = 0.8  # growth of a track's variance, relative to that
    size_std_per_travel: NonNegative = 0.04  # further std, per size that the box has moved
    perspective_exponent: NonNegative = 2.0  # a box's speed grows as its size to this power
    max_size_cost: NonNegative = 3.0  # for each of width and height
    size_std_scale: Positive = 1.2  # ratio of the estimated std to the mean absolute residual
    size_std_prior_count: Count = 20  # matches that weigh as much as the initial estimate,
    size_std_window_count: Count = 300  # and as any later one at most
    tracklet_evidence: NonNegative = 2.0  # if the detector itself links two rows; refinement too
    expected_distance_std: Positive = (
        1.1  # points' process noise grows while the mean residual exceeds this,
    )
    max_process_factor: Annotated[float, Ge(1), Le(1000)] = 4.0  # by up to this factor
    process_prior_count: Count = 20  # matches that weigh as much as the current factor
    covariance_gain: NonNegative = 3.0  # a residual's covariance, per unit of a detection's own
    score_weight: NonNegative = 3.5  # cost per unit of change in a box's score
    box_step_std: NonNegative = 0.5  # minimum std of a new box's motion, in sizes per step
    truncation_std: NonNegative = 1.5  # a lost box's further error, per change of log aspect ratio
    aspect_decay_s: Positive = 2.0  # time constant of the mean that this change is measured from
    shift_decay_s: Positive = 0.2  # time constant of a camera pan that is estimated from boxes
    shift_memory_s: Positive = 2.0  # time constant of the estimate of the camera's shake
    min_shift_correlation: Fraction = 0.1  # of the boxes' residuals; below it, the camera is fixed
    min_shift_match_count: Positive = 2.5  # expected matches that an estimate needs
    max_candidate_count: Count = 16  # nearest detections that a track may match, in a large crowd
    lateral_std: Positive = 0.2  # of a vehicle's sideways residual, relative to size and total std
    min_speed_hits: Count = 3  # before a track's speed enters the prior for new tracks


@dataclasses.dataclass(frozen=True)
class LifeCycleOptions:
    """When `LikelihoodAssociation` reports and ends a track.

    Evidence is the sum of a track's score logits relative to the threshold's. The track is
    reported while that is not negative.
    """

    lost_track_timeout_s: NonNegative = 5.0  # since the last hit, in `PointAssociation` too
    max_evidence: Positive = 3.0  # bound on its magnitude
    evidence_rate_hz: Positive = 6.0  # detections per second that count as independent
    motion_evidence: NonNegative = 1.0  # per detection, if the camera motion is known, and
    min_moving_speed: NonNegative = 0.5  # the ground speed exceeds this, in sizes per second
    confirmation_s: NonNegative = 0.1  # a track is first reported after steps that last this long,
    instant_evidence: NonNegative = 1.0  # or with this evidence
    adjacent_radius_m: NonNegative = 1.0  # a point this near a reported track also needs
    adjacent_confirmation_s: NonNegative = 0.55  # this time,
    adjacent_evidence: NonNegative = 2.5  # or this evidence
    duplicate_iou: Fraction = 0.7  # a box that overlaps a better one by more starts no track
    coast_timeout_s: NonNegative = 0.55  # a missed point is reported at its prediction this long,
    coast_radius_m: NonNegative = 1.0  # if a detected track is within this distance,
    min_coast_hits: Count = 5  # it has this many hits,
    min_coast_evidence: float = 1.0  # and more than this evidence


@dataclasses.dataclass(frozen=True)
class IdentityOptions:
    """When a new track takes the id of one that was hidden, or that left and is re-identified."""

    hidden_track_timeout_s: NonNegative = 61.0  # since the last hit
    min_hits: Count = 4  # that a hidden track needs
    max_return_cost: float = 4.0  # above it, a new object is likelier
    max_cue_evidence: NonNegative = 2.0  # by which size and embedding may lower that cost
    gate_std: Positive = 3.0  # search radius around where it vanished, in these stds:
    point_return_std_m: Positive = 0.4
    hidden_speed_mps: NonNegative = 0.4  # growth of that std,
    hidden_travel_s: NonNegative = 4.0  # for this long
    box_return_std: Positive = 0.12  # in sizes, for a box that was
    max_moving_gap_s: NonNegative = 0.4  # hidden at most this long
    parked_return_std: Positive = 0.06  # the same after any longer gap, for a box that was
    max_parked_speed: NonNegative = 0.25  # at most this fast, in sizes per second
    edge_cost: NonNegative = 3.0  # for each end of the gap that is at an edge:
    edge_margin_m: NonNegative = 0.6  # this near the area's, or
    exit_horizon_s: NonNegative = 1.0  # with no area, leaving all detections' bounds in this time
    reid_timeout_s: NonNegative = 300.0  # refinement re-identifies a person who returns this soon,
    min_reid_duration_s: NonNegative = 2.0  # if both tracks last this long, and
    max_reid_distance: Fraction = 0.05  # their mean embeddings' cosine distance is under this, and
    reid_distance_ratio: Fraction = 0.5  # under this fraction of the closest concurrent tracks'
    reid_candidate_count: Count = 500  # later tracks that each one is compared with


@dataclasses.dataclass(frozen=True)
class PathOptions:
    """How refinement joins a moving box across a long occlusion, along other tracks' paths."""

    max_gap_s: NonNegative = 15.0
    max_cost: float = 6.0  # above it, a new object is likelier
    min_speed: Positive = 0.5  # at both ends of the gap, in sizes per second
    radius: Positive = 0.7  # sizes: another track that passes this near is on the same path
    duration_std: Positive = 0.2  # of the log of the gap's duration
    unknown_path_cost: NonNegative = 1.0  # if no track passes both ends; then the path is straight,
    direction_std: Positive = 0.15  # within this many radians


@dataclasses.dataclass(frozen=True)
class HeadingOptions:
    """How `LikelihoodAssociation` tells a vehicle's front from its rear."""

    min_speed: Positive = 0.25  # lengths per second along the axis, which count as motion
    min_travel: Positive = 0.2  # lengths of recent displacement, which count as motion too
    travel_decay_s: Positive = 10.0  # time constant of that displacement
    motion_logit: Positive = 8.0  # front logit from motion; a detector's is capped at half of it
    max_averaged_hits: Count = 10  # window of the running mean of the detector's front logits
    lane_weight: NonNegative = 3.0  # front logit from unanimous traffic in the same lane
    lane_sample_count: Count = 1000  # recent observations of moving vehicles that vote
    lane_length_std: Positive = 10.0  # range of a vote along the vehicle, in lengths
    lane_breadth_std: Positive = 0.9  # and across it, in breadths
    min_lane_cosine: Fraction = 0.9  # between the vehicle's axis and a voter's direction
    lane_prior_weight: Positive = 0.3  # votes for neither direction


@dataclasses.dataclass(frozen=True)
class RefinementOptions:
    """Offline relinking, filtering and interpolation."""

    first_pass_slack: float = -1.0  # added to the association's maximum cost, in each pass
    second_pass_slack: float = 4.5
    round_count: Count = 3  # assignment rounds per pass
    max_link_gap_s: NonNegative = 3.1  # that a new link may span
    max_embedding_link_gap_s: NonNegative = 5.1  # the same, if there are embeddings
    candidate_count: Count = 24  # nearest track starts that a track's end may link to
    gate_std: Positive = 3.0  # search radius, in stds of the predicted position
    appearance_weight: NonNegative = 14.0  # cost per unit of the mean embeddings' similarity
    neutral_cosine_margin: Fraction = 0.15  # a similarity this far below the median link's costs 0
    embedding_decay_s: Positive = 8.0  # time constant of those means
    gap_cost: NonNegative = 1.5  # times the log of the number of steps that a link spans,
    box_gap_cost: NonNegative = 3.0  # and the same for boxes
    exit_cost: NonNegative = 2.0  # for each end extrapolated outside the bounds of all tracks
    reversal_cost: NonNegative = 6.0  # for headings that differ by more than
    reversal_angle_deg: Annotated[float, Ge(0), Le(180)] = 120.0
    size_std: Positive = 0.1  # of log width and log height
    max_online_link_cost: float = -1.5  # of unoriented boxes: cut only for a better link
    height_decay_s: Positive = 4.0  # time constant of the mean heights before and after a link
    height_weight: NonNegative = 1.0  # of their negative log-likelihood ratio
    max_height_cost: NonNegative = 5.0
    max_overlap_distance: NonNegative = (
        1.2  # metres and seconds, from a start to an end it replaces
    )
    min_return_gap_s: NonNegative = 1.0  # shorter gaps are linked by motion alone
    min_duration_s: NonNegative = 1.7  # a shorter track is dropped, unless it has
    sufficient_observation_count: Count = 10  # this many observations, or
    min_duration_ratio: NonNegative = 0.5  # this fraction of the median duration
    min_observation_count: Count = 3  # and this many observations, or
    min_box_displacement: NonNegative = 1.0  # is a box that moves this many sizes, or
    min_point_displacement_m: NonNegative = 0.5  # is a point that moves this far
    min_point_observation_count: Count = 5  # in this many observations
    far_displacement: NonNegative = 5.0  # sizes: a box that moves further over the ground needs
    far_score_ratio: Fraction = 0.5  # only this fraction of the threshold as its mean score
    heading_vote_decay: Fraction = 0.6  # per later row: the last two outvote the rest, one does not
    max_fill_gap_s: NonNegative = 2.1  # longer gaps are not interpolated
    max_box_fill_gap_s: NonNegative = 1.05  # the same for boxes, unless the gap is at most
    short_gap_step_count: Count = 5  # this many steps; so many count as 0 in a track's mean score
    velocity_window_s: NonNegative = 1.05  # a line is fitted over this time before and after a row
    max_velocity_gap_s: NonNegative = 2.1  # the same for adjacent rows, for low sampling rates
    window_row_count: Count = 100_000  # a longer recording is refined in windows of this size,
    window_margin_s: Positive = 8.0  # which see this time before and after the rows they return


@dataclasses.dataclass(frozen=True)
class PaperPointOptions:
    """`PointAssociation`. After one `step_s`, its gates are the paper's 0.4 m and 2.5 m."""

    step_s: Positive = 0.5  # the interval for which the paper states its settings
    speed_std_mps: NonNegative = 1.0  # of a new track, per axis
    process_variance: NonNegative = 0.5  # (m/s)^2 added to the velocity's variance per second
    first_gate_m: NonNegative = 0.3  # each pass's gate: a distance, plus a speed times dt
    first_gate_mps: NonNegative = 0.2
    second_gate_m: NonNegative = 0.5
    second_gate_mps: NonNegative = 4.0
    appearance_weight: Fraction = 0.98  # of cosine distance, against Mahalanobis distance
    embedding_momentum: Fraction = 0.9  # weight of a track's embedding after one `step_s`


@dataclasses.dataclass(frozen=True)
class PaperBoxOptions:
    """`BoxAssociation`, which is TransTrack's. Its cost is 1 - GIoU, and not in nats."""

    max_cost: Positive = 1.2
    max_reid_cost: Positive = 0.9  # with embeddings, for the mean of that and the cosine distance
    first_step_slack: NonNegative = 0.5  # for a track with one box, whose motion is unknown
    max_missed_steps: Annotated[int, Ge(0)] = 32  # after which a lost track ends


@dataclasses.dataclass(frozen=True)
class TrackerOptions:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    motion: MotionOptions = MotionOptions()
    association: AssociationOptions = AssociationOptions()
    life_cycle: LifeCycleOptions = LifeCycleOptions()
    identity: IdentityOptions = IdentityOptions()
    paths: PathOptions = PathOptions()
    headings: HeadingOptions = HeadingOptions()
    refinement: RefinementOptions = RefinementOptions()
    paper_points: PaperPointOptions = PaperPointOptions()
    paper_boxes: PaperBoxOptions = PaperBoxOptions()

    @classmethod
    def from_dict(cls, overrides: Mapping[str, Any] | None) -> "TrackerOptions":
        """Validates `{GROUP: {KEY: value}}`. Omitted keys keep their defaults."""
        if not overrides:
            return cls()
        import pydantic  # slow to import

        try:
            return pydantic.TypeAdapter(cls).validate_python(_convert_to_text(overrides))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            name = ".".join(map(str, ("tracker_options", *first["loc"])))
            if first["type"] == "unexpected_keyword_argument":
                group = getattr(cls(), str(first["loc"][0]), cls)
                keys = ", ".join(field.name for field in dataclasses.fields(group))
                raise InputError(f"{name} is not an option. Expected one of: {keys}.") from None
            raise InputError(f"{name}={first['input']} is invalid. {first['msg']}.") from None


def _convert_to_text(value: Any) -> Any:
    """Leaves become text, as from a flag. Pydantic would otherwise accept True as 1."""
    if hasattr(value, "items"):
        return {key: _convert_to_text(item) for key, item in value.items()}
    return str(value)


DEFAULT_OPTIONS = TrackerOptions()
