"""The files of live runs: appended step by step, and continued by the next run."""

import collections
import contextvars
import copy
import dataclasses
import datetime
import json
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from mvbev.errors import InputError
from mvbev.files import write_atomically
from mvbev.jobs import outputs, scene_outputs
from mvbev.jobs.options import LIVE_STATE_FILE
from mvbev.readers.tables import Table
from mvbev.readers.track_files import BLOCK_BYTES, format_tracks
from mvbev.records import UNKNOWN_ID, Tracks
from mvbev.scenes.scene import Scene

COLUMNS = ["frame", "id", "x", "y", "time", "score", "speed"]
REFRESH_INTERVAL_S, MAX_REFRESH_SHARE = 10, 0.05  # of the time
RECENT_STEP_COUNT = 10_000


class LiveWriter:
    """`tracks.csv` is the only state: the counts are computed from it again on each start.

    The caller holds the lock on `directory`.
    """

    def __init__(
        self, scene: Scene, directory: Path, track_timeout_s: float, max_step_gap_s: float
    ) -> None:
        self._directory, self._path = directory, directory / outputs.TRACKS_FILE
        self.start_time = _load_start_time(directory)
        scene = dataclasses.replace(scene, start_time=self.start_time)
        self._analysis = scene_outputs.SceneAnalysis(scene, track_timeout_s, max_step_gap_s)
        self.last_frame, self.last_time, self.last_id = -1, -math.inf, 0
        self.recent_steps = collections.deque[Tracks](maxlen=RECENT_STEP_COUNT)
        events = []
        for rows in _read_earlier_rows(self._path):
            times = np.unique(rows.columns["time"])
            events += self._analysis.add_steps(rows.where(rows.ids != UNKNOWN_ID), times)
            self._record_progress(rows)
        events += self._analysis.end_tracks()
        for name in outputs.SCENE_FILES:  # they may be of other zones and lines
            (directory / name).unlink(missing_ok=True)
        table = scene_outputs.make_event_table(self._analysis, events)
        outputs.write_table(directory / outputs.EVENTS_FILE, table)
        self._pool = ThreadPoolExecutor(1)
        self._refresh: Future | None = None
        self._next_refresh_s = -math.inf

    def add_step(self, frame: int, step_time: float, tracks: Tracks) -> list[dict[str, Any]]:
        """Appends the step's rows and the events that it confirms, and returns the latter."""
        rows = tracks
        if not len(tracks.ids):  # the row of an empty step has its time too
            values = np.array([[frame, np.nan, np.nan, np.nan, step_time, np.nan, np.nan]])
            rows = _make_tracks(dict(zip(COLUMNS, values.T, strict=True)))
        _append_bytes(self._path, format_tracks(rows, with_header=False))
        self._record_progress(rows)
        self.recent_steps.append(tracks)
        return self._append_events(self._analysis.add_steps(tracks, [step_time]))

    def end_tracks(self) -> list[dict[str, Any]]:
        return self._append_events(self._analysis.end_tracks())

    def refresh_report(self, notes: Sequence[str]) -> None:
        """Writes the tables and the report if that is due, in a thread, so that steps go on."""
        if time.monotonic() < self._next_refresh_s or self.last_frame < 0:
            return
        if self._refresh:
            self._refresh.result()  # raises its error
        # The events and the scene are immutable, so the copy shares them.
        shared = {id(self._analysis.scene): self._analysis.scene}
        events = {id(self._analysis.events): list(self._analysis.events)}
        analysis = copy.deepcopy(self._analysis, shared | events)

        def write_results() -> None:
            start_s = time.thread_time()
            try:
                scene_outputs.write_results(self._directory, analysis, notes, is_running=True)
            finally:
                wait_s = max(REFRESH_INTERVAL_S, (time.thread_time() - start_s) / MAX_REFRESH_SHARE)
                self._next_refresh_s = time.monotonic() + wait_s

        self._next_refresh_s = math.inf
        self._refresh = self._pool.submit(contextvars.copy_context().run, write_results)

    def finish(self, notes: Sequence[str]) -> outputs.TrackResult:
        self._pool.shutdown()
        tables, directory = {}, self._directory
        summary = outputs.describe_tracks(directory, len(self._analysis.track_totals))
        if self.last_frame >= 0:
            tables = scene_outputs.write_results(directory, self._analysis, notes)
            summary += f", beside {outputs.REPORT_FILE}."
        tracks = Tracks.concatenate(list(self.recent_steps) or [Tracks.from_frames({})])
        return outputs.TrackResult(tracks, tables, directory, "\n".join([*notes, summary]))

    def _record_progress(self, rows: Tracks) -> None:
        self.last_frame, self.last_time = int(rows.frames[-1]), float(rows.columns["time"][-1])
        self.last_id = max(self.last_id, int(rows.ids.max()))

    def _append_events(self, events: list) -> list[dict[str, Any]]:
        if not events:
            return []
        header, *rows = scene_outputs.make_event_table(self._analysis, events)
        _append_bytes(self._directory / outputs.EVENTS_FILE, outputs.format_table(rows))
        return [dict(zip(map(str, header), row, strict=True)) for row in rows]


def _load_start_time(directory: Path) -> datetime.datetime:
    """Returns the clock time of the scene's time 0, which the first run sets."""
    path = directory / LIVE_STATE_FILE
    if not path.exists():
        if name := next((x for x in outputs.FILES if (directory / x).exists()), None):
            raise InputError(f"{directory / name} is not from a live run. Choose another --out.")
        now = datetime.datetime.now().astimezone().replace(microsecond=0)
        write_atomically(path, json.dumps({"start_time": now.isoformat()}).encode())
    try:
        return datetime.datetime.fromisoformat(json.loads(path.read_bytes())["start_time"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Restore it, or choose another --out.") from None


def _read_earlier_rows(path: Path) -> Iterator[Tracks]:
    """Yields chunks of whole steps. Creates the file, or removes its incomplete last line."""
    header = f"{','.join(COLUMNS)}\n".encode()
    if not path.exists():
        write_atomically(path, header)
    with path.open("r+b") as file:
        if file.readline() != header:
            raise InputError(f"{path} has been edited. Restore it, or choose another --out.")
        line_count, pending = 1, list[Tracks]()
        while lines := file.readlines(BLOCK_BYTES):
            if not lines[-1].endswith(b"\n"):
                file.truncate(file.tell() - len(lines.pop()))
            text = [line.decode(errors="replace").rstrip() for line in lines]
            table = Table.parse(path, text, 0, ",", COLUMNS, line_offset=line_count)
            columns = {name: table.parse_numbers(name) for name in COLUMNS}
            table.reject_rows(np.isnan(columns["frame"] + columns["time"]), "the row is incomplete")
            rows, line_count = (
                Tracks.concatenate([*pending, _make_tracks(columns)]),
                line_count + len(lines),
            )
            is_last_step = rows.frames == rows.frames[-1:]
            pending = [rows.where(is_last_step)] * bool(len(rows.ids))
            if not is_last_step.all():
                yield rows.where(~is_last_step)
        yield from pending


def _make_tracks(columns: dict[str, np.ndarray]) -> Tracks:
    frames, ids, x, y = (columns[name] for name in COLUMNS[:4])
    ids = np.nan_to_num(ids, nan=UNKNOWN_ID).astype(int)
    return Tracks(frames.astype(int), ids, np.c_[x, y], None, {x: columns[x] for x in COLUMNS[4:]})


def _append_bytes(path: Path, content: bytes) -> None:
    with path.open("ab") as file:
        file.write(content)
