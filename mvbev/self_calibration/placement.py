"""Adds uncalibrated views to a rig one at a time, and validates each on held-out steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvbev.self_calibration.association import (
    People,
    associate_views,
    measure_agreement,
    select_neighbours,
)
from mvbev.self_calibration.bundle_adjustment import (
    CLOCK,
    FIXED,
    LENS,
    POSITION,
    ROTATION,
    Parameters,
    refine_views,
)
from mvbev.self_calibration.clocks import MAX_OFFSET_S, Walkers
from mvbev.self_calibration.registration import SMALL_OFFSET_S, find_alignments
from mvbev.self_calibration.single_view import list_poses
from mvbev.self_calibration.views import View, split_steps, thin_steps

MAX_WALKER_COUNT = 500
TRIAL_COUNT, MAX_PARTNER_COUNT = 3, 4
TRIAL_BOX_COUNT, RIG_BOX_COUNT = 500, 900
TRIAL_SLACKS_M = (0.4, 0.3, 0.2), (0.15, 0.1, 0.07, 0.04)
CHANCE_OFFSETS_S = (-11, -5, 7)
# Of the held-out agreement above chance.
PROMISING_SCORE, MIN_SCORE, FAIR_SCORE, GOOD_SCORE = 0.03, 0.2, 0.35, 0.5
MIN_FIT_SUM = 25


class Trial(NamedTuple):
    score: float
    views: list[View]  # the rig, whose last view is the new one


def place_views(views: Sequence[View]) -> list[View]:
    """Returns the calibrated views, and those that can be joined to them.

    With none calibrated, returns the largest group that can be joined, which may be empty.
    """
    anchors = [view for view in views if view.is_pose_known]
    if len(heights_m := associate_views(anchors).people.states[:, 2]):
        views = [view.replace(person_height_m=np.median(heights_m)) for view in views]
    pending = [poses for x in views if not x.is_pose_known and (poses := list_poses(x))]
    pending.sort(key=lambda poses: -len(_select_walkers(poses[:1], len(poses[0].boxes)).times))
    if anchors:
        return _grow_rig([view for view in views if view.is_pose_known], pending)
    best_rig: list[View] = []
    while len(pending) > max(len(best_rig), 1):
        seed_poses = pending.pop(0)
        best = Trial(0, [])
        for poses in pending[:MAX_PARTNER_COUNT]:
            best = max(best, join_view([[x] for x in seed_poses], poses), key=lambda x: x.score)
            if best.score >= FAIR_SCORE:
                break
        if best.score >= MIN_SCORE:
            pending = [x for x in pending if x[0].source_index != best.views[1].source_index]
            best_rig = max(best_rig, _grow_rig(_refine_rig(best.views), pending), key=len)
    return best_rig


def join_view(
    rigs: Sequence[list[View]], poses: Sequence[View], max_offset_s: float = MAX_OFFSET_S
) -> Trial:
    """Tries the best alignments of any of a view's `poses` with any of the alternative `rigs`."""
    pose_walkers = [_select_walkers([pose], MAX_WALKER_COUNT) for pose in poses]
    # In a long sample, fewer pairs are within the largest offset of each other.
    max_count = MAX_WALKER_COUNT * max(2, len(rigs[0][0].step_times) // 180)
    rig_walkers = [_select_walkers(rig, max_count) for rig in rigs]
    candidates = [
        (alignment, rig, pose)
        for rig, others in zip(rigs, rig_walkers, strict=True)
        for pose, walkers in zip(poses, pose_walkers, strict=True)
        for alignment in find_alignments(walkers, others, max_offset_s)
    ]
    candidates.sort(key=lambda candidate: -candidate[0].significance)
    synchronous = [x for x in candidates[TRIAL_COUNT:] if abs(x[0].offset_s) <= SMALL_OFFSET_S]
    best = Trial(0, [])
    for alignment, rig, pose in candidates[:TRIAL_COUNT] + synchronous[:TRIAL_COUNT]:
        view = alignment.apply(pose)
        # People who walk in circles also fit at other offsets, with another pose.
        if best.score >= FAIR_SCORE and abs(view.offset_s) > abs(best.views[-1].offset_s) + 1:
            continue
        trial = _run_trial(rig, view)
        is_repeated = trial.score >= MIN_SCORE and abs(trial.score - best.score) < 0.02
        best = max(best, trial, key=lambda x: x.score)
        if is_repeated or best.score >= GOOD_SCORE:
            break
    return best


def get_free_parameters(views: Sequence[View]) -> list[Parameters]:
    """The first view's clock is the reference."""
    return [
        (ROTATION | POSITION | LENS & (not x.is_lens_known) | CLOCK & (index > 0))
        & (not x.is_pose_known)
        for index, x in enumerate(views)
    ]


def validate_view(view: View, others: People) -> float:
    """Returns a lower bound of the held-out agreement: 0 is that at wrong times, 1 is perfect."""
    held_out = ~split_steps(view)
    agreement = measure_agreement(view, others)
    if (fit_sum := agreement.fits[held_out].sum()) < MIN_FIT_SUM:
        return 0
    shifted_views = (view.replace(offset_s=view.offset_s + x) for x in CHANCE_OFFSETS_S)
    chance = np.median(
        np.nan_to_num([measure_agreement(x, others).compute_mean() for x in shifted_views])
    )
    score = np.nan_to_num(agreement.compute_mean(held_out) - chance) / (1 - chance)
    return float(score - 0.8 / np.sqrt(fit_sum))


def _grow_rig(rig: list[View], pending: list[list[View]]) -> list[View]:
    """Removes the views that it places from `pending`. The others are retried as the rig grows."""
    failure_count = 0
    while failure_count < len(pending):
        poses = pending.pop(0)
        score, views = join_view([rig], poses)
        if score < MIN_SCORE:
            pending.append(poses)
            failure_count += 1
        else:
            rig, failure_count = _refine_rig(views), 0
    return rig


def _refine_rig(views: list[View]) -> list[View]:
    mask = thin_steps(views, split_steps(views[0]), RIG_BOX_COUNT)
    return refine_views(views, get_free_parameters(views), mask, (0.07, 0.04))


def _run_trial(rig: list[View], view: View) -> Trial:
    neighbours = select_neighbours(view, rig)
    views = [*neighbours, view.replace(person_height_m=rig[0].person_height_m)]
    free = get_free_parameters(views)
    if len(rig) > 2:
        free[:-1] = [FIXED] * len(neighbours)
    mask = thin_steps([view], split_steps(view), TRIAL_BOX_COUNT)
    for slacks_m in TRIAL_SLACKS_M:
        views = refine_views(views, free, mask, slacks_m)
        score = validate_view(views[-1], associate_views(views[:-1]).people)
        if score < PROMISING_SCORE:
            break
    refined = dict(zip(neighbours, views, strict=False))
    return Trial(score, [*(refined.get(x, x) for x in rig), views[-1]])


def _select_walkers(views: Sequence[View], max_count: int) -> Walkers:
    return Walkers.select(associate_views(views).people, views[0].step_times, max_count)
