"""The timeline of live streams: steps at the wall clock's time, from the latest frames."""

import collections
import contextlib
import math
import threading
import time
from collections.abc import Generator

from mvbev.diagnostics import report_diagnostic
from mvbev.readers.images import Frame
from mvbev.readers.stream import MAX_BACKLOG_S, TIMEOUT_S, Stream, StreamError
from mvbev.scenes.scene import Scene, Source
from mvbev.scenes.timeline import SYNC_TOLERANCE_S, SynchronizedFrames

MIN_BACKOFF_S, MAX_BACKOFF_S = 0.5, 8
MAX_WAIT_S = 0.2  # for a frame that is overdue, before the other cameras go on
BUFFER_S = 0.5
POLL_INTERVAL_S = 0.005


class StreamReceiver:
    """Keeps one camera's latest frames, in a thread that reconnects with exponential backoff."""

    def __init__(self, source: Source, stop_event: threading.Event) -> None:
        (stream,) = source.video.parts
        assert isinstance(stream, Stream)
        self.name, self.interval_s = source.name, 1 / stream.fps
        self.frames: tuple[Frame, ...] = ()  # replaced as a whole, so reading needs no lock
        self.last_time = time.monotonic()
        self._error, self._is_reported = "", False
        self.thread = threading.Thread(target=self._receive, args=(stream, stop_event), daemon=True)
        self.thread.start()

    def report_changes(self, origin_s: float) -> None:
        """Diagnostics belong to the calling thread."""
        missing_s = time.monotonic() - self.last_time
        is_down = bool(self._error) or missing_s > TIMEOUT_S + self.interval_s
        if is_down and not self._is_reported:
            report_diagnostic(
                "skipped",
                f"camera {self.name}",
                f"it has no frames from {self.last_time - origin_s:.1f} s, and is being "
                f"reconnected. {self._error}".strip(),
            )
        elif self._is_reported and not is_down:
            message = f"it has frames again from {self.last_time - origin_s:.1f} s."
            report_diagnostic("repaired", f"camera {self.name}", message)
        self._is_reported = is_down

    def _receive(self, stream: Stream, stop_event: threading.Event) -> None:
        frames = collections.deque[Frame](maxlen=math.ceil(BUFFER_S * stream.fps) + 1)
        backoff_s = MIN_BACKOFF_S
        while not stop_event.is_set():
            try:
                with contextlib.closing(stream.receive_frames()) as received:
                    for frame in received:
                        frames.append(frame)
                        self.frames, self.last_time = tuple(frames), frame.time
                        self._error, backoff_s = "", MIN_BACKOFF_S
                        if stop_event.is_set():
                            return
            except StreamError as error:
                self._error = str(error)
            stop_event.wait(backoff_s)
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)


def iterate_live_timeline(
    scene: Scene, rate_hz: float, origin_s: float, first_number: int
) -> Generator[SynchronizedFrames | None]:
    """Yields up to `rate_hz` steps a second, and None while it waits. It never ends.

    A slow consumer gets fewer steps, never older ones. The scene's time 0 is `origin_s` on the
    monotonic clock, and frame numbers count the steps.
    """
    stop_event = threading.Event()
    receivers = [StreamReceiver(source, stop_event) for source in scene.sources]
    interval_s = min(receiver.interval_s for receiver in receivers)
    period_s, number, due_time = max(1 / rate_hz, interval_s), first_number, -math.inf
    try:
        while True:
            for receiver in receivers:
                receiver.report_changes(origin_s)
            buffers = [receiver.frames for receiver in receivers]
            step_time = _find_step_time(receivers, buffers)
            if step_time is None or step_time < due_time - interval_s / 4:
                time.sleep(POLL_INTERVAL_S)
                yield None
                continue
            due_time = max(due_time + period_s, step_time + period_s / 2)
            frames = tuple(
                _find_nearest(buffer, step_time, receiver.interval_s, origin_s)
                for receiver, buffer in zip(receivers, buffers, strict=True)
            )
            yield SynchronizedFrames(number, step_time - origin_s, frames)
            number += 1
    finally:
        stop_event.set()
        for receiver in receivers:
            receiver.thread.join(2 * TIMEOUT_S)


def _find_step_time(
    receivers: list[StreamReceiver], buffers: list[tuple[Frame, ...]]
) -> float | None:
    """Returns the latest time that every camera has reached, except those that lag or stall."""
    pairs = [(x[-1].time, r.interval_s) for r, x in zip(receivers, buffers, strict=True) if x]
    now = time.monotonic()
    pairs = [(last, interval) for last, interval in pairs if now - last < interval + MAX_BACKLOG_S]
    latest = max((last for last, _ in pairs), default=0)
    return min((last for last, _ in pairs if latest - last < MAX_WAIT_S), default=None)


def _find_nearest(
    frames: tuple[Frame, ...], step_time: float, interval_s: float, origin_s: float
) -> Frame | None:
    nearest = min(frames, key=lambda frame: abs(frame.time - step_time), default=None)
    if not nearest or abs(nearest.time - step_time) > max(interval_s, SYNC_TOLERANCE_S):
        return None
    return nearest._replace(time=nearest.time - origin_s)
