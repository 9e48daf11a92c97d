"""Movements from one line to the next, or from one zone to the next, as pairs of events."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mvbev.analysis.events import Event
from mvbev.analysis.site import Site
from mvbev.geometry.polygons import Points

UNKNOWN = ""  # the origin or destination of a track that was not seen there


class Movement(NamedTuple):
    kind: str  # line or zone
    origin: str
    destination: str
    event: Event  # the arrival at `destination`, or at `origin` if that is unknown


def find_movements(site: Site, events: Sequence[Event]) -> list[Movement]:
    """`events` are sorted by time. No event belongs to more than one `Movement`."""
    crossings: dict[int, list[Event]] = collections.defaultdict(list)
    zone_events: dict[int, list[Event]] = collections.defaultdict(list)
    for event in events:
        (crossings if event.kind == "crossing" else zone_events)[event.id].append(event)
    movements: list[Movement] = []
    if len(site.lines) > 1:
        inward_directions = {}
        for name, centre in _compute_other_centres(site.lines).items():
            is_right = (centre - site.lines[name][0]) @ site.compute_left_normal(name) < 0
            inward_directions[name] = site.get_directions(name)[int(is_right)]
        for track_events in crossings.values():
            movements += _find_line_movements(track_events, inward_directions)
    if len(site.zones) > 1:
        centres = _compute_other_centres(site.zones)
        for track_events in zone_events.values():
            movements += _find_zone_movements(track_events, centres, 2 * site.hysteresis)
    return movements


def _compute_other_centres(shapes: Mapping[str, Points]) -> dict[str, Points]:
    """Returns the mean position of all other shapes, which tells inward from outward."""
    total = np.sum([points.mean(0) for points in shapes.values()], axis=0)
    return {name: (total - points.mean(0)) / (len(shapes) - 1) for name, points in shapes.items()}


def _find_line_movements(
    crossings: Sequence[Event], inward_directions: Mapping[str, str]
) -> Iterator[Movement]:
    is_inward = [event.direction == inward_directions[event.name] for event in crossings]
    unpaired_indices = set(range(len(crossings)))
    for index, (first, second) in enumerate(itertools.pairwise(crossings)):
        is_u_turn = is_inward[index] and not is_inward[index + 1]
        if first.name != second.name or is_u_turn:
            unpaired_indices -= {index, index + 1}
            yield Movement("line", first.name, second.name, second)
    for index in sorted(unpaired_indices):
        yield _make_incomplete_movement("line", crossings[index], is_inward[index])


def _find_zone_movements(
    events: Sequence[Event], centres: Mapping[str, Points], tolerance: float
) -> Iterator[Movement]:
    entries = [event for event in events if event.kind == "entry"]
    for first, second in itertools.pairwise(entries):
        yield Movement("zone", first.name, second.name, second)
    if len(entries) == 1:
        before, after = (
            math.dist((x.x, x.y), centres[entries[0].name]) for x in (entries[0], events[-1])
        )
        yield _make_incomplete_movement("zone", entries[0], after <= before + tolerance)


def _make_incomplete_movement(kind: str, event: Event, is_inward: bool) -> Movement:
    origin, destination = (event.name, UNKNOWN) if is_inward else (UNKNOWN, event.name)
    return Movement(kind, origin, destination, event)
