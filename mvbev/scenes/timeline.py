"""The scene's timeline: the steps, and each camera's nearest frame at each."""

import itertools
import math
from collections.abc import Container, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.geometry.cameras import Camera
from mvbev.readers.images import Frame, Image, Size
from mvbev.records import Step
from mvbev.scenes.scene import Scene, Source

GROUND_RATE_HZ, AERIAL_RATE_HZ = 3, 2  # the sampling rates of the models' training data
MAX_WORKING_SIDE_PX = 1920  # larger frames are downscaled on decoding
SYNC_TOLERANCE_S = 0.17  # by which a frame may always differ from its step's time
MAX_DROPOUT_S = 1  # more time than this without a frame is a gap in the recording
MAX_EARLY_END_S = 5  # a camera that ends earlier than this before the others is reported


class SynchronizedFrames(NamedTuple):
    frame_number: int  # the first camera's, extrapolated at its frame rate across its gaps
    time: float
    camera_frames: tuple[Frame | None, ...]  # each camera's nearest, in the scene's time


class FrameReader:
    """Moves forward through one camera's frames, and records the time that they cover."""

    def __init__(
        self,
        source: Source,
        usable_numbers: Container[int] | None = None,
        shift_s: float = 0,
        start_s: float = 0,
    ) -> None:
        """See `iterate_timeline`. Frames before the scene time `start_s` may be omitted."""
        self.source, self._usable_numbers = source, usable_numbers
        self._shift_s = shift_s
        self._skip_s = start_s - source.offset_s - MAX_DROPOUT_S if start_s > 0 else 0
        self.interval_s = 1 / source.video.fps
        self.covered_ranges_s: list[tuple[float, float]] = []
        self.error: InputError | None = None  # why the recording ended early
        self.has_ended = False
        self.frames = self._read_frames()
        self._neighbours: list[Frame] = []

    def is_usable(self, number: int) -> bool:
        return self._usable_numbers is None or number in self._usable_numbers

    def is_gap(self, missing_s: float) -> bool:
        return missing_s > max(MAX_DROPOUT_S, 1.5 * self.interval_s) + 1e-3

    def find_nearest(self, time: float) -> Frame | None:
        """`time` must not decrease between calls."""
        time += self._shift_s
        while not self.has_ended and (not self._neighbours or self._neighbours[-1].time < time):
            if (frame := next(self.frames, None)) and self.is_usable(frame.number):
                self._neighbours = [*self._neighbours[-1:], frame]
        tolerance_s = max(0.51 * self.interval_s, SYNC_TOLERANCE_S)
        nearest = min(self._neighbours, key=lambda frame: abs(frame.time - time), default=None)
        return nearest if nearest and abs(nearest.time - time) <= tolerance_s else None

    def _read_frames(self) -> Generator[Frame]:
        ranges = self.covered_ranges_s
        try:
            for frame in self.source.video.iterate_frames(self._skip_s):
                start_s = time = frame.time + self.source.offset_s
                if ranges and not self.is_gap(time - ranges[-1][1]):
                    start_s = ranges.pop()[0]
                ranges.append((start_s, time + self.interval_s))
                yield frame._replace(time=time)
        except InputError as error:
            self.error = error
        self.has_ended = True


def iterate_timeline(
    scene: Scene,
    rate_hz: float,
    usable_numbers: Sequence[Container[int] | None] = (),
    shifts_s: Sequence[float] = (),
) -> Generator[SynchronizedFrames]:
    """Yields about `rate_hz` steps a second. `usable_numbers` may restrict each camera's frames.

    `shifts_s` makes each camera but the first use the frames that much after the steps' times.
    Only `scene.time_range_s` is covered, with the steps that the whole recording would have there.
    Gaps are reported. If no camera covers the end of a truncated one, raises its `InputError` last.
    """
    readers = [
        FrameReader(source, numbers, shift_s or 0, scene.time_range_s[0])
        for source, numbers, shift_s in itertools.zip_longest(
            scene.sources, usable_numbers, shifts_s
        )
    ]
    try:
        yield from _synchronize_frames(scene, rate_hz, readers)
    finally:  # so that a caller who stops early gets the readers' diagnostics at once
        for reader in readers:
            reader.frames.close()


def _synchronize_frames(
    scene: Scene, rate_hz: float, readers: list[FrameReader]
) -> Iterator[SynchronizedFrames]:
    first_reader, *other_readers = readers
    interval_s, stride = first_reader.interval_s, compute_stride(scene, rate_hz)
    lookahead = range(1, math.ceil(MAX_DROPOUT_S / interval_s) + 1)
    start_s, end_s = scene.time_range_s
    next_step_s = previous_step_s = -math.inf
    for number, time, frame in iterate_ticks(scene, first_reader, stride):
        if all(reader.has_ended and time > reader.covered_ranges_s[-1][1] for reader in readers):
            break
        if time >= end_s:
            break
        if time < next_step_s - interval_s / 2:
            continue
        if time < start_s or (time < start_s + (stride - 0.5) * interval_s and number % stride):
            continue
        if frame and not first_reader.is_usable(frame.number):
            if any(first_reader.is_usable(frame.number + shift) for shift in lookahead):
                continue
            frame = None
        frames = [reader.find_nearest(time) for reader in other_readers]
        # Without the first camera, a step waits for the tick nearest to another camera's frame.
        tolerance_s = math.inf if rate_hz == math.inf else 0.51 * interval_s
        if frame or any(other and abs(other.time - time) <= tolerance_s for other in frames):
            if time - previous_step_s > MAX_DROPOUT_S:
                _report_uncovered_time(scene, readers, previous_step_s, time)
            previous_step_s = time
            if rate_hz * interval_s < 1:  # else every frame is a step, despite time stamp jitter
                next_step_s = time + stride * interval_s
            yield SynchronizedFrames(number, time, (frame, *frames))
    _report_uncovered_time(scene, readers, previous_step_s, end_s)
    _report_camera_gaps([reader for reader in readers if reader.covered_ranges_s], end_s)


def iterate_ticks(
    scene: Scene, first_reader: FrameReader, stride: int = 1
) -> Iterator[tuple[int, float, Frame | None]]:
    """Yields the scene's frame numbers, their times, and the first camera's frame if it has one.

    With several cameras the ticks also fill its gaps, start with the earliest camera (at a
    negative multiple of `stride`) and never end.
    """
    interval_s, offset_s = first_reader.interval_s, first_reader.source.offset_s
    if len(scene.sources) == 1:
        yield from ((frame.number, frame.time, frame) for frame in first_reader.frames)
        return
    yield from (
        (index, offset_s + index * interval_s, None)
        for index in range(-(-get_first_number(scene) // stride) * stride, 0)
    )
    number, source_number, time = -1, -1, offset_s - interval_s
    for frame in first_reader.frames:
        tick_count, elapsed_s = frame.number - source_number, frame.time - time
        if first_reader.is_gap(elapsed_s - interval_s):
            tick_count = max(tick_count, round(elapsed_s / interval_s))
        yield from (
            (number + index, time + elapsed_s * index / tick_count, None)
            for index in range(1, tick_count)
        )
        number, source_number, time = number + tick_count, frame.number, frame.time
        yield number, time, frame
    yield from ((number + index, time + index * interval_s, None) for index in itertools.count(1))


def get_first_number(scene: Scene) -> int:
    """Returns the frame number at which the earliest camera starts: 0, or negative."""
    first_source, start_s = scene.sources[0], min(source.offset_s for source in scene.sources)
    return round((start_s - first_source.offset_s) * first_source.video.fps)


def _report_uncovered_time(
    scene: Scene, readers: Sequence[FrameReader], after_s: float, until_s: float
) -> None:
    """Reports the gaps common to all cameras that end between `after_s` and `until_s`."""
    ranges = sorted(
        (start_s, end_s)
        for reader in readers
        for start_s, end_s in reader.covered_ranges_s
        if end_s > after_s - MAX_DROPOUT_S
    )
    ends_s = itertools.accumulate((end_s for _, end_s in ranges), max)
    for gap_start_s, (gap_end_s, _) in zip(ends_s, ranges[1:], strict=False):
        gap_start_s = max(gap_start_s, scene.time_range_s[0])
        gap_end_s = min(gap_end_s, scene.time_range_s[1])
        if gap_start_s + MAX_DROPOUT_S < gap_end_s <= until_s + readers[0].interval_s:
            report_diagnostic(
                "skipped",
                scene.path,
                f"there are no frames from {gap_start_s:.1f} to {gap_end_s:.1f} s.",
                (round(gap_start_s, 3), round(gap_end_s, 3)),
            )


def _report_camera_gaps(readers: Sequence[FrameReader], max_end_s: float) -> None:
    """Call after the last step. Raises the error of a truncated camera that no other covers."""
    end_s = min(max(reader.covered_ranges_s[-1][1] for reader in readers), max_end_s)
    for reader in readers:
        source, camera_end_s = reader.source, reader.covered_ranges_s[-1][1]
        gaps = [
            f"{start_s:.1f} to {stop_s:.1f} s"
            for (_, start_s), (stop_s, _) in itertools.pairwise(reader.covered_ranges_s)
        ]
        if gaps and len(readers) > 1:
            report_diagnostic(
                "skipped",
                f"camera {source.name}",
                f"it has no frames from {', '.join(gaps)}. The other cameras are used there.",
            )
        stated_end_s = min(source.offset_s + source.video.duration_s, max_end_s)
        if camera_end_s >= max_end_s or not reader.has_ended:
            continue
        if reader.error and (camera_end_s == end_s or stated_end_s > end_s + MAX_DROPOUT_S):
            raise reader.error
        if reader.error or camera_end_s < end_s - MAX_EARLY_END_S:
            report_diagnostic(
                "skipped",
                f"camera {source.name}",
                f"it has no frames from {camera_end_s:.1f} s on. The other cameras are used up to "
                f"{end_s:.1f} s. {reader.error or ''}".strip(),
            )


def compute_stride(scene: Scene, rate_hz: float) -> int:
    return max(round(scene.sources[0].video.fps / rate_hz), 1)


def count_steps(scene: Scene, rate_hz: float) -> int:
    """Estimates the count from the headers. Rejects a camera that overlaps no other in time."""
    starts_s = np.array([source.offset_s for source in scene.sources])
    durations_s = np.array([source.video.duration_s for source in scene.sources])
    ends_s = starts_s + np.where(durations_s > 0, durations_s, np.inf)
    isolated_indices = np.flatnonzero(
        ((starts_s[:, None] < ends_s) & (ends_s[:, None] > starts_s)).sum(1) == 1
    )
    if len(scene.sources) > 1 and len(isolated_indices):
        raise InputError(
            f"{scene.path}: camera {scene.sources[isolated_indices[-1]].name} and the others "
            "never record at the same time. Check offset, which is in seconds."
        )
    fps, stride = scene.sources[0].video.fps, compute_stride(scene, rate_hz)
    start_s, end_s = np.subtract(scene.time_range_s, starts_s[0])
    duration_s = min((starts_s + durations_s).max() - starts_s[0], end_s)
    first_number = int(max(get_first_number(scene), np.ceil(start_s * fps)))
    return max(int(np.ceil(duration_s * fps / stride - 0.01)) + -first_number // stride, 0)


def compute_working_size(size: Size, max_side_px: int = MAX_WORKING_SIDE_PX) -> Size:
    scale = min(max_side_px / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def decode_images(
    scene: Scene, frames: SynchronizedFrames, max_side_px: int = MAX_WORKING_SIDE_PX
) -> Iterator[Image]:
    """Yields each camera's image at the working size, or a black one if it has no frame."""
    for source, frame in zip(scene.sources, frames.camera_frames, strict=True):
        size = compute_working_size(source.video.size, max_side_px)
        yield frame.load_image(size) if frame else np.zeros((*size[::-1], 3), np.uint8)


def get_working_cameras(scene: Scene) -> tuple[Camera, ...]:
    return tuple(
        camera.rescale(np.divide(compute_working_size(camera.size), camera.size))
        for camera in scene.get_rig()[0]
    )


def load_step(
    scene: Scene, frames: SynchronizedFrames, max_side_px: int = MAX_WORKING_SIDE_PX
) -> Step:
    images = tuple(decode_images(scene, frames, max_side_px))
    cameras = tuple(
        camera.rescale(np.divide(image.shape[1::-1], camera.size))
        for source, image in zip(scene.sources, images, strict=True)
        if (camera := source.get_camera(frames.time))
    )
    return Step(frames.frame_number, frames.time, images, cameras)
