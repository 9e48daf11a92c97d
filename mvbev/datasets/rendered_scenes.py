"""The rendered scenes: the demo, and WILDTRACK's twin."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from mvbev.datasets import multi_camera
from mvbev.datasets.recording import Recording
from mvbev.datasets.renderer import Renderer
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.readers.images import encode_image

PERSON_COUNT = 7  # in the demo scene


def make_demo_scene(step_count: int = 400) -> Recording:
    """Renders four views of a room with walking people. The last quarter is the test split."""
    area, fps = Area(x=(0, 8), y=(0, 6.4)), 2
    camera_positions = [(-1.8, -1.4, 3.6), (9.6, -1.8, 3.3), (9.9, 7.7, 3.8), (-1.5, 8.2, 3.4)]
    cameras = tuple(
        make_look_at_camera(np.array(position), np.array([4, 3.2, 0]))
        for position in camera_positions
    )
    trajectories = _simulate_trajectories(area, step_count, 1 / fps, np.random.default_rng(0))
    return _make_recording(Renderer(cameras, trajectories), area, fps, step_count * 3 // 4)


def make_wildtrack_twin(data_directory: Path) -> Recording:
    """Renders WILDTRACK's trajectories with its calibration, at half its resolution."""
    cameras, labels = multi_camera.read_wildtrack_annotations(data_directory)
    renderer = Renderer(
        tuple(camera.rescale(np.array([0.5, 0.5])) for camera in cameras),
        {frame: (x.ids, x.positions) for frame, x in labels.items()},
    )
    return _make_recording(
        renderer,
        multi_camera.WILDTRACK_AREA,
        multi_camera.WILDTRACK_FPS,
        multi_camera.WILDTRACK_FIRST_TEST_FRAME,
    )


def make_look_at_camera(position: Float[np.ndarray, "3"], target: Float[np.ndarray, "3"]) -> Camera:
    """Returns a 384 x 256 camera with no roll and slight barrel distortion."""
    forward = target - position
    right = np.cross(forward, [0, 0, 1])
    rotation = np.stack([right, np.cross(forward, right), forward])
    rotation = rotation / np.linalg.norm(rotation, axis=1, keepdims=True)
    intrinsics = np.array([[290, 0, 191.5], [0, 290, 127.5], [0, 0, 1]])
    return Camera.create(
        intrinsics,
        np.c_[rotation, -rotation @ position],
        (384, 256),
        distortion=(-0.1, 0.02, 0, 0, 0),
    )


def _make_recording(renderer: Renderer, area: Area, fps: float, first_test_frame: int) -> Recording:
    views = range(len(renderer.cameras))
    return Recording(
        renderer.cameras,
        area,
        fps,
        {frame: renderer.compute_labels(frame) for frame in renderer.trajectories},
        first_test_frame,
        lambda frame: [encode_image(renderer.render_image(frame, view), ".jpg") for view in views],
    )


def _simulate_trajectories(
    area: Area, step_count: int, interval_s: float, rng: np.random.Generator
) -> dict[int, tuple[Int[np.ndarray, "people"], Float[np.ndarray, "people 2"]]]:
    """Simulates a social force model with waypoints. A new id replaces each person who exits."""
    low, high = area.corner + 0.1, area.corner + area.extent - 0.1

    def sample_edge_point() -> Float[np.ndarray, "2"]:
        point, axis = rng.uniform(low, high), rng.integers(2)
        point[axis] = rng.choice([low[axis], high[axis]])
        return point

    def sample_route() -> list[Float[np.ndarray, "2"]]:
        return [*rng.uniform(low + 0.4, high - 0.4, (rng.integers(2, 7), 2)), sample_edge_point()]

    ids, positions = np.arange(PERSON_COUNT), rng.uniform(low, high, (PERSON_COUNT, 2))
    velocities, speeds = np.zeros((PERSON_COUNT, 2)), rng.uniform(0.6, 1.1, (PERSON_COUNT, 1))
    routes, trajectories, substep_s = [sample_route() for _ in ids], {}, interval_s / 5
    for frame in range(step_count):
        for _ in range(5):
            to_waypoint = np.array([waypoints[0] for waypoints in routes]) - positions
            distances = np.linalg.norm(to_waypoint, axis=1, keepdims=True)
            offsets = positions[:, None] - positions
            repulsion = (offsets * np.exp(-(offsets**2).sum(-1, keepdims=True) / 0.5)).sum(1)
            velocities += (
                (speeds * to_waypoint / distances + 5 * repulsion - velocities) * substep_s / 0.6
            )
            positions = (positions + velocities * substep_s).clip(low, high)
            for index in np.flatnonzero(distances < 0.4):
                routes[index].pop(0)
                if not routes[index]:
                    ids[index], positions[index] = ids.max() + 1, sample_edge_point()
                    velocities[index], routes[index] = 0, sample_route()
        trajectories[frame] = ids.copy(), positions.copy()
    return trajectories
