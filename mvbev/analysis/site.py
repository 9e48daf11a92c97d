"""What counting needs to know about a scene: its shapes, its unit of length and its clock."""

import dataclasses
import datetime
import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from mvbev.geometry.grid import Area
from mvbev.geometry.polygons import Points


@dataclasses.dataclass(frozen=True)
class Site:
    """Lengths are in the shapes' unit: metres on a floor, or pixels of a drone's first frame."""

    zones: Mapping[str, Points]
    lines: Mapping[str, Points]
    area: Area  # in which objects are tracked
    hysteresis: float = 0.2  # by which a track must clear a line or a zone's edge
    is_y_down: bool = False
    line_directions: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    min_moving_speed: float = 0.3  # m/s
    interval_s: float = 900
    start_time: datetime.datetime | None = None  # at time 0

    def get_directions(self, line_name: str) -> tuple[str, str]:
        """Returns the names of a crossing to the line's left and to its right."""
        return self.line_directions.get(line_name, ("left", "right"))

    def compute_left_normal(self, line_name: str) -> Float[np.ndarray, "2"]:
        """Returns the unit vector to the left of a line, as seen from its first point."""
        dx, dy = np.diff(self.lines[line_name], axis=0)[0]
        return np.array([-dy, dx]) / max(math.hypot(dx, dy), 1e-12) * (-1 if self.is_y_down else 1)

    def get_clock_time(self, time: float) -> datetime.datetime | None:
        return self.start_time and self.start_time + datetime.timedelta(seconds=time)

    def make_bin_edges(
        self, first_s: float, last_s: float, width_s: float
    ) -> Float[np.ndarray, "edges"]:
        """Returns bins that contain both times, aligned with midnight if `start_time` is known."""
        phase_s = 0.0
        if start := self.start_time:
            phase_s = (
                start - start.replace(hour=0, minute=0, second=0, microsecond=0)
            ).total_seconds()
        first, last = (math.floor((time + phase_s) / width_s + 1e-9) for time in (first_s, last_s))
        return (np.arange(first, last + 2, dtype=float) * width_s - phase_s).round(6)
