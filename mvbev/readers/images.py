"""Frames and their RGB images: size checks, decoding, resizing and encoding."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.geometry.cameras import Camera

MAX_PIXELS = 80_000_000
MAX_MISSING_END_S = 0.5  # tolerance for a recording that ends before its stated duration


Image = UInt8[np.ndarray, "h w 3"]
Size = tuple[int, int]


class Frame(NamedTuple):
    number: int  # from 0; a corrupt or missing frame keeps its number
    time: float  # seconds after the first frame
    load_image: Callable[[Size], Image]  # lazy, as conversion is slow and most frames are not used


def validate_size(path: Path | str, size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Downscale it."
        )


def have_same_aspect_ratio(size: Size, other_size: Size) -> bool:
    return abs(size[0] * other_size[1] / (size[1] * other_size[0]) - 1) < 0.01


def report_skipped_frames(path: Path, numbers: Sequence[int], cause: str) -> None:
    if len(numbers):
        number_list = ", ".join(map(str, numbers[:10])) + (", ..." if len(numbers) > 10 else "")
        count_text = f"{len(numbers)} frames" if len(numbers) > 1 else "1 frame"
        report_diagnostic(
            "skipped",
            path,
            f"dropped {count_text} ({number_list}): {cause}. Later frames keep their numbers.",
        )


def decode_image(encoded: bytes, name: object) -> Image:
    image = (
        cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB) if encoded else None
    )
    if image is None:
        raise InputError(
            f"{name} is not a valid PNG or JPEG image. Replace it with an intact copy."
        )
    return image


def resize_image(image: Image, size: Sequence[int]) -> UInt8[np.ndarray, "h2 w2 3"]:
    """Halves repeatedly, because bilinear interpolation aliases beyond a factor of 2.

    `INTER_AREA` needs a single pass, but is fast only for integer factors.
    """
    factors, remainders = np.divmod(image.shape[1::-1], size)
    if not remainders.any() and factors.max() > 2:
        return cv2.resize(image, tuple(size), interpolation=cv2.INTER_AREA)
    while np.any(is_too_large := np.greater(image.shape[1::-1], np.multiply(size, 2))):
        halved_size = np.where(is_too_large, np.add(image.shape[1::-1], 1) // 2, image.shape[1::-1])
        image = cv2.resize(image, halved_size.tolist())
    return cv2.resize(image, tuple(size))


def encode_image(image: Image, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def resize_view(
    image: Image, camera: Camera, size: Sequence[int]
) -> tuple[UInt8[np.ndarray, "h2 w2 3"], Camera]:
    """Resizes `image` and `camera`. An all-black image marks a missing frame: disables the view."""
    camera, image = camera.rescale(np.divide(size, image.shape[1::-1])), resize_image(image, size)
    return image, camera if image[0].any() or image.any() else camera.disable_view()
