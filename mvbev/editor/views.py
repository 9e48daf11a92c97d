"""The editor's views of a scene, each with its mapping between pixels and positions.

Positions are in the scene file's units on the floor, or in pixels of a drone's first frame.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
from jaxtyping import Float

from mvbev.editor.items import CAMERA_VIEW_PREFIX, DRONE_VIEW, PLAN_VIEW, TOP_VIEW, Item
from mvbev.geometry.cameras import Camera, make_pixel_grid
from mvbev.geometry.grid import Area
from mvbev.geometry.polygons import Points
from mvbev.readers.image_directory import read_image_size
from mvbev.readers.images import Image, Size, resize_view
from mvbev.scenes.scene import Scene, Source

MAX_RANGE = 200  # of a camera's view of the floor, in multiples of its height
TOP_PIXELS_PER_METRE = 100
MOSAIC_SIDE_PX = 720
MOSAIC_BACKGROUND = (24, 28, 35)


@dataclasses.dataclass(frozen=True)
class View:
    """It is calibrated if it has `camera` or `pixels_from_floor`."""

    id: str
    title: str
    caption: str
    bounds: Area  # in pixels
    source: Source | None = None
    camera: Camera | None = None  # with its translation in the file's units
    pixels_from_floor: Float[np.ndarray, "2 3"] | None = None
    image_path: Path | None = None

    @property
    def is_calibrated(self) -> bool:
        return self.camera is not None or self.pixels_from_floor is not None

    def project(self, points: Points, height: float = 0) -> Points:
        """Returns pixels, which are NaN for points that the view cannot show."""
        if self.pixels_from_floor is not None:
            return points @ self.pixels_from_floor[:, :2].T + self.pixels_from_floor[:, 2]
        if self.camera is None:
            return np.full(points.shape, np.nan)
        pixels, is_valid = self.camera.project_unbounded(np.insert(points, 2, height, -1))
        is_near = self.bounds.expand(self.bounds.extent.max() / 2).contains(pixels)
        return np.where((is_valid & is_near)[..., None], pixels, np.nan)

    def unproject(self, pixels: Points) -> Points:
        """Returns positions, which are NaN for pixels that do not show the floor."""
        if (matrix := self.pixels_from_floor) is not None:
            return (pixels - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T
        if self.camera is None:
            return np.full(pixels.shape, np.nan)
        positions = _cast_rays(self.camera, pixels)
        is_valid = np.linalg.norm(self.project(positions) - pixels, axis=-1) < 1
        return np.where(is_valid[..., None], positions, np.nan)

    @functools.cached_property
    def footprint(self) -> shapely.Geometry:
        """The part of the floor that a camera sees."""
        assert self.camera
        border = shapely.box(*np.transpose(self.bounds).ravel())
        border = shapely.segmentize(border, self.bounds.extent.max() / 32)
        positions = _cast_rays(self.camera, shapely.get_coordinates(border))
        return shapely.make_valid(shapely.Polygon(positions), method="structure")

    def project_geometry(self, geometry: shapely.Geometry) -> list[list]:
        """Returns the visible polylines, or the rings of the visible polygons, in pixels."""
        if not self.is_calibrated:
            return []
        if self.camera:  # distortion bends lines, so they are sampled densely
            geometry = geometry.intersection(self.footprint)
            step = max(abs(self.camera.centre[2]) / 10, geometry.length / 5000)
            geometry = shapely.segmentize(geometry, step)
        paths = []
        for part in shapely.get_parts(geometry):
            for line in shapely.get_rings(part) if part.geom_type == "Polygon" else [part]:
                pixels = self.project(shapely.get_coordinates(line))
                if len(pixels := pixels[np.isfinite(pixels[:, 0])]) > 1:
                    path = shapely.simplify(shapely.LineString(pixels), 0.05)
                    paths.append(shapely.get_coordinates(path).round(2).tolist())
        return paths


def _cast_rays(camera: Camera, pixels: Points) -> Points:
    """A ray that does not reach the floor within `MAX_RANGE` ends there."""
    rays = camera.pad_distortion().compute_rays(pixels)  # this inverse converges on any lens
    descent = np.maximum(-rays[..., 2:] * np.sign(camera.centre[2]), 1 / MAX_RANGE)
    return camera.centre[:2] + abs(camera.centre[2]) * rays[..., :2] / descent


def make_source_views(scene: Scene) -> list[View]:
    views = []
    for source in scene.sources:
        bounds, camera = _make_image_bounds(source.video.size), source.camera
        view = View(CAMERA_VIEW_PREFIX + source.name, source.name, "not calibrated", bounds, source)
        if scene.is_aerial:
            caption = f"{scene.gsd:.4g} m per pixel" if scene.gsd else "no scale"
            view = dataclasses.replace(
                view, id=DRONE_VIEW, caption=caption, pixels_from_floor=np.eye(2, 3)
            )
        elif camera:
            caption = f"{camera.centre[2]:.2f} m up, focal length {camera.intrinsics[0, 0]:.0f} px"
            if source.floor_error_m is not None:
                caption += f", floor error {source.floor_error_m:.2f} m"
            pose = camera.camera_from_world / [1, 1, 1, scene.metres_per_unit]
            view = dataclasses.replace(
                view, caption=caption, camera=camera._replace(camera_from_world=pose)
            )
        views.append(view)
    return views


def make_top_view(scene: Scene, camera_views: Sequence[View], items: Sequence[Item]) -> View:
    """Shows the area, or else the floor points, and the cameras that are near."""
    scale = scene.metres_per_unit
    positions = [x.value for x in items if x.kind == "floor_points" and x.value]
    cameras = [view.camera for view in camera_views if view.camera]
    centres = np.reshape([camera.centre[:2] for camera in cameras], (-1, 2))
    if scene.area:
        points = np.transpose(scene.area) / scale
    else:
        points = np.r_[np.reshape(positions, (-1, 2)), centres]
        points = points if len(points) else np.array([[0, 0], [10, 10]]) / scale
    size = max(np.ptp(points, axis=0).max(), 5 / scale)
    points = np.r_[points, centres[np.abs(centres - points.mean(0)).max(1) < 1.5 * size]]
    matrix = np.diag([1, -1, 0])[:2] * TOP_PIXELS_PER_METRE * scale
    pixels = points @ matrix[:, :2].T
    bounds = Area(*zip(pixels.min(0), pixels.max(0), strict=True))
    bounds = bounds.expand(0.12 * size * matrix[0, 0])
    return View(TOP_VIEW, "From above", "x to the right, y up", bounds, pixels_from_floor=matrix)


def find_visible_floor(top_view: View) -> Area:
    corners = top_view.unproject(np.transpose(top_view.bounds))
    return Area(*zip(corners.min(0), corners.max(0), strict=True))


def make_plan_view(path: Path, items: Sequence[Item]) -> View:
    """Aligns the plan by a similarity, fitted to two or more points with known positions."""
    bounds = _make_image_bounds(read_image_size(path))
    marks = [x for x in items if x.kind == "floor_plan" and x.is_finished]
    rows = np.reshape([[*x.pixels[PLAN_VIEW][0], *(x.value or ())] for x in marks], (-1, 4))
    pixels, positions = rows[:, 0] - 1j * rows[:, 1], rows[:, 2] + 1j * rows[:, 3]  # y is up
    if min(len(set(pixels)), len(set(positions))) < 2:
        caption = "not aligned: mark two plan points"
        return View(PLAN_VIEW, "Floor plan", caption, bounds, image_path=path)
    centred = positions - positions.mean()
    gain = np.vdot(centred, pixels) / np.vdot(centred, centred)
    shift = pixels.mean() - gain * positions.mean()
    matrix = np.array([[gain.real, -gain.imag, shift.real], [-gain.imag, -gain.real, -shift.imag]])
    return View(
        PLAN_VIEW, "Floor plan", path.name, bounds, pixels_from_floor=matrix, image_path=path
    )


def _make_image_bounds(size: Size) -> Area:
    return Area((-0.5, size[0] - 0.5), (-0.5, size[1] - 0.5))


def render_mosaic(
    top_view: View, camera_views: Sequence[View], load_image: Callable[[Source], Image]
) -> Image:
    """Projects the calibrated cameras' images onto the floor, where the nearest one dominates."""
    extent = top_view.bounds.extent
    size = np.ceil(extent / extent.max() * MOSAIC_SIDE_PX).astype(int)
    pixels = top_view.bounds.corner + (make_pixel_grid(*size) + 0.5) * extent / size
    points = np.insert(top_view.unproject(pixels), 2, 0, -1)
    total_weight = np.full((*size[::-1], 1), 1e-30)
    total = total_weight * MOSAIC_BACKGROUND
    for view in camera_views:
        if view.source and view.camera:
            image_size = np.ceil(view.bounds.extent / max(view.bounds.extent.max() / 1280, 1))
            image, camera = resize_view(
                load_image(view.source), view.camera, image_size.astype(int)
            )
            sources, is_visible = camera.project(points)
            distances = np.linalg.norm(points - camera.centre, axis=-1) / camera.centre[2]
            weight = (is_visible / distances**6)[..., None]
            sources = np.where(is_visible[..., None], sources, 0).astype(np.float32)
            warped = cv2.remap(image, sources, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
            total += weight * warped
            total_weight += weight
    return np.rint(total / total_weight).astype(np.uint8)
