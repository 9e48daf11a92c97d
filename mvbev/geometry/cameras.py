"""OpenCV's camera model with lens distortion, on NumPy or JAX arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from mvbev.geometry import lenses
from mvbev.geometry.lenses import Array


class Camera(NamedTuple):
    """Pixel centres are at integer coordinates. Camera axes: x right, y down, z forward."""

    intrinsics: Float[Array, "3 3"]
    distortion: Float[Array, "5_or_13"]  # k1, k2, p1, p2, k3, and see `lenses`
    camera_from_world: Float[Array, "3 4"]  # [R | t], in metres
    window: Float[Array, "2 2"]  # top left and bottom right of the valid image region
    fold_radius: Float[Array, ""]  # the distortion is injective within this radius, at depth 1

    @classmethod
    def create(
        cls,
        intrinsics: ArrayLike,
        camera_from_world: ArrayLike,
        size: tuple[int, int],
        distortion: ArrayLike = (0, 0, 0, 0, 0),
        *,
        is_fisheye: bool = False,
    ) -> "Camera":
        """Returns a camera for images of `size`: width, height.

        `distortion` is OpenCV's: 4, 5, 8 or 12 coefficients, or k1 to k4 if `is_fisheye`.
        """
        intrinsics, pose = np.asarray(intrinsics, float), np.asarray(camera_from_world, float)
        lens = lenses.pack_distortion(distortion, is_fisheye)
        window = np.array([(0, 0), size]) - 0.5
        return cls(intrinsics, lens, pose, window, lenses.compute_fold_radius(lens))

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.window[1] - self.window[0]
        return round(width), round(height)

    @property
    def centre(self) -> Float[Array, "3"]:
        return -_apply_matrix(self.camera_from_world[:, :3].T, self.camera_from_world[:, 3])

    def project(
        self, points: Float[Array, "*n 3"]
    ) -> tuple[Float[Array, "*n 2"], Bool[Array, "*n"]]:
        """Returns the pixels of world `points`, and whether each is visible in `window`."""
        pixels, is_valid = self.project_unbounded(points)
        return pixels, is_valid & self.contains(pixels)

    def project_unbounded(
        self, points: Float[Array, "*n 3"]
    ) -> tuple[Float[Array, "*n 2"], Bool[Array, "*n"]]:
        """Like `project`, ignoring `window`. Valid points are in front and within `fold_radius`."""
        xp = self.intrinsics.__array_namespace__()
        local = _apply_matrix(self.camera_from_world[:, :3], points) + self.camera_from_world[:, 3]
        lateral, depth = local[..., :2], local[..., 2:]
        is_valid = xp.hypot(lateral[..., :1], lateral[..., 1:]) < self.fold_radius * depth
        ideal = xp.where(is_valid, lateral, 0) / xp.where(is_valid, depth, 1)
        distorted = lenses.distort_points(ideal, self.distortion)
        pixels = _apply_matrix(self.intrinsics[:2, :2], distorted) + self.intrinsics[:2, 2]
        return pixels, is_valid[..., 0]

    def contains(self, pixels: Float[Array, "*n 2"]) -> Bool[Array, "*n"]:
        return ((pixels >= self.window[0]) & (pixels <= self.window[1])).all(-1)

    def compute_rays(self, pixels: Float[Array, "*n 2"]) -> Float[Array, "*n 3"]:
        """Returns the unit viewing ray of each of `pixels`, in world axes."""
        xp = self.intrinsics.__array_namespace__()
        (fx, skew, cx), (_, fy, cy) = self.intrinsics[:2]
        y = (pixels[..., 1] - cy) / fy
        distorted = xp.stack([(pixels[..., 0] - cx - skew * y) / fx, y], -1)
        ideal = lenses.undistort_points(distorted, self.distortion, self.fold_radius)
        local = xp.concat([ideal, xp.ones_like(ideal[..., :1])], axis=-1)
        rays = _apply_matrix(self.camera_from_world[:, :3].T, local)
        return rays / xp.sqrt((rays**2).sum(-1, keepdims=True))

    def rescale(self, scale: Float[Array, "2"], shift: Float[Array, "2"] | float = 0) -> "Camera":
        """Returns the camera of the image after `scale_pixels`. A negative `scale` mirrors it."""
        xp = self.intrinsics.__array_namespace__()
        focal = self.intrinsics[:2, :2] * scale[:, None]
        principal_point = scale_pixels(self.intrinsics[:2, 2], scale, shift)
        top_rows = xp.concat([focal, principal_point[:, None]], axis=1)
        return self._replace(
            intrinsics=xp.concat([top_rows, self.intrinsics[2:]]),
            window=xp.sort(scale_pixels(self.window, scale, shift), axis=0),
        )

    def set_pose(
        self, rotation: Float[np.ndarray, "3 3"], centre: Float[np.ndarray, "3"]
    ) -> "Camera":
        """Returns the same lens at `centre`. `rotation` is from the world to the camera."""
        return self._replace(camera_from_world=np.c_[rotation, -rotation @ centre])

    def shift_origin(self, origin: Float[np.ndarray, "2"]) -> "Camera":
        """Returns the camera in a world frame whose origin is the floor point `origin`."""
        pose = self.camera_from_world.copy()
        pose[:, 3] += pose[:, :2] @ origin
        return self._replace(camera_from_world=pose)

    def pad_distortion(self, length: int = lenses.EXTENDED_LENGTH) -> "Camera":
        """Returns the same camera with a `distortion` of `length` values."""
        padding = np.zeros(length - len(self.distortion))  # `np.pad` takes ten times as long
        return self._replace(distortion=np.concatenate([self.distortion, padding]))

    def disable_view(self) -> "Camera":
        """Returns the same camera with `fold_radius` 0, so that no point is visible."""
        return self._replace(fold_radius=np.zeros(()))

    def rotate_world(self, rotation: Float[np.ndarray, "2 2"]) -> "Camera":
        """Returns the camera after `rotation`, which may mirror, is applied to it and the floor."""
        pose = self.camera_from_world.copy()
        pose[:, :2] = pose[:, :2] @ rotation.T
        return self._replace(camera_from_world=pose)


def stack_cameras(cameras: Sequence[Camera], dtype: type = float) -> Camera:
    """Stacks each field along a new first axis. The cameras may differ in lens model."""
    length = max(len(camera.distortion) for camera in cameras)
    fields = zip(*(camera.pad_distortion(length) for camera in cameras), strict=True)
    return Camera(*(np.array(field, dtype) for field in fields))


def scale_pixels(
    pixels: Float[Array, "*n 2"], scale: Float[Array, "2"], shift: Float[Array, "2"] | float = 0
) -> Float[Array, "*n 2"]:
    """Returns `pixels` after the image is scaled about its top left corner, then shifted."""
    return (pixels + 0.5) * scale - 0.5 + shift


def compute_gsd(x1: float, y1: float, x2: float, y2: float, metres: float) -> float:
    """Returns metres per pixel, given two pixels that are `metres` apart on the ground."""
    return metres / max(float(np.hypot(x2 - x1, y2 - y1)), 1e-9)


def make_pixel_grid(width: int, height: int) -> Float[np.ndarray, "h w 2"]:
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype(np.float32)


def _apply_matrix(
    matrix: Float[Array, "i j"], vectors: Float[Array, "*n j"]
) -> Float[Array, "*n i"]:
    # Not a matmul, which accelerators run at reduced precision.
    return sum(vectors[..., j, None] * matrix[:, j] for j in range(matrix.shape[1]))
