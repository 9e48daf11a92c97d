"""Scores a model on the drone stills: detection, classes, and the scale that it estimates.

    python -m benchmarks.drone DATA [--model=aerial] [--validation] [--scale]

`--validation` scores the held-out training still at several thresholds, in place of `drone/test`.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from mvbev.datasets.drone import CLASS_NAMES, HELD_OUT_STILL, STILL_GSD
from mvbev.geometry.boxes import get_centres
from mvbev.jobs.aerial_scale import estimate_scale
from mvbev.model_file import Model
from mvbev.pipeline.detector import open_detector
from mvbev.readers.image_directory import list_images, read_image
from mvbev.readers.images import resize_image
from mvbev.readers.yolo import read_yolo
from mvbev.records import Step
from mvbev.runtime import configure_process

MAX_DISTANCES_M = {"car": 2, "bus": 4, "truck": 4, "two-wheeler": 2}
SCALE_ZOOMS = (0.6, 1, 2.3)  # used in turn, so that the stills' scales differ


def count_matches(model: Model, path: Path, thresholds: list[float]) -> Iterator[Counter]:
    """Yields the counts of one still at each threshold. Matching ignores the class."""
    image = read_image(path)
    size = np.round(np.multiply(image.shape[1::-1], STILL_GSD / model.gsd)).astype(int).tolist()
    labels, numbers = read_yolo(path.parents[1] / "labels" / f"{path.stem}.txt", size)
    classes = [CLASS_NAMES[int(number)] for number in numbers]
    detector = open_detector(model, None, min(thresholds))
    (candidates,) = detector.detect([Step(0, 0, (resize_image(image, size),), ())])
    for threshold in thresholds:
        detections = candidates.where(candidates.scores >= threshold)
        offsets = get_centres(labels.boxes)[:, None] - get_centres(detections.places)
        distances = model.gsd * np.linalg.norm(offsets, axis=2)
        is_near = distances <= np.array([MAX_DISTANCES_M[name] for name in classes])[:, None]
        counts = Counter(classes, labels=len(classes), detections=len(detections.scores))
        for row, column in np.transpose(linear_sum_assignment(np.where(is_near, distances, 1e6))):
            if is_near[row, column]:
                counts.update(["matches", f"{classes[row]} detected"])
                if detector.class_names:
                    name = detector.class_names[detections.class_indices[column]]
                    counts[f"{classes[row]} named"] += name == classes[row]
        yield counts


def print_counts(title: str, counts: Counter) -> None:
    precision, recall = (counts["matches"] / max(counts[x], 1) for x in ("detections", "labels"))
    classes = "; ".join(
        f"{name} {counts[f'{name} named']}/{counts[f'{name} detected']}/{counts[name]}"
        for name in CLASS_NAMES
    )
    print(f"{title}: precision {precision:.1%}, recall {recall:.1%}. {classes}", flush=True)


def print_scale_errors(model: Model, site: str, paths: list[Path]) -> None:
    errors = []
    for index, path in enumerate(paths[::3] if len(paths) > 1 else paths * len(SCALE_ZOOMS)):
        image, zoom = read_image(path), SCALE_ZOOMS[index % len(SCALE_ZOOMS)]
        size = [round(side * zoom) for side in image.shape[1::-1]]
        estimate = estimate_scale(model, [resize_image(image, size)])
        errors.append(f"{estimate.gsd * zoom / STILL_GSD - 1:+.1%}" if estimate else "none")
    print(f"{site}, error of the scale: {', '.join(errors)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--model", type=Path, default="aerial")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--scale", action="store_true")
    args = parser.parse_args()
    configure_process()
    model, directory = Model.load(args.model), args.data_directory / "drone"
    if args.validation:
        sites = {"validation": [directory / f"train/songdo/images/{HELD_OUT_STILL}.jpg"]}
    else:
        sites = {x.name: list_images(x / "images") for x in sorted(directory.glob("test/*"))}
    thresholds = [x / 100 for x in range(20, 65, 5)] if args.validation else [model.threshold]
    print("Each class: named correctly / detected / labelled.")
    for site, paths in sites.items():
        rows = zip(*(count_matches(model, path, thresholds) for path in paths), strict=True)
        for threshold, counts in zip(thresholds, rows, strict=True):
            print_counts(f"{site} at {threshold}", sum(counts, Counter()))
        if args.scale:
            print_scale_errors(model, site, paths)


if __name__ == "__main__":
    main()
