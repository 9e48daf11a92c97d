"""The rendered road scene: an intersection under a moving camera, with labelled headings."""

import colorsys
import functools
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from mvbev.datasets.recording import Flights, Shot
from mvbev.geometry import boxes, oriented
from mvbev.readers.images import encode_image
from mvbev.records import Vehicles

SIZE = np.array([448, 320])
GSD_M, FRAME_INTERVAL_S = 0.14, 0.5
LANE_WIDTH_PX = 22
OVERSAMPLING = 2
WINDOW_COLOR = (25, 32, 42)


class Traffic(NamedTuple):
    """In ground pixels, relative to the centre of the intersection."""

    starts: Float[np.ndarray, "vehicles 2"]
    shapes: Float[np.ndarray, "vehicles 3"]
    speeds: Float[np.ndarray, "vehicles"]  # pixels per frame
    colors: Float[np.ndarray, "vehicles 3"]


def make_road_scene(train_count: int = 24, test_count: int = 3, frame_count: int = 16) -> Flights:
    """Returns `train_count + test_count` sequences, each with its own background and traffic."""
    shots = []
    for seed in range(train_count + test_count):
        split, rng = "train" if seed < train_count else "test", np.random.default_rng(seed)
        traffic = _sample_traffic(frame_count, rng)
        # The camera's heading in degrees, and its shift in pixels.
        poses = rng.uniform([0, -50, -50], [360, 50, 50]) + rng.normal(
            0, [0.2, 1.5, 1.5], (frame_count, 3)
        ).cumsum(0)
        for frame, (rotation_deg, *shift) in enumerate(poses):
            image_from_ground = np.c_[
                oriented.make_unit_vectors(rotation_deg + np.array([0, 90])).T, SIZE / 2 + shift
            ]
            vehicles = _compute_vehicles(traffic, frame, image_from_ground)
            is_inside = boxes.is_centre_in_image(vehicles.boxes, SIZE.tolist())
            labels = Vehicles(*(field[is_inside] for field in vehicles))
            render = functools.partial(
                _render_frame, seed, image_from_ground, vehicles, traffic.colors
            )
            shots.append(
                Shot(
                    f"roads{seed + 1:02}",
                    split,
                    frame,
                    frame * FRAME_INTERVAL_S,
                    GSD_M,
                    labels,
                    render,
                )
            )
    return Flights(tuple(shots))


def _sample_traffic(frame_count: int, rng: np.random.Generator) -> Traffic:
    """Vehicles move in the four lanes along x, and queue in the four along y."""
    lanes = [
        (heading, lane_offset, rng.uniform(12, 36), 330.0)
        for heading in (0, 180)
        for lane_offset in (0.5, 1.5)
    ]
    lanes += [
        (heading, lane_offset, 0.0, -2.5 * LANE_WIDTH_PX)
        for heading in (90, 270)
        for lane_offset in (0.5, 1.5)
    ]
    rows = []
    for heading, lane_offset, speed, front in lanes:
        forward, right = oriented.make_unit_vectors(np.array([heading, heading + 90]))
        end = -330 - speed * frame_count if speed else -rng.uniform(60, 260)
        while front > end:
            length = rng.uniform(26, 36) if rng.random() < 0.9 else rng.uniform(45, 70)
            start = forward * (front - length / 2) + right * (
                lane_offset * LANE_WIDTH_PX + rng.normal()
            )
            color = colorsys.hsv_to_rgb(rng.random(), rng.random() ** 2, rng.uniform(0.3, 1))
            rows.append(
                (start, (heading, length, min(17, length / 2.3)), speed, 255 * np.array(color))
            )
            front -= length + (rng.uniform(30, 220) if speed else rng.uniform(8, 25))
    return Traffic(*map(np.array, zip(*rows, strict=True)))


def _compute_vehicles(
    traffic: Traffic, frame: int, image_from_ground: Float[np.ndarray, "2 3"]
) -> Vehicles:
    displacements = (
        oriented.make_unit_vectors(traffic.shapes[:, 0]) * traffic.speeds[:, None] * frame
    )
    hulls = boxes.make_boxes(
        traffic.starts + displacements, oriented.compute_hull_sizes(traffic.shapes)
    )
    return Vehicles(
        np.arange(1, len(hulls) + 1),
        *oriented.transform_boxes(image_from_ground, hulls, traffic.shapes),
    )


def _render_frame(
    seed: int,
    image_from_ground: Float[np.ndarray, "2 3"],
    vehicles: Vehicles,
    colors: Float[np.ndarray, "vehicles 3"],
) -> bytes:
    rng = np.random.default_rng(seed)
    image = np.full((*SIZE[::-1] * OVERSAMPLING, 3), rng.uniform(60, 130, 3), np.uint8)

    def fill_rectangle(centre: np.ndarray, shape: np.ndarray, color: np.ndarray | tuple) -> None:
        points = (oriented.compute_corners(centre[None], shape[None])[0] + 0.5) * OVERSAMPLING - 0.5
        cv2.fillConvexPoly(
            image, np.rint(16 * points).astype(np.int32), np.array(color).tolist(), shift=4
        )

    def fill_ground_rectangle(x: float, y: float, shape: tuple, color: np.ndarray | tuple) -> None:
        rotation_deg = oriented.compute_headings(image_from_ground[:, 0])
        fill_rectangle(image_from_ground @ (x, y, 1), np.r_[rotation_deg, 0, 0] + shape, color)

    for _ in range(120):  # fields and roofs
        shape = (rng.uniform(0, 360), *rng.uniform(8, 90, 2))
        fill_ground_rectangle(
            rng.uniform(-380, 380),
            rng.uniform(-380, 380),
            shape,
            rng.uniform(50, 150) + rng.uniform(0, 50, 3),
        )
    asphalt_color = np.full(3, rng.uniform(85, 140))
    for heading in (0, 90):
        fill_ground_rectangle(0, 0, (heading, 900, 4.4 * LANE_WIDTH_PX), asphalt_color)
    for along in np.r_[-400:-60:30, 70:410:30]:
        for across in (-LANE_WIDTH_PX, 0, LANE_WIDTH_PX):
            fill_ground_rectangle(along, across, (0, 12 if across else 30, 1), (225,) * 3)
            fill_ground_rectangle(across, along, (90, 12 if across else 30, 1), (225,) * 3)

    for centre, shape, color in zip(
        boxes.get_centres(vehicles.boxes), vehicles.shapes, colors, strict=True
    ):
        length_vector = oriented.make_unit_vectors(shape[0]) * shape[1]
        fill_rectangle(centre + 2, shape, 0.5 * asphalt_color)
        fill_rectangle(centre, shape, color)
        fill_rectangle(centre + 0.17 * length_vector, shape * (1, 0.17, 0.85), WINDOW_COLOR)
        fill_rectangle(centre - 0.36 * length_vector, shape * (1, 0.07, 0.7), WINDOW_COLOR)
    return encode_image(cv2.resize(image, SIZE.tolist(), interpolation=cv2.INTER_AREA), ".jpg")
