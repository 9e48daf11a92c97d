"""A hovering drone's video of a crossroads, rendered over a KIT AIS image, and its metrics.

python -m benchmarks.flight KIT_AIS_DIR OUT [--seconds=300]
"""

import argparse
import csv
import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import CubicHermiteSpline

from benchmarks.scenes import write_mp4, write_yaml
from mvbev import track
from mvbev.datasets.kit_ais import read_kit_ais
from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres
from mvbev.readers.images import decode_image
from mvbev.readers.track_files import read_tracks
from mvbev.scenes.datasets import MODEL_GSD

ARMS = ("east", "south", "west", "north")
# Distances from the intersection's centre.
APPROACH_PX, COUNT_LINE_PX, LANE_OFFSET_PX, STOP_LINE_PX = 420, 150, 16, 70
ROAD_GRAY = 122
RED_LIGHT_S = 60  # how long the first vehicle on an arm waits


class Vehicle(NamedTuple):
    arms: tuple[int, int]
    times: np.ndarray
    positions: np.ndarray  # in pixels from the intersection's centre
    headings: np.ndarray
    is_waiting: bool

    def interpolate_position(self, time: float | np.ndarray) -> np.ndarray:
        return np.stack(
            [np.interp(time, self.times, x, np.nan, np.nan) for x in self.positions.T], -1
        )


@dataclasses.dataclass
class Flight:
    """`ground` is at `MODEL_GSD`. `sprites` are cropped from a test sequence."""

    ground: np.ndarray
    sprites: list[np.ndarray]
    vehicles: list[Vehicle]
    size: tuple[int, int]
    gsd: float

    @classmethod
    def create(
        cls, directory: Path, duration_s: float, size: tuple[int, int], gsd: float
    ) -> "Flight":
        shots = {shot.sequence: shot for shot in reversed(read_kit_ais(directory).shots)}
        background_shot, vehicle_shot = shots["MunichCrossroad01"], shots["StuttgartCrossroad01"]
        ground = decode_image(background_shot.encoded_image(), "")
        mask = np.zeros(ground.shape[:2], np.uint8)
        for left, top, width, height in background_shot.labels.boxes.astype(int):
            cv2.rectangle(mask, (left - 3, top - 3, width + 6, height + 6), 1, -1)
        ground = np.pad(
            cv2.inpaint(ground, mask, 3, cv2.INPAINT_TELEA), [(450,) * 2] * 2 + [(0, 0)], "reflect"
        )
        x, y = np.array(ground.shape[1::-1]) // 2
        for road in (ground[y - 36 : y + 36], ground[:, x - 36 : x + 36]):
            road[:] = np.random.default_rng(0).normal(ROAD_GRAY, 3, (*road.shape[:2], 1))
        image, sprites = decode_image(vehicle_shot.encoded_image(), ""), []
        labels, scale = vehicle_shot.labels, vehicle_shot.scale / MODEL_GSD
        for centre, shape in zip(get_centres(labels.boxes), labels.shapes, strict=True):
            linear, extent = scale * make_axes(shape[0]), scale * shape[1:] + 2
            affine = np.c_[linear, (extent - 1) / 2 - linear @ centre]
            sprite = cv2.warpAffine(image, affine, extent.astype(int).tolist())
            sprites += [_round_corners(sprite)] * int(sprite.min(2).all() and shape[1] < 32)
        vehicles = list(_simulate_traffic(duration_s, np.random.default_rng(0)))
        return cls(ground, sprites, vehicles, size, gsd)

    def compute_transform(self, time: float) -> np.ndarray:
        """Returns the 2 x 3 image_from_ground: translation, 20 degrees of yaw, 10% in altitude."""
        zoom = MODEL_GSD / self.gsd / (1 + 0.1 * np.sin(time / 95) ** 2)
        linear = zoom * make_axes(20 * np.sin(time / 70)).T
        shift = np.array([40 * np.sin(time / 23), 30 * np.sin(time / 37)]) + np.sin(time * 2.1)
        return np.c_[linear, (np.array(self.size) - 1) / 2 + linear @ shift]

    def render_image(self, time: float) -> np.ndarray:
        image_from_ground = self.compute_transform(time)
        origin = image_from_ground @ np.r_[-(np.array(self.ground.shape[1::-1]) // 2), 1]
        image = cv2.warpAffine(self.ground, np.c_[image_from_ground[:, :2], origin], self.size)
        for index, vehicle in enumerate(self.vehicles):
            if vehicle.times[0] <= time <= vehicle.times[-1]:
                sprite = self.sprites[index % len(self.sprites)]
                heading = np.interp(time, vehicle.times, vehicle.headings)
                linear = image_from_ground[:, :2] @ make_axes(heading).T
                position = image_from_ground @ np.r_[vehicle.interpolate_position(time), 1]
                left, top = corner = (position - 25 * MODEL_GSD / self.gsd).astype(int).clip(0)
                side = int(50 * MODEL_GSD / self.gsd)
                if (patch := image[top : top + side, left : left + side]).size:
                    shift = position - corner - linear @ (np.array(sprite.shape[1::-1]) - 1) / 2
                    patch[:] = cv2.warpAffine(
                        sprite,
                        np.c_[linear, shift],
                        patch.shape[1::-1],
                        patch.copy(),
                        borderMode=cv2.BORDER_TRANSPARENT,
                    )
        return image

    def write(self, output_directory: Path, duration_s: float) -> Path:
        """Writes the video and a scene with a line across each arm. Returns the scene's path."""
        output_directory.mkdir(parents=True, exist_ok=True)
        images = map(self.render_image, np.arange(30 * duration_s) / 30)
        write_mp4(output_directory / "flight.mp4", images, 30, crf=21)
        line = np.array([[COUNT_LINE_PX, -40], [COUNT_LINE_PX, 40]])
        endpoints = self.project_to_first_frame(line @ make_axes(90 * np.arange(4)))
        lines = dict(zip(ARMS, endpoints.tolist(), strict=True))
        path = output_directory / "scene.yaml"
        write_yaml({"source": "flight.mp4", "gsd": self.gsd, "lines": lines}, path)
        return path

    def project_to_first_frame(self, positions: np.ndarray) -> np.ndarray:
        return positions @ self.compute_transform(0)[:, :2].T + self.compute_transform(0)[:, 2]


def make_axes(heading: float | np.ndarray) -> np.ndarray:
    """Returns [..., 2, 2]: the unit vectors along `heading` and 90 degrees clockwise of it."""
    return oriented.make_unit_vectors(np.add.outer(heading, [0, 90]))


def _round_corners(sprite: np.ndarray) -> np.ndarray:
    """Hides the source's road, with which a dark car is a sharp rectangle, like a skylight."""
    y, x = (np.linspace(-1, 1, length) for length in sprite.shape[:2])
    alpha = (6 * (1.1 - (y[:, None] ** 4 + x**4) ** 0.25)).clip(0, 1)[..., None]
    return (alpha * sprite + (1 - alpha) * ROAD_GRAY).astype(np.uint8)


def _make_path(entry_arm: int, exit_arm: int) -> np.ndarray:
    """Returns a polyline: the entry lane, a cubic Hermite curve and the exit lane."""
    entry_axes, exit_axes = make_axes(90 * np.array([entry_arm, exit_arm]))
    start = [STOP_LINE_PX, -LANE_OFFSET_PX] @ entry_axes
    end = [STOP_LINE_PX, LANE_OFFSET_PX] @ exit_axes
    tangents = 1.8 * STOP_LINE_PX * np.array([-entry_axes[0], exit_axes[0]])
    curve = CubicHermiteSpline([0, 1], [start, end], tangents)(np.linspace(0, 1, 30))
    return np.r_[[start + APPROACH_PX * entry_axes[0]], curve, [end + APPROACH_PX * exit_axes[0]]]


def _simulate_traffic(duration_s: float, rng: np.random.Generator) -> Iterator[Vehicle]:
    """Yields a vehicle every 3.5 s on an unblocked arm. Their speeds rule out overtaking."""
    blocked_until = np.zeros(4)
    for start in np.arange(0, duration_s - 15, 3.5):
        arm = rng.choice(np.flatnonzero(blocked_until <= start))
        is_waiting = (blocked_until > start).sum() < 2 and start + RED_LIGHT_S + 20 < duration_s
        exit_arm = (arm + rng.integers(1, 4)) % 4
        path = _make_path(arm, exit_arm)
        arc_lengths = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
        speed, times = rng.uniform(7.5, 9) / MODEL_GSD, np.arange(0, 100, 0.05)
        time_from_stop = np.abs(times - APPROACH_PX / speed - 1.5 - RED_LIGHT_S / 2)
        speed_factors = np.clip((time_from_stop - RED_LIGHT_S / 2) / 3, 0 if is_waiting else 1, 1)
        distances = (0.05 * speed * speed_factors).cumsum()
        distances = distances[distances < arc_lengths[-1]]
        positions, earlier_positions = (
            np.c_[np.interp(x, arc_lengths, path[:, 0]), np.interp(x, arc_lengths, path[:, 1])]
            for x in (distances, distances - 3)
        )
        blocked_until[arm] = start + is_waiting * (RED_LIGHT_S + 6)
        directions = positions - earlier_positions - 1e-6 * make_axes(90 * arm)[0]
        headings = np.unwrap(oriented.compute_headings(directions), period=360)
        times = start + times[: len(distances)]
        yield Vehicle((arm, exit_arm), times, positions, headings, is_waiting)


def compute_flight_metrics(flight: Flight, output_directory: Path) -> dict[str, float]:
    tracks = read_tracks(output_directory / "tracks.csv", ("time", "x", "y", "speed"))
    times, speed_errors, is_id_retained, position_errors = tracks.columns["time"], [], [], []
    for vehicle in flight.vehicles:
        before, positions, after = (
            vehicle.interpolate_position(times + x) for x in (-0.05, 0, 0.05)
        )
        expected = flight.gsd * flight.project_to_first_frame(positions)
        is_match = np.linalg.norm(tracks.ground_positions - expected, axis=1) < 1.5
        speeds = np.linalg.norm(after - before, axis=1) * 10 * MODEL_GSD
        speed_errors += list(
            3.6 * np.abs(tracks.columns["speed"] - speeds)[is_match & (speeds > 1)]
        )
        if vehicle.is_waiting:
            is_near = is_match & (np.linalg.norm(positions, axis=1) < COUNT_LINE_PX + 20)
            is_id_retained.append(
                len(set(tracks.ids[is_near])) == 1 and np.ptp(times[is_near]) > RED_LIGHT_S
            )
    # Compares each box's true ground position with the reported one, in the last 10 s.
    for row in np.flatnonzero(times > times.max() - 10):
        image_from_ground = flight.compute_transform(times[row])
        ground = np.linalg.solve(
            image_from_ground[:, :2], get_centres(tracks.places[row]) - image_from_ground[:, 2]
        )
        expected = flight.gsd * flight.project_to_first_frame(ground)
        position_errors.append(np.linalg.norm(expected - tracks.ground_positions[row]))
    count_errors = Counter(tuple(ARMS[arm] for arm in vehicle.arms) for vehicle in flight.vehicles)
    for row in csv.DictReader((output_directory / "movements.csv").read_text().splitlines()):
        if row["from"] and row["to"]:
            count_errors[row["from"], row["to"]] -= int(row["count"])
    count_error = 100 * sum(map(abs, count_errors.values())) / len(flight.vehicles)
    retention = 100 * sum(is_id_retained) / max(len(is_id_retained), 1)
    return {
        "maximum ground position error in the last 10 s (m)": max(position_errors),
        "median speed error of moving vehicles (km/h)": np.median(speed_errors),
        f"error in turning counts (% of {len(flight.vehicles)})": count_error,
        f"waiting vehicles that keep their id (% of {len(is_id_retained)})": retention,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    args = parser.parse_args()
    flight = Flight.create(args.directory, args.seconds, (960, 720), gsd=0.09)
    scene = args.output_directory / "scene.yaml"
    track.main(
        [
            str(scene if scene.exists() else flight.write(args.output_directory, args.seconds)),
            f"--out={args.output_directory / 'tracks'}",
        ]
    )
    for name, value in compute_flight_metrics(flight, args.output_directory / "tracks").items():
        print(f"{name}: {value:.2f}")
