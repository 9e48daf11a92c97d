"""One camera's boxes in a sample of the footage, linked into tracklets."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from mvbev.geometry.assignment import expand_ranges, solve_min_cost_assignment
from mvbev.geometry.cameras import Camera
from mvbev.geometry.people import PERSON_HEIGHT_M

MAX_LAG_S = 0.3  # between a frame and its step
MAX_LINK_GAP_S = 0.8
# Of the changes in a box's centre x, top and bottom, in box heights.
LINK_NOISE, LINK_SPEED_PER_S = np.array([0.06, 0.06, 0.08]), np.array([0.5, 0.15, 0.25])
MAX_LINK_COST, UNPREDICTED_LINK_COST = 14, 3
VELOCITY_RADIUS = 2  # in frames
RUN_LENGTH = 8  # in steps

StepMask = Bool[np.ndarray, "steps"]


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """A camera during a time in which it did not move. Rows are sorted by tracklet, then time."""

    source_index: int
    camera: Camera
    step_times: Float[np.ndarray, "steps"]  # the same in all views
    frame_times: Float[np.ndarray, "frames"]  # also of frames with no box
    boxes: Float[np.ndarray, "n 4"]
    times: Float[np.ndarray, "n"]
    tracklets: Int[np.ndarray, "n"]
    offset_s: float = 0.0  # to add to `times` and `frame_times`
    person_height_m: float = PERSON_HEIGHT_M  # the median
    is_pose_known: bool = True
    is_lens_known: bool = True

    @classmethod
    def create(
        cls,
        source_index: int,
        camera: Camera,
        step_times: Float[np.ndarray, "steps"],
        frames: dict[float, Float[np.ndarray, "_n 4"]],
    ) -> Self:
        """`frames` has the boxes by time, in increasing order."""
        frame_times = np.array(list(frames), float)
        frame_indices = np.arange(len(frames)).repeat([len(x) for x in frames.values()])
        boxes = np.concatenate([np.zeros((0, 4)), *frames.values()])
        times = frame_times[frame_indices]
        tracklets = _link_boxes(boxes, times, frame_indices)
        order = np.argsort(tracklets, kind="stable")
        rows = boxes[order], times[order], tracklets[order]
        return cls(source_index, camera, step_times, frame_times, *rows)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def copy_calibration(self, other: "View") -> Self:
        return self.replace(
            camera=other.camera, offset_s=other.offset_s, person_height_m=other.person_height_m
        )

    @functools.cached_property
    def steps(self) -> Int[np.ndarray, "n"]:
        """Each box's step, or -1."""
        return self._find_steps(self.times)

    @property
    def lags_s(self) -> Float[np.ndarray, "n"]:
        return self.times + self.offset_s - self.step_times[self.steps]

    def get_covered_steps(self) -> StepMask:
        return np.isin(np.arange(len(self.step_times)), self._find_steps(self.frame_times))

    def select_steps(self, mask: StepMask) -> Self:
        mask = np.append(mask, False)
        rows = mask[self.steps]
        return self.replace(
            frame_times=self.frame_times[mask[self._find_steps(self.frame_times)]],
            boxes=self.boxes[rows],
            times=self.times[rows],
            tracklets=self.tracklets[rows],
        )

    def estimate_velocities(self, positions: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        """Returns central differences, or NaN for a tracklet of under three boxes."""
        is_start = np.diff(self.tracklets, prepend=-1) != 0
        runs = np.cumsum(is_start | (np.diff(self.times, prepend=0) > MAX_LINK_GAP_S))
        rows = np.arange(len(runs))
        first = np.maximum(rows - VELOCITY_RADIUS, runs.searchsorted(runs))
        last = np.minimum(rows + VELOCITY_RADIUS, runs.searchsorted(runs, "right") - 1)
        durations_s = np.where(last - first > 1, self.times[last] - self.times[first], np.nan)
        return (positions[last] - positions[first]) / durations_s[:, None]

    def _find_steps(self, times: Float[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
        times, step_times = times + self.offset_s, self.step_times
        steps = ((step_times[1:] + step_times[:-1]) / 2).searchsorted(times)
        return np.where(np.abs(times - step_times[steps]) <= MAX_LAG_S, steps, -1)


def split_steps(view: View) -> StepMask:
    """Returns the steps to fit on. The rest are held out, in runs, as neighbours are alike."""
    return np.arange(len(view.step_times)) // RUN_LENGTH % 2 == 0


def thin_steps(views: Sequence[View], mask: StepMask, max_box_count: int) -> StepMask:
    """Keeps evenly spread runs of `mask`, with about `max_box_count` boxes in an average view."""
    box_count = np.mean([np.append(mask, False)[view.steps].sum() for view in views])
    blocks = (mask.cumsum() - 1) // RUN_LENGTH
    fraction = max_box_count / max(box_count, 1)
    return mask & (np.floor(blocks * fraction) > np.floor((blocks - 1) * fraction))


def _link_boxes(
    boxes: Float[np.ndarray, "n 4"], times: Float[np.ndarray, "n"], frames: Int[np.ndarray, "n"]
) -> Int[np.ndarray, "n"]:
    """Returns each box's tracklet. Links are made in the image, so they need no calibration."""
    left, top, width, height = boxes.T
    features = np.c_[left + width / 2, top, top + height]
    rows, columns = expand_ranges(*(frames.searchsorted(frames + x) for x in (1, 2)))
    durations_s = (times[columns] - times[rows])[:, None]
    changes = (features[columns] - features[rows]) * 2 / (height[rows] + height[columns])[:, None]
    costs = (changes**2 / (LINK_NOISE**2 + (LINK_SPEED_PER_S * durations_s) ** 2)).sum(1)
    is_near = (costs < MAX_LINK_COST) & (durations_s[:, 0] <= MAX_LINK_GAP_S)
    rows, columns, costs = rows[is_near], columns[is_near], costs[is_near] + UNPREDICTED_LINK_COST
    changes, stds = changes[is_near], LINK_NOISE * 1.5
    is_linked = solve_min_cost_assignment(rows, columns, costs - MAX_LINK_COST)
    # A second pass prefers the links that continue the previous or the next link's motion.
    for link_ends, candidate_ends in ((columns, rows), (rows, columns)):
        motions = np.full((len(boxes), 3), np.inf)
        motions[link_ends[is_linked]] = changes[is_linked]
        costs = np.minimum(costs, (((changes - motions[candidate_ends]) / stds) ** 2).sum(1))
    is_linked = solve_min_cost_assignment(rows, columns, costs - MAX_LINK_COST)
    tracklets = np.arange(len(boxes))
    tracklets[columns[is_linked]] = rows[is_linked]
    for _ in range(len(boxes).bit_length()):  # pointer jumping, to each tracklet's first box
        tracklets = tracklets[tracklets]
    return tracklets
