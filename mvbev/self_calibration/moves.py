"""Finds the time during which a camera does not fit the others, and tests what explains it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from mvbev.geometry.assignment import expand_ranges
from mvbev.self_calibration.association import (
    Agreement,
    People,
    associate_views,
    measure_agreement,
    measure_agreements,
    select_neighbours,
)
from mvbev.self_calibration.bundle_adjustment import CLOCK, FIXED, POSITION, ROTATION, refine_views
from mvbev.self_calibration.clocks import search_offset
from mvbev.self_calibration.placement import join_view
from mvbev.self_calibration.single_view import list_poses
from mvbev.self_calibration.views import RUN_LENGTH, StepMask, View, split_steps, thin_steps

MAX_MOVE_COUNT, MAX_SUSPECT_COUNT = 12, 4
SUSPECT_RATIO = 0.8  # of the usual agreement
MIN_STEP_COUNT = 20  # of a range. Over fewer, a new pose may fit by chance
MIN_DEFICIT = 5  # in fits: what a suspect range lacks, and what must speak for the earlier pose
MIN_AGREEMENT, MIN_GAIN = 0.45, 0.12  # of a repair, on held-out steps
MIN_GAIN_THROUGHOUT = 0.3  # to overrule a calibration that fits at no time
SIMPLER_CAUSE_MARGIN = 0.04
MAX_BOX_COUNT = 400
MAX_ROTATION_DEG, ROTATION_BIN_DEG = 45, 0.5


class Change(NamedTuple):
    """`new_view` replaces `view` on `mask`. It has another pose, or another clock offset."""

    view: View
    new_view: View
    mask: StepMask
    gain: float  # in fits, of the view and its neighbours


def find_moves(views: Sequence[View]) -> tuple[list[View], list[Change]]:
    """Returns a view for each pose of each camera, and the changes that are a clock's instead."""
    views, clock_changes = sorted(views, key=lambda x: x.source_index), []
    for _ in range(MAX_MOVE_COUNT if len(views) > 1 else 0):
        if not (change := _find_change(views)):
            break
        view, new_view, mask, _ = change
        clock_changes += [change] * (new_view.camera is view.camera)
        views.remove(view)
        views += [
            x for x in (view.select_steps(~mask), new_view.select_steps(mask)) if len(x.frame_times)
        ]
        views.sort(key=lambda x: x.source_index)
    return views, clock_changes


def find_best_range(values: Float[np.ndarray, "steps"]) -> StepMask:
    """Returns the consecutive steps with the largest sum."""
    sums = np.r_[0, values.cumsum()]
    stop = (sums - np.minimum.accumulate(sums)).argmax()
    steps = np.arange(len(values))
    return (steps >= sums[: stop + 1].argmin()) & (steps < stop)


def _find_change(views: list[View]) -> Change | None:
    """A moved camera lowers its neighbours' agreement too, so several suspects are tested."""
    suspects = sorted(_list_suspects(views, measure_agreements(views)), key=lambda x: -x[0])
    cases = []
    for _, view, mask in suspects[:MAX_SUSPECT_COUNT]:
        others = [x for x in views if x.source_index != view.source_index]
        neighbours = select_neighbours(view, [x.select_steps(mask) for x in others])
        sources = {x.source_index for x in neighbours}
        cases.append((view, [x for x in others if x.source_index in sources], mask))
    # Of two cameras, either could be carried to a pose that fits. Only one fits by turning.
    for fit_views in (_fit_in_position, _fit_elsewhere):
        changes = [
            change
            for view, others, mask in cases
            if (change := _select_change(view, others, mask, fit_views(view, others, mask)))
        ]
        if changes:
            return max(changes, key=lambda change: change.gain)
    return None


def _list_suspects(
    views: Sequence[View], agreements: Sequence[Agreement]
) -> Iterator[tuple[float, View, StepMask]]:
    """Yields each view's worst range of steps, and by how many fits it falls short."""
    levels = []
    for fits, counts in agreements:
        starts = np.arange(0, len(fits), RUN_LENGTH)
        run_fits, run_counts = (np.add.reduceat(x, starts) for x in (fits, counts.min(0)))
        ratios = (run_fits / run_counts.clip(1))[run_counts >= RUN_LENGTH / 2]
        levels.append(np.quantile(ratios, 0.8) if len(ratios) else 0)
    for view, (fits, counts), level in zip(views, agreements, levels, strict=True):
        level = max(level, np.median(levels), MIN_AGREEMENT + MIN_GAIN)
        deficits = SUSPECT_RATIO * level * counts.min(0) - fits
        mask = find_best_range(deficits)
        if deficits[mask].sum() > MIN_DEFICIT and mask.sum() >= MIN_STEP_COUNT:
            yield deficits[mask].sum(), view, mask


def _fit_in_position(view: View, others: list[View], mask: StepMask) -> Iterator[View]:
    """Yields `view` with its clock shifted, then turned, and then also displaced."""
    mask = thin_steps([view], mask & split_steps(view), MAX_BOX_COUNT)
    people = associate_views([x.select_steps(mask) for x in others]).people
    fixed = [FIXED] * len(others)
    shifted, _ = search_offset(view, people)
    yield refine_views([*others, shifted], [*fixed, CLOCK], mask, (0.1,))[-1]
    view = _vote_for_rotation(view, people)
    for free, slacks_m in ((ROTATION, (0.2, 0.05)), (ROTATION | POSITION, (0.1, 0.04))):
        view = refine_views([*others, view], [*fixed, free], mask, slacks_m)[-1]
        yield view


def _fit_elsewhere(view: View, others: list[View], mask: StepMask) -> Iterator[View]:
    """Calibrates anew, if the range does not fit at all."""
    agreement = measure_agreement(view, associate_views(others).people).compute_mean(mask)
    if np.isnan(agreement) or agreement >= MIN_AGREEMENT:
        return
    poses = list_poses(view.select_steps(mask).replace(is_pose_known=False, is_lens_known=True))
    rig = [x.select_steps(mask).replace(is_pose_known=True) for x in others]
    for new_view in join_view([rig], poses, max_offset_s=0.7).views[-1:]:
        yield view.replace(camera=new_view.camera)


def _select_change(
    view: View, others: list[View], mask: StepMask, new_views: Iterator[View]
) -> Change | None:
    """Returns the first of `new_views` that is about as good as any, if it is clearly better."""
    people, held_out = associate_views(others).people, mask & ~split_steps(view)
    old = measure_agreement(view, people)
    old_mean, best_mean, best = np.nan_to_num(old.compute_mean(held_out)), 0.0, None
    for count, new_view in enumerate(new_views):
        new = measure_agreement(new_view, people)
        if (mean := new.compute_mean(held_out)) > best_mean + SIMPLER_CAUSE_MARGIN:
            weight = 1 - count * SIMPLER_CAUSE_MARGIN
            best_mean, best = mean, (new_view, new.fits - old.fits, weight)
    if not best or best_mean < max(MIN_AGREEMENT, old_mean + MIN_GAIN):
        return None
    new_view, gains, weight = best
    # A change lasts to either end of the view's time, unless the boxes there contradict it.
    mask = find_best_range(gains)
    is_before = mask.cumsum() == 0
    for side in (is_before, ~is_before & ~mask):
        mask |= side & (gains[side].sum() > -MIN_DEFICIT)
    if mask.all() and best_mean < old_mean + MIN_GAIN_THROUGHOUT:
        return None
    old_sum, new_sum = (
        sum(x.fits[mask].sum() for x in measure_agreements([*others, candidate]))
        for candidate in (view, new_view)
    )
    return Change(view, new_view, mask, weight * (new_sum - old_sum)) if new_sum > old_sum else None


def _vote_for_rotation(view: View, others: People) -> View:
    """Each pair of a box and a person at one step votes for the pan and tilt that align them."""
    camera, others = view.camera, others.select(others.steps.argsort(kind="stable"))
    rows, columns = expand_ranges(*(others.steps.searchsorted(view.steps + x) for x in (0, 1)))
    rays = camera.compute_rays(view.boxes[:, :2] + view.boxes[:, 2:] / 2)[rows]
    targets = (others.states * (1, 1, 0.5) - camera.centre)[columns]
    targets /= np.linalg.norm(targets, axis=1, keepdims=True)
    right = camera.camera_from_world[0, :3]
    forward = np.cross((0, 0, 1), right)
    tilts = (targets[:, 2] - rays[:, 2]) / ((targets + rays) @ forward / 2).clip(0.1)
    pans = np.angle((targets[:, :2] @ (1, 1j)) * (rays[:, :2] @ (1, -1j)))
    bins = np.radians(np.arange(-MAX_ROTATION_DEG, MAX_ROTATION_DEG, ROTATION_BIN_DEG))
    votes = gaussian_filter(np.histogram2d(pans, tilts, bins)[0], 1.5)
    pan, tilt = bins[list(np.unravel_index(votes.argmax(), votes.shape))] + np.diff(bins[:2]) / 2
    turn = Rotation.from_rotvec((0, 0, pan)) * Rotation.from_rotvec(tilt * right)
    rotation = camera.camera_from_world[:, :3] @ turn.inv().as_matrix()
    return view.replace(camera=camera.set_pose(rotation, camera.centre))
