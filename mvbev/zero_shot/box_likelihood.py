"""The evidence, in nats, that one camera's boxes show people whose state is uncertain."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mvbev.geometry.assignment import Indices, Values, find_neighbours
from mvbev.geometry.cameras import Camera
from mvbev.geometry.people import project_bodies
from mvbev.zero_shot.options import FusionOptions

ScoredBoxes = Float[np.ndarray, "n 5"]  # left, top, width, height, score
Edges = Float[np.ndarray, "n 4"]  # left, top, right, bottom
States = Float[np.ndarray, "people 5"]  # x, y, height, and the velocity along x and y

# A box's features are its centre x, top, bottom and width.
FEATURES_FROM_EDGES = np.array([[0.5, 0, 0.5, 0], [0, 1, 0, 0], [0, 0, 0, 1], [-1, 0, 1, 0]])
BOTTOM, WIDTH = 2, 3


class Comparison(NamedTuple):
    """People against one view's boxes. Features are in stds, and linearized at the given states."""

    jacobians: Float[np.ndarray, "people 4 5"]
    exposures: Float[np.ndarray, "people"]  # chance of a box, relative to a person in clear view
    rows: Indices  # the person of each pair that may match
    columns: Indices  # and its box
    measurements: Float[np.ndarray, "pairs 4"]  # the `jacobians @ state` that would fit exactly
    max_evidence: Values  # from an exact fit
    occlusions: Values  # the fraction of the person that other boxes cover


class View:
    """One camera's boxes in one step. Its frame was taken `delay_s` after the step's time."""

    def __init__(
        self,
        camera: Camera,
        boxes: ScoredBoxes,
        embeddings: Float[np.ndarray, "n d"],
        delay_s: float,
        box_stds: Float[np.ndarray, "4"],
        box_biases: Float[np.ndarray, "4"],
        options: FusionOptions,
    ) -> None:
        self.camera, self.boxes, self.embeddings, self._options = camera, boxes, embeddings, options
        self._stds, self._biases = box_stds, box_biases
        self._bounds = np.tile(camera.window, 2)
        self._edges = np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]].clip(*self._bounds)
        self._body_from_state = np.eye(3, 5) + delay_s * np.eye(3, 5, 3)
        # With larger stds a box fits by chance more often, so it is weaker evidence.
        penalty = np.log(box_stds / options.box_stds).sum().clip(0)
        self._max_evidence = options.match_evidence - penalty

    def compare_boxes(
        self, states: States, embeddings: Float[np.ndarray, "people d"]
    ) -> Comparison:
        options, bodies = (
            self._options,
            project_bodies(self.camera, states @ self._body_from_state.T),
        )
        edges, sizes_px = bodies.edges.clip(*self._bounds), bodies.sizes_px.clip(1)[:, None]
        image_fractions = (
            bodies.is_valid * _compute_areas(edges) / _compute_areas(bodies.edges).clip(1)
        )
        jacobians = FEATURES_FROM_EDGES @ (bodies.jacobians * (edges == bodies.edges)[..., None])
        jacobians = jacobians @ self._body_from_state / (sizes_px * self._stds)[..., None]

        visible_rows = np.flatnonzero(image_fractions > options.min_image_fraction)
        rows, columns = _find_near_boxes(edges[visible_rows], self._edges)
        rows = visible_rows[rows]
        residuals = (self._edges[columns] - edges[rows]) @ FEATURES_FROM_EDGES.T / sizes_px[rows]
        is_in_front = residuals[:, BOTTOM] > -self._stds[BOTTOM]
        log_clear = is_in_front * _compute_log_clear_fractions(edges[rows], self._edges[columns])
        total_log_clear = np.bincount(rows, log_clear, len(states))
        # A person's own box does not occlude them.
        occlusions = -np.expm1(total_log_clear[rows] - log_clear)
        residuals[:, WIDTH] += options.occluded_width_loss * occlusions
        # A low score is expected of an occluded person, and so are another person's colors.
        score_weights = np.interp(occlusions, (0, 1), options.score_weights)
        cosines = np.vecdot(embeddings[rows], self.embeddings[columns])
        mismatches = (options.neutral_cosine - cosines).clip(0) * embeddings.any(1)[rows]
        return Comparison(
            jacobians,
            image_fractions * self._compute_exposures(-np.expm1(total_log_clear)),
            rows,
            columns,
            (residuals - self._biases) / self._stds + np.matvec(jacobians, states)[rows],
            self._max_evidence
            + score_weights * np.log(self.boxes[columns, 4].clip(1e-6))
            + np.log(self._compute_exposures(occlusions))
            - options.appearance_weight * mismatches * (1 - occlusions),
            occlusions,
        )

    def _compute_exposures(self, occlusions: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
        return 1 - self._options.occluded_miss_rate * occlusions**self._options.occlusion_exponent


def compute_match_costs(
    residuals: Float[np.ndarray, "pairs 4"],
    covariances: Float[np.ndarray, "pairs 4 4"],
    occlusions: Values,
    options: FusionOptions,
) -> tuple[Values, Float[np.ndarray, "pairs 4"]]:
    """Returns each pair's cost, and its features' weights, given the prediction's `covariances`.

    Each feature is conditioned on the earlier ones, so that one outlier does not spoil the others.
    """
    total_costs, weights = np.zeros(len(residuals)), np.empty_like(residuals)
    feet_costs = np.interp(occlusions, (0, 1), options.feet_costs)
    for index, dof in enumerate(options.student_t_dofs):
        column, residual = covariances[:, index], residuals[:, index]
        costs, weight = compute_feature_costs(
            residual, column[:, index] + 1, feet_costs if index == BOTTOM else np.inf, dof
        )
        gains = column * (weight / (weight * column[:, index] + 1))[:, None]
        residuals = residuals - gains * residual[:, None]
        covariances = covariances - gains[:, :, None] * column[:, None]
        total_costs, weights[:, index] = total_costs + costs, weight
    return total_costs, weights


def compute_feature_costs(
    residuals: Float[np.ndarray, "*n"],
    variances: Float[np.ndarray, "*n"] | float,
    feet_costs: Float[np.ndarray, "*n"] | float,
    dof: Float[np.ndarray, "4"] | float,
) -> tuple[Float[np.ndarray, "*n"], Float[np.ndarray, "*n"]]:
    """Returns Student's t costs and least-squares weights.

    `feet_costs` bounds the cost of a negative residual, whose weight is then 0.
    """
    ratios = 1 + residuals**2 / (variances * dof)
    costs = (dof + 1) / 2 * np.log(ratios) + np.log(variances) / 2
    is_occluded = (costs > feet_costs) & (residuals < 0)
    return np.where(is_occluded, feet_costs, costs), ~is_occluded / ratios


def _find_near_boxes(edges: Edges, other_edges: Edges) -> tuple[Indices, Indices]:
    centres, other_centres = ((x[:, :2] + x[:, 2:]) / 2 for x in (edges, other_edges))
    return find_neighbours(centres, other_centres, (edges[:, 2:] - edges[:, :2]).max(1))


def _compute_log_clear_fractions(edges: Edges, occluders: Edges) -> Float[np.ndarray, "n"]:
    overlaps = _compute_areas(occluders.clip(edges[:, [0, 1, 0, 1]], edges[:, [2, 3, 2, 3]]))
    return np.log1p(-overlaps / (_compute_areas(edges) + 1))


def _compute_areas(edges: Edges) -> Float[np.ndarray, "n"]:
    return (edges[:, 2] - edges[:, 0]) * (edges[:, 3] - edges[:, 1])
