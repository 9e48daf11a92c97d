"""Every parameter of the zero-shot fusion."""

import dataclasses

from mvbev.geometry.people import PERSON_HEIGHT_M


@dataclasses.dataclass(frozen=True)
class FusionOptions:
    """Costs and evidence are in nats. `std` is a standard deviation.

    A box's features are its centre x, top, bottom and width, in units of the person's height.
    """

    # A box, given a person. A pair of values is for a person in clear view, and fully occluded.
    box_stds: tuple[float, ...] = (0.03, 0.025, 0.04, 0.09)  # until a camera's own are learned
    student_t_dofs: tuple[float, ...] = (6.0, 4.0, 3.0, 4.0)  # of the features' residuals
    match_evidence: float = 8.5  # from a perfect box with a score of 1
    score_weights: tuple[float, float] = (4.0, 2.0)  # of the log of a box's score
    feet_costs: tuple[float, float] = (4.5, 1.7)  # for a box that ends above the feet
    occluded_width_loss: float = 0.06
    detection_rate: float = 0.96  # in clear view, until a camera's own is learned
    occluded_miss_rate: float = 0.75  # times the occluded fraction to the power of
    occlusion_exponent: float = 4.0
    max_clear_occlusion: float = 0.3  # of a box that shows a person clearly
    min_image_fraction: float = 0.1  # of a person, for a box to be possible

    # Appearance.
    appearance_weight: float = 8.0  # cost per unit by which a box's cosine similarity is
    neutral_cosine: float = 0.5  # below this
    embedding_gain: float = 0.3  # weight of one step in a person's embedding
    min_embedding_std: float = 0.2  # added to each component's, before standardizing
    embedding_bias: float = 2.0  # a constant component, so that featureless boxes are alike

    # A person, given the previous step.
    process_std_mps: float = 0.4  # of the velocity's change in 1 s
    height_process_std_m: float = 0.025  # of the height's change in 1 s
    max_prior_evidence: float = 6.0  # carried to the next step
    max_position_std_m: float = 1.0  # above it, a person with no box is dropped
    continuity_evidence: float = 4.0  # for a box to go to a likely person, not to start a new one
    prior_timeout_s: float = 1.5  # after a longer interval, everyone is new

    # A new person.
    position_std_m: float = 0.5  # around the position that one box suggests
    speed_std_mps: float = 0.8
    height_m: float = PERSON_HEIGHT_M  # of a typical person, until the site's own is learned
    height_std_m: float = 0.1
    short_height_m: float = 1.2  # of a child, or a seated or crouching person
    short_height_std_m: float = 0.25
    short_cost: float = 2.5
    margin_m: float = 2.0  # searched beyond the area, or people outside would be pulled in

    # A detection.
    view_cost: float = 1.9  # for each further view that covers a person,
    max_view_count: int = 4  # up to this many views
    new_person_cost: float = 4.5  # unless the only view that covers them has a clear box
    min_miss_cost: float = 0.3  # at which a view covers a person
    overlap_cost: float = 14.0  # for the less likely of two people at one position,
    min_distance_m: float = 0.4  # which falls to 0 at this distance
    min_evidence: float = -4.0  # below which a person is dropped,
    min_clear_evidence: float = 4.0  # unless one clear box gives this much
    evidence_per_logit: float = 3.0  # of the score
    threshold: float = 0.5  # the score at which a detection is strong
    single_box_variance_ratio: float = 3.0  # of the reported position, to the posterior's
    edge_margin_m: float = 1.0  # from floor that no camera sees, where a person may leave

    # What is learned about the site.
    prior_sample_count: float = 20.0  # the weight of each initial value
    max_sample_count: int = 400  # older samples decay
    max_height_error_m: float = 0.3  # bounds one person's effect on the typical height
    box_std_range: tuple[float, float] = (0.85, 3.0)  # relative to `box_stds`
    bias_gain: float = 0.8  # the fraction of a camera's mean residual that is corrected
    cell_size_m: float = 0.5  # of the map of each camera's detection rate
    cell_prior_count: float = 5.0  # the weight of `detection_rate` in each cell
    min_speed_mps: float = 0.3  # of a person who updates that map
