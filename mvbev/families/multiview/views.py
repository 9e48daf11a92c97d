"""Resizes and stacks a step's images and cameras into the network's input."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8

from mvbev.families.multiview.network import COMPACT_STRIDE, Views
from mvbev.geometry.cameras import Camera, stack_cameras
from mvbev.readers.images import resize_view
from mvbev.records import Step

MAX_STRETCH = 1.25  # lets 16:9, 4:3 and 5:4 views share one size without padding


def stack_views(
    views: Sequence[tuple[UInt8[np.ndarray, "h w 3"], Camera]], corner: Float[np.ndarray, "2"]
) -> Views:
    """`corner` is the grid's origin in the world. Padding is outside each camera's `window`."""
    height, width, _ = np.max([image.shape for image, _ in views], 0)
    images = np.zeros((len(views), height, width, 3), views[0][0].dtype)
    for padded, (image, _) in zip(images, views, strict=True):
        padded[: image.shape[0], : image.shape[1]] = image
    cameras = [camera.shift_origin(corner) for _, camera in views]
    return Views(images, stack_cameras(cameras, np.float32))


def compute_view_sizes(
    step: Step, size: Sequence[int], keep_aspect_ratio: bool
) -> list[Sequence[int]]:
    """Returns each view's input size. With `keep_aspect_ratio`, `size` sets the pixel count."""
    sizes = np.array([image.shape[1::-1] for image in step.images])
    stretches = sizes[:, 0] / sizes[:, 1] * size[1] / size[0]
    if not keep_aspect_ratio or np.abs(np.log(stretches)).max() <= np.log(MAX_STRETCH):
        return [size] * len(sizes)
    sizes = sizes * np.sqrt(np.prod(size) / sizes.prod(1, keepdims=True))
    return (np.rint(sizes / COMPACT_STRIDE).clip(1).astype(int) * COMPACT_STRIDE).tolist()


def make_network_input(
    step: Step, size: Sequence[int], corner: Float[np.ndarray, "2"], keep_aspect_ratio: bool = False
) -> Views:
    sizes = compute_view_sizes(step, size, keep_aspect_ratio)
    views = zip(step.images, step.cameras, sizes, strict=True)
    return stack_views([resize_view(*view) for view in views], corner)
