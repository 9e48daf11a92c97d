"""The aerial network: each cell predicts a centre score and an oriented box.

It uses no absolute position and no image-wide statistics, so it can train on small crops and run on
full frames.
"""

import urllib.parse
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Float, Int, UInt8
from scipy.special import expit

from mvbev.geometry.boxes import make_boxes
from mvbev.geometry.cameras import Array, make_pixel_grid
from mvbev.geometry.oriented import compute_headings, make_unit_vectors, suppress_duplicates
from mvbev.models.centres import HEATMAP_BIAS, find_peaks
from mvbev.models.encoders import DEFAULT_ENCODER, encode_images
from mvbev.models.layers import Conv, UpsampleBlock, make_channel_norm
from mvbev.records import Detections

STRIDE = 4
INITIAL_SIZE_PX = 24.0
# Each class has its own output layer, so that fine-tuning keeps those whose names match.
CLASS_PREFIX = "class_"


class VehicleMaps(NamedTuple):
    logits: Float[Array, "*hw"]
    centres: Float[Array, "*hw 2"]
    log_sizes: Float[Array, "*hw 4"]  # width and height, length and breadth
    axes: Float[Array, "*hw 2"]  # cosine and sine of twice the heading
    fronts: Float[Array, "*hw 2"]  # its projection on the axis is the logit of the heading's sign
    class_logits: Float[Array, "*hw classes"] | None = None


class AerialNet(nn.Module):
    channels: int
    frozen_stages: int
    previous_frame: bool
    encoder: str = DEFAULT_ENCODER
    class_names: tuple[str, ...] = ()

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "n h w 3"], previous: UInt8[Array, "n h w 3"]
    ) -> VehicleMaps:
        """`previous` is aligned with `images`, and equals `images` at the start of a sequence."""
        width = self.channels

        fine, medium, x = encode_images(
            self.encoder, images, frozen_stages=self.frozen_stages, xla_gradient=True
        )
        if self.previous_frame:
            difference = (images.astype(float) - previous) / 32
            difference = nn.relu(
                Conv(width // 2, 5, STRIDE, bias=0, xla_gradient=True, name="Conv_0")(difference)
            )
            difference = nn.relu(
                Conv(width, 3, 2, bias=0, xla_gradient=True, name="Conv_1")(difference)
            )
            medium = jnp.concatenate([medium, difference], -1)
        for index, (skip, channels) in enumerate([(medium, 2 * width), (fine, width)]):
            x = UpsampleBlock(channels, xla_gradient=True, name=f"UpStep_{index}")(x, skip)
            x = Conv(
                channels, 3, xla_gradient=True, name=f"Conv_{index + 2 * self.previous_frame}"
            )(x)
            x = nn.relu(make_channel_norm(f"LayerNorm_{index}")(x))
        initializer = nn.initializers.normal(0.01)
        class_logits = [
            nn.Dense(1, kernel_init=initializer, name=CLASS_PREFIX + urllib.parse.quote(name, ""))(
                x
            )
            for name in self.class_names
        ]
        x = nn.Dense(11, kernel_init=initializer, name="Dense_0")(x)
        logits, offsets, log_sizes, axes, fronts = jnp.split(x, [1, 3, 7, 9], -1)
        return VehicleMaps(
            logits[..., 0] + HEATMAP_BIAS,
            STRIDE * (make_pixel_grid(x.shape[2], x.shape[1]) + offsets),
            log_sizes + np.log(INITIAL_SIZE_PX),
            axes,
            fronts,
            jnp.concatenate(class_logits, -1) if class_logits else None,
        )


def list_class_names(params: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the sorted classes that `params` has output layers for."""
    names = (name.removeprefix(CLASS_PREFIX) for name in params if name.startswith(CLASS_PREFIX))
    return tuple(sorted(map(urllib.parse.unquote, names)))


def decode_detections(maps: VehicleMaps, threshold: float) -> Detections:
    """Returns one frame's heatmap peaks that reach `threshold`, without duplicates."""
    scores = expit(np.asarray(maps.logits, float))
    y, x = find_peaks(scores, threshold)
    centres, log_sizes, axes, fronts = (
        np.asarray(m)[y, x].astype(float)
        for m in (maps.centres, maps.log_sizes, maps.axes, maps.fronts)
    )
    sizes, headings = np.exp(log_sizes.clip(0, 7)), compute_headings(axes) / 2
    front_logits = (fronts * make_unit_vectors(headings)).sum(1)
    shapes = np.c_[headings + 180 * (front_logits < 0), sizes[:, 2:]]
    detections = Detections(
        make_boxes(centres, sizes[:, :2]),
        scores[y, x],
        centres[:, :0],
        shapes,
        front_logits=np.abs(front_logits),
        class_indices=_classify_vehicles(maps, centres, shapes),
    )
    return detections.where(suppress_duplicates(centres, shapes, detections.scores))


def _classify_vehicles(
    maps: VehicleMaps, centres: Float[np.ndarray, "n 2"], shapes: Float[np.ndarray, "n 3"]
) -> Int[np.ndarray, "n"] | None:
    """Averages along each vehicle, because a truck differs from a bus mostly at its cab."""
    if maps.class_logits is None:
        return None
    logits, axes = np.asarray(maps.class_logits), make_unit_vectors(shapes[:, 0]) * shapes[:, 1:2]
    cells = (centres + np.linspace(-0.25, 0.25, 5)[:, None, None] * axes) / STRIDE
    x, y = np.moveaxis(cells.round().astype(int).clip(0, np.array(logits.shape[1::-1]) - 1), -1, 0)
    return logits[y, x].mean(0).argmax(1)
