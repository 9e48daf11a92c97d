"""Identities across long gaps: objects that were hidden, and people who left and returned."""

import numpy as np
from jaxtyping import Float, Int

from mvbev.geometry.assignment import Indices, expand_ranges, solve_min_cost_assignment
from mvbev.tracking.motion import (
    Centres,
    Scalars,
    compute_squared_norms,
    compute_student_t_cost,
    normalize_rows,
)
from mvbev.tracking.options import IdentityOptions, TrackerOptions


def compute_point_return_stds(gaps_s: Scalars, options: IdentityOptions) -> Scalars:
    """How far from where they vanished a person reappears, in metres."""
    travel_m = options.hidden_speed_mps * gaps_s.clip(max=options.hidden_travel_s)
    return np.hypot(options.point_return_std_m, travel_m)


def compute_return_costs(
    offsets: Centres, stds: Scalars, cue_costs: Scalars, options: TrackerOptions
) -> Scalars:
    """Negative where a hidden object likelier reappears than another one appears.

    `offsets` from where it vanished, and their `stds`, are in sizes.
    """
    identity, squared_distances = options.identity, compute_squared_norms(offsets) / stds**2
    costs = (
        compute_student_t_cost(squared_distances, 2, options.motion.student_t_dof)
        + np.log1p(stds**2)
        + cue_costs.clip(-identity.max_cue_evidence)
        - identity.max_return_cost
    )
    return np.where(squared_distances <= identity.gate_std**2, costs, np.inf)


def find_reidentified_pairs(
    start_times: Float[np.ndarray, "tracks"],
    end_times: Float[np.ndarray, "tracks"],
    embedding_sums: Float[np.ndarray, "tracks d"],
    options: IdentityOptions,
) -> tuple[Indices, Indices]:
    """Returns earlier and later tracks that look far more alike than any two concurrent ones.

    Concurrent tracks are different people, so they calibrate any kind of embedding.
    """
    is_usable = (end_times - start_times >= options.min_reid_duration_s) & embedding_sums.any(1)
    tracks: Int[np.ndarray, "usable"] = np.flatnonzero(is_usable)
    tracks = tracks[np.argsort(start_times[tracks])]
    starts, ends = start_times[tracks], end_times[tracks]
    first_indices = np.arange(len(tracks)) + 1
    stops = starts.searchsorted(ends + options.reid_timeout_s, "right")
    earlier, later = expand_ranges(
        first_indices, np.minimum(stops, first_indices + options.reid_candidate_count)
    )
    embeddings = normalize_rows(embedding_sums[tracks])
    distances = 1 - compute_cosines(embeddings, earlier, embeddings, later)
    is_concurrent = starts[later] <= ends[earlier]
    closest_distance = distances[is_concurrent].min() if is_concurrent.any() else 0
    max_distance = min(options.reid_distance_ratio * closest_distance, options.max_reid_distance)
    costs = np.where(is_concurrent, 0, distances.clip(1e-4) - max_distance)
    is_linked = solve_min_cost_assignment(earlier, later, costs)
    return tracks[earlier[is_linked]], tracks[later[is_linked]]


def compute_cosines(
    first: Float[np.ndarray, "n d"],
    first_rows: Indices,
    second: Float[np.ndarray, "m d"],
    second_rows: Indices,
    batch_size: int = 4096,
) -> Float[np.ndarray, "pairs"]:
    """Runs in batches, because all pairs' embeddings can take gigabytes."""
    cosines = np.zeros(len(first_rows))
    for start in range(0, len(cosines), batch_size):
        batch = slice(start, start + batch_size)
        cosines[batch] = np.vecdot(first[first_rows[batch]], second[second_rows[batch]])
    return cosines
