"""Reads the packaged weights' training data: KIT AIS's training sequences and drone stills.

No test sequence or test still is read. The `test` split is held out from the training data.
"""

import csv
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mvbev.datasets.kit_ais import read_kit_ais
from mvbev.datasets.recording import Flights, Shot
from mvbev.errors import InputError
from mvbev.geometry import oriented
from mvbev.geometry.boxes import make_boxes
from mvbev.readers.image_directory import list_images, read_image, read_image_size
from mvbev.readers.images import Image, decode_image, encode_image, resize_image
from mvbev.readers.yolo import read_yolo
from mvbev.records import UNCERTAIN_ID, UNKNOWN_ID, Vehicles

CLASS_NAMES = ("car", "bus", "truck", "two-wheeler")  # by the number in a label file
GSD, STILL_GSD, KIT_AIS_GSD = 0.11, 0.08, 0.14  # metres per pixel: the result's, and the sources'
STILL_INTERVAL_S = 60  # long enough that no still is used as another's previous frame
HELD_OUT_STILL, HELD_OUT_FRAME_COUNT = "03936", 3  # the latter at the end of each sequence

# KIT AIS has no classes. They follow from a box's diagonal, relative to its sequence's median.
MAX_CAR_DIAGONAL, MIN_LONG_DIAGONAL = 1.25, 1.55
LONG_CLASSES = {"MunichStreet01": "bus", "MunichStreet03": "truck", "StuttgartAutobahn01": "truck"}

# Model-labelled, in pixels of the Banepa image. A row with no class is an unlabelled region.
ROAD_LABELS_PATH = Path(__file__).parents[1] / "weights" / "banepa_road.csv"
ROOF_ROWS, ROAD_ROWS = slice(0, 3900), slice(4100, 5700)


def read_drone_data(directory: Path) -> Flights:
    """A sequence is named GROUP or GROUP-NAME, and a config weights the groups."""
    stills = directory / "drone"
    for path in (directory / "kit_ais", stills / "train", stills / "unlabelled"):
        if not path.is_dir():
            raise InputError(f"{path}: no such directory. docs/drone.md describes the layout.")
    kit_ais = read_kit_ais(directory / "kit_ais")
    shots = list(_convert_kit_ais(kit_ais))
    for group in ("train/drift", "train/songdo", "unlabelled/drift"):
        paths = list_images(stills / group / "images")
        shots += itertools.starmap(_read_still, enumerate(paths))
    shots += _read_banepa(stills / "unlabelled/banepa/images/roofs.jpg")
    files = sorted(
        path for name in ("train", "unlabelled") for path in stills.glob(f"{name}/*/*/*")
    )
    return Flights(tuple(shots), (*kit_ais.image_files, *files))


def _convert_kit_ais(flights: Flights) -> Iterator[Shot]:
    training_shots = (shot for shot in flights.shots if shot.split == "train")
    for name, group in itertools.groupby(training_shots, lambda shot: shot.sequence):
        shots = [(shot, shot.labels) for shot in group if shot.labels]
        diagonals = [np.hypot(*labels.boxes[:, 2:].T) for _, labels in shots]
        median = np.median(np.concatenate(diagonals))
        for index, (shot, _) in enumerate(shots):
            ratios = diagonals[index] / median
            classes = np.select(
                [ratios < MAX_CAR_DIAGONAL, ratios > MIN_LONG_DIAGONAL],
                ["car", LONG_CLASSES.get(name, "")],
                "",
            )
            yield _resample_shot(
                shot._replace(
                    sequence=f"kit_ais-{name}",
                    split="train" if index < len(shots) - HELD_OUT_FRAME_COUNT else "test",
                    classes=tuple(classes.tolist()),
                ),
                functools.partial(lambda shot: decode_image(shot.encoded_image(), ""), shot),
                KIT_AIS_GSD,
            )


def _read_still(index: int, path: Path) -> Shot:
    site_directory, labels = path.parents[1], None
    classes: tuple[str, ...] = ()
    if is_labelled := site_directory.parent.name == "train":
        label_path = site_directory / "labels" / f"{path.stem}.txt"
        labels, numbers = read_yolo(label_path, read_image_size(path))
        classes = tuple(CLASS_NAMES[int(number)] for number in numbers)
    sequence = site_directory.name if is_labelled else "unlabelled"
    split = "test" if path.stem == HELD_OUT_STILL else "train"
    shot = Shot(sequence, split, index, index * STILL_INTERVAL_S, None, labels, bytes, classes)
    return _resample_shot(shot, lambda: read_image(path), STILL_GSD)


def _read_banepa(path: Path) -> list[Shot]:
    """Returns the roofs as negatives, and the main road with its model-labelled vehicles."""
    _, *rows = csv.reader(ROAD_LABELS_PATH.read_text().splitlines())
    classes, values = tuple(row[0] for row in rows), np.array([row[1:] for row in rows], float)
    shapes = values[:, 2:] - [180, 0, 0]  # a negative heading gives only the axis
    labels = Vehicles(
        np.where(np.array(classes) == "", UNCERTAIN_ID, UNKNOWN_ID),
        make_boxes(values[:, :2] - [0, ROAD_ROWS.start], oriented.compute_hull_sizes(shapes)),
        shapes,
    )
    no_labels = Vehicles(labels.ids[:0], labels.boxes[:0], shapes[:0])
    roofs = Shot("roofs", "train", 0, 0, None, no_labels, bytes)
    road = Shot("road", "train", 0, 0, None, labels, bytes, classes)
    return [
        _resample_shot(roofs, lambda: read_image(path)[ROOF_ROWS], STILL_GSD),
        _resample_shot(road, lambda: read_image(path)[ROAD_ROWS], STILL_GSD),
    ]


def _resample_shot(shot: Shot, load_image: Callable[[], Image], source_gsd: float) -> Shot:
    scale, labels = source_gsd / GSD, shot.labels

    def encode_resized_image() -> bytes:
        image = load_image()
        size = [round(side * scale) for side in image.shape[1::-1]]
        return encode_image(resize_image(image, size), ".jpg")

    if labels:
        origin = np.array([0.5, 0.5, 0, 0])
        boxes, shapes = (labels.boxes + origin) * scale - origin, labels.shapes * [1, scale, scale]
        labels = Vehicles(labels.ids, boxes, shapes)
    return shot._replace(scale=GSD, labels=labels, encoded_image=encode_resized_image)
