"""Drawing primitives: lines, text, id badges and error markers."""

import colorsys
import functools
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from mvbev.readers.images import Image

FOREGROUND_COLOR, BACKGROUND_COLOR = (60, 60, 60), (255, 255, 255)
FONT, FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.4
ERROR_STYLES = {
    "miss": (cv2.MARKER_SQUARE, (0, 90, 255)),
    "false positive": (cv2.MARKER_TILTED_CROSS, (230, 0, 0)),
    "identity switch": (cv2.MARKER_DIAMOND, (255, 140, 0)),
}

Color = tuple[int, ...]


@functools.lru_cache(4096)
def get_track_color(track_id: int) -> Color:
    """Advances the hue by the golden angle, so that consecutive ids are distinguishable."""
    return tuple(
        round(255 * channel) for channel in colorsys.hsv_to_rgb(track_id * 0.618 % 1, 0.85, 0.8)
    )


def draw_line(image: Image, points: Float[np.ndarray, "n 2"], color: Color, width: int) -> None:
    cv2.polylines(image, [np.rint(points).astype(np.int32)], False, color, width, cv2.LINE_AA)


def draw_dashed_line(
    image: Image, points: Float[np.ndarray, "n 2"], color: Color, width: int
) -> None:
    distances = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
    dashes = np.arange(0, distances[-1], 7 * width)[:, None] + np.array([0, 2, 4]) * width
    pixels = np.stack([np.interp(dashes, distances, values) for values in points.T], -1)
    cv2.polylines(image, list(np.rint(pixels).astype(np.int32)), False, color, width, cv2.LINE_AA)


def draw_text(
    image: Image, text: str, corner: Sequence[int], color: Color, scale: float = FONT_SCALE
) -> None:
    """`corner` is the text's bottom left pixel."""
    cv2.putText(image, text, corner, FONT, scale, color, 1, cv2.LINE_AA)


def draw_badge(image: Image, point: Float[np.ndarray, "2"], track_id: int) -> None:
    """Draws `track_id` in a disc of the track's color."""
    x, y = np.rint(point).astype(int).tolist()
    (width, height), _ = cv2.getTextSize(str(track_id), FONT, FONT_SCALE, 1)
    cv2.circle(image, (x, y), max(9, width // 2 + 2), get_track_color(track_id), -1, cv2.LINE_AA)
    draw_text(image, str(track_id), (x - width // 2, y + height // 2 - 1), BACKGROUND_COLOR)


def mark_errors(image: Image, error_pixels: Sequence[Float[np.ndarray, "_n 2"]]) -> None:
    """`error_pixels` has an array for each error type, in the order of `ERROR_STYLES`."""
    for (marker, error_color), pixels in zip(ERROR_STYLES.values(), error_pixels, strict=False):
        for pixel in np.rint(pixels).astype(int).tolist():
            for color, width in ((BACKGROUND_COLOR, 4), (error_color, 2)):
                cv2.drawMarker(image, pixel, color, marker, 22, width, cv2.LINE_AA)


def add_legend(image: Image) -> Image:
    legend, marker_xs = np.full((30, image.shape[1], 3), 255, np.uint8), (16, 90, 220)
    mark_errors(legend, [np.array([(x, 15)]) for x in marker_xs])
    for x, name in zip(marker_xs, ERROR_STYLES, strict=True):
        draw_text(legend, name, (x + 16, 19), FOREGROUND_COLOR)
    return np.vstack([image, legend])
