"""The demo room as a user's scene: videos, a scene.yaml, and each camera's boxes in a file."""

import copy
import functools
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scenes import write_scene, write_yaml
from mvbev.datasets.rendered_scenes import make_demo_scene
from mvbev.readers.track_files import write_tracks
from mvbev.records import Tracks

STEPS, FPS = 30, 2
ROOM = make_demo_scene(step_count=STEPS)


@functools.cache
def _write_site():
    directory = tempfile.TemporaryDirectory()
    scene = write_scene(ROOM, range(STEPS), Path(directory.name), FPS)
    for view, camera in enumerate(scene["cameras"]):
        camera["detections"] = f"boxes{view}.csv"
        write_tracks(
            Path(directory.name, camera["detections"]), make_view_boxes(view), with_ids=False
        )
    return directory, scene


def make_view_boxes(view, delay_steps=0):
    boxes = {
        frame - delay_steps: ROOM.labels[frame].boxes[:, view]
        for frame in range(delay_steps, STEPS)
    }
    return Tracks.from_frames(
        {frame: {"places": rows[np.isfinite(rows[:, 0])]} for frame, rows in boxes.items()}
    )


def copy_site(directory, **changes):
    """Returns the scene as a dict, and a function that saves it and returns its path."""
    cached_directory, scene = _write_site()
    for path in Path(cached_directory.name).iterdir():
        (directory / path.name).write_bytes(path.read_bytes())
    scene = copy.deepcopy(scene) | changes

    def save_scene():
        write_yaml(scene, directory / "scene.yaml")
        return directory / "scene.yaml"

    return scene, save_scene
