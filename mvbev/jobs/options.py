"""The validated arguments that every job of `mvbev.track` takes."""

from pathlib import Path
from typing import NamedTuple

LIVE_STATE_FILE = "live.json"  # marks an output directory that live runs append to


class TrackOptions(NamedTuple):
    output_directory: Path
    sampling_rate_hz: float | None = None
    threshold: float | None = None
    online: bool = False
    has_video: bool = True
