"""The report's pictures: the map of paths, the density map and each camera's view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib import colormaps
from scipy.ndimage import gaussian_filter

from mvbev.analysis.activity import PathSample
from mvbev.analysis.summary import Summary
from mvbev.geometry.cameras import make_pixel_grid
from mvbev.geometry.polygons import is_inside_polygons
from mvbev.readers.images import Image, Size, resize_image
from mvbev.scenes.scene import Scene, Source
from mvbev.viz import annotations
from mvbev.viz.annotations import Annotations
from mvbev.viz.charts import round_up_nicely
from mvbev.viz.drawing import draw_line, get_track_color

# Pictures are laid out at about a phone's width, so that their labels are legible on one.
PICTURE_WIDTH_PX, MAX_PICTURE_HEIGHT_PX, FONT_SIZE_PX = 480, 560, 13
WIDE_FONT_SIZE_PX, MIN_WIDE_ASPECT_RATIO = 7, 1.3
RASTER_SCALE, DENSITY_CELL_PX = 3, 4
MAX_PATH_COUNT, MAX_PATH_GAP_S = 400, 10
UNTRACKED_COLOR, GRID_COLOR = (226, 229, 233), (232, 235, 239)
DENSITY_COLORMAP = colormaps["YlOrBr"]


class Picture(NamedTuple):
    caption: str
    image: Image
    size: Size  # the coordinate system of `annotations`
    annotations: Annotations
    wide_annotations: Annotations | None = None  # used if the picture spans a wide page


class SiteMap:
    """The site from above: a drone's first frame, or the floor."""

    def __init__(
        self, scene: Scene, summary: Summary, sample: PathSample, frame: Image | None
    ) -> None:
        self._scene, self._summary = scene, summary
        self._rows, self._row_weight = sample.get_rows(), sample.stride
        self._metres_per_unit = scene.gsd if scene.is_aerial else 1
        points = np.transpose(annotations.compute_map_extent(summary.site))
        if scene.is_aerial:  # a drone may fly beyond its first frame
            points = np.r_[points, self._rows[:, 2:]]
        extent = np.ptp(points, axis=0)
        scale = min((PICTURE_WIDTH_PX, MAX_PICTURE_HEIGHT_PX) / extent)
        self.size = PICTURE_WIDTH_PX, max(round(extent[1] * scale), 10 * FONT_SIZE_PX)
        self._scale = np.array([scale, scale if scene.is_aerial else -scale])
        self._shift = np.divide(self.size, 2) - (points.min(0) + extent / 2) * self._scale
        self.project = annotations.make_affine_projection(self._scale, self._shift)
        self._grid_spacing = 10 ** math.ceil(math.log10(12 / scale))
        self._background = self._draw_floor() if frame is None else self._warp_frame(frame)

    def get_scale_bar(self) -> tuple[float, float] | None:
        """Returns a round length in metres and in pixels, if the scale is known."""
        if not self._metres_per_unit:
            return None
        metres_per_pixel = self._metres_per_unit / self._scale[0]
        length_m = round_up_nicely(40 * metres_per_pixel)
        return length_m, length_m / metres_per_pixel

    def draw_paths(self) -> Picture:
        rows = self._rows[self._rows[:, 0].argsort(stable=True)]
        is_break = (np.diff(rows[:, 0]) != 0) | (np.diff(rows[:, 1]) > MAX_PATH_GAP_S)
        paths = np.split(rows, np.flatnonzero(is_break) + 1) if len(rows) else []
        drawn_paths, image = paths[:: len(paths) // MAX_PATH_COUNT + 1], self._background.copy()
        for path in drawn_paths:
            pixels = self.project(path[:, 2:])[0] * RASTER_SCALE
            draw_line(image, pixels, get_track_color(int(path[0, 0])), 2)
        opacity = 0.8 if self._scene.is_aerial else 0.45 if len(paths) < 100 else 0.3
        image = cv2.addWeighted(image, opacity, self._background, 1 - opacity, 0)
        is_complete = self._row_weight == 1 and len(drawn_paths) == len(paths)
        caption = "Paths." if is_complete else "A sample of the paths."
        if not self._scene.is_aerial:
            caption += " Grey floor is outside the area, ignored, or seen by no camera."
        is_wide = self.size[0] >= MIN_WIDE_ASPECT_RATIO * self.size[1]
        wide_layout = self._lay_out(WIDE_FONT_SIZE_PX) if is_wide else None
        return Picture(caption, image, self.size, self._lay_out(FONT_SIZE_PX), wide_layout)

    def draw_density(self) -> Picture:
        cell_counts = np.floor_divide(self.size, DENSITY_CELL_PX)
        pixels = self.project(self._rows[:, 2:])[0]
        counts = np.histogramdd(pixels, cell_counts, [(0, x) for x in self.size])[0].T
        density = gaussian_filter(counts, 1.5) * self._row_weight / len(self._summary.step_times)
        levels = np.sqrt(density / max(density.max(), 1e-12))
        levels = cv2.resize(levels, self._background.shape[1::-1])
        opacity = (4 * levels[..., None]).clip(max=0.9)
        image = opacity * DENSITY_COLORMAP(levels, bytes=True)[..., :3]
        image = (image + (1 - opacity) * self._background).astype(np.uint8)
        caption = "Where time is spent: darker is longer."
        if self._metres_per_unit:
            cell_area_m2 = (DENSITY_CELL_PX * self._metres_per_unit / self._scale[0]) ** 2
            caption += f" The darkest is a mean of {density.max() / cell_area_m2:.2g} per m²."
        return Picture(caption, image, self.size, self._lay_out(FONT_SIZE_PX, has_counts=False))

    def _lay_out(self, font_size_px: int, has_counts: bool = True) -> Annotations:
        return annotations.lay_out_annotations(
            self._summary, self.project, self.size, font_size_px, has_counts
        )

    def _draw_floor(self) -> Image:
        points = (make_pixel_grid(*self.size) + 0.5 - self._shift) / self._scale
        is_tracked = self._summary.site.area.contains(points)
        floor_points = np.pad(points[::2, ::2], [(0, 0), (0, 0), (0, 1)])
        if cameras := [source.camera for source in self._scene.sources if source.camera]:
            is_seen = np.any([camera.project(floor_points)[1] for camera in cameras], axis=0)
            is_tracked &= is_seen.repeat(2, 0).repeat(2, 1)[: self.size[1], : self.size[0]]
        is_tracked &= ~is_inside_polygons(points, self._scene.ignore.values())
        image = np.where(is_tracked[..., None], 255, UNTRACKED_COLOR).astype(np.uint8)
        cells = points // self._grid_spacing
        image[:, 1:][(np.diff(cells[..., 0], axis=1) != 0) & is_tracked[:, 1:]] = GRID_COLOR
        image[1:][(np.diff(cells[..., 1], axis=0) != 0) & is_tracked[1:]] = GRID_COLOR
        return cv2.resize(image, None, fx=RASTER_SCALE, fy=RASTER_SCALE)

    def _warp_frame(self, frame: Image) -> Image:
        """The frame is lightened, so that paths and shapes stand out."""
        size = np.ceil(self._summary.site.area.extent * self._scale * RASTER_SCALE).astype(int)
        lightened = cv2.convertScaleAbs(resize_image(frame, size.tolist()), alpha=0.62, beta=97)
        transform = np.c_[np.eye(2), self._shift * RASTER_SCALE]
        raster_size = np.multiply(self.size, RASTER_SCALE).tolist()
        return cv2.warpAffine(lightened, transform, raster_size, borderValue=UNTRACKED_COLOR)


def draw_camera_views(
    summary: Summary, sources: Sequence[Source], images: Sequence[Image | None]
) -> list[Picture]:
    pictures = []
    for source, image in zip(sources, images, strict=True):
        if image is None or not (camera := source.get_camera(summary.step_times[0])):
            continue
        size = PICTURE_WIDTH_PX, max(round(PICTURE_WIDTH_PX * camera.size[1] / camera.size[0]), 1)
        project = annotations.make_camera_projection(camera, size)
        layout = annotations.lay_out_annotations(summary, project, size, FONT_SIZE_PX)
        pictures.append(Picture(f"View of {source.name}.", resize_image(image, size), size, layout))
    return pictures
