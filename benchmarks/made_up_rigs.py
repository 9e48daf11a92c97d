"""Made-up rigs and walks, whose boxes come from OpenCV's projection and not from our body model."""

import dataclasses
import itertools
from pathlib import Path

import cv2
import numpy as np

from benchmarks.scenes import serialize_camera, write_mp4, write_yaml
from mvbev.geometry.cameras import Camera

SIZE, FPS = (640, 360), 3
RING = np.c_[np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)]
BODY_RINGS = ((0, 0.15), (0.5, 0.22), (0.82, 0.24), (1, 0.04))  # height ratio and radius


@dataclasses.dataclass
class Walks:
    """People who walk between random points of a room, and sometimes pause."""

    extent: np.ndarray
    heights: np.ndarray
    waypoints: list[np.ndarray]  # for each person, rows of time, x, y

    @classmethod
    def sample(
        cls, rng: np.random.Generator, extent: tuple[float, float], count: int, duration_s: float
    ) -> "Walks":
        waypoints = []
        for speed in rng.uniform(0.8, 1.5, count):
            points = rng.uniform(0, extent, (int(duration_s) + 70, 2))
            points = points.repeat(1 + (rng.random(len(points)) < 0.25), axis=0)
            distances = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1)
            waypoints.append(np.c_[np.where(distances, distances / speed, 2).cumsum() - 60, points])
        return cls(np.array(extent), rng.normal(1.72, 0.08, count), waypoints)

    def get_positions(self, times: np.ndarray) -> np.ndarray:
        """Returns [time, person, 2]."""
        paths = [[np.interp(times, x[:, 0], x[:, i]) for i in (1, 2)] for x in self.waypoints]
        return np.transpose(paths, (2, 0, 1))


def make_camera(centre, target, field_of_view_deg=70.0, k1=0.0, roll_deg=0.0) -> Camera:
    forward = np.subtract(target, centre) / np.linalg.norm(np.subtract(target, centre))
    right = np.cross(forward, (0, 0, 1)) / np.hypot(*forward[:2])
    roll = cv2.Rodrigues(np.array([0, 0, np.radians(roll_deg)]))[0]
    rotation = roll @ np.array([right, np.cross(forward, right), forward])
    focal_px = SIZE[0] / 2 / np.tan(np.radians(field_of_view_deg) / 2)
    intrinsics = [[focal_px, 0, SIZE[0] / 2], [0, focal_px, SIZE[1] / 2], [0, 0, 1]]
    return Camera.create(intrinsics, np.c_[rotation, -rotation @ centre], SIZE, (k1, 0, 0, 0, 0))


def sample_cameras(rng: np.random.Generator, extent: np.ndarray, count: int) -> list[Camera]:
    """Returns cameras around the room, 40 to 110 degrees wide, that face its middle third."""
    cameras = []
    for angle in rng.uniform(0, 2 * np.pi, count):
        direction = np.array([np.cos(angle), np.sin(angle)])
        position = extent / 2 + direction / np.abs(direction).max() * (
            extent / 2 + rng.uniform(0, 3)
        )
        centre = np.r_[position, rng.uniform(2.2, 6)]
        target = np.r_[extent * rng.uniform(1 / 3, 2 / 3, 2), 0.9]
        lens = rng.uniform(40, 110), rng.uniform(-0.12, 0)
        cameras.append(make_camera(centre, target, *lens, rng.normal(0, 2)))
    return cameras


def render_boxes(
    camera: Camera, walks: Walks, times: np.ndarray, rng: np.random.Generator, noise: float = 0.025
) -> np.ndarray:
    """Returns rows of index in `times`, left, top, width, height, with a detector's errors."""
    positions = walks.get_positions(times)
    outlines = np.concatenate([np.c_[radius * RING, np.full(8, z)] for z, radius in BODY_RINGS])
    scales = np.c_[np.ones((len(walks.heights), 2)), walks.heights]
    points = np.pad(positions, [(0, 0), (0, 0), (0, 1)])[:, :, None] + outlines * scales[:, None]
    local = points @ camera.camera_from_world[:, :3].T + camera.camera_from_world[:, 3]
    is_valid = (np.hypot(local[..., 0], local[..., 1]) < camera.fold_radius * local[..., 2]).all(2)
    pixels = cv2.projectPoints(
        local.reshape(-1, 3), np.zeros(3), np.zeros(3), camera.intrinsics, camera.distortion
    )[0].reshape(*local.shape[:3], 2)
    return add_detector_errors(np.c_[pixels.min(2), pixels.max(2)], is_valid, camera, rng, noise)


def add_detector_errors(
    edges: np.ndarray, is_valid: np.ndarray, camera: Camera, rng: np.random.Generator, noise: float
) -> np.ndarray:
    """`edges` is [step, person, 4]. Adds noise, occlusion, misses and false boxes."""
    sizes = edges[..., 2:] - edges[..., :2]
    low, high = edges[..., :2], edges[..., 2:]
    overlaps = np.minimum(high[:, None], high[:, :, None]) - np.maximum(
        low[:, None], low[:, :, None]
    )
    is_nearer = is_valid[:, None] & (high[:, None, :, 1] > high[:, :, None, 1])
    is_visible = is_valid & ((overlaps.clip(0).prod(3) * is_nearer).max(2) < 0.7 * sizes.prod(2))
    edges = edges + rng.normal(0, noise, edges.shape) * sizes[..., 1:]
    edges[..., 3] -= (rng.random(is_valid.shape) < 0.04) * 0.3 * sizes[..., 1]  # hidden feet
    edges = edges.clip(0, np.tile(camera.size, 2))
    clipped_sizes = edges[..., 2:] - edges[..., :2]
    is_visible &= (clipped_sizes.clip(0).prod(2) > 0.5 * sizes.prod(2)) & (sizes[..., 1] > 15)
    steps, people = np.nonzero(is_visible & (rng.random(is_valid.shape) > 0.08))
    rows = np.c_[steps, edges[steps, people, :2], clipped_sizes[steps, people]]
    false_rows = rows[rng.random(len(rows)) < 0.03]
    false_rows[:, 0] = rng.integers(len(edges), size=len(false_rows))
    rows = np.r_[rows, false_rows]
    return rows[rows[:, 0].argsort(kind="stable")]


def write_scene(
    directory: Path, cameras: list[Camera | None], rows: list[np.ndarray], **settings
) -> Path:
    """Writes each camera's `rows` as its detections, over a grey video. None is uncalibrated."""
    size, fps = settings.pop("size", SIZE), settings.pop("fps", FPS)
    frame_count = int(max(x[:, 0].max(initial=0) for x in rows)) + 1
    directory.mkdir(parents=True, exist_ok=True)
    images = itertools.repeat(np.full((*size[::-1], 3), 99, np.uint8), frame_count)
    write_mp4(directory / "grey.mp4", images, fps)
    entries = []
    for index, (camera, camera_rows) in enumerate(zip(cameras, rows, strict=True)):
        header = "frame,left,top,width,height"
        np.savetxt(directory / f"c{index}.csv", camera_rows, "%g", ",", header=header, comments="")
        entry = {"name": f"c{index}", "source": "grey.mp4", "detections": f"c{index}.csv"}
        entries.append(entry | (serialize_camera(camera) if camera else {}))
    write_yaml({"cameras": entries, **settings}, directory / "scene.yaml")
    return directory / "scene.yaml"
