"""Estimates the clock offsets of calibrated views."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Complex, Float
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from mvbev.geometry.assignment import expand_ranges
from mvbev.self_calibration.association import NO_PEOPLE, Indices, People, measure_agreement
from mvbev.self_calibration.bundle_adjustment import CLOCK, POSITION, ROTATION, refine_views
from mvbev.self_calibration.views import View, thin_steps

MAX_OFFSET_S = 60
MIN_WALKING_SPEED_MPS = 0.35
BIN_S, POSITION_STD_M, VELOCITY_STD_MPS = 0.1, 0.35, 0.5
MAX_WALKER_COUNT = 700
MIN_AGREEMENT, GOOD_AGREEMENT = 0.4, 0.7
MIN_GAIN = 1.25  # by which an offset's sum of fits must exceed that of a smaller offset
MAX_BOX_COUNT = 600
MIN_OFFSET_S = 0.03  # a smaller one moves a person by under 5 cm
SAME_CLOCK_S = 0.3


class Walkers(NamedTuple):
    """The people who move, sorted by time. Floor vectors are complex numbers."""

    times: Float[np.ndarray, "n"]
    positions: Complex[np.ndarray, "n"]
    velocities: Complex[np.ndarray, "n"]

    @classmethod
    def select(cls, people: People, step_times: Float[np.ndarray, "steps"], max_count: int) -> Self:
        velocities = people.velocities @ (1, 1j)
        rows = np.flatnonzero((np.abs(velocities) > MIN_WALKING_SPEED_MPS) & (people.steps >= 0))
        rows = np.random.default_rng(0).permutation(rows)[:max_count]
        rows = rows[people.steps[rows].argsort(kind="stable")]
        positions = people.states[rows, :2] @ (1, 1j)
        return cls(step_times[people.steps[rows]], positions, velocities[rows])

    def pair_with(self, others: "Walkers", max_offset_s: float) -> tuple[Indices, Indices]:
        bounds = (others.times.searchsorted(self.times + x) for x in (-max_offset_s, max_offset_s))
        return expand_ranges(*bounds)


def synchronize_views(views: Sequence[View]) -> list[View]:
    """Finds large offsets. Each view is compared with the people of those already synchronized."""
    views, people, pending = list(views), NO_PEOPLE, list(range(len(views)))
    for is_last_pass in (False, True):
        for index in list(pending):
            view, agreement = search_offset(views[index], people)
            if is_last_pass or agreement >= MIN_AGREEMENT or not len(people.steps):
                views[index], (people, _) = view, people.merge(People.locate(view))
                pending.remove(index)
    return views


def search_offset(view: View, others: People) -> tuple[View, float]:
    """Returns `view` with the offset that fits `others` best, and its agreement."""
    people = People.locate(view)
    best_view, best = view, measure_agreement(view, others, people)
    if best.compute_mean() >= GOOD_AGREEMENT:
        return view, best.compute_mean()
    for offset_s in sorted(_list_offsets(people, others, view.step_times), key=abs):
        shifted_view = view.replace(offset_s=view.offset_s + offset_s)
        shifted = measure_agreement(shifted_view, others)
        if (
            shifted.compute_mean() >= MIN_AGREEMENT
            and shifted.fits.sum() > MIN_GAIN * best.fits.sum()
        ):
            best_view, best = shifted_view, shifted
    return best_view, best.compute_mean()


def refine_offsets(views: Sequence[View]) -> list[View]:
    """Fits offsets to a fraction of a frame, relative to the clock that most views share."""
    mask = thin_steps(views, np.ones(len(views[0].step_times), bool), MAX_BOX_COUNT)
    # The poses are free, or an error in one would pass for an offset where people walk one way.
    free = [ROTATION | POSITION | CLOCK * (x.source_index > views[0].source_index) for x in views]
    offsets_s = np.array([x.offset_s for x in refine_views(views, free, mask, (0.1, 0.04))])
    is_same_clock = np.abs(offsets_s[:, None] - offsets_s) < SAME_CLOCK_S
    has_majority = is_same_clock.mean(1) > 0.5
    offsets_s -= offsets_s[has_majority.argmax()]
    offsets_s[np.abs(offsets_s) < MIN_OFFSET_S] = 0
    shift_s = offsets_s[0] - views[0].offset_s
    return [
        view.replace(offset_s=float(offset_s), step_times=view.step_times + shift_s)
        for view, offset_s in zip(views, offsets_s, strict=True)
    ]


def _list_offsets(
    people: People, others: People, step_times: Float[np.ndarray, "steps"]
) -> list[float]:
    """Returns the commonest delays between two walkers with the same position and velocity."""
    walkers = Walkers.select(people, step_times, MAX_WALKER_COUNT)
    other_walkers = Walkers.select(others, step_times, 4 * MAX_WALKER_COUNT)
    rows, columns = walkers.pair_with(other_walkers, MAX_OFFSET_S)
    differences = walkers.positions[rows] - other_walkers.positions[columns]
    is_near = np.abs(differences) < 3 * POSITION_STD_M
    rows, columns, differences = rows[is_near], columns[is_near], differences[is_near]
    velocities = other_walkers.velocities[columns]
    costs = np.abs(differences / POSITION_STD_M) ** 2
    costs += np.abs((walkers.velocities[rows] - velocities) / VELOCITY_STD_MPS) ** 2
    delays_s = other_walkers.times[columns] - walkers.times[rows] + (differences / velocities).real
    bins_s = np.arange(-MAX_OFFSET_S, MAX_OFFSET_S, BIN_S)
    votes = gaussian_filter1d(np.histogram(delays_s, bins_s, weights=np.exp(-costs / 2))[0], 1.5)
    peaks, _ = find_peaks(votes, 0.6 * votes.max())
    return (bins_s[peaks[np.argsort(-votes[peaks])[:4]]] + BIN_S / 2).tolist()
