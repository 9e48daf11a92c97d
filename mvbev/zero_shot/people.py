"""Hypotheses of people: a Gaussian prior each, and at most one box per view."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mvbev.geometry.assignment import solve_min_cost_assignment
from mvbev.zero_shot.box_likelihood import (
    BOTTOM,
    Comparison,
    States,
    compute_feature_costs,
    compute_match_costs,
)
from mvbev.zero_shot.embedding import EMBEDDING_SIZE
from mvbev.zero_shot.options import FusionOptions

Matrices = Float[np.ndarray, "people 5 5"]


@dataclasses.dataclass
class People:
    ids: Int[np.ndarray, "people"]  # -1 for a new person
    embeddings: Float[np.ndarray, "people d"]  # zeros until one is seen
    prior_means: States
    prior_precisions: Matrices
    prior_evidence: Float[np.ndarray, "people"]
    # The posterior, in information form, so that one view's term can be replaced.
    means: States
    precisions: Matrices
    information: States
    box_indices: Int[np.ndarray, "people views"]  # -1 where there is no box
    max_evidence: Float[np.ndarray, "people views"]  # of that box
    occlusions: Float[np.ndarray, "people views"]
    measurements: Float[np.ndarray, "people views 4"]
    jacobians: Float[np.ndarray, "people views 4 5"]
    weights: Float[np.ndarray, "people views 4"]
    exposures: Float[np.ndarray, "people views"]  # see `Comparison`, as for the five above
    miss_costs: Float[np.ndarray, "people views"]  # which apply where there is no box

    @classmethod
    def create(
        cls,
        means: States,
        covariances: Matrices,
        evidence: Float[np.ndarray, "people"],
        view_count: int,
    ) -> Self:
        """Returns new people with no boxes."""
        precisions, shape = np.linalg.inv(covariances), (len(means), view_count)
        return cls(
            ids=np.full(len(means), -1),
            embeddings=np.zeros((len(means), EMBEDDING_SIZE + 1)),
            prior_means=means,
            prior_precisions=precisions,
            prior_evidence=evidence,
            means=means.copy(),
            precisions=precisions.copy(),
            information=np.matvec(precisions, means),
            box_indices=np.full(shape, -1),
            max_evidence=np.zeros(shape),
            occlusions=np.zeros(shape),
            measurements=np.zeros((*shape, 4)),
            jacobians=np.zeros((*shape, 4, 5)),
            weights=np.zeros((*shape, 4)),
            exposures=np.zeros(shape),
            miss_costs=np.zeros(shape),
        )

    @classmethod
    def concatenate(cls, groups: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(x).values() for x in groups), strict=True)))

    def select(self, rows: Bool[np.ndarray, "people"] | Int[np.ndarray, "n"]) -> Self:
        return type(self)(*(x[rows] for x in vars(self).values()))

    @property
    def has_box(self) -> Bool[np.ndarray, "people views"]:
        return self.box_indices >= 0

    def compute_covariances(self) -> Matrices:
        return np.linalg.inv(self.precisions)

    def count_views(self, options: FusionOptions) -> Int[np.ndarray, "people"]:
        """Counts the views that have a fair chance to detect each person."""
        return (self.miss_costs > options.min_miss_cost).sum(1)

    def match_boxes(
        self,
        index: int,
        comparison: Comparison,
        is_allowed: Bool[np.ndarray, "pairs"] | slice,
        is_exclusive: bool,
        options: FusionOptions,
    ) -> None:
        """Replaces the boxes of view `index` with the best allowed pairs, given all other views.

        Unless `is_exclusive`, several people may take one box.
        """
        self._add_view_term(index, -1)
        covariances, jacobians = self.compute_covariances(), comparison.jacobians
        rows, columns, measurements, max_evidence, occlusions = (
            x[is_allowed] for x in comparison[2:]
        )
        expected = np.matvec(jacobians, np.matvec(covariances, self.information))
        costs, weights = compute_match_costs(
            measurements - expected[rows],
            (jacobians @ covariances @ jacobians.mT)[rows],
            occlusions,
            options,
        )
        costs -= max_evidence + self.miss_costs[rows, index]
        costs -= options.continuity_evidence * (self.prior_evidence[rows] > 0)
        if is_exclusive:
            is_match = solve_min_cost_assignment(rows, columns, costs)
        else:
            min_costs = np.zeros(len(self.means))
            np.minimum.at(min_costs, rows, costs)
            is_match = costs == min_costs[rows]
        rows, columns = rows[is_match], columns[is_match]
        self.box_indices[:, index], self.weights[:, index] = -1, 0
        self.box_indices[rows, index], self.weights[rows, index] = columns, weights[is_match]
        self.max_evidence[rows, index] = max_evidence[is_match]
        self.occlusions[rows, index] = occlusions[is_match]
        self.measurements[rows, index], self.jacobians[:, index] = measurements[is_match], jacobians
        self._add_view_term(index, 1)
        self.means = np.linalg.solve(self.precisions, self.information[..., None])[..., 0]

    def compute_residuals(self) -> Float[np.ndarray, "people views 4"]:
        return self.measurements - np.matvec(self.jacobians, self.means[:, None])

    def is_clear(self, options: FusionOptions) -> Bool[np.ndarray, "people views"]:
        """Returns whether each box shows the whole person, and little of anyone else."""
        return (self.weights[..., BOTTOM] > 0) & (self.occlusions < options.max_clear_occlusion)

    def has_clear_match(self, options: FusionOptions) -> Bool[np.ndarray, "people"]:
        is_match = self._compute_view_evidence(options) > options.min_clear_evidence
        return (is_match & self.is_clear(options)).any(1)

    def _compute_view_evidence(self, options: FusionOptions) -> Float[np.ndarray, "people views"]:
        feet_costs = np.interp(self.occlusions[..., None], (0, 1), options.feet_costs)
        feet_costs = np.where(np.arange(4) == BOTTOM, feet_costs, np.inf)
        costs, _ = compute_feature_costs(
            self.compute_residuals(), 1, feet_costs, np.array(options.student_t_dofs)
        )
        return np.where(self.has_box, self.max_evidence - costs.sum(2), -self.miss_costs)

    def compute_evidence(self, options: FusionOptions) -> Float[np.ndarray, "people"]:
        """Returns the log-odds that each person exists, by Laplace's approximation."""
        view_evidence = self._compute_view_evidence(options)
        shifts = self.means - self.prior_means
        prior_costs = np.vecdot(shifts, np.matvec(self.prior_precisions, shifts))
        prior_costs += np.log(np.linalg.det(self.precisions) / np.linalg.det(self.prior_precisions))
        # With more views, there are more combinations of boxes that fit by chance.
        view_counts = self.count_views(options).clip(1, options.max_view_count)
        chance_costs = options.view_cost * (view_counts - 1)
        is_doubtful = (view_counts > 1) | ~self.is_clear(options).any(1)
        new_costs = options.new_person_cost * ((self.ids < 0) & is_doubtful)
        return (
            self.prior_evidence + view_evidence.sum(1) - prior_costs / 2 - chance_costs - new_costs
        )

    def _add_view_term(self, index: int, sign: int) -> None:
        weighted = self.jacobians[:, index].mT * (sign * self.weights[:, index, None])
        self.precisions += weighted @ self.jacobians[:, index]
        self.information += np.matvec(weighted, self.measurements[:, index])


def find_conflict_groups(
    box_indices: Int[np.ndarray, "people views"], other_indices: Int[np.ndarray, "people views"]
) -> Int[np.ndarray, "people"]:
    """Labels the connected components of people who have the same box in two assignments."""
    (person_count, view_count), indices = box_indices.shape, np.stack([box_indices, other_indices])
    _, rows, views = np.nonzero(indices >= 0)
    box_nodes = person_count + indices[indices >= 0] * view_count + views
    node_count = box_nodes.max(initial=person_count) + 1
    graph = coo_array((np.ones(len(rows)), (rows, box_nodes)), (node_count, node_count))
    return connected_components(graph, directed=False)[1][:person_count]
