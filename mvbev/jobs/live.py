"""Tracks people in live streams, until a signal arrives or the duration has passed."""

import collections
import contextlib
import contextvars
import dataclasses
import json
import math
import threading
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

from mvbev.diagnostics import logger, report_diagnostic
from mvbev.errors import InputError, defer_signals
from mvbev.files import acquire_lock
from mvbev.geometry.polygons import is_inside_polygons
from mvbev.jobs.footage import select_model
from mvbev.jobs.live_writer import COLUMNS, LiveWriter
from mvbev.jobs.options import TrackOptions
from mvbev.jobs.outputs import TrackResult
from mvbev.model_file import Model
from mvbev.pipeline.detector import create_pipeline, open_detector
from mvbev.pipeline.tracking import Pipeline
from mvbev.readers.stream import Stream
from mvbev.records import Detections, Tracks
from mvbev.scenes.live_timeline import MAX_BACKOFF_S, iterate_live_timeline
from mvbev.scenes.scene import Scene, read_scene
from mvbev.scenes.timeline import SynchronizedFrames, load_step
from mvbev.zero_shot.detector import ZeroShotDetector
from mvbev.zero_shot.view_detector import ViewDetector

MAX_PAUSE_S = 3  # beyond the interval of two steps: a longer one is time that is not covered
TRACK_TIMEOUT_S = 120  # after which no tracker returns to an id
RATE_STEP_COUNT, MIN_RATE_RATIO = 20, 0.8  # over which a low rate is reported, and below which


class LiveUpdate(NamedTuple):
    """One step of a live run."""

    frame: int
    time: float  # seconds since the first run into the output directory began
    timestamp: float  # the same instant, in Unix time
    tracks: Tracks  # the step's rows of tracks.csv
    events: list[dict[str, Any]]  # the new rows of events.csv

    def to_json(self) -> str:
        columns = {"x": self.tracks.places[:, 0], "y": self.tracks.places[:, 1]}
        columns |= {name: self.tracks.columns[name] for name in ("score", "speed")}
        tracks = [
            {"id": track_id}
            | {
                k: None if math.isnan(x[row]) else round(float(x[row]), 4)
                for k, x in columns.items()
            }
            for row, track_id in enumerate(self.tracks.ids.tolist())
        ]
        times = {"time": round(self.time, 4), "timestamp": round(self.timestamp, 4)}
        return json.dumps(self._asdict() | times | {"tracks": tracks})


class LiveRun:
    def __init__(
        self,
        scene: Scene,
        model: str | Path | Model | None,
        zero_shot_weights: str,
        options: TrackOptions,
        duration_s: float,
    ) -> None:
        scene.get_rig()  # rejects an incomplete scene
        if options.output_directory.is_file():
            raise InputError(f"{options.output_directory} is a file. Give a directory as --out.")
        self._model, rate_hz = select_model(scene, model, options)
        self._rate_hz = min(rate_hz, max(source.video.fps for source in scene.sources))
        self._scene, self._weights, self._duration_s = scene, zero_shot_weights, duration_s
        self._directory, self._max_gap_s = options.output_directory, MAX_PAUSE_S + 1 / self._rate_hz
        self._rate = _RateMonitor(scene.path, self._rate_hz)
        self._result: TrackResult | None = None
        self._context = contextvars.copy_context()  # for its diagnostics

    def iterate_updates(self) -> Generator[LiveUpdate]:
        """Closing the generator ends the run cleanly."""
        updates = self._run()
        try:
            while update := self._context.run(next, updates, None):
                yield update
        finally:
            self._context.run(updates.close)
            if self._result:
                logger.info("%s", self._result)

    def run_to_end(self) -> TrackResult:
        collections.deque(self._run(), maxlen=0)
        assert self._result
        return self._result

    def _run(self) -> Generator[LiveUpdate]:
        with acquire_lock(self._directory):
            detect, pipeline = self._open_detector()  # first, as it may reject the model
            writer = LiveWriter(self._scene, self._directory, TRACK_TIMEOUT_S, self._max_gap_s)
            end_s, update = time.monotonic() + self._duration_s, None
            try:
                with contextlib.suppress(KeyboardInterrupt):
                    while True:
                        for update in self._track_cameras(writer, detect, pipeline, end_s):
                            yield update
                        if time.monotonic() >= end_s:
                            break
                        self._reopen_scene()
                        detect, pipeline = self._open_detector()
            finally:
                with defer_signals():
                    events = writer.end_tracks()
                    self._result = writer.finish(self._rate.describe())
            if update and events:
                yield update._replace(tracks=update.tracks.where(slice(0)), events=events)

    def _reopen_scene(self) -> None:
        """Adds the cameras that have returned. They need a new detector, and so new tracks."""
        try:
            (scene := read_scene(self._scene.path)).get_rig()
            self._scene = scene
        except InputError as error:
            report_diagnostic("skipped", self._scene.path, f"no camera is added. {error}")
            self._scene = dataclasses.replace(self._scene, offline_urls=())

    def _open_detector(self) -> tuple[Callable[[SynchronizedFrames], Detections], Pipeline]:
        """Also compiles the network, so that the first step is not late."""
        scene = self._scene
        if any(source.offset_s for source in scene.sources):
            report_diagnostic("note", scene.path, "streams share a clock, so `offset` is not used.")
        snapshots = tuple(next(source.video.iterate_frames()) for source in scene.sources)
        if not self._model:
            views = ViewDetector(scene, self._weights)
            views(snapshots)
            zero_shot = ZeroShotDetector(scene, views)
            return zero_shot.detect, zero_shot.create_pipeline()
        detector = open_detector(self._model, scene.get_rig()[1])

        def detect(frame_set: SynchronizedFrames) -> Detections:
            (detections,) = detector.detect([load_step(scene, frame_set)])
            return detections

        detect(SynchronizedFrames(-1, -1, snapshots))
        return detect, create_pipeline(detector, self._model.threshold)

    def _track_cameras(
        self,
        writer: LiveWriter,
        detect: Callable[[SynchronizedFrames], Detections],
        pipeline: Pipeline,
        end_s: float,
    ) -> Generator[LiveUpdate]:
        """Ends at the monotonic time `end_s`, or when a camera that was offline returns."""
        scene, id_offset = self._scene, writer.last_id
        start_timestamp = writer.start_time.timestamp()
        # The maximum keeps the times rising if the system's clock has been set back.
        origin_s = time.monotonic() - max(time.time() - start_timestamp, writer.last_time + 1)
        frame_sets = iterate_live_timeline(scene, self._rate_hz, origin_s, writer.last_frame + 1)
        logger.info("Tracking %d live cameras into %s.", len(scene.sources), self._directory)
        idle_start_s = time.monotonic() + MAX_PAUSE_S  # allows for connecting
        with contextlib.closing(frame_sets), _watch_streams(scene.offline_urls) as has_returned:
            try:
                while time.monotonic() < end_s and not has_returned.is_set():
                    writer.refresh_report(self._rate.describe())
                    if not (frame_set := next(frame_sets)):
                        continue
                    self._check_pause(idle_start_s, origin_s)
                    idle_start_s, (frame, step_time, _) = math.inf, frame_set
                    tracked = pipeline.update(step_time, detect(frame_set))
                    columns = {name: tracked.columns[name] for name in COLUMNS[4:]}
                    rows = {"ids": tracked.ids + id_offset, "places": tracked.places, **columns}
                    tracks = Tracks.from_frames({frame: rows})
                    tracks = tracks.where(~is_inside_polygons(tracks.places, scene.ignore.values()))
                    with defer_signals():
                        events = writer.add_step(frame, step_time, tracks)
                    self._rate.add_step(step_time)
                    yield LiveUpdate(frame, step_time, start_timestamp + step_time, tracks, events)
                    idle_start_s = time.monotonic()
            finally:
                self._check_pause(idle_start_s, origin_s)

    def _check_pause(self, idle_start_s: float, origin_s: float) -> None:
        if (now_s := time.monotonic()) - idle_start_s > self._max_gap_s:
            range_s = round(idle_start_s - origin_s, 3), round(now_s - origin_s, 3)
            message = "no camera has frames from {:.1f} to {:.1f} s.".format(*range_s)
            report_diagnostic("skipped", self._scene.path, message, range_s)
            self._rate.recent_times.clear()


class _RateMonitor:
    """Measures the steps per second while cameras have frames, and reports a low rate once."""

    def __init__(self, scene_path: Path, rate_hz: float) -> None:
        self.recent_times = collections.deque[float](maxlen=RATE_STEP_COUNT)
        self._scene_path, self._rate_hz, self._is_reported = scene_path, rate_hz, False
        self._interval_count, self._total_s = 0, 0.0

    def add_step(self, step_time: float) -> None:
        times = self.recent_times
        if times:
            self._interval_count += 1
            self._total_s += step_time - times[-1]
        times.append(step_time)
        if self._is_reported or len(times) < RATE_STEP_COUNT:
            return
        if (rate_hz := (len(times) - 1) / (times[-1] - times[0])) < MIN_RATE_RATIO * self._rate_hz:
            self._is_reported = True
            report_diagnostic(
                "note",
                self._scene_path,
                f"at {step_time:.0f} s there are only {rate_hz:.2f} of {self._rate_hz:.3g} steps a "
                "second. Frames are dropped, so that the tracks stay current. Use a trained "
                "--model, fewer or smaller streams, or a faster machine.",
            )

    def describe(self) -> list[str]:
        if not self._interval_count:
            return []
        rate_hz = self._interval_count / self._total_s
        return [f"This run tracked {rate_hz:.2f} of {self._rate_hz:.3g} steps a second."]


@contextlib.contextmanager
def _watch_streams(urls: tuple[str, ...]) -> Generator[threading.Event]:
    """Yields an event that is set once one of `urls` can be opened."""
    event = threading.Event()

    def probe_streams() -> None:
        while urls and not event.wait(MAX_BACKOFF_S):
            for url in urls:
                with contextlib.suppress(InputError):
                    Stream.open(url)
                    event.set()

    (thread := threading.Thread(target=probe_streams, daemon=True)).start()
    try:
        yield event
    finally:
        event.set()
        thread.join()
