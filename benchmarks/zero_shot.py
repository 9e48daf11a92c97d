"""The accuracy and scaling of tracking with no model.

python -m benchmarks.zero_shot heights scaling SCENE ...

Each SCENE is a scene file with truth.csv or labels.csv beside it.
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.made_up_people import detect_boxes, make_camera_ring, simulate_walks
from mvbev import api
from mvbev.evaluation.scoring import score_tracks
from mvbev.geometry.grid import Area
from mvbev.pipeline.tracking import DetectedStep, Pipeline
from mvbev.readers.track_files import read_tracks
from mvbev.records import Tracks
from mvbev.scenes import timeline
from mvbev.scenes.scene import read_scene
from mvbev.zero_shot.fusion import Fusion

RATE_HZ, ROOM = 3, Area((0, 8), (0, 6))


def print_scores(name: str, labels: Tracks, tracks: Tracks) -> None:
    metrics = score_tracks(labels, tracks)
    keys = "moda", "mota", "idf1", "id_switches"
    print(f"{name}: {', '.join(f'{key} {round(metrics[key], 1)}' for key in keys)}", flush=True)


def evaluate_scene(path: Path) -> None:
    """Scores the frames that are both labelled and tracked."""
    labels = read_tracks(
        next(x for x in map(path.with_name, ("truth.csv", "labels.csv")) if x.exists())
    )
    with tempfile.TemporaryDirectory() as directory:
        tracks = api.track(path, out=directory, no_video=True).tracks
    stride = timeline.compute_stride(read_scene(path), timeline.GROUND_RATE_HZ)
    frames = np.unique(labels.frames) if labels.listed_frames is None else labels.listed_frames
    frames = frames[(frames - tracks.frames[0]) % stride == 0]
    labels = dataclasses.replace(labels.where(np.isin(labels.frames, frames)), listed_frames=frames)
    print_scores(str(path), labels, tracks)


def fuse_made_up_people(
    area: Area, camera_count: int, person_count: int, step_count: int
) -> tuple[Tracks, list[DetectedStep], float]:
    """Returns the labels, the detections, and fusion's CPU seconds per step."""
    rng, cameras = np.random.default_rng(0), make_camera_ring(area, camera_count)
    heights, fusion = np.linspace(0.95, 2.05, person_count), Fusion(cameras, area)
    walks = simulate_walks(area, person_count, step_count, RATE_HZ, rng)
    boxes = [detect_boxes(cameras, positions, heights, rng) for positions in walks]
    start_s = time.process_time()
    steps = [DetectedStep(n, n / RATE_HZ, fusion(x, n / RATE_HZ)) for n, x in enumerate(boxes)]
    step_s = (time.process_time() - start_s) / step_count
    rows = {n: {"ids": np.arange(person_count), "places": x} for n, x in enumerate(walks)}
    return Tracks.from_frames(rows), steps, step_s


def evaluate_heights() -> None:
    for camera_count, person_count in ((4, 8), (4, 16), (2, 8), (1, 4)):
        labels, steps, _ = fuse_made_up_people(ROOM, camera_count, person_count, 120)
        tracks = Pipeline(0.5, ROOM).add_steps(steps).refine_tracks()
        print_scores(f"{person_count} made-up people, {camera_count} cameras", labels, tracks)


def evaluate_scaling() -> None:
    hall = Area(*(np.sqrt(10) * np.array(ROOM)))
    for area, camera_count, person_count in ((ROOM, 4, 10), (ROOM, 40, 10), (hall, 4, 100)):
        step_s = fuse_made_up_people(area, camera_count, person_count, 20)[2]
        print(f"{person_count} people, {camera_count} cameras: {1000 * step_s:.0f} ms a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    groups = {"heights": evaluate_heights, "scaling": evaluate_scaling}
    for name in parser.parse_args().names:
        groups[name]() if name in groups else evaluate_scene(Path(name))


if __name__ == "__main__":
    main()
