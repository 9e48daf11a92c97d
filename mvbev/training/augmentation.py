"""Random geometric and color transforms for data augmentation."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mvbev.geometry.oriented import make_unit_vectors


def sample_linear_transform(
    zoom: Sequence[float], rotate: bool, rng: np.random.Generator
) -> Float[np.ndarray, "2 2"]:
    """Returns a random scaling in the range `zoom`, horizontal flip and, if `rotate`, rotation.

    Half of the rotations are multiples of 90 degrees, which keep axis-aligned boxes exact.
    """
    angle = rng.uniform(0, 360) if rotate else 0
    angle -= angle % 90 if rng.random() < 0.5 else 0
    return (
        make_unit_vectors(angle + np.array([0, 90])).T
        * [rng.choice([-1, 1]), 1]
        * rng.uniform(zoom[0], zoom[1])
    )


def sample_color_transform(rng: np.random.Generator) -> Float[np.ndarray, "3 4"]:
    """Returns an affine RGB transform with random saturation, tint, contrast and brightness."""
    saturation, contrast = rng.uniform(0.5, 1.5), np.exp(rng.uniform(-0.6, 0.4))
    mix = saturation * np.eye(3) + (1 - saturation) / 3
    gains = contrast * rng.uniform(0.93, 1.07, (3, 1))
    return np.c_[gains * mix, np.full(3, 110 * (1 - contrast) + rng.uniform(-35, 35))]
