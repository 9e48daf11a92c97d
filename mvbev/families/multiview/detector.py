"""Inference with the multi-view network."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from mvbev.errors import InputError
from mvbev.families.multiview.network import (
    GroundMaps,
    MultiViewNet,
    Views,
    decode_detections,
)
from mvbev.families.multiview.views import make_network_input
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import HEIGHTS, Area, Floor, Grid
from mvbev.model_file import Model
from mvbev.models.parallel import jit_on_local_devices, map_steps, replicate
from mvbev.pipeline.detector import Detector
from mvbev.records import Detections, Step

# The compact network's grid extends past the area, so that people outside are not placed inside.
AREA_MARGIN_M = 0.6


class MultiViewDetector(Detector):
    area: Area

    def __init__(self, model: Model, area: Area) -> None:
        super().__init__(model, area)
        self.network = MultiViewNet(**model.config["model"])
        grid_area = area.expand(AREA_MARGIN_M * self.network.compact)
        self.corner, self.grid = grid_area.corner, Grid.covering(grid_area, model.config["cell"])
        self._params = replicate(model.params, jax.local_devices())

    def detect(self, steps: Iterable[Step]) -> Iterator[Detections]:
        network = functools.partial(predict_ground_maps, (self.network, self.grid), self._params)
        return map_steps(self._make_input, network, self._decode_maps, steps)

    def _make_input(self, step: Step) -> Views:
        if not 0 < len(step.cameras) == len(step.images):
            raise InputError(
                f"A multi-view model needs a camera for each image, but frame {step.frame} has "
                f"{len(step.cameras)} cameras and {len(step.images)} images."
            )
        config = self.model.config
        keep_aspect_ratio = config.get("keep_aspect_ratio", False)
        return make_network_input(step, config["image_size"], self.corner, keep_aspect_ratio)

    def _decode_maps(self, views: Views, maps: GroundMaps) -> Detections:
        detections = decode_detections(maps, self.grid, self.model.threshold)
        if self.network.compact:  # it predicts people even in cells that no camera covers
            detections = detections.where(_is_visible(detections.places, views.cameras))
        detections = detections._replace(places=detections.places + self.corner)
        is_bounded = self.network.compact or isinstance(self.area, Floor)
        return detections.where(self.area.contains(detections.places)) if is_bounded else detections


def _is_visible(positions: Float[np.ndarray, "n 2"], cameras: Camera) -> Bool[np.ndarray, "n"]:
    """Returns whether any of the stacked `cameras` covers each position, at any voxel height."""
    points = np.empty((len(positions), len(HEIGHTS), 3))
    points[..., :2], points[..., 2] = positions[:, None], HEIGHTS
    is_visible = np.zeros(len(positions), bool)
    for camera in map(Camera._make, zip(*cameras, strict=True)):
        if is_visible.all():
            break
        is_visible |= camera.project(points)[1].any(1)
    return is_visible


@jit_on_local_devices
def predict_ground_maps(
    static_args: tuple[MultiViewNet, Grid], params: Any, views: Views
) -> GroundMaps:
    network, grid = static_args
    maps, _ = network.apply({"params": params}, jax.tree.map(lambda x: x[0], views), grid)
    return jax.tree.map(lambda x: x[None], maps)
