"""The tables of a scene. Every count in them is a sum of events."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mvbev.analysis.events import Event
from mvbev.analysis.movements import UNKNOWN
from mvbev.analysis.site import Site
from mvbev.analysis.summary import Series, Summary, count_events, find_bins

Table = list[list]  # the first row is the header

EVENT_COLUMNS = [
    "time",
    "frame",
    "id",
    "kind",
    "name",
    "direction",
    "x",
    "y",
    "class",
    "clock_time",
]


def make_event_table(site: Site, events: Iterable[Event]) -> Table:
    return [
        EVENT_COLUMNS,
        *([*x, _format_clock_time(site, x.time, "milliseconds")] for x in events),
    ]


def make_count_tables(summary: Summary) -> dict[str, Table]:
    """Returns each table that applies to the site, and the same by class if tracks have one."""
    tables = {}
    for name, make_table in TABLE_BUILDERS.items():
        if table := make_table(summary):
            tables[name] = table
        if table and summary.by_class:
            tables[f"{name}_by_class"] = [["class", *table[0]]] + [
                [class_name, *row]
                for class_name, class_summary in summary.by_class.items()
                for row in make_table(class_summary)[1:]
            ]
    return tables


def list_movement_kinds(site: Site) -> dict[str, list[str]]:
    """Returns the names of the lines and of the zones, where there are two or more."""
    kinds = {"line": site.lines, "zone": site.zones}
    return {kind: list(shapes) for kind, shapes in kinds.items() if len(shapes) > 1}


def _make_line_table(summary: Summary) -> Table:
    site, groups = summary.site, summary.events_by_series
    rows = [
        [name, *(len(groups[Series("crossing", name, x)]) for x in site.get_directions(name)[::-1])]
        for name in site.lines
    ]
    return [["line", "to_the_right", "to_the_left"], *rows] if rows else []


def _make_zone_table(summary: Summary) -> Table:
    rows = []
    for name in summary.site.zones:
        entries, dwells_s = summary.get_arrivals("entry", name), summary.compute_dwell_times(name)
        rows.append(
            [name, len(entries), len({event.id for event in entries})]
            + [_round_cell(reduce(dwells_s), 1) if dwells_s else "" for reduce in (np.mean, max)]
        )
    return [["zone", "visits", "tracks", "mean_dwell", "longest_dwell"], *rows] if rows else []


def _make_movement_table(summary: Summary) -> Table:
    site, edges = summary.site, summary.make_bin_edges(summary.site.interval_s)
    if not (kinds := list_movement_kinds(site)):
        return []
    starts_s = edges[find_bins([x.event for x in summary.movements], edges)].tolist()
    counts = collections.Counter(
        (start_s, x.origin, x.destination, x.kind)
        for start_s, x in zip(starts_s, summary.movements, strict=True)
    )
    has_kind = len(kinds) > 1
    rows = [[*key[:3], count, *key[3:] * has_kind] for key, count in sorted(counts.items())]
    return _add_clock_times(site, [["start", "from", "to", "count", *["kind"] * has_kind], *rows])


def _make_turn_table(summary: Summary) -> Table:
    """Returns a from-to matrix for each kind, with a column for each destination."""
    kinds = list_movement_kinds(summary.site)
    destinations = [*dict.fromkeys(name for names in kinds.values() for name in names), UNKNOWN]
    counts = collections.Counter(movement[:3] for movement in summary.movements)
    rows = [
        [
            kind,
            origin,
            *(counts[kind, origin, x] if x in (*names, UNKNOWN) else "" for x in destinations),
        ]
        for kind, names in kinds.items()
        for origin in (*names, UNKNOWN)
    ]
    return (
        [["kind", "from", *(f"to_{x}" if x else "to" for x in destinations)], *rows] if rows else []
    )


def _make_interval_table(summary: Summary) -> Table:
    edges = summary.make_bin_edges(summary.site.interval_s)
    counts = {key: count_events(x, edges).tolist() for key, x in summary.events_by_series.items()}
    rows = [
        [start_s, covered_s, *key, values[index] if covered_s or values[index] else ""]
        for index, start_s, covered_s in _iterate_intervals(summary)
        for key, values in counts.items()
    ]
    header = ["start", "covered", "kind", "name", "direction", "count"]
    return _add_clock_times(summary.site, [header, *rows]) if rows else []


def _make_occupancy_table(summary: Summary) -> Table:
    edges = summary.make_bin_edges(summary.site.interval_s)
    occupancies = {
        name: summary.bin_occupancy(*summary.compute_zone_occupancy(name), edges)
        for name in summary.site.zones
    }
    rows = [
        [start_s, covered_s, name, _round_cell(means[index], 2), _round_cell(maxima[index], None)]
        for index, start_s, covered_s in _iterate_intervals(summary)
        for name, (means, maxima) in occupancies.items()
    ]
    header = ["start", "covered", "zone", "mean", "maximum"]
    return _add_clock_times(summary.site, [header, *rows]) if rows else []


def _make_peak_hour_table(summary: Summary) -> Table:
    site = summary.site
    groups = {
        (kind, name): summary.get_arrivals(kind, name)
        for kind, names in (("crossing", site.lines), ("entry", site.zones))
        for name in names
    }
    for kind in list_movement_kinds(site):
        groups[f"{kind} movement", ""] = summary.get_movement_events(kind)
    rows = [
        [peak.start_s, *key, peak.event_count, round(peak.factor, 2)]
        for key, events in groups.items()
        if (peak := summary.find_peak_hour(events))
    ]
    return (
        _add_clock_times(site, [["start", "kind", "name", "count", "factor"], *rows])
        if rows
        else []
    )


def _make_speed_table(summary: Summary) -> Table:
    if not any(x.moving_row_count or x.stopped_row_count for x in summary.track_totals):
        return []
    header = [
        "tracks",
        "stationary_tracks",
        "moving_time",
        "stopped_time",
        "median",
        "percentile_85",
    ]
    return [header, [_round_cell(x, 2) for x in summary.compute_speed_statistics()]]


def _iterate_intervals(summary: Summary) -> Iterator[tuple[int, float, float]]:
    """Yields each interval's index, start and covered seconds."""
    edges = summary.make_bin_edges(summary.site.interval_s)
    covered_s = summary.coverage.measure_bins(edges).tolist()
    return zip(range(len(covered_s)), edges[:-1].tolist(), covered_s, strict=True)


def _add_clock_times(site: Site, table: Table) -> Table:
    """Appends the clock time of the first column, if it is known."""
    if not site.start_time:
        return table
    rows = ([*row, _format_clock_time(site, row[0], "seconds")] for row in table[1:])
    return [[*table[0], "clock_time"], *rows]


def _format_clock_time(site: Site, time: float, precision: str) -> str:
    clock_time = site.get_clock_time(time)
    return clock_time.isoformat(timespec=precision) if clock_time else ""


def _round_cell(value: float | None, digit_count: int | None) -> float | str:
    """Returns an empty cell for a missing value."""
    if value is None or math.isnan(value):
        return ""
    return round(value.item() if isinstance(value, np.generic) else value, digit_count)


TABLE_BUILDERS: dict[str, Callable[[Summary], Table]] = {
    "lines": _make_line_table,
    "zones": _make_zone_table,
    "movements": _make_movement_table,
    "turns": _make_turn_table,
    "counts": _make_interval_table,
    "occupancy": _make_occupancy_table,
    "peak_hours": _make_peak_hour_table,
    "speeds": _make_speed_table,
}
