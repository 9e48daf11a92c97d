"""Reads a bounded sample of a recording's boxes, however long the recording is."""

import contextlib
import itertools
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist
from tqdm import tqdm

from mvbev.errors import InputError
from mvbev.geometry.cameras import Camera
from mvbev.readers.images import Size
from mvbev.scenes.scene import Source
from mvbev.scenes.timeline import SynchronizedFrames
from mvbev.self_calibration.bundle_adjustment import TYPICAL_FOCAL_RATIO
from mvbev.self_calibration.views import View
from mvbev.zero_shot.box_likelihood import ScoredBoxes
from mvbev.zero_shot.view_detector import ViewDetector

MIN_RATE_HZ, MAX_RATE_HZ = 2, 4
MIN_SCORE, MAX_FRAME_BOX_COUNT = 0.6, 50
MIN_MOTION = 0.08  # of a box's centre between two steps, in box heights

Boxes = Float[np.ndarray, "n 4"]


class Window(NamedTuple):
    """Limits on the steps that are read from one start time."""

    active_count: int  # in which some person moves
    static_count: int  # other steps that are kept
    read_count: int


class Sample(NamedTuple):
    views: list[View]  # one for each source, or none if there is no step
    is_complete: bool  # whether it reaches the end of the recording


def sample_views(
    detector: ViewDetector,
    rate_hz: float,
    window: Window,
    later_window: Window | None = None,
    spacing_s: float = 0,
) -> Sample:
    """Reads `window`, then any `later_window` every `spacing_s`, on the steps of tracking."""
    sources, rate_hz = detector.scene.sources, max(rate_hz, MIN_RATE_HZ)
    frames: list[dict[float, Boxes]] = [{} for _ in sources]
    previous_boxes = [np.zeros((0, 4))] * len(sources)
    step_times, next_start_s, remaining = [], None, window
    stride, is_complete = math.ceil(rate_hz / MAX_RATE_HZ), True
    with contextlib.closing(iterate_readable_steps(detector, rate_hz)) as frame_sets:
        progress = tqdm(frame_sets, "Checking cameras", unit="step", delay=3, mininterval=1)
        for index, (_, time, camera_frames) in enumerate(progress):
            next_start_s = time + spacing_s if next_start_s is None else next_start_s
            if not (remaining.active_count and remaining.read_count):
                is_complete = False
                if not later_window:
                    break
                if time < next_start_s:
                    continue
                next_start_s += spacing_s * (1 + (time - next_start_s) // spacing_s)
                remaining = later_window
            if index % stride == 0:
                boxes = [x and _select_boxes(x.boxes) for x in detector(camera_frames)]
                is_active = any(map(_has_motion, boxes, previous_boxes))
                previous_boxes = [
                    y if x is None else x for x, y in zip(boxes, previous_boxes, strict=True)
                ]
                is_static = not is_active and remaining.static_count > 0
                remaining = Window(*np.subtract(remaining, (is_active, is_static, 1)))
                if is_active or is_static:
                    step_times.append(time)
                    for view_frames, frame, x in zip(frames, camera_frames, boxes, strict=True):
                        if frame and x is not None:
                            view_frames[frame.time] = x
    views = [
        View.create(
            index, _get_camera(source, step_times[0]), np.array(step_times), frames[index]
        ).replace(
            is_pose_known=source.camera is not None,
            is_lens_known=(source.camera or source.lens) is not None,
        )
        for index, source in enumerate(sources if step_times else ())
    ]
    return Sample(views, is_complete)


def iterate_readable_steps(detector: ViewDetector, rate_hz: float) -> Generator[SynchronizedFrames]:
    """Ends where the footage is damaged. Tracking reports that, and keeps the earlier steps."""
    with contextlib.closing(detector.iterate_timeline(rate_hz)) as frame_sets:
        yield from itertools.islice(frame_sets, 1)
        with contextlib.suppress(InputError):
            yield from frame_sets


def _get_camera(source: Source, time: float) -> Camera:
    return source.get_camera(time) or source.lens or _make_typical_camera(source.video.size)


def _make_typical_camera(size: Size) -> Camera:
    focal_px, (x, y) = TYPICAL_FOCAL_RATIO * max(size), np.subtract(size, 1) / 2
    return Camera.create([[focal_px, 0, x], [0, focal_px, y], [0, 0, 1]], np.eye(3, 4), size)


def _select_boxes(boxes: ScoredBoxes) -> Boxes:
    boxes = boxes[(boxes[:, 4] >= MIN_SCORE) & (boxes[:, 2:4] >= 1).all(1)]
    return boxes[np.argsort(-boxes[:, 4], kind="stable")[:MAX_FRAME_BOX_COUNT], :4].astype(float)


def _has_motion(boxes: Boxes | None, previous_boxes: Boxes) -> bool:
    if boxes is None:
        return False
    distances = cdist(*(x[:, :2] + x[:, 2:] / 2 for x in (boxes, previous_boxes)))
    return bool((distances.min(1, initial=np.inf) > MIN_MOTION * boxes[:, 3]).any())
