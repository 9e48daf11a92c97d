"""Votes for the clock offset, rotation and translation that align two sets of walkers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mvbev.self_calibration.clocks import MAX_OFFSET_S, Walkers
from mvbev.self_calibration.views import View

BIN_S, ANGLE_BIN_COUNT, CELL_COUNT = 0.6, 24, 16  # translations wrap around
MIN_CELL_M, CELL_SPREAD_RATIO = 0.6, 0.2
MAX_LOG_SPEED_RATIO = 0.45
MIN_VOTE_COUNT = 6
SMALL_OFFSET_S = 2


class Alignment(NamedTuple):
    significance: float
    offset_s: float
    rotation: complex
    translation: complex

    def apply(self, view: View) -> View:
        (cosine, sine), shift = (self.rotation.real, self.rotation.imag), self.translation
        camera = view.camera.rotate_world(np.array([[cosine, -sine], [sine, cosine]]))
        camera = camera.shift_origin(-np.array([shift.real, shift.imag]))
        return view.replace(camera=camera, offset_s=view.offset_s + self.offset_s)


def find_alignments(walkers: Walkers, others: Walkers, max_offset_s: float) -> Iterator[Alignment]:
    """Any two walkers of similar speed may be one person, which gives one vote for all four values.

    A bin is judged against its mean over all offsets. Otherwise the busiest path would win.
    Yields the best alignment, and the next best among small offsets, where chance has less room.
    """
    rows, columns = walkers.pair_with(others, MAX_OFFSET_S)
    own_logs, other_logs = (np.log(x.velocities).astype(np.complex64) for x in (walkers, others))
    log_ratios = other_logs[columns] - own_logs[rows]
    is_similar = np.abs(log_ratios.real) < MAX_LOG_SPEED_RATIO
    rows, columns, angles = rows[is_similar], columns[is_similar], log_ratios.imag[is_similar]
    if not len(rows):
        return
    positions = walkers.positions - walkers.positions.mean()
    cell_m = max(MIN_CELL_M, CELL_SPREAD_RATIO * float(np.median(np.abs(positions))))
    levers = positions * np.exp(-1j * own_logs.imag)
    shifts = others.positions[columns] - levers[rows] * np.exp(1j * other_logs.imag)[columns]
    delays_s = others.times[columns] - walkers.times[rows]
    delay_count = int(2 * MAX_OFFSET_S / BIN_S) + 1
    shape = (delay_count, ANGLE_BIN_COUNT, CELL_COUNT, CELL_COUNT)
    coordinates = (
        (delays_s + MAX_OFFSET_S) / BIN_S,
        angles * (ANGLE_BIN_COUNT / 2 / np.pi),
        shifts.real / cell_m,
        shifts.imag / cell_m,
    )
    bins = np.ravel_multi_index([np.floor(x).astype(int) for x in coordinates], shape, "wrap")
    votes = np.bincount(bins, minlength=np.prod(shape)).astype(np.float32).reshape(shape)
    for axis in range(4):  # so that a peak on a bin's edge is not split
        votes += np.roll(votes, -1, axis)
    # Large offsets have fewer pairs, and are less likely.
    exposures = votes.sum((1, 2, 3), keepdims=True)
    expected = votes.sum(0) * (exposures / exposures.sum())
    offsets_s = np.abs((np.arange(delay_count) + 1) * BIN_S - MAX_OFFSET_S)
    priors = (1 + 0.15 * (offsets_s < 1)) / (1 + offsets_s / 150) * (offsets_s <= max_offset_s)
    scores = (
        (votes - expected) / np.sqrt(expected + 3) * priors[:, None, None, None].astype(np.float32)
    )
    for _ in range(2):
        peak = np.array(np.unravel_index(scores.argmax(), shape))
        peak_bins = np.ravel_multi_index(
            np.indices((2,) * 4).reshape(4, -1) + peak[:, None], shape, "wrap"
        )
        members = np.flatnonzero(np.isin(bins, peak_bins, kind="table"))
        significance = scores[*peak]
        scores[max(peak[0] - 3, 0) : peak[0] + 4, (peak[1] + np.arange(-2, 3)) % shape[1]] = 0
        scores[offsets_s > SMALL_OFFSET_S] = 0
        if len(members) < MIN_VOTE_COUNT or significance <= 0:
            continue
        member_shifts = shifts[members]
        typical_shift = np.median(member_shifts.real) + 1j * np.median(member_shifts.imag)
        members = members[np.abs(member_shifts - typical_shift).argsort()[: len(members) * 9 // 10]]
        own, other = rows[members], columns[members]
        sources, targets = walkers.positions[own], others.positions[other]
        correlation = np.vdot(sources - sources.mean(), targets - targets.mean())
        correlation += np.vdot(walkers.velocities[own], others.velocities[other])
        rotation = correlation / abs(correlation)
        translation = targets.mean() - rotation * sources.mean()
        yield Alignment(significance, delays_s[members].mean(), rotation, translation)
