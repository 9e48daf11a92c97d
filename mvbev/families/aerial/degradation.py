"""Photometric augmentation: cast shadows, dusk, blur, sharpening, noise and compression."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import UInt8

Image = UInt8[np.ndarray, "s s 3"]


def degrade_images(images: Sequence[Image], rng: np.random.Generator) -> list[Image]:
    """Applies the same random effects to each of `images`. Only their noise differs."""
    images, size = list(images), len(images[0])
    if rng.random() < 0.2:  # the shadow of a building or of a tree, lit by the blue sky
        field = rng.normal(size=(rng.choice([2, 3, 6, 12]),) * 2).astype(np.float32)
        field = cv2.resize(field, (size, size), interpolation=cv2.INTER_CUBIC)
        depth = rng.uniform(0.3, 0.7) * np.array([1.05, 1, 0.85], np.float32)
        gains = 1 - (rng.uniform(4, 30) * field).clip(0, 1)[..., None] * depth
        images = [(image * gains).astype(np.uint8) for image in images]
    if rng.random() < 0.3:  # dusk, or another exposure and white balance
        curve = np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.uniform(-0.4, 0.5))
        tint = 1 + rng.uniform(-0.2, 0.2) * np.array([1, 0, -1])
        table = (255 * rng.uniform(0.4, 1.1) * tint * curve).clip(0, 255).astype(np.uint8)
        images = [cv2.LUT(image, table) for image in images]
    if rng.random() < 0.5:  # blurs if `amount` is negative, and else sharpens
        stds, amount = rng.uniform(0.4, 1.3, 2), rng.choice([-1, rng.uniform(0.3, 1.5)])
        blurred = (cv2.GaussianBlur(image, (7, 7), stds[0], sigmaY=stds[1]) for image in images)
        images = [
            cv2.addWeighted(image, 1 + amount, other, -amount, 0)
            for image, other in zip(images, blurred, strict=True)
        ]
    if rng.random() < 0.15:
        noise = rng.uniform(1, 6) * rng.standard_normal((len(images), size, size, 1), np.float32)
        images = list((images + noise).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.25:
        options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))]
        encoded = (cv2.imencode(".jpg", image, options)[1] for image in images)
        images = [np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR)) for data in encoded]
    return images
