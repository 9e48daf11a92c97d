"""OpenCV's lens models, on image-plane points at depth 1, in NumPy or JAX arrays alike.

A lens is a vector whose length selects the code path, so that `jax.jit` specializes on it:

- basic, 5 values: k1, k2, p1, p2, k3.
- extended, 13 values: those, k4, k5, k6, s1, s2, s3, s4, and 1 for a fisheye lens, else 0.
  It represents every model, so the cameras of a mixed rig can be stacked.
"""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike

Array: TypeAlias = Any  # NumPy's or JAX's; naming JAX's here would import it

BASIC_LENGTH, EXTENDED_LENGTH = 5, 13
INVERSE_TABLE_LENGTH = 256


def pack_distortion(coefficients: ArrayLike, is_fisheye: bool) -> Float[np.ndarray, "5_or_13"]:
    """Converts OpenCV's coefficients to the shortest lens vector that represents them."""
    values = np.asarray(coefficients, float).ravel()
    if is_fisheye:
        if values[4:].any():
            raise ValueError(f"a fisheye lens has 4 coefficients, k1 to k4, not {len(values)}")
        packed = np.zeros(EXTENDED_LENGTH)
        packed[[0, 1, 4, 5, -1]] = *np.pad(values, (0, 4))[:4], 1
        return packed
    if len(values) != EXTENDED_LENGTH and values[12:].any():
        raise ValueError("the tilted-sensor coefficients, tauX and tauY, are not supported")
    length = EXTENDED_LENGTH if values[BASIC_LENGTH:].any() else BASIC_LENGTH
    packed = np.pad(values, (0, length))[:length]
    return packed if length == BASIC_LENGTH or packed[-1] else _cancel_poles(packed)


def distort_points(ideal: Float[Array, "*n 2"], lens: Float[Array, "_k"]) -> Float[Array, "*n 2"]:
    if len(lens) == BASIC_LENGTH:
        gain, shift = _compute_basic_terms(ideal, lens)
        return ideal * gain + shift
    xp = lens.__array_namespace__()
    k4, k5, k6, is_fisheye = lens[5], lens[6], lens[7], lens[-1]
    # The fisheye polynomial is in the angle from the axis, and has k4 in its numerator.
    radius = _compute_radius(ideal)
    points = ideal * xp.where(is_fisheye > 0, xp.atan(radius) / radius, 1)
    r2 = (points * points).sum(-1, keepdims=True)
    gain, shift = _compute_basic_terms(points, lens[:BASIC_LENGTH])
    numerator = gain + is_fisheye * k4 * r2**4
    denominator = 1 + (1 - is_fisheye) * r2 * (k4 + r2 * (k5 + r2 * k6))
    return points * numerator / denominator + shift + r2 * (lens[8:12:2] + r2 * lens[9:12:2])


def undistort_points(
    distorted: Float[Array, "*n 2"], lens: Float[Array, "_k"], fold_radius: Float[Array, ""]
) -> Float[Array, "*n 2"]:
    """Inverts `distort_points`. A point with no preimage within `fold_radius` is clamped to it."""
    xp = lens.__array_namespace__()
    if len(lens) == BASIC_LENGTH:
        ideal = distorted
        for _ in range(10):
            gain, shift = _compute_basic_terms(ideal, lens)
            ideal = xp.clip((distorted - shift) / xp.maximum(gain, 0.1), -fold_radius, fold_radius)
        return ideal
    # Fixed-point iteration diverges on wide lenses. Invert the radial part by table lookup, and
    # iterate only on the residual: the other terms, and the table's interpolation error.
    angles = xp.atan(fold_radius) * xp.linspace(0, 1, INVERSE_TABLE_LENGTH)
    radial_lens = lens * np.isin(np.arange(EXTENDED_LENGTH), (0, 1, 4, 5, 6, 7, 12))
    radii = distort_points(xp.stack([xp.tan(angles), 0 * angles], -1), radial_lens)[:, 0]
    target = distorted
    for _ in range(6):
        radius = _compute_radius(target)
        ideal = target / radius * xp.tan(xp.interp(radius, radii, angles))
        target = target + distorted - distort_points(ideal, lens)
    return ideal


def compute_fold_radius(lens: Float[np.ndarray, "_k"]) -> Float[np.ndarray, ""]:
    """Returns the radius within which distorted points move outward, in every direction."""
    radii = np.tan(np.radians(np.linspace(0, 89, 891)))
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], -1)
    outward = (distort_points(radii[:, None, None] * directions, lens) * directions).sum(-1)
    folds = (np.diff(outward, axis=0) <= 0).any(-1)
    return np.asarray(radii[np.append(folds, True).argmax()])


def _cancel_poles(lens: Float[np.ndarray, "13"]) -> Float[np.ndarray, "13"]:
    """Divides out each pole of the rational model that coincides with a zero.

    `cv2.calibrateCamera` often fits such a pair inside the image. It affects only a thin ring,
    but would count as a fold, and hide everything outside that ring.
    """
    numerator, denominator = np.r_[1, lens[[0, 1, 4]]], np.r_[1, lens[5:8]]
    for pole in polynomial.polyroots(denominator):
        zeros = [z for z in polynomial.polyroots(numerator) if abs(z - pole) < 1e-3 * pole.real]
        if zeros and not pole.imag and not zeros[0].imag:
            numerator = polynomial.polydiv(numerator, [1, -1 / zeros[0].real])[0]
            denominator = polynomial.polydiv(denominator, [1, -1 / pole.real])[0]
    lens[[0, 1, 4]], lens[5:8] = (np.pad(x, (0, 3))[1:4] for x in (numerator, denominator))
    return lens


def _compute_basic_terms(
    ideal: Float[Array, "*n 2"], lens: Float[Array, "5"]
) -> tuple[Float[Array, "*n 1"], Float[Array, "*n 2"]]:
    """Returns the radial gain and the tangential shift."""
    k1, k2, p1, p2, k3 = lens
    x, y = ideal[..., :1], ideal[..., 1:]
    r2 = x * x + y * y
    tangential = lens[3:1:-1]
    return 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), 2 * (p2 * x + p1 * y) * ideal + r2 * tangential


def _compute_radius(points: Float[Array, "*n 2"]) -> Float[Array, "*n 1"]:
    """Returns the distance from the axis, kept above zero so that it can be a divisor."""
    return ((points * points).sum(-1, keepdims=True) + 1e-20) ** 0.5
