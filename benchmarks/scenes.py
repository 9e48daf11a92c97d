"""Exports datasets in the form of a user's input: videos and a scene.yaml."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import yaml

from mvbev.datasets.recording import Recording
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.readers.images import decode_image
from mvbev.readers.track_files import write_tracks
from mvbev.records import Tracks


def write_mp4(
    path: Path, images: Iterable[np.ndarray], fps: int, times: Sequence[float] = (), crf: int = 18
) -> None:
    """`times`, in seconds, overrides the constant-rate timestamps."""
    with av.open(str(path), "w") as video:
        options = {"crf": str(crf), "preset": "veryfast"}
        stream = video.add_stream("libx264", fps, options, time_base=Fraction(1, 3000))
        for index, image in enumerate(images):
            if not index:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = round(3000 * (times[index] if times else index / fps))
            frame.time_base = Fraction(1, 3000)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def write_scene(
    recording: Recording, frames: Sequence[int], directory: Path, fps: int, unit: str = "m"
) -> dict:
    """Writes `frames` as videos and labels.csv, renumbered from 0. Returns the scene's dict."""
    directory.mkdir(parents=True, exist_ok=True)
    scale, encoded_steps = {"m": 1, "cm": 100}[unit], list(map(recording.encoded_images, frames))
    cameras = []
    for view, camera in enumerate(recording.cameras):
        name = f"camera{view + 1}"
        write_mp4(
            directory / f"{name}.mp4", (decode_image(x[view], name) for x in encoded_steps), fps
        )
        cameras.append({"name": name, "source": f"{name}.mp4", **serialize_camera(camera, scale)})
    labels = {
        index: people.rows()
        for index, frame in enumerate(frames)
        if (people := recording.labels[frame])
    }
    write_tracks(directory / "labels.csv", Tracks.from_frames(labels))
    area = dict(zip("xy", np.multiply(recording.area, scale).tolist(), strict=True))
    return write_yaml({"units": unit, "area": area, "cameras": cameras}, directory / "scene.yaml")


def write_yaml(scene: dict, path: Path) -> dict:
    path.write_text(yaml.safe_dump(scene, default_flow_style=None, allow_unicode=True), "utf-8")
    return scene


def serialize_camera(camera: Camera, scale: float = 1) -> dict:
    return {
        "K": camera.intrinsics.tolist(),
        "distortion": camera.distortion.tolist(),
        "rvec": cv2.Rodrigues(camera.camera_from_world[:, :3])[0].ravel().tolist(),
        "tvec": (camera.camera_from_world[:, 3] * scale).tolist(),
    }


def sample_floor_points(
    camera: Camera, area: Area, rng: np.random.Generator, scale: float = 1
) -> list:
    """Returns 8 points by farthest-point sampling in the image, each with a 1 px error."""
    pixels, is_visible = camera.project(np.pad(area.sample_lattice(), [(0, 0), (0, 1)]))
    rows = np.c_[pixels, area.sample_lattice() * scale][is_visible]
    indices = [rng.integers(len(rows))]
    for _ in range(7):
        indices.append(
            np.linalg.norm(rows[:, None, :2] - rows[indices, :2], axis=2).min(1).argmax()
        )
    angles = rng.uniform(0, 2 * np.pi, 8)
    rows = rows[indices] + np.c_[np.cos(angles), np.sin(angles), np.zeros((8, 2))]
    return np.c_[rows[:, :2].clip(*camera.window), rows[:, 2:]].tolist()
