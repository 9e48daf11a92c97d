"""Renders top views of the classes that have few labels, as sprites to paste."""

from collections.abc import Callable

import cv2
import numpy as np
from jaxtyping import Float

CANVAS_GSD = 0.03  # metres per pixel


class Canvas:
    """A premultiplied RGBA image of a vehicle that faces +x. Units are metres from its centre."""

    def __init__(self, length: float, breadth: float) -> None:
        self.pixels = np.zeros((round(breadth / CANVAS_GSD), round(length / CANVAS_GSD), 4), "f4")

    def draw_box(
        self, x: float, y: float, length: float, breadth: float, color: np.ndarray
    ) -> None:
        corner, size = self._to_pixels(x - length / 2, y - breadth / 2, length, breadth)
        cv2.rectangle(self.pixels, (*corner, *size), (*color, 1), -1)

    def draw_ellipse(
        self, x: float, y: float, length: float, breadth: float, color: np.ndarray
    ) -> None:
        centre, radii = self._to_pixels(x, y, length / 2, breadth / 2)
        cv2.ellipse(self.pixels, centre, radii, 0, 0, 360, (*color, 1), -1)

    def resample(self, gsd: float, rng: np.random.Generator) -> Float[np.ndarray, "h w 4"]:
        """Returns the sprite at `gsd`, with uneven brightness."""
        size = [round(side * CANVAS_GSD / gsd) for side in self.pixels.shape[1::-1]]
        sprite = cv2.resize(self.pixels, size, interpolation=cv2.INTER_AREA)
        for shape in ((3, 8), sprite.shape[:2]):
            gains = rng.normal(1, rng.uniform(0, 0.06), shape)
            sprite[..., :3] *= cv2.resize(gains, size)[..., None]
        return sprite

    def _to_pixels(self, x: float, y: float, length: float, breadth: float) -> list[list[int]]:
        values = np.array([[x, y], [length, breadth]]) / CANVAS_GSD
        values[0] += np.array(self.pixels.shape[1::-1]) / 2
        return values.round().astype(int).tolist()


def sample_color(rng: np.random.Generator, low: float = 15, high: float = 250) -> np.ndarray:
    """Returns an RGB color whose brightest channel is in the range. Half are almost gray."""
    saturation = rng.uniform(0, rng.choice([0.1, 0.9]))
    channels = rng.permutation([1, 1 - saturation * rng.random(), 1 - saturation])
    return rng.uniform(low, high) * channels


def render_two_wheeler(rng: np.random.Generator) -> Canvas:
    length, breadth = rng.uniform(1.7, 2.3), rng.uniform(0.65, 0.85)
    canvas, dark = Canvas(length, breadth), sample_color(rng, 10, 60)
    paint = sample_color(rng, high=rng.choice([80, 240]))
    canvas.draw_box(0, 0, length, 0.15, dark)
    canvas.draw_ellipse(-0.1, 0, 0.85 * length, rng.uniform(0.35, 0.6), paint)
    canvas.draw_box(-0.3, 0, 0.9, 0.28, dark)
    canvas.draw_box(0.23 * length, 0, 0.1, breadth, dark)
    if rng.random() < 0.2:  # luggage
        canvas.draw_box(0.25 - length / 2, 0, 0.45, 0.45, sample_color(rng))
    lean = rng.normal(0, 0.06, 2)  # parallax, which grows with height
    for x in rng.uniform(-0.15, 0.1) - 0.4 * np.arange(rng.choice([1, 1, 2])):
        shirt = sample_color(rng)
        canvas.draw_ellipse(x + 0.15, 0, 0.6, rng.uniform(0.45, 0.65), sample_color(rng, high=110))
        for side in (-1, 1):
            canvas.draw_ellipse(x + 0.25, 0.24 * side, 0.5, 0.12, shirt)
        canvas.draw_ellipse(x + lean[0], lean[1], rng.uniform(0.35, 0.55), 0.55, shirt)
        helmet = dark if rng.random() < 0.6 else sample_color(rng)
        canvas.draw_ellipse(x + 0.08 + 2 * lean[0], 2 * lean[1], 0.26, 0.24, helmet)
    return canvas


def render_bus(rng: np.random.Generator) -> Canvas:
    """A continuous roof with hatches and equipment, and perhaps a row of side windows."""
    is_articulated = rng.random() < 0.15
    length, breadth = 18 if is_articulated else rng.uniform(8.5, 13), rng.uniform(2.4, 2.9)
    canvas, paint = Canvas(length, breadth), sample_color(rng, 110)
    roof = paint if rng.random() < 0.6 else np.full(3, rng.uniform(150, 250))
    dark, side = sample_color(rng, 15, 70), max(rng.uniform(-0.4, 0.6), 0)
    canvas.draw_box(0, 0, length, breadth - 0.4, paint)
    canvas.draw_box(0, 0, length - 0.3, breadth, paint)
    canvas.draw_box(0, breadth / 2 - 0.6 * side, length - 0.6, 0.6 * side, dark)
    canvas.draw_box(length / 2 - 0.25, 0, rng.uniform(0, 0.5), breadth - 0.4, dark)
    canvas.draw_box(-0.1, -side / 2, length - rng.uniform(0.6, 1.5), breadth - side - 0.3, roof)
    count = rng.integers(2, 7)
    for fraction in (np.arange(count) + rng.uniform(0.3, 0.7, count)) / count - 0.5:
        is_hatch = rng.random() < 0.6
        size = rng.uniform(0.5, 0.9, 2) if is_hatch else rng.uniform([1.2, 1.2], [2.8, 1.9])
        color = sample_color(rng, 60) if rng.random() < 0.3 else roof * rng.uniform(0.7, 1.15)
        x, y = 0.85 * length * fraction, -side / 2
        outline = roof * rng.uniform(0.4, 0.9)
        canvas.draw_box(x + 0.05, y + 0.05, size[0] + 0.1, size[1] + 0.1, outline)
        canvas.draw_box(x, y, size[0], size[1], color)
        for offset in np.linspace(-0.3, 0.3, 0 if is_hatch else rng.integers(4)):
            canvas.draw_ellipse(x + offset * size[0], y, 0.35, 0.35, dark)
    if is_articulated:
        canvas.draw_box(-1.8, 0, 1.4, breadth, np.full(3, rng.uniform(40, 170)))
    return canvas


def render_truck(rng: np.random.Generator) -> Canvas:
    """A cab, a gap, and a closed or open body."""
    length, breadth = 6 + 11 * rng.random() ** 2, rng.uniform(2.2, 2.6)
    canvas, dark, body = Canvas(length, breadth), sample_color(rng, 15, 70), sample_color(rng, 70)
    cab_length, gap = rng.uniform(1.4, 2.2), rng.uniform(0.2, 0.7)
    body_length = length - cab_length - gap
    body_x = (body_length - length) / 2
    canvas.draw_box(0, 0, length - 0.2, breadth - 0.7, dark)
    canvas.draw_box((length - cab_length) / 2, 0, cab_length, breadth - 0.3, sample_color(rng, 110))
    canvas.draw_box(length / 2 - 0.35, 0, rng.uniform(0.1, 0.4), breadth - 0.55, dark)
    canvas.draw_box(body_x, 0, body_length, breadth, body)
    if rng.random() < 0.4:
        canvas.draw_box(body_x, 0, body_length - 0.3, breadth - 0.3, sample_color(rng, high=150))
    for x in np.linspace(-0.45, 0.45, rng.choice([0, 0, 5, 10])):
        canvas.draw_box(body_x + x * body_length, 0, 0.08, breadth, 0.8 * body)
    return canvas


RENDERERS: dict[str, Callable[[np.random.Generator], Canvas]] = {
    "two-wheeler": render_two_wheeler,
    "bus": render_bus,
    "truck": render_truck,
}
