"""Inference with the aerial network, on full frames."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax

from mvbev.families.aerial.network import (
    AerialNet,
    VehicleMaps,
    decode_detections,
    list_class_names,
)
from mvbev.geometry.boxes import is_centre_in_image
from mvbev.geometry.grid import Area
from mvbev.model_file import Model
from mvbev.models.parallel import jit_on_local_devices, map_steps, replicate
from mvbev.pipeline.detector import Detector, get_aerial_image
from mvbev.records import Detections, Step
from mvbev.tracking.camera_motion import (
    MAX_STEP_INTERVAL_S,
    CameraMotion,
    Image,
    align_image,
    estimate_camera_motion,
)

# The current image, the previous image aligned with it, and the camera motion between them.
Inputs = tuple[Image, Image, CameraMotion | None]


class AerialDetector(Detector):
    estimates_camera_motion = True

    def __init__(self, model: Model, area: Area | None = None) -> None:
        super().__init__(model, area)
        self.class_names = list_class_names(model.params)
        self.network = AerialNet(**model.config["model"], class_names=self.class_names)
        self._params = replicate(model.params, jax.local_devices())
        self._previous_image: Image | None = None
        self._previous_time_s = 0.0

    def detect(self, steps: Iterable[Step]) -> Iterator[Detections]:
        network = functools.partial(predict_vehicle_maps, self.network, self._params)
        return map_steps(
            _align_pair, network, self._decode_maps, map(self._pair_with_previous, steps)
        )

    def _pair_with_previous(self, step: Step) -> tuple[Image | None, Image]:
        """Returns the previous and current image. The former is None after a long time gap."""
        interval_s, self._previous_time_s = step.time - self._previous_time_s, step.time
        previous = self._previous_image if interval_s <= MAX_STEP_INTERVAL_S else None
        # Copied, because a live source may reuse its buffer.
        self._previous_image = get_aerial_image(
            step, None if previous is None else previous.shape
        ).copy()
        return previous, self._previous_image

    def _decode_maps(self, inputs: Inputs, maps: VehicleMaps) -> Detections:
        image, _, camera_motion = inputs
        detections = decode_detections(maps, self.model.threshold)
        is_inside = is_centre_in_image(detections.places, image.shape[1::-1])
        return detections.where(is_inside)._replace(camera_motion=camera_motion)


def _align_pair(pair: tuple[Image | None, Image]) -> Inputs:
    previous, image = pair
    if previous is None:
        return image, image, None
    camera_motion = estimate_camera_motion(previous, image)
    return image, align_image(previous, image, camera_motion), camera_motion


@jit_on_local_devices
def predict_vehicle_maps(network: AerialNet, params: Any, inputs: Inputs) -> Any:
    return network.apply({"params": params}, *inputs[:2])
