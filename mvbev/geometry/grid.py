"""The voxel grid over the floor."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mvbev.geometry.cameras import make_pixel_grid
from mvbev.geometry.polygons import Points, is_inside_polygons

HEIGHTS = (0.25, 0.75, 1.25, 1.75)


class Area(NamedTuple):
    """A rectangle on the floor: the minimum and maximum of x and of y, in metres."""

    x: tuple[float, float]
    y: tuple[float, float]

    @property
    def corner(self) -> Float[np.ndarray, "2"]:
        return np.array([self.x[0], self.y[0]])

    @property
    def extent(self) -> Float[np.ndarray, "2"]:
        return np.array([self.x[1], self.y[1]]) - self.corner

    def contains(self, points: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        return ((points >= self.corner) & (points <= self.corner + self.extent)).all(-1)

    def sample_lattice(self) -> Float[np.ndarray, "points 2"]:
        """Returns a regular 40x40 lattice of points in the rectangle."""
        return self.corner + self.extent * (make_pixel_grid(40, 40).reshape(-1, 2) + 0.5) / 40

    def expand(self, margin: float) -> "Area":
        return Area(*((low - margin, high + margin) for low, high in self))


class Floor(Area):
    """An area, excluding the `ignored` polygons."""

    ignored: tuple[Points, ...] = ()

    def contains(self, points: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        return super().contains(points) & ~is_inside_polygons(points, self.ignored)

    def expand(self, margin: float) -> "Floor":
        floor = Floor(*super().expand(margin))
        floor.ignored = self.ignored
        return floor


@dataclasses.dataclass(frozen=True)
class Grid:
    """Square cells, indexed like an image's pixels: columns along x, rows along y.

    Coordinates are metres from the grid's corner, so float32 suffices for any world origin.
    """

    cell: float
    columns: int
    rows: int
    heights: tuple[float, ...] = HEIGHTS

    @classmethod
    def covering(cls, area: Area, cell: float) -> "Grid":
        columns, rows = (math.ceil(length / cell - 1e-6) for length in area.extent)
        return cls(cell, columns, rows)

    def cells_from_metres(self, metres: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        return metres / self.cell - 0.5

    def metres_from_cells(self, cells: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        return (cells + 0.5) * self.cell

    def centres(self) -> Float[np.ndarray, "rows columns 2"]:
        return self.metres_from_cells(make_pixel_grid(self.columns, self.rows))

    def voxels(self) -> Float[np.ndarray, "rows columns heights 3"]:
        voxels = np.empty((self.rows, self.columns, len(self.heights), 3), np.float32)
        voxels[..., :2] = self.centres()[:, :, None]
        voxels[..., 2] = self.heights
        return voxels
