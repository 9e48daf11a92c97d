"""The image encoder that `config.model.encoder` selects, in every family."""

import functools

import numpy as np
from jaxtyping import Array, Float, UInt8

from mvbev.components import get_component, register_component
from mvbev.errors import InputError
from mvbev.models import resnet

DEFAULT_ENCODER = "resnet18"

FeatureMaps = list[Float[Array, "n _h _w _c"]]


def apply_resnet(
    images: UInt8[Array, "n h w 3"],
    depth: int = 18,
    frozen_stages: int = 0,
    xla_gradient: bool = False,
    stage_count: int = 3,
) -> FeatureMaps:
    """Adds `stem` and `stages` to the calling module. `config.pretrained` initializes them."""
    stages = resnet.Stages(
        resnet.FrozenBatchNorm, frozen_stages, depth, xla_gradient, stage_count, name="stages"
    )
    return stages(resnet.Stem(name="stem")(images))


def encode_images(spec: str, images: UInt8[Array, "n h w 3"], **context: object) -> FeatureMaps:
    """Returns maps at strides 4, 8 and 16, and at 32 if `context` has a `stage_count` of 4."""
    maps = list(get_component("encoder", spec)(images, name="image_encoder", **context))
    shapes = [tuple(x.shape[:-1]) for x in maps]
    expected = [
        (len(images), *(-(-np.array(images.shape[1:3]) // stride)).tolist())
        for stride in (4, 8, 16, 32)[: max(context.get("stage_count", 3), 3)]  # type: ignore
    ]
    if shapes[: len(expected)] != expected:
        raise InputError(
            f"The encoder {spec} must return a list of maps with the shapes {expected}, each "
            f"followed by its channels. It returns {shapes}."
        )
    return maps[: len(expected)]


for _depth in resnet.BLOCK_COUNTS:
    register_component("encoder", f"resnet{_depth}", functools.partial(apply_resnet, depth=_depth))
