"""Estimates an image's ground sample distance from the lengths of its cars."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.model_file import PACKAGED_MODEL_PATH, Model
from mvbev.models.resnet import PADDING_COLOR
from mvbev.pipeline.detector import open_detector
from mvbev.readers.images import Image, resize_image
from mvbev.records import Step
from mvbev.scenes.datasets import MODEL_GSD, compute_model_size
from mvbev.scenes.scene import Scene

SAMPLE_TIMES_S = (0, 2, 4)  # early, because the scale is the first frame's
CAR_CLASS = "car"
CAR_LENGTH_M = 4.5  # the median box length, as labelled and detected in the training stills
FLEET_RELATIVE_STD = 0.1  # of that median, between countries
CAR_RELATIVE_STD = 0.12  # of one car's measured length
MIN_CAR_COUNT = 3
MIN_SCORE = 0.5
MAX_SCALE_RATIO = 1.45  # beyond it, the median car is under 3.1 m or over 6.5 m long
# The image's longer side in the search. The network tolerates the ratio between neighbours.
SEARCH_SIDES_PX = (256, 400, 640, 1024, 1600, 2560, 4096)
TILE_PX, MAX_TILE_COUNT = 512, 12  # tiles of one size need one compilation


class Measurement(NamedTuple):
    """The vehicles that are detected under one assumed ground sample distance."""

    assumed_gsd: float
    car_lengths_m: Float[np.ndarray, "cars"]
    car_evidence: float  # the sum of the scores' excess over `MIN_SCORE`
    other_evidence: float

    @property
    def gsd(self) -> float:
        return self.assumed_gsd * CAR_LENGTH_M / float(np.median(self.car_lengths_m))

    def supports(self, gsd: float) -> bool:
        has_cars = len(self.car_lengths_m) >= MIN_CAR_COUNT
        return has_cars and 1 / MAX_SCALE_RATIO < self.gsd / gsd < MAX_SCALE_RATIO


class ScaleEstimate(NamedTuple):
    gsd: float
    relative_std: float
    car_count: int  # per image
    evidence: float  # per image


def resolve_scale(scene: Scene, model: Model) -> Scene:
    """Rejects an impossible `scene.gsd`, or estimates a missing one if there are enough cars."""
    if scene.sources[0].video.is_stream:
        return scene
    return _check_scale(scene, model) if scene.gsd else _add_estimated_scale(scene)


def _check_scale(scene: Scene, model: Model) -> Scene:

    gsd, video = scene.get_gsd(), scene.sources[0].video
    if CAR_CLASS not in open_detector(model, None).class_names:
        return scene
    size = compute_model_size(scene, model_gsd=model.gsd)
    image = video.read_frame_at(0).load_image(video.size)
    if estimate := find_contradiction(model, image, gsd, size):
        length_m = CAR_LENGTH_M * gsd / estimate.gsd
        raise InputError(
            f"{scene.path}: at {gsd:.3g} m a pixel its cars would be {length_m:.1f} m long. Their "
            f"size implies {estimate.gsd:.3g} m a pixel. Correct the scale"
            f"{'' if scene.control_points is None else ' and control_points'}, or leave it out."
        )
    return scene


def _add_estimated_scale(scene: Scene) -> Scene:
    """Uses the packaged weights, because another model may have no class of cars."""

    video = scene.sources[0].video
    frames = {x.number: x.load_image(video.size) for x in map(video.read_frame_at, SAMPLE_TIMES_S)}
    if not (estimate := estimate_scale(Model.load(PACKAGED_MODEL_PATH), list(frames.values()))):
        return scene
    report_diagnostic(
        "note",
        scene.path,
        f"the scale is estimated as {estimate.gsd:.3g} m a pixel, with a standard error of "
        f"{estimate.relative_std:.0%}, from {estimate.car_count} cars with an assumed median "
        f"length of {CAR_LENGTH_M} m. Lengths and speeds share that error. If you know the scale, "
        "give --gsd or --scale.",
    )
    return dataclasses.replace(scene, gsd=estimate.gsd)


def estimate_scale(model: Model, images: Sequence[Image]) -> ScaleEstimate | None:
    """Searches the scales on the first image, and refines on all. None with too few cars."""
    side, model_gsd = max(images[0].shape), model.gsd or MODEL_GSD
    candidates = [
        measure_cars(model, images[:1], model_gsd * search_side / side)
        for search_side in SEARCH_SIDES_PX
        if search_side <= 3 * side
    ]
    candidates = [x for x in candidates if len(x.car_lengths_m)]
    if not candidates:
        return None
    best = max(candidates, key=lambda x: x.car_evidence)
    # Predicted lengths are biased toward the training lengths, unless the scale is nearly right.
    for selected_images in (images[:1], images):
        if not len((best := measure_cars(model, selected_images, best.gsd)).car_lengths_m):
            return None
    car_count = len(best.car_lengths_m) // len(images)  # the images show the same cars
    if car_count < MIN_CAR_COUNT or not best.supports(best.assumed_gsd):
        return None
    relative_std = math.hypot(FLEET_RELATIVE_STD, CAR_RELATIVE_STD / math.sqrt(car_count))
    return ScaleEstimate(best.gsd, relative_std, car_count, best.car_evidence / len(images))


def find_contradiction(
    model: Model, image: Image, gsd: float, model_size: tuple[int, int]
) -> ScaleEstimate | None:
    """Returns the scale that the cars imply, if they would have an impossible size at `gsd`."""
    # The whole image, so that tracking reuses the compiled network.
    given = _measure_tiles(model, [resize_image(image, model_size)], gsd)
    if given.supports(gsd) and given.car_evidence > given.other_evidence:
        return None
    estimate = estimate_scale(model, [image]) if image.std() else None
    if not estimate or 1 / MAX_SCALE_RATIO < estimate.gsd / gsd < MAX_SCALE_RATIO:
        return None
    # At a smaller scale, a depot's buses may resemble cars.
    evidence = given.other_evidence + given.supports(gsd) * given.car_evidence
    return estimate if estimate.evidence > evidence else None


def measure_cars(model: Model, images: Sequence[Image], gsd: float) -> Measurement:
    zoom, tiles = gsd / (model.gsd or MODEL_GSD), []
    size = np.maximum(np.multiply(images[0].shape[1::-1], zoom).round().astype(int), 1)
    corners = np.array(list(itertools.product(*(range(0, side, TILE_PX) for side in size))))
    distances = np.linalg.norm(corners + (TILE_PX - size) / 2, axis=1)
    for image in (resize_image(image, size.tolist()) for image in images):
        for x, y in corners[distances.argsort(stable=True)[:MAX_TILE_COUNT]]:
            patch = image[y : y + TILE_PX, x : x + TILE_PX]
            tiles.append(np.full((TILE_PX, TILE_PX, 3), PADDING_COLOR, np.uint8))
            tiles[-1][: len(patch), : patch.shape[1]] = patch
    return _measure_tiles(model, tiles, gsd)


def _measure_tiles(model: Model, tiles: Iterable[Image], gsd: float) -> Measurement:
    detector, rows = open_detector(model, None, MIN_SCORE), []
    steps = [Step(index, 3600.0 * index, (tile,), ()) for index, tile in enumerate(tiles)]
    for step, detections in zip(steps, detector.detect(steps), strict=True):
        assert detections.shapes is not None and detections.class_indices is not None
        boxes, size = detections.places, step.images[0].shape[1::-1]
        is_whole = ((boxes[:, :2] > 1) & (boxes[:, :2] + boxes[:, 2:] + 2 < size)).all(1)
        values = np.c_[detections.shapes[:, 1], detections.scores, detections.class_indices]
        rows.append(values[is_whole & (detections.scores >= MIN_SCORE)])
    lengths, scores, class_indices = np.concatenate(rows).T
    is_car, excess = class_indices == detector.class_names.index(CAR_CLASS), scores - MIN_SCORE
    lengths_m = lengths[is_car] * (model.gsd or MODEL_GSD)
    return Measurement(gsd, lengths_m, excess[is_car].sum(), excess[~is_car].sum())
