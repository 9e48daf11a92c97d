"""How often a wrong floor point is named: python -m benchmarks.floor_points DATA_DIRECTORY

The cameras are real. The points are made up: 8 spread over the view, each clicked 1 px off and
measured with a standard deviation of 1 cm, and one of them moved in a random direction.
"""

import argparse
import collections
from pathlib import Path

import numpy as np

from benchmarks.scenes import sample_floor_points
from mvbev.datasets import multi_camera
from mvbev.geometry.cameras import Camera
from mvbev.geometry.floor_points import Lens, fit_floor_points
from mvbev.geometry.grid import Area

ERRORS_M = (0, 0.5, 1, 3)


def classify_trial(camera: Camera, area: Area, error_m: float, rng: np.random.Generator) -> str:
    rows = np.array(sample_floor_points(camera, area, rng))
    pixels, positions = rows[:, :2].copy(), rows[:, 2:] + rng.normal(0, 0.01, (len(rows), 2))
    index, angle = rng.integers(len(rows)), rng.uniform(0, 2 * np.pi)
    positions[index] += error_m * np.array([np.cos(angle), np.sin(angle)])
    fit = fit_floor_points(pixels, positions, camera.size, Lens())
    is_wrong = (np.arange(len(rows)) == index) & (error_m > 0)
    if fit and (fit.is_outlier & ~is_wrong).any():
        return "correct point blamed"
    if fit and fit.is_outlier.any():
        return "named"
    if fit and fit.is_suspect.any():
        return "several suspects"
    return "passed" if fit and fit.is_consistent and fit.is_focal_length_known else "rejected"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--trials", type=int, default=200, help="for each dataset and error")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    terrace = multi_camera.read_terrace(args.data_directory / "terrace")
    wildtrack, _ = multi_camera.read_wildtrack_annotations(args.data_directory / "wildtrack")
    rng = np.random.default_rng(args.seed)
    for name, cameras, area in (
        ("Terrace", terrace.cameras, terrace.area),
        ("WILDTRACK", wildtrack, multi_camera.WILDTRACK_AREA),
    ):
        for error_m in ERRORS_M:
            outcomes = collections.Counter(
                classify_trial(cameras[trial % len(cameras)], area, error_m, rng)
                for trial in range(args.trials)
            )
            print(f"{name}, {error_m:g} m off: {dict(outcomes)}", flush=True)


if __name__ == "__main__":
    main()
