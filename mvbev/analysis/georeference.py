"""Maps the pixels of a view from above to longitude and latitude (WGS 84)."""

from typing import NamedTuple

import numpy as np
import pyproj
from jaxtyping import Float


class Georeference(NamedTuple):
    """A similarity transform to a local projection. A complex number is east + i north."""

    projection: pyproj.Proj
    factor: complex  # its magnitude is the metres per pixel
    offset: complex
    max_residual_m: float  # at the control points

    @classmethod
    def fit(cls, control_points: Float[np.ndarray, "n 4"]) -> "Georeference":
        """A row is pixel x, pixel y, longitude, latitude."""
        x, y, longitudes, latitudes = control_points.T
        projection = _make_local_projection(longitudes[0], latitudes[0])
        east, north = projection(longitudes, latitudes)
        design, targets = np.c_[x - 1j * y, np.ones(len(x))], east + 1j * north
        solution = np.linalg.lstsq(design, targets)[0]
        return cls(projection, solution[0], solution[1], np.abs(design @ solution - targets).max())

    def project_pixels(self, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        """Returns longitude and latitude, which are NaN where a pixel is."""
        points = self.factor * (pixels[:, 0] - 1j * pixels[:, 1]) + self.offset
        result = np.column_stack(self.projection(points.real, points.imag, inverse=True))
        return np.where(np.isfinite(result), result, np.nan)


def make_control_points(
    size: tuple[int, int], gsd: float, position: tuple[float, float], yaw: float
) -> Float[np.ndarray, "2 4"]:
    """Returns the centre and the top of an image that is taken straight down from `position`."""
    x, y = np.subtract(size, 1) / 2
    longitude, latitude, _ = pyproj.Geod(ellps="WGS84").fwd(*position, yaw, y * gsd)
    return np.array([[x, y, *position], [x, 0, longitude, latitude]])


def _make_local_projection(longitude: float, latitude: float) -> pyproj.Proj:
    return pyproj.Proj(proj="aeqd", lon_0=longitude, lat_0=latitude, ellps="WGS84")
