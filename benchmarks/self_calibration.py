"""Measures self-calibration: python -m benchmarks.self_calibration DATA [PART ...].

DATA holds `terrace`, `wildtrack` and `sites`. Errors are after a similarity fit to the true floor.
"""

import argparse
import dataclasses
import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks import made_up_rigs as rigs
from benchmarks.scenes import write_scene
from mvbev.datasets import multi_camera
from mvbev.errors import InputError
from mvbev.evaluation.scoring import score_tracks
from mvbev.geometry.people import unproject_to_floor
from mvbev.jobs.rig import prepare_rig
from mvbev.jobs.track import track
from mvbev.readers.track_files import read_tracks
from mvbev.records import Tracks
from mvbev.scenes.scene import read_scene
from mvbev.zero_shot.view_detector import ViewDetector

MAX_ERROR_M = 0.3  # of a camera that counts as placed correctly
STEP_COUNT = 90 * rigs.FPS


def fit_similarity(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns the slope and intercept that map complex `points` to `targets`, without outliers."""
    is_inlier = np.abs(targets - np.median(targets.real) - 1j * np.median(targets.imag)) < 30
    for _ in range(4):
        coefficients = np.polyfit(points[is_inlier], targets[is_inlier], 1)
        errors = np.abs(np.polyval(coefficients, points) - targets)
        is_inlier = errors <= np.quantile(errors, 0.8)
    return coefficients


def compare_cameras(cameras, true_cameras, pixels) -> tuple[np.ndarray, np.ndarray]:
    """Returns each camera's median floor error at its `pixels`, and the similarity."""
    points, targets = (
        [unproject_to_floor(camera, x) @ (1, 1j) for camera, x in zip(rig, pixels, strict=True)]
        for rig in (cameras, true_cameras)
    )
    similarity = fit_similarity(np.concatenate(points), np.concatenate(targets))
    errors = (np.abs(np.polyval(similarity, x) - y) for x, y in zip(points, targets, strict=True))
    return np.array(list(map(np.median, errors))), similarity


def run_rig_pass(path: Path):
    """Returns the scene, or None if it is rejected, and the CPU seconds."""
    scene = read_scene(path)
    detector, start_s = ViewDetector(scene), time.process_time()
    try:
        scene = prepare_rig(scene, detector, rigs.FPS, None)
    except InputError:
        return None, time.process_time() - start_s
    return scene, time.process_time() - start_s


def measure_known_lengths(camera, true_camera, pixels, scale: float) -> np.ndarray:
    """Returns the relative scale errors that random known lengths of 3 to 8 m would leave."""
    pairs = pixels[np.random.default_rng(0).integers(len(pixels), size=(2, 500))]
    lengths, true_lengths = (
        np.linalg.norm(np.subtract(*(unproject_to_floor(x, ends) for ends in pairs)), axis=1)
        for x in (camera, true_camera)
    )
    is_usable = (true_lengths > 3) & (true_lengths < 8)
    return np.abs(true_lengths[is_usable] / lengths[is_usable] / scale - 1)


def describe_scale(cameras, true_cameras, pixels, scale: float) -> dict:
    rig = zip(cameras, true_cameras, pixels, strict=True)
    errors = np.concatenate([measure_known_lengths(*x, scale) for x in rig])
    return {
        "scale error, %": 100 * (1 / scale - 1),
        "with a length, %": 100 * np.median(errors) if len(errors) else np.nan,
    }


def measure_rig(name: str, true_cameras, rows, **settings) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        path = rigs.write_scene(Path(directory), [None] * len(rows), rows, **settings)
        scene, seconds = run_rig_pass(path)
    result = {"rig": name, "cameras": len(rows), "placed": 0, "wrong": 0, "CPU s": seconds}
    if scene and len(scene.sources) > 1:  # a single camera is reported as unconfirmed
        indices = [int(source.name[1:]) for source in scene.sources]
        pixels = [rows[x][:, 1:3] + rows[x][:, 3:5] * (0.5, 1) for x in indices]
        rig = scene.get_rig()[0], [true_cameras[x] for x in indices], pixels
        errors_m, (slope, _) = compare_cameras(*rig)
        result |= {"placed": len(indices), "wrong": (errors_m > MAX_ERROR_M).sum()}
        result |= {"median, m": np.median(errors_m), "worst, m": errors_m.max()}
        result |= describe_scale(*rig, abs(slope))
    return result


def measure_random_rigs(_: Path) -> Iterator[dict]:
    for seed in range(100, 130):
        rng = np.random.default_rng(seed)
        walks = rigs.Walks.sample(rng, rng.uniform(5, 15, 2), rng.integers(3, 10), 90)
        cameras = rigs.sample_cameras(rng, walks.extent, 2 + seed % 7)
        times = np.arange(STEP_COUNT) / rigs.FPS
        rows = [rigs.render_boxes(x, walks, times + rng.uniform(-3, 3), rng) for x in cameras]
        yield measure_rig(f"seed {seed}", cameras, rows)


def measure_wildtrack(data_directory: Path) -> Iterator[dict]:
    """Its labelled boxes, at a third of the size, with a detector's errors added."""
    cameras, labels = multi_camera.read_wildtrack_annotations(data_directory / "wildtrack")
    cameras = [camera.rescale(np.full(2, 1 / 3)) for camera in cameras]
    boxes = np.full(
        (len(cameras), len(labels), max(len(x.ids) for x in labels.values()), 4), np.nan
    )
    for step, people in enumerate(labels.values()):
        boxes[:, step, : len(people.ids)] = people.boxes.swapaxes(0, 1) / 3
    rng, edges = np.random.default_rng(0), np.c_[boxes[..., :2], boxes[..., :2] + boxes[..., 2:]]
    rows = [
        rigs.add_detector_errors(np.nan_to_num(x), np.isfinite(x[..., 0]), camera, rng, 0.025)
        for x, camera in zip(edges, cameras, strict=True)
    ]
    yield measure_rig("WILDTRACK", cameras, rows, fps=multi_camera.WILDTRACK_FPS)


def align_tracks(
    tracks: Tracks, targets: Tracks, similarity: np.ndarray
) -> tuple[np.ndarray, float]:
    """Refines `similarity` on the nearest rows. Also returns their median distance."""
    points, target_points = tracks.places @ (1, 1j), targets.places @ (1, 1j)
    for _ in range(4):
        distances = np.abs(np.polyval(similarity, points) - target_points[:, None])
        distances[targets.frames[:, None] != tracks.frames] = np.inf
        errors_m, rows = distances.min(1), distances.argmin(1)
        similarity = fit_similarity(points[rows[errors_m < 0.5]], target_points[errors_m < 0.5])
    return similarity, np.median(errors_m[errors_m < 0.5])


def measure_site(path: Path, bare_source, labels_path: Path, output_directory: Path) -> dict:
    """Tracks `bare_source`, and the calibrated scene at `path`, on the same detections."""
    (true_cameras, area), labels = read_scene(path).get_rig(), read_tracks(labels_path)
    tracks, true_tracks = (
        track(source, out=output_directory, no_video=True).tracks for source in (bare_source, path)
    )
    cameras = read_scene(output_directory / "scene.yaml").get_rig()[0]
    projections = (x.project(np.pad(labels.places, [(0, 0), (0, 1)])) for x in true_cameras)
    rig = cameras, true_cameras, [points[is_visible] for points, is_visible in projections]
    # The scale is judged by the true calibration, from which CMC's labels differ by 5%.
    (slope, _), _ = align_tracks(tracks, true_tracks, compare_cameras(*rig)[1])
    similarity, error_m = align_tracks(tracks, labels, compare_cameras(*rig)[1])
    positions = np.polyval(similarity, tracks.places @ (1, 1j))[:, None].view(float)
    tracks = dataclasses.replace(tracks, places=positions).where(area.contains(positions))
    return {
        "site": path.parent.name,
        "MODA": score_tracks(labels, tracks)["moda"],
        "with the true calibration": score_tracks(labels, true_tracks)["moda"],
        "median error, m": error_m,
    } | describe_scale(*rig, abs(slope))


def measure_cmc(data_directory: Path) -> Iterator[dict]:
    for site in (data_directory / "sites/cmc1", data_directory / "sites/cmc2"):
        with tempfile.TemporaryDirectory() as directory:
            paths = site / "scene.yaml", site / "bare.yaml", site / "truth.csv"
            yield measure_site(*paths, Path(directory))


def measure_terrace(data_directory: Path) -> Iterator[dict]:
    """The test split's four videos. Detection is cached in runs/, as it takes minutes."""
    terrace, directory = multi_camera.read_terrace(data_directory / "terrace"), Path("runs/terrace")
    if not (directory / "scene.yaml").exists():
        write_scene(terrace, terrace.frames("test"), directory, rigs.FPS)
    videos, labels_path = sorted(directory.glob("*.mp4")), directory / "labels.csv"
    yield measure_site(directory / "scene.yaml", videos, labels_path, directory / "out")


def measure_scaling(_: Path) -> Iterator[dict]:
    """The pass over a calibrated scene, with the reading of its boxes."""
    for count in (4, 40):
        rng = np.random.default_rng(0)
        walks = rigs.Walks.sample(rng, (10, 8), 6, 90)
        cameras = rigs.sample_cameras(rng, walks.extent, count)
        rows = [rigs.render_boxes(x, walks, np.arange(STEP_COUNT) / rigs.FPS, rng) for x in cameras]
        with tempfile.TemporaryDirectory() as directory:
            path = rigs.write_scene(
                Path(directory), cameras, rows, area={"x": [0, 10], "y": [0, 8]}
            )
            yield {"cameras": count, "CPU s": run_rig_pass(path)[1]}


PARTS = {
    "terrace": measure_terrace,
    "cmc": measure_cmc,
    "rigs": measure_random_rigs,
    "wildtrack": measure_wildtrack,
    "scaling": measure_scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in args.parts or PARTS:
        print(tabulate(PARTS[part](args.data_directory), "keys", floatfmt=".3g"), "\n", flush=True)


if __name__ == "__main__":
    main()
