"""The cost of joining a moving box across a long occlusion, along the paths of the others."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from mvbev.geometry.assignment import Indices
from mvbev.tracking.motion import Means, Scalars, compute_student_t_cost, normalize_rows
from mvbev.tracking.options import TrackerOptions

NEIGHBOUR_COUNT = 32  # path samples that are searched at each end of a gap


def compute_path_costs(
    ids: Int[np.ndarray, "rows"],
    past_means: Float[np.ndarray, "rows 2 2"],
    future_means: Float[np.ndarray, "rows 2 2"],
    sources: Indices,
    targets: Indices,
    gaps_s: Scalars,
    options: TrackerOptions,
) -> Scalars:
    """The means are each row's state from its past and its future, over the ground, in sizes.

    The time of a gap must fit the length of the path that other tracks take between its ends.
    Where none does, as under a bridge that hides them all, the path must be straight.
    """
    paths, dof = options.paths, options.motion.student_t_dof
    ends, starts = past_means[sources], future_means[targets]
    chords = starts[:, 0] - ends[:, 0]
    chord_lengths = np.linalg.norm(chords, axis=1)
    bend = sum(
        np.linalg.norm(normalize_rows(x[:, 1]) - normalize_rows(chords), axis=1)
        for x in (ends, starts)
    )
    straight_costs = paths.unknown_path_cost + compute_student_t_cost(
        (bend / paths.direction_std) ** 2, 2, dof
    )
    lengths, has_path = _measure_paths(ids, past_means, future_means, sources, targets, options)
    speeds = np.linalg.norm([ends[:, 1], starts[:, 1]], axis=2).clip(1e-6)
    errors = np.log(np.where(has_path, lengths, chord_lengths).clip(1e-6) / gaps_s / speeds)
    costs = (
        compute_student_t_cost((errors**2).mean(0) / paths.duration_std**2, 2, dof)
        + np.where(has_path, 0, straight_costs)
        + np.log1p(gaps_s)
        - paths.max_cost
    )
    return np.where((speeds.min(0) >= paths.min_speed) & (gaps_s <= paths.max_gap_s), costs, np.inf)


def _measure_paths(
    ids: Int[np.ndarray, "rows"],
    past_means: Means,
    future_means: Means,
    sources: Indices,
    targets: Indices,
    options: TrackerOptions,
) -> tuple[Scalars, Bool[np.ndarray, "pairs"]]:
    """Returns the mean distance that tracks travel from each source to its target, if any do."""
    ids = np.unique_inverse(ids).inverse_indices  # they index sparse columns
    paths, order = options.paths, np.argsort(ids, kind="stable")
    positions = past_means[order, 0]
    travels = np.linalg.norm(np.diff(positions, axis=0, prepend=positions[:1]), axis=1).cumsum()
    velocities = past_means[order, 1] + future_means[order, 1]
    # One sample per radius of travel, or a slow track would be all the nearest neighbours.
    is_sample = np.diff(travels // paths.radius, prepend=-1) > 0
    sample_ids, travels = ids[order[is_sample]], travels[is_sample]
    positions, directions = positions[is_sample], normalize_rows(velocities[is_sample])
    tree = KDTree(np.c_[positions, 2 * paths.radius * directions])

    def find_passing_tracks(means: Means, rows: Indices) -> csr_array:
        """Each track's travel, plus 1, where it passes each of `rows` in the same direction."""
        rows, row_indices = np.unique_inverse(rows)
        points = np.c_[means[rows, 0], 2 * paths.radius * normalize_rows(means[rows, 1])]
        _, neighbours = tree.query(points, NEIGHBOUR_COUNT, distance_upper_bound=paths.radius * 1.2)
        indices, ranks = np.nonzero(neighbours < tree.n)
        samples = neighbours[indices, ranks]
        _, nearest = np.unique(indices * len(ids) + sample_ids[samples], return_index=True)
        indices, samples = indices[nearest], samples[nearest]
        offsets = np.vecdot(points[indices, :2] - positions[samples], directions[samples])
        values = travels[samples] + offsets + 2 * paths.radius
        return csr_array((values, (indices, sample_ids[samples])), (len(rows), len(ids)))[
            row_indices
        ]

    before, after = (
        find_passing_tracks(past_means, sources),
        find_passing_tracks(future_means, targets),
    )
    lengths = (after.multiply(before > 0) - before.multiply(after > 0)).maximum(0)
    counts = (lengths > 0).sum(1)
    return lengths.sum(1) / counts.clip(1), counts > 0
