"""Draws walking people, as capsules in 3D, on a tiled floor."""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from mvbev.geometry.cameras import Camera, make_pixel_grid
from mvbev.records import Labels

SUBPIXEL_BITS = 4
SKIN_COLORS = np.array([(244, 208, 177), (224, 172, 128), (172, 118, 80), (105, 68, 45)])
# The torso, face and hair, then each side's leg and arm. Forward, left and up, in metres.
CAPSULE_ENDS = np.array(
    [
        [(0, 0, 1.0), (0, 0, 1.33)],
        [(0.01, 0, 1.58), (0.01, 0, 1.63)],
        [(-0.02, 0, 1.66), (-0.02, 0, 1.68)],
        [(0, -0.09, 0.82), (0, -0.09, 0.08)],
        [(0, -0.21, 1.4), (0, -0.24, 0.88)],
        [(0, 0.09, 0.82), (0, 0.09, 0.08)],
        [(0, 0.21, 1.4), (0, 0.24, 0.88)],
    ]
)
CAPSULE_RADII = np.array([0.17, 0.09, 0.09, 0.08, 0.05, 0.08, 0.05])
CAPSULE_SWINGS = np.array([0, 0, 0, -1, 1, 1, -1])  # the direction of each second end's motion


class Bodies(NamedTuple):
    """The capsules of each person in some frames."""

    ends: Float[np.ndarray, "people capsules 2 3"]
    radii: Float[np.ndarray, "people capsules"]
    colors: Float[np.ndarray, "people capsules 3"]


class Renderer:
    """Renders `trajectories`, which has each frame's ids and positions, for each of `cameras`."""

    def __init__(
        self,
        cameras: tuple[Camera, ...],
        trajectories: dict[int, tuple[Int[np.ndarray, "people"], Float[np.ndarray, "people 2"]]],
    ) -> None:
        self.cameras, self.trajectories = cameras, trajectories
        self._rows: dict[int, slice] = {}  # of each frame's people in `_bodies`
        states, previous_states = list[tuple](), dict[int, tuple[np.ndarray, float]]()
        for frame, (ids, positions) in trajectories.items():
            self._rows[frame] = slice(len(states), len(states) + len(ids))
            for person_id, position in zip(ids, positions, strict=True):
                previous_position, distance_m = previous_states.get(person_id, (position, 0.0))
                dx, dy = position - previous_position
                previous_states[person_id] = position, distance_m + np.hypot(dx, dy)
                states.append((person_id, *position, np.arctan2(dy, dx), distance_m))
        self._bodies = _make_bodies(np.reshape(states, (-1, 5)))
        self._boxes = np.stack([_compute_boxes(self._bodies, camera) for camera in cameras], 1)

    def compute_labels(self, frame: int) -> Labels:
        return Labels(*self.trajectories[frame], self._boxes[self._rows[frame]])

    def render_image(self, frame: int, view: int) -> UInt8[np.ndarray, "h w 3"]:
        camera, image = self.cameras[view], self._backgrounds[view].copy()

        def sort_far_to_near(points: np.ndarray) -> np.ndarray:
            return np.argsort(-np.linalg.norm(points - camera.centre[:2], axis=-1), kind="stable")

        bodies = Bodies(*(field[self._rows[frame]] for field in self._bodies))
        ends, radii, is_in_front = _project_bodies(bodies, camera)
        for index in sort_far_to_near(self.trajectories[frame][1]):
            if not is_in_front[index] or np.abs(ends[index]).max() > 10 * max(camera.size):
                continue
            points = np.rint(ends[index] * 2**SUBPIXEL_BITS).astype(int).tolist()
            for capsule in sort_far_to_near(bodies.ends[index, ..., :2].mean(1)):
                start, end = points[capsule]
                # A bright line inside a darker one approximates shading.
                for width, brightness in ((2.0, 0.7), (1.3, 1.0)):
                    color = (bodies.colors[index, capsule] * brightness).tolist()
                    thickness = max(1, round(width * radii[index, capsule].mean()))
                    cv2.line(image, start, end, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        return image

    @functools.cached_property
    def _backgrounds(self) -> list[UInt8[np.ndarray, "h w 3"]]:
        return [_render_background(camera) for camera in self.cameras]


def _make_bodies(states: Float[np.ndarray, "people 5"]) -> Bodies:
    """A state is an id, x, y, a heading, and the distance walked, which sets the gait phase."""
    ids, x, y, headings, distances_m = states.T
    appearances = list(map(functools.cache(_sample_appearance), ids.astype(int).tolist()))
    scales, colors = (np.array([appearance[i] for appearance in appearances]) for i in (0, 1))
    ends = np.tile(CAPSULE_ENDS, (len(ids), 1, 1, 1))
    ends[:, :, 1, 0] += 0.25 * np.sin(4.5 * distances_m)[:, None] * CAPSULE_SWINGS
    cos, sin, zeros = np.cos(headings), np.sin(headings), np.zeros(len(ids))
    rotations = np.c_[cos, -sin, zeros, sin, cos, zeros, zeros, zeros, zeros + 1]
    world_from_body = (scales[:, None] * rotations).reshape(-1, 1, 3, 3)
    ends = ends @ world_from_body.mT + np.c_[x, y, zeros][:, None, None]
    return Bodies(ends, CAPSULE_RADII * scales[:, None], colors)


def _sample_appearance(person_id: int) -> tuple[float, Float[np.ndarray, "capsules 3"]]:
    """Returns a person's scale and colors."""
    rng = np.random.default_rng(person_id)
    shirt, sleeves, trousers = rng.uniform(15, 250, (3, 3)) * [[1], [1], [0.6]]
    skin, hair = rng.choice(SKIN_COLORS), np.array([1, 0.75, 0.45]) * rng.uniform(15, 170)
    return rng.uniform(0.9, 1.08), np.array([shirt, skin, hair, *[trousers, sleeves] * 2])


def _project_bodies(
    bodies: Bodies, camera: Camera
) -> tuple[
    Float[np.ndarray, "people capsules 2 2"],
    Float[np.ndarray, "people capsules 2 1"],
    Bool[np.ndarray, "people"],
]:
    """Returns the capsules' ends and radii in pixels, and whether all are in front of `camera`."""
    ends, is_in_front = camera.project_unbounded(bodies.ends)
    depths = (bodies.ends - camera.centre) @ camera.camera_from_world[2, :3]
    radii = bodies.radii[..., None] * camera.intrinsics[0, 0] / depths.clip(0.1)
    return ends, radii[..., None], is_in_front.all((1, 2))


def _compute_boxes(bodies: Bodies, camera: Camera) -> Float[np.ndarray, "people 4"]:
    """A box is NaN if it is outside `camera`'s image."""
    ends, radii, is_in_front = _project_bodies(bodies, camera)
    low, high = (ends - radii).min((1, 2)), (ends + radii).max((1, 2))
    is_visible = is_in_front & ((high > camera.window[0]) & (low < camera.window[1])).all(1)
    return np.where(is_visible[:, None], np.c_[low, high - low], np.nan)


def _render_background(camera: Camera) -> UInt8[np.ndarray, "h w 3"]:
    """Renders 1 m floor tiles that blend into the sky color with distance."""
    rays = camera.compute_rays(make_pixel_grid(*camera.size))
    distance = camera.centre[2] / (-rays[..., 2:]).clip(1e-3)
    tiles = np.floor(camera.centre[:2] + rays[..., :2] * distance).astype(int) % 32
    shades = np.random.default_rng(0).uniform(0.85, 1.1, (32, 32, 1)) * (168, 160, 148)
    haze = 1 - np.exp(-((distance / 45) ** 2))
    floor = shades[tiles[..., 0], tiles[..., 1]]
    return (floor * (1 - haze) + haze * (205, 220, 235)).astype(np.uint8)
