"""Groups the boxes of several views into people, and measures how well a view agrees with them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from mvbev.geometry.assignment import solve_max_weight_assignment
from mvbev.self_calibration.box_model import (
    States,
    invert_symmetric,
    locate_people,
    solve_symmetric,
)
from mvbev.self_calibration.views import StepMask, View

MAX_COST = 16  # a squared Mahalanobis distance
VELOCITY_STD_MPS, MAX_VELOCITY_COST = 0.6, 6
MAX_SPEED_MPS = 3
MAX_MATCH_DISTANCE_M, CANDIDATE_COUNT = 3, 5
DEFAULT_SLACK_M = 0.04
NEIGHBOUR_COUNT = 3
MAX_POSITION_STD_M = 3  # of a person who counts toward the agreement
MIN_COMPARISON_COUNT = 30

Indices = Int[np.ndarray, "n"]


@dataclasses.dataclass(frozen=True, eq=False)
class People:
    """A Gaussian state for each person at each step. `sums` is additive over a person's boxes."""

    steps: Indices
    # The information matrix (9) and vector (3), the velocity (2), its weight, and the box count.
    sums: Float[np.ndarray, "n 16"]

    @classmethod
    def locate(cls, view: View) -> Self:
        """Returns a person for each box, moved to the time of its step."""
        states, information = locate_people(view.camera, view.boxes, view.person_height_m)
        velocities = view.estimate_velocities(states[:, :2])
        has_velocity = np.hypot(*velocities.T) < MAX_SPEED_MPS
        velocities[~has_velocity] = 0
        states[:, :2] -= velocities * np.where(view.steps < 0, 0, view.lags_s)[:, None]
        vectors = np.einsum("nij,nj->ni", information, states)
        counts = np.ones(len(states))
        sums = np.c_[information.reshape(-1, 9), vectors, velocities, has_velocity, counts]
        return cls(view.steps, sums)

    @functools.cached_property
    def covariances(self) -> Float[np.ndarray, "n 3 3"]:
        return invert_symmetric(self.sums[:, :9].reshape(-1, 3, 3))

    @functools.cached_property
    def states(self) -> States:
        return np.einsum("nij,nj->ni", self.covariances, self.sums[:, 9:12])

    @property
    def position_stds_m(self) -> Float[np.ndarray, "n"]:
        return np.sqrt(self.covariances[:, 0, 0] + self.covariances[:, 1, 1])

    @property
    def velocities(self) -> Float[np.ndarray, "n 2"]:
        """Zero where unknown."""
        return self.sums[:, 12:14] / self.sums[:, 14:15].clip(1)

    @property
    def has_velocity(self) -> Bool[np.ndarray, "n"]:
        return self.sums[:, 14] > 0

    @property
    def box_counts(self) -> Float[np.ndarray, "n"]:
        return self.sums[:, 15]

    def select(self, rows: np.ndarray) -> "People":
        return People(self.steps[rows], self.sums[rows])

    def merge(self, other: "People", slack_m: float = DEFAULT_SLACK_M) -> tuple["People", Indices]:
        """Returns the union, and the index in it of each person of `other`."""
        indices, _ = match_people(other, self, slack_m)
        is_new = indices < 0
        sums = np.r_[self.sums, other.sums[is_new]]
        sums[indices[~is_new]] += other.sums[~is_new]
        indices[is_new] = np.arange(len(self.steps), len(sums))
        return People(np.r_[self.steps, other.steps[is_new]], sums), indices


NO_PEOPLE = People(np.zeros(0, int), np.zeros((0, 16)))


def match_people(
    people: People, others: People, slack_m: float = DEFAULT_SLACK_M
) -> tuple[Indices, Float[np.ndarray, "n"]]:
    """Returns each person's index in `others` or -1, and the fit from 0 to 1.

    `slack_m` is the standard deviation that calibration errors add to a position.
    """
    indices, fits = np.full(len(people.steps), -1), np.zeros(len(people.steps))
    if not len(people.steps) or not len(others.steps):
        return indices, fits
    points, other_points = (
        np.c_[x.states[:, :2], x.steps * 10 * MAX_MATCH_DISTANCE_M] for x in (people, others)
    )
    distances, neighbours = KDTree(other_points, balanced_tree=False).query(
        points, CANDIDATE_COUNT, distance_upper_bound=MAX_MATCH_DISTANCE_M
    )
    is_candidate = np.isfinite(distances) & (people.steps >= 0)[:, None]
    rows, columns = np.nonzero(is_candidate)[0], neighbours[is_candidate]
    differences = people.states[rows] - others.states[columns]
    covariances = people.covariances[rows] + others.covariances[columns]
    covariances += slack_m**2 * np.diag([1, 1, 0.25])
    costs = np.einsum("ni,ni->n", differences, solve_symmetric(covariances, differences))
    velocity_errors = np.hypot(*(people.velocities[rows] - others.velocities[columns]).T)
    has_velocities = people.has_velocity[rows] & others.has_velocity[columns]
    costs += has_velocities * np.minimum(
        (velocity_errors / VELOCITY_STD_MPS) ** 2, MAX_VELOCITY_COST
    )
    is_in_gate = costs < MAX_COST
    rows, columns, weights = rows[is_in_gate], columns[is_in_gate], 1 - costs[is_in_gate] / MAX_COST
    # Without the factor, a stray box with its large covariance would win over a confirmed person.
    priorities = weights * (2 - 1 / others.box_counts[columns])
    is_matched = solve_max_weight_assignment(rows, columns, priorities)
    indices[rows[is_matched]], fits[rows[is_matched]] = columns[is_matched], weights[is_matched]
    return indices, fits


class Association(NamedTuple):
    people: People
    view_people: list[People]  # one for each box
    indices: list[Indices]  # of each view's boxes, in `people`

    def exclude_view(self, view_index: int) -> People:
        """Returns the people according to the other views."""
        sums = self.people.sums.copy()
        sums[self.indices[view_index]] -= self.view_people[view_index].sums
        others = People(self.people.steps, sums)
        return others.select(others.box_counts > 0)


def associate_views(views: Sequence[View], slack_m: float = DEFAULT_SLACK_M) -> Association:
    """Adds one view at a time, so that the cost is linear in their number."""
    people, view_people, indices = NO_PEOPLE, [People.locate(view) for view in views], []
    for added_people in view_people:
        people, added_indices = people.merge(added_people, slack_m)
        indices.append(added_indices)
    return Association(people, view_people, indices)


class Agreement(NamedTuple):
    """By step: the sum of the fits of a view's boxes, and how many matches there could be."""

    fits: Float[np.ndarray, "steps"]
    counts: Float[np.ndarray, "2 steps"]  # of its boxes, and of the others' people in its image

    def compute_mean(self, mask: StepMask | slice = slice(None)) -> float:
        """Returns NaN if there are too few comparisons.

        With the smaller count, floor that only one side sees does not count against the other.
        """
        count = self.counts[:, mask].sum(1).min()
        return float(self.fits[mask].sum() / count) if count >= MIN_COMPARISON_COUNT else np.nan


def measure_agreement(view: View, others: People, people: People | None = None) -> Agreement:
    """Compares `view`, whose located boxes may be given as `people`, with other views' people."""
    people, step_count = people or People.locate(view), len(view.step_times)
    others = others.select(_is_visible(others, view))
    people = people.select((people.steps >= 0) & (people.position_stds_m < MAX_POSITION_STD_M))
    counts = np.array([np.bincount(x.steps, minlength=step_count) for x in (people, others)])
    return Agreement(np.bincount(people.steps, match_people(people, others)[1], step_count), counts)


def measure_agreements(views: Sequence[View]) -> list[Agreement]:
    association = associate_views(views)
    return [
        measure_agreement(view, association.exclude_view(index), association.view_people[index])
        for index, view in enumerate(views)
    ]


def pool_agreements(views: Sequence[View], agreements: Sequence[Agreement]) -> dict[int, float]:
    """Returns the mean of each source, over all its views."""
    totals: dict[int, Agreement] = {}
    for view, (fits, counts) in zip(views, agreements, strict=True):
        old_fits, old_counts = totals.get(view.source_index, (0, 0))
        totals[view.source_index] = Agreement(old_fits + fits, old_counts + counts)
    return {index: total.compute_mean() for index, total in totals.items()}


def select_neighbours(view: View, others: Sequence[View]) -> list[View]:
    """Returns the few of `others` that have the most people in the image of `view`, in order."""
    if len(others) <= NEIGHBOUR_COUNT:
        return list(others)
    counts = np.array([_is_visible(People.locate(other), view).sum() for other in others])
    return [others[x] for x in np.sort(np.argsort(-counts, kind="stable")[:NEIGHBOUR_COUNT])]


def _is_visible(people: People, view: View) -> Bool[np.ndarray, "n"]:
    is_covered = np.append(view.get_covered_steps(), False)[people.steps]
    is_in_image = view.camera.project(people.states * (1, 1, 0.5))[1]
    return is_covered & is_in_image & (people.position_stds_m < MAX_POSITION_STD_M)
