"""Accumulates, chunk by chunk, what the tables and the report need of a scene's tracks."""

import array
import collections
import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from mvbev.analysis.events import Event, EventFinder
from mvbev.analysis.site import Site
from mvbev.records import Tracks

CHUNK_ROW_COUNT = 100_000
SPEED_BIN_WIDTH, SPEED_BIN_COUNT = 0.01, 10_000  # m/s
MAX_SAMPLE_ROW_COUNT, SAMPLED_PATH_DURATION_S = 100_000, 60


@dataclasses.dataclass(slots=True)
class TrackTotals:
    class_name: str = ""
    moving_row_count: int = 0
    stopped_row_count: int = 0


class PathSample:
    """A uniform sample of the paths, in pieces of `SAMPLED_PATH_DURATION_S`, of bounded size."""

    def __init__(self) -> None:
        self.stride = 1  # one piece in this many is kept
        self._values = array.array("d")

    def add_rows(self, rows: Float[np.ndarray, "rows 4"]) -> None:
        """The columns of `rows` are id, time, x and y."""
        self._values.frombytes(self._select_rows(rows).tobytes())
        while len(self._values) > 4 * MAX_SAMPLE_ROW_COUNT and self.stride < 2**16:
            self.stride *= 2
            self._values = array.array("d", self._select_rows(self.get_rows()).tobytes())

    def get_rows(self) -> Float[np.ndarray, "rows 4"]:
        return np.array(self._values).reshape(-1, 4)

    def _select_rows(self, rows: Float[np.ndarray, "rows 4"]) -> Float[np.ndarray, "_n 4"]:
        # Irrational factors spread the pieces evenly over the unit interval.
        hashes = (rows[:, 0] * math.sqrt(2) + rows[:, 1] // SAMPLED_PATH_DURATION_S * math.pi) % 1
        return rows[(hashes < 1 / self.stride) & np.isfinite(rows[:, 2])]


class Activity:
    """Memory grows with the events, the tracks and the steps, but not with the rows."""

    def __init__(
        self, site: Site, track_timeout_s: float = math.inf, max_step_gap_s: float = math.inf
    ) -> None:
        """The time between two steps that are over `max_step_gap_s` apart is not covered."""
        self.site, self.max_step_gap_s = site, max_step_gap_s
        self.events: list[Event] = []  # in the order of their confirmation
        self.step_times, self.step_track_counts = array.array("d"), array.array("i")
        self.unlocated_steps: list[int] = []  # indices of steps whose rows have no position
        self.track_totals: dict[int, TrackTotals] = collections.defaultdict(TrackTotals)
        self.speed_histograms: dict[str, Int[np.ndarray, "bins"]] = {}  # of moving rows, by class
        self.path_sample = PathSample()
        self._finder = EventFinder(site, track_timeout_s)

    def add_steps(
        self,
        tracks: Tracks,
        times: Sequence[float] | Float[np.ndarray, "steps"],
        positions: Float[np.ndarray, "rows 2"] | None = None,
    ) -> list[Event]:
        """Adds the steps at `times`, which follow all earlier ones. Returns the new events.

        `positions` are in the unit of the site's shapes, and default to `tracks.places`.
        """
        times, event_count = np.asarray(times, float), len(self.events)
        positions = tracks.places if positions is None else positions
        row_times = tracks.columns.get("time", np.zeros(0))
        chunk_step_count = max(CHUNK_ROW_COUNT * len(times) // max(len(row_times), 1), 1)
        # A row belongs to the nearest step, as a file may have rounded its time.
        row_starts = np.r_[0, row_times.searchsorted((times[:-1] + times[1:]) / 2), len(row_times)]
        for index in range(0, len(times), chunk_step_count):
            starts = row_starts[index : index + chunk_step_count + 1]
            rows = slice(starts[0], starts[-1])
            chunk_times = times[index : index + chunk_step_count]
            self._add_chunk(tracks.where(rows), positions[rows], chunk_times, np.diff(starts))
        return self.events[event_count:]

    def end_tracks(self) -> list[Event]:
        """Ends the run, and returns its last events. Another run's steps may follow."""
        self.events += (events := self._finder.end_tracks())
        return events

    def _add_chunk(
        self,
        tracks: Tracks,
        positions: Float[np.ndarray, "rows 2"],
        times: Float[np.ndarray, "steps"],
        row_counts: Int[np.ndarray, "steps"],
    ) -> None:
        steps = np.arange(len(times)).repeat(row_counts)
        located_counts = np.bincount(steps[np.isfinite(positions[:, 0])], minlength=len(times))
        is_unlocated = (row_counts > 0) & (located_counts == 0)
        self.unlocated_steps += (len(self.step_times) + np.flatnonzero(is_unlocated)).tolist()
        self.step_times.extend(times.tolist())
        self.step_track_counts.extend(row_counts.tolist())
        class_names = tracks.columns.get("class", np.full(len(steps), ""))
        speeds = tracks.columns.get("speed", np.full(len(steps), np.nan))
        self._add_speeds(tracks.ids, class_names, speeds)
        rows = np.column_stack([tracks.ids, times[steps], positions[:, :2], tracks.frames])
        self.path_sample.add_rows(rows[:, :4])
        self.events += self._finder.add_rows(tracks.ids, rows[:, 1:], class_names, times)

    def _add_speeds(
        self,
        ids: Int[np.ndarray, "rows"],
        class_names: np.ndarray,
        speeds: Float[np.ndarray, "rows"],
    ) -> None:
        is_moving = speeds >= self.site.min_moving_speed
        unique_ids, first_rows, indices = np.unique(ids, return_index=True, return_inverse=True)
        row_counts = (
            np.bincount(indices[selection], minlength=len(unique_ids)).tolist()
            for selection in (is_moving, speeds < self.site.min_moving_speed)
        )
        for track_id, class_name, moving_count, stopped_count in zip(
            unique_ids.tolist(), class_names[first_rows].tolist(), *row_counts, strict=True
        ):
            totals = self.track_totals[track_id]
            totals.class_name = class_name
            totals.moving_row_count += moving_count
            totals.stopped_row_count += stopped_count
        bins = np.rint(speeds[is_moving] / SPEED_BIN_WIDTH).clip(max=SPEED_BIN_COUNT - 1)
        moving_names = class_names[is_moving]
        for class_name in set(moving_names.tolist()):
            histogram = self.speed_histograms.setdefault(class_name, np.zeros(SPEED_BIN_COUNT, int))
            np.add.at(histogram, bins[moving_names == class_name].astype(int), 1)
