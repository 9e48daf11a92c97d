"""Events on made-up walks against their exact geometry, and the cost of a day and of its report.

    python -m benchmarks.events OUTPUT_DIRECTORY [--hours=24]

The report is opened in Chromium, which needs the `dev` extra.
"""

import argparse
import collections
import dataclasses
import datetime
import itertools
import resource
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from benchmarks.scenes import write_mp4
from mvbev.analysis.activity import Activity
from mvbev.analysis.site import Site
from mvbev.datasets.rendered_scenes import make_look_at_camera
from mvbev.geometry.grid import Area
from mvbev.jobs.scene_outputs import SceneAnalysis, write_results
from mvbev.readers.footage import VideoSource
from mvbev.records import Tracks
from mvbev.scenes.scene import Scene, Source

SITE = Site(
    zones={
        "narrow": np.array([(2.85, 0.5), (3.15, 0.5), (3.15, 7.5), (2.85, 7.5)]),
        "L": np.array([(5.0, 1), (11, 1), (11, 3), (7, 3), (7, 7), (5, 7)]),
    },
    lines={"door": np.array([(0.0, 2), (0, 6)]), "gate": np.array([(8.0, 4), (10, 6)])},
    area=Area((0, 12), (0, 8)),
)
MIN_CLEARANCE_M = 0.5  # between a waypoint and a shape, and between a walk and a shape's corner
MIN_EVENT_SPACING_S = 2.5  # on one shape, except for a visit's entry and exit


@dataclasses.dataclass
class Walk:
    """Straight legs at a constant speed, from outside the area to outside it."""

    path: shapely.LineString
    start_s: float
    speed: float

    def list_events(self) -> list[tuple[str, str, str, float]]:
        """Returns each exact event's kind, name, direction and time, by Shapely."""
        events, distance = [], 0.0
        for start, end in itertools.pairwise(np.array(self.path.coords)):
            leg = shapely.LineString([start, end])
            for name, (first, second) in SITE.lines.items():
                if point := leg & shapely.LineString([first, second]):
                    direction = (
                        "left" if shapely.LinearRing([first, second, end]).is_ccw else "right"
                    )
                    events.append(("crossing", name, direction, distance + leg.project(point)))
            for name, corners in SITE.zones.items():
                polygon = shapely.Polygon(corners)
                for offset in leg.project(
                    shapely.points(shapely.get_coordinates(leg & polygon.boundary))
                ):
                    is_entry = polygon.contains(leg.interpolate(offset + 1e-6))
                    kind, direction = ("entry", "in") if is_entry else ("exit", "out")
                    events.append((kind, name, direction, distance + offset))
            distance += leg.length
        return sorted(
            ((*x[:3], self.start_s + x[3] / self.speed) for x in events), key=lambda x: x[3]
        )

    def is_unambiguous(self) -> bool:
        """Excludes walks that the hysteresis is meant to merge, or that noise could change."""
        outlines = [
            *map(shapely.LineString, SITE.lines.values()),
            *map(shapely.LinearRing, SITE.zones.values()),
        ]
        corners = shapely.MultiPoint(shapely.get_coordinates(outlines))
        waypoints = shapely.MultiPoint(self.path.coords)
        if min(self.path.distance(corners), *waypoints.distance(outlines)) < MIN_CLEARANCE_M:
            return False
        events = sorted(self.list_events(), key=lambda event: event[1])
        return all(
            first[1] != second[1]
            or first[0] == "entry"
            or second[3] - first[3] > MIN_EVENT_SPACING_S
            for first, second in itertools.pairwise(events)
        )


def make_walks(count: int, rng: np.random.Generator) -> list[Walk]:
    def iterate_walks() -> Iterator[Walk]:
        while True:
            ends = np.c_[rng.choice([-2, 14], 2), rng.uniform(1, 7, 2)]
            waypoints = rng.uniform((1.5, 0.5), (10.5, 7.5), (rng.integers(1, 4), 2))
            path = shapely.LineString(np.r_[ends[:1], waypoints, ends[1:]])
            yield Walk(path, rng.uniform(1, 100), rng.uniform(0.6, 2))

    return list(itertools.islice(filter(Walk.is_unambiguous, iterate_walks()), count))


def sample_walks(
    walks: list[Walk], rate_hz: float, noise_m: float, rng: np.random.Generator
) -> tuple[Tracks, np.ndarray]:
    """Returns the rows within the area, and the time of every step."""
    times = np.arange(round(200 * rate_hz)) / rate_hz
    rows = []
    for track_id, walk in enumerate(walks):
        distances = (times - walk.start_s) * walk.speed
        frames = np.flatnonzero((distances >= 0) & (distances <= walk.path.length))
        positions = shapely.get_coordinates(walk.path.interpolate(distances[frames]))
        positions += rng.normal(0, noise_m, positions.shape)
        rows.append(
            np.c_[frames, np.full(len(frames), track_id), positions][SITE.area.contains(positions)]
        )
    table = np.concatenate(rows)
    table = table[table[:, 0].argsort(stable=True)]
    frames, ids = table[:, :2].T.astype(int)
    return Tracks(frames, ids, table[:, 2:], np.arange(len(times)), {"time": times[frames]}), times


def measure_accuracy(walks: list[Walk], rate_hz: float, noise_m: float) -> dict[str, float]:
    activity = Activity(SITE)
    activity.add_steps(*sample_walks(walks, rate_hz, noise_m, np.random.default_rng(0)))
    activity.end_tracks()
    expected, actual = collections.defaultdict(list), collections.defaultdict(list)
    for track_id, walk in enumerate(walks):
        for *key, time_s in walk.list_events():
            expected[track_id, *key].append(time_s)
    for event in sorted(activity.events):
        actual[event.id, event.kind, event.name, event.direction].append(event.time)
    surpluses = np.array([len(actual[key]) - len(expected[key]) for key in {*expected, *actual}])
    errors_s = [
        abs(a - b) for key in expected for a, b in zip(expected[key], actual[key], strict=False)
    ]
    return {
        "events": sum(map(len, expected.values())),
        "missed": int((-surpluses).clip(0).sum()),
        "invented": int(surpluses.clip(0).sum()),
        "max_time_error_steps": round(float(max(errors_s)) * rate_hz, 2),
    }


def make_scene(directory: Path) -> Scene:
    """Returns `SITE` as a scene with one camera, whose video is blank."""
    camera = make_look_at_camera(np.array([6, -6, 7]), np.array([6, 4, 0]))
    write_mp4(directory / "blank.mp4", [np.full((*camera.size[::-1], 3), 150, np.uint8)] * 2, 2)
    source = Source("south", VideoSource.open([directory / "blank.mp4"], None, "fps"), 0, camera)
    shapes = {"zones": dict(SITE.zones), "lines": dict(SITE.lines)}
    start_time = datetime.datetime(2027, 1, 7, 7, 52)
    return Scene(
        directory / "scene.yaml", (source,), False, SITE.area, start_time=start_time, **shapes
    )


def make_crowd(start_s: float, end_s: float, rate_hz: float) -> tuple[Tracks, np.ndarray]:
    """Returns ten people at a time, each of whom walks along a Lissajous curve for a minute."""
    steps = np.arange(round(start_s * rate_hz), round(end_s * rate_hz))
    frames, slots = steps.repeat(10), np.tile(np.arange(10), len(steps))
    times = frames / rate_hz
    ids = ((times + 6 * slots) // 60).astype(int) * 10 + slots
    phases = np.outer(times, (0.075, 0.11)) + np.outer(ids, (1.0, 2.3))
    speeds = np.linalg.norm((5.8 * 0.075, 3.8 * 0.11) * np.cos(phases), axis=1)
    places = (6, 4) + (5.8, 3.8) * np.sin(phases)
    return Tracks(frames, ids, places, steps, {"time": times, "speed": speeds}), steps / rate_hz


def measure_day(directory: Path, hours: int) -> None:
    analysis, start_s = SceneAnalysis(make_scene(directory), 60), time.process_time()
    for index in range(4 * hours):
        analysis.add_steps(*make_crowd(900 * index, 900 * (index + 1), 10.5))
        if index + 1 in (4, 4 * hours):
            print(
                f"{sum(analysis.step_track_counts):,} rows, {len(analysis.events):,} events: "
                f"{time.process_time() - start_s:.1f} CPU s, peak memory "
                f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"
            )


def write_large_report(directory: Path, event_count: int) -> Path:
    """Writes the results of the crowd's first `event_count` events or so, with video markers."""
    analysis, duration_s = SceneAnalysis(make_scene(directory), 60), 0
    while len(analysis.events) < event_count:
        analysis.add_steps(*make_crowd(duration_s, duration_s := duration_s + 900, 1))
    analysis.end_tracks()
    start_s = time.process_time()
    write_results(directory, analysis, [], video_tracks=make_crowd(0, duration_s, 1)[0])
    path = directory / "report.html"
    print(
        f"{len(analysis.events):,} events: a report of {path.stat().st_size / 1e6:.1f} MB, "
        f"written with its tables in {time.process_time() - start_s:.1f} CPU s"
    )
    return path


def measure_opening(path: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")

        def print_times(name: str) -> None:
            metrics = {
                x["name"]: x["value"] for x in session.send("Performance.getMetrics")["metrics"]
            }
            wall_s = page.evaluate("performance.now()") / 1000
            print(f"{name} after {wall_s:.1f} s ({metrics['ProcessTime']:.1f} CPU s)")

        page.goto(path.absolute().as_uri())
        print_times("loaded")
        page.click("header a")
        page.wait_for_selector("#events button")
        print_times("all events listed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--hours", type=int, default=24)
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    walks = make_walks(500, np.random.default_rng(0))
    for rate_hz, noise_m in itertools.product((2, 3, 10, 25), (0, 0.05)):
        print(f"{rate_hz} Hz, noise {noise_m} m:", measure_accuracy(walks, rate_hz, noise_m))
    measure_day(args.output_directory, args.hours)
    measure_opening(write_large_report(args.output_directory, 100_000))


if __name__ == "__main__":
    main()
