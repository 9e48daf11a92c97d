"""Made-up people of any height, and a made-up detector's boxes of them."""

from collections.abc import Sequence

import numpy as np

from mvbev.datasets.rendered_scenes import make_look_at_camera
from mvbev.geometry.boxes import compute_iou
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area

# Deliberately not fusion's body model: rings of a height ratio and a radius at 1.75 m.
RINGS = (0, 0.15), (0.5, 0.22), (0.8, 0.25), (0.93, 0.1), (1, 0.03)
RING_ANGLES = np.arange(12) * np.pi / 6


def make_camera_ring(area: Area, count: int) -> list[Camera]:
    centre, angles = area.corner + area.extent / 2, (np.arange(count) + 0.5) * 2 * np.pi / count
    positions = centre + area.extent * np.c_[np.cos(angles), np.sin(angles)]
    height_m = 0.4 * area.extent.max()
    return [make_look_at_camera(np.r_[xy, height_m], np.r_[centre, 0.5]) for xy in positions]


def simulate_walks(
    area: Area, count: int, step_count: int, rate_hz: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns positions by step and person. People walk to random goals, and avoid each other."""
    inner = area.expand(-0.3)
    positions, goals = inner.corner + inner.extent * rng.random((2, count, 2))
    velocities, steps, substep_count = np.zeros((count, 2)), [], 4
    for _ in range((step_count + 4) * substep_count):
        distances = np.linalg.norm(goals - positions, axis=1, keepdims=True)
        offsets = positions[:, None] - positions
        gaps = np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-6
        repulsion = 5 * (offsets / gaps * (0.9 - gaps).clip(0)).sum(1)
        dt = 1 / rate_hz / substep_count
        velocities += 2 * dt * (1.1 * (goals - positions) / distances + repulsion - velocities)
        positions = (positions + dt * velocities).clip(inner.corner, inner.corner + inner.extent)
        goals = np.where(
            distances < 0.6, inner.corner + inner.extent * rng.random((count, 2)), goals
        )
        steps.append(positions)
    return np.array(steps[::substep_count][-step_count:])


def project_boxes(camera: Camera, positions: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Returns each person's exact box, clipped to the image, with a score of 0.95."""
    circle = np.c_[np.cos(RING_ANGLES), np.sin(RING_ANGLES), np.zeros(len(RING_ANGLES))]
    outline = np.concatenate([radius * circle + (0, 0, ratio) for ratio, radius in RINGS])
    widths = np.sqrt(heights / 1.75)
    points = np.c_[widths, widths, heights][:, None] * outline
    points[..., :2] += positions[:, None]
    pixels = camera.project_unbounded(points)[0].clip(*camera.window)
    return np.c_[pixels.min(1), np.ptp(pixels, axis=1), np.full(len(positions), 0.95)]


def detect_boxes(
    cameras: Sequence[Camera], positions: np.ndarray, heights: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Misses 5% of boxes, and those with an IoU above 0.45 with a nearer one. Noise is 2.5%."""
    views = []
    for camera in cameras:
        boxes = project_boxes(camera, positions, heights)
        distances = np.linalg.norm(positions - camera.centre[:2], axis=1)
        overlaps = compute_iou(boxes[:, None, :4], boxes[:, :4]) * (distances < distances[:, None])
        is_detected = (overlaps.max(1) < 0.45) & (rng.random(len(boxes)) > 0.05)
        boxes = boxes[is_detected & (boxes[:, 2:4].min(1) > 3)]
        low, high = rng.normal(0, 0.025 * boxes[:, 3:4], (2, len(boxes), 2))
        views.append(boxes + np.c_[low, high - low, np.zeros(len(boxes))])
    return views
