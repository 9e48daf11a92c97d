"""A snapshot of an `Activity`, from which every table and chart is computed."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mvbev.analysis.activity import SPEED_BIN_COUNT, SPEED_BIN_WIDTH, Activity, TrackTotals
from mvbev.analysis.events import Event
from mvbev.analysis.movements import Movement, find_movements
from mvbev.analysis.site import Site

QUARTER_HOUR_S = 900
MIN_PEAK_COVERAGE = 0.95  # of each quarter of a peak hour
MIN_MOVING_TIME_S = 1  # a track that mostly stands, and moves for less, is stationary

Times = Float[np.ndarray, "_times"]


class Series(NamedTuple):
    """The events that one count sums."""

    kind: str
    name: str
    direction: str = ""  # of a crossing


class Coverage(NamedTuple):
    """The time for which there are results."""

    ranges_s: Float[np.ndarray, "ranges 2"]  # sorted and disjoint

    @classmethod
    def create(cls, start_s: float, end_s: float, gaps: Iterable[Sequence[float]]) -> "Coverage":
        ranges = []
        for gap_start_s, gap_end_s in sorted(map(tuple, gaps)):
            if gap_start_s > start_s:
                ranges.append((start_s, min(gap_start_s, end_s)))
            start_s = min(max(start_s, gap_end_s), end_s)
        return cls(np.array([*ranges, (start_s, end_s)]))

    def integrate(self, times: Times) -> Times:
        """Returns the covered seconds before each of `times`."""
        totals = np.r_[0, np.diff(self.ranges_s).cumsum()].repeat(2)[1:-1]
        return np.interp(times, self.ranges_s.ravel(), totals)

    def measure_bins(self, edges: Times) -> Times:
        return np.diff(self.integrate(edges)).round(3)


class PeakHour(NamedTuple):
    start_s: float
    event_count: int
    factor: float  # the hour's count over four times that of its busiest quarter


class SpeedStatistics(NamedTuple):
    track_count: int
    stationary_track_count: int
    moving_time_s: float  # this and the next exclude stationary tracks
    stopped_time_s: float
    median: float | None  # m/s, while moving
    percentile_85: float | None


@dataclasses.dataclass(frozen=True)
class Summary:
    site: Site
    events: Sequence[Event]  # by time
    movements: Sequence[Movement]
    step_times: Times
    step_s: float
    coverage: Coverage
    track_totals: Sequence[TrackTotals]
    speed_histograms: dict[str, Int[np.ndarray, "bins"]]

    @classmethod
    def create(cls, activity: Activity, gaps: Iterable[Sequence[float]] = ()) -> "Summary":
        """`gaps` are ranges of time that no camera covered. `activity` has at least one step."""
        times = np.array(activity.step_times)
        durations = np.diff(times)
        regular_durations = durations[durations <= activity.max_step_gap_s]
        step_s = float(np.median(regular_durations)) if len(regular_durations) else 1e-3
        ends = np.r_[times[1:], times[-1] + step_s]
        gaps = [
            *gaps,
            *(
                (times[i] + step_s, ends[i])
                for i in np.flatnonzero(durations > activity.max_step_gap_s)
            ),
            *((times[i], ends[i]) for i in activity.unlocated_steps),
        ]
        events = sorted(activity.events, key=lambda event: (event.time, event.id))
        return cls(
            activity.site,
            events,
            find_movements(activity.site, events),
            times,
            step_s,
            Coverage.create(times[0], ends[-1], gaps),
            list(activity.track_totals.values()),
            activity.speed_histograms,
        )

    @functools.cached_property
    def by_class(self) -> dict[str, "Summary"]:
        """Empty if no track has a class."""
        names = {x.class_name for x in self.track_totals} | {x.class_name for x in self.events}
        return {
            name: dataclasses.replace(
                self,
                events=[x for x in self.events if x.class_name == name],
                movements=[x for x in self.movements if x.event.class_name == name],
                track_totals=[x for x in self.track_totals if x.class_name == name],
                speed_histograms={k: x for k, x in self.speed_histograms.items() if k == name},
            )
            for name in (sorted(names) if any(names) else ())
        }

    @functools.cached_property
    def events_by_series(self) -> dict[Series, list[Event]]:
        """Has every series of the site, with or without events."""
        site = self.site
        keys = [Series("crossing", x, side) for x in site.lines for side in site.get_directions(x)]
        keys += [Series(kind, name) for name in site.zones for kind in ("entry", "exit")]
        groups: dict[Series, list[Event]] = {key: [] for key in keys}
        for event in self.events:
            groups[get_series(event)].append(event)
        return groups

    @property
    def speed_histogram(self) -> Int[np.ndarray, "bins"]:
        return sum(self.speed_histograms.values(), np.zeros(SPEED_BIN_COUNT, int))

    def get_arrivals(self, kind: str, name: str) -> list[Event]:
        """Returns a line's crossings in both directions, or a zone's entries."""
        directions = self.site.get_directions(name) if kind == "crossing" else [""]
        return [x for side in directions for x in self.events_by_series[Series(kind, name, side)]]

    def get_movement_events(self, kind: str) -> list[Event]:
        return [movement.event for movement in self.movements if movement.kind == kind]

    def make_bin_edges(self, width_s: float) -> Times:
        return self.site.make_bin_edges(self.step_times[0], self.step_times[-1].round(3), width_s)

    def compute_dwell_times(self, zone_name: str) -> list[float]:
        """Returns the duration of each visit that has ended."""
        entry_times: dict[int, collections.deque] = collections.defaultdict(collections.deque)
        for event in self.events_by_series[Series("entry", zone_name)]:
            entry_times[event.id].append(event.time)
        exits = self.events_by_series[Series("exit", zone_name)]
        return [event.time - entry_times[event.id].popleft() for event in exits]

    def compute_zone_occupancy(self, zone_name: str) -> tuple[Times, Int[np.ndarray, "_times"]]:
        """Returns the times at which the number of tracks in a zone changes, and that number."""
        entries, exits = (self.events_by_series[Series(x, zone_name)] for x in ("entry", "exit"))
        times, indices = np.unique_inverse([event.time for event in (*entries, *exits)])
        changes = np.bincount(indices, np.repeat([1, -1], [len(entries), len(exits)]), len(times))
        return times, changes.cumsum().astype(int)

    def bin_occupancy(
        self, times: Times, counts: Int[np.ndarray, "_times"], edges: Times
    ) -> tuple[Times, Times]:
        """Returns each bin's mean and maximum of a step function, or NaN if it is not covered."""
        starts = np.union1d(times.clip(edges[0], edges[-1]), edges)
        values = np.r_[0, counts][times.searchsorted(starts[:-1], "right")]
        durations, firsts = (
            np.diff(self.coverage.integrate(starts)),
            starts.searchsorted(edges[:-1]),
        )
        covered_s = self.coverage.measure_bins(edges)
        covered_s[covered_s == 0] = np.nan
        maxima = np.maximum.reduceat(values * (durations > 0), firsts)
        means = np.add.reduceat(values * durations, firsts) / covered_s
        return means, np.where(np.isnan(means), np.nan, maxima)

    def find_peak_hour(self, events: Sequence[Event]) -> PeakHour | None:
        """Returns the four consecutive covered quarter hours with the most `events`, if any."""
        edges = self.make_bin_edges(QUARTER_HOUR_S)
        if len(edges) < 5:
            return None
        is_covered = self.coverage.measure_bins(edges) >= MIN_PEAK_COVERAGE * QUARTER_HOUR_S
        counts = np.where(is_covered, count_events(events, edges), -np.inf)
        hours = np.lib.stride_tricks.sliding_window_view(counts, 4)
        index = hours.sum(1).argmax()
        if (total := hours[index].sum()) <= 0:
            return None
        return PeakHour(float(edges[index]), int(total), float(total / (4 * hours[index].max())))

    def compute_speed_statistics(self) -> SpeedStatistics:
        row_s = np.diff(self.coverage.ranges_s).sum() / len(self.step_times)
        mobile_tracks = [
            x
            for x in self.track_totals
            if x.moving_row_count >= min(MIN_MOVING_TIME_S / self.step_s, x.stopped_row_count)
        ]
        totals = self.speed_histogram.cumsum()
        median, percentile_85 = (
            float(totals.searchsorted(fraction * totals[-1]) * SPEED_BIN_WIDTH)
            if totals[-1]
            else None
            for fraction in (0.5, 0.85)
        )
        return SpeedStatistics(
            len(self.track_totals),
            len(self.track_totals) - len(mobile_tracks),
            float(row_s * sum(x.moving_row_count for x in mobile_tracks)),
            float(row_s * sum(x.stopped_row_count for x in mobile_tracks)),
            median,
            percentile_85,
        )


def get_series(event: Event) -> Series:
    return Series(event.kind, event.name, event.direction if event.kind == "crossing" else "")


def find_bins(events: Sequence[Event], edges: Times) -> Int[np.ndarray, "events"]:
    return edges[1:-1].searchsorted([event.time for event in events], "right")


def count_events(events: Sequence[Event], edges: Times) -> Int[np.ndarray, "bins"]:
    return np.bincount(find_bins(events, edges), minlength=len(edges) - 1)
