"""Lays out a site's zones, lines, direction arrows and labels in one image, without overlaps.

The report renders the result as SVG, and the video rasterises it.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import shapely
from jaxtyping import Bool, Float

from mvbev.analysis.site import Site
from mvbev.analysis.summary import Series, Summary
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.geometry.polygons import Points, is_inside_polygons
from mvbev.readers.images import Size
from mvbev.viz.drawing import Color
from mvbev.viz.text import measure_text, shorten_text

# Dark enough for white text, and for a print in grey.
LINE_COLORS = ((190, 30, 45), (160, 80, 0), (140, 40, 140), (105, 70, 45), (175, 35, 105))
ZONE_COLORS = ((20, 90, 190), (0, 115, 90), (85, 65, 190), (0, 105, 135), (70, 110, 20))
# In multiples of the font size:
LABEL_HEIGHT, LABEL_PADDING, MAX_NAME_WIDTH, ARROW_LENGTH = 1.5, 0.9, 12, 1.9

Projection = Callable[[Points], tuple[Points, Bool[np.ndarray, "n"]]]  # pixels, and which are valid


class Outline(NamedTuple):
    kind: str  # line, zone or arrow
    color: Color
    pixels: Points


class Label(NamedTuple):
    text: str
    series: Series | None  # whose count follows `text`
    color: Color
    centre: Float[np.ndarray, "2"]
    size: Float[np.ndarray, "2"]
    anchor: Float[np.ndarray, "2"]  # on its shape; the target of a leader line


class Annotations(NamedTuple):
    outlines: list[Outline]
    labels: list[Label]
    font_size_px: int


def get_shape_color(site: Site, kind: str, name: str) -> Color:
    """`kind` is that of an event."""
    shapes, colors = (site.lines, LINE_COLORS) if kind == "crossing" else (site.zones, ZONE_COLORS)
    return colors[list(shapes).index(name) % len(colors)]


def make_camera_projection(camera: Camera, size: Size) -> Projection:
    """Returns the projection of the floor into `camera`'s image, resized to `size`."""
    camera = camera.rescale(np.divide(size, camera.size))
    return lambda points: camera.project_unbounded(np.pad(points, [(0, 0), (0, 1)]))


def make_affine_projection(scale: Float[np.ndarray, "2"], shift: Points) -> Projection:
    return lambda points: (points * scale + shift, np.ones(len(points), bool))


def compute_map_extent(site: Site) -> Area:
    """Returns the site's area, widened for the shapes at its edge and for their labels."""
    area, length = Area(*site.area), site.area.extent.max()
    points = [np.transpose(area), *site.zones.values(), *site.lines.values()]
    points += [line.mean(0) + np.array([[-0.16], [0.16]]) * length for line in site.lines.values()]
    limited = np.concatenate(points).clip(*np.transpose(area.expand(0.25 * length)))
    return Area(*zip(limited.min(0).tolist(), limited.max(0).tolist(), strict=True))


def lay_out_annotations(
    summary: Summary, project: Projection, size: Size, font_size_px: int, has_counts: bool = True
) -> Annotations:
    """Without `has_counts`, only outlines and names are included."""
    layout = _Layout(summary, project, size, font_size_px)
    site, line_anchors = summary.site, {}
    for name, ends in site.lines.items():
        color = get_shape_color(site, "crossing", name)
        line_anchors[name] = layout.add_outline("line", color, ends)
    for name, corners in site.zones.items():
        layout.add_outline(
            "zone", get_shape_color(site, "entry", name), np.r_[corners, corners[:1]]
        )
    line_anchors = {name: points for name, points in line_anchors.items() if len(points)}
    arrows = [
        arrow
        for name, points in line_anchors.items()
        for arrow in (layout.add_arrows(name, points[len(points) // 2]) if has_counts else ())
    ]
    for series, tip, direction in arrows:
        layout.add_label(series.direction, series, series, tip[None], direction[None])
    for name, points in line_anchors.items():
        # Preferably at one of its ends, where the name hides nothing that crosses the line.
        pixels = project(points)[0]
        directions = np.r_[pixels[[0, -1]] - pixels[[-1, 0]], np.zeros_like(pixels)]
        layout.add_label(
            name, Series("crossing", name), None, np.r_[pixels[[0, -1]], pixels], directions
        )
    for name in sorted(site.zones, key=lambda name: shapely.Polygon(site.zones[name]).area):
        pixels, is_visible = layout.project_visible(_list_zone_anchors(site, name))
        if is_visible.any():
            series = Series("entry", name)
            layout.add_label(name, series, series if has_counts else None, pixels[is_visible])
    return layout.annotations


class _Layout:
    def __init__(
        self, summary: Summary, project: Projection, size: Size, font_size_px: int
    ) -> None:
        self._summary, self._project, self._size = summary, project, np.array(size)
        self.annotations = Annotations([], [], font_size_px)
        self._occupied = np.zeros((0, 2, 2))  # the minimum and maximum corners of boxes

    def project_visible(self, points: Points) -> tuple[Points, Bool[np.ndarray, "n"]]:
        pixels, is_valid = self._project(points)
        return pixels, is_valid & ((pixels >= 0) & (pixels <= self._size)).all(1)

    def add_outline(self, kind: str, color: Color, corners: Points) -> Points:
        """Returns its visible points. It is subdivided, because a lens bends straight edges."""
        polyline = shapely.LineString(corners)
        points = shapely.get_coordinates(polyline.segmentize(polyline.length / 199.5))
        pixels, is_valid = self._project(points)
        is_valid = is_valid & (np.abs(pixels) < 20 * self._size.max()).all(1)
        for run in np.split(np.arange(len(points)), np.flatnonzero(np.diff(is_valid)) + 1):
            if is_valid[run[0]] and len(run) > 1:
                simplified = shapely.LineString(pixels[run]).simplify(0.3)
                self.annotations.outlines.append(
                    Outline(kind, color, shapely.get_coordinates(simplified))
                )
        return points[self.project_visible(points)[1]]

    def add_arrows(self, name: str, point: Points) -> Iterator[tuple[Series, Points, Points]]:
        """Yields the series, tip and unit vector of an arrow to each side of a line."""
        site, length = self._summary.site, ARROW_LENGTH * self.annotations.font_size_px
        color = get_shape_color(site, "crossing", name)
        start, left = self._project(point + np.outer([0, 1e-3], site.compute_left_normal(name)))[0]
        for sign, side in zip((1, -1), site.get_directions(name), strict=True):
            direction = sign * (left - start) / max(np.linalg.norm(left - start), 1e-12)
            # Along the arrow and across it: the shaft, and then the two sides of the head.
            shape = np.array([(0, 0), (1, 0), (0.68, 0.22), (1, 0), (0.68, -0.22)]) * length
            pixels = start + shape @ [direction, direction[::-1] * (-1, 1)]
            self.annotations.outlines.append(Outline("arrow", color, pixels))
            self._occupied = np.r_[self._occupied, [[pixels.min(0), pixels.max(0)]]]
            yield Series("crossing", name, side), pixels[1], direction

    def add_label(
        self,
        text: str,
        shape: Series,
        series: Series | None,
        anchors: Points,
        directions: Points | None = None,
    ) -> None:
        """Uses the first free one of `anchors`, or else the nearest free position.

        With `directions`, the label lies beyond its anchor in that anchor's direction, if nonzero.
        """
        font_size_px = self.annotations.font_size_px
        text = shorten_text(text, font_size_px, MAX_NAME_WIDTH * font_size_px)
        final_text = f"{text}  {len(self._summary.events_by_series[series]):,}" if series else text
        width = measure_text(final_text, font_size_px) + LABEL_PADDING * font_size_px
        size = np.array([width, LABEL_HEIGHT * font_size_px])
        targets = anchors
        if directions is not None:
            targets = anchors + directions / np.abs(directions / (size / 2 + 2)).max(
                1, keepdims=True
            ).clip(1e-9)
        offsets = font_size_px * np.array(
            [
                (radius * math.cos(angle), radius * math.sin(angle))
                for radius, angle in itertools.product(range(1, 13), np.arange(16) * math.pi / 8)
            ]
        )
        centres = np.r_[targets, targets[0] + offsets]
        anchors, targets = (np.r_[x, np.tile(x[0], (len(offsets), 1))] for x in (anchors, targets))
        centres = centres.clip(size / 2 + 1, self._size - size / 2 - 1)
        boxes = centres[:, None] + np.outer([-1, 1], size / 2 + 1)
        overlaps = np.minimum(boxes[:, None, 1], self._occupied[:, 1]) - np.maximum(
            boxes[:, None, 0], self._occupied[:, 0]
        )
        costs = 100 * overlaps.clip(0).prod(2).sum(1) + np.linalg.norm(centres - targets, axis=1)
        if shape.kind == "entry":  # prefers a part of the zone that is wide enough
            corners, is_valid = self._project(self._summary.site.zones[shape.name])
            ends = centres[:, None] + np.outer([-1, 1], size * (0.5, 0))
            outside_counts = (~is_inside_polygons(ends, [corners])).sum(1)
            costs += is_valid.all() * font_size_px / 2 * outside_counts
        index = (costs + np.linspace(0, font_size_px, len(costs))).argmin()
        self._occupied = np.r_[self._occupied, boxes[index, None]]
        color = get_shape_color(self._summary.site, shape.kind, shape.name)
        self.annotations.labels.append(
            Label(text, series, color, centres[index], size, anchors[index])
        )


def _list_zone_anchors(site: Site, name: str) -> Points:
    """Returns points in a zone, starting with those that are deepest in it and in no other."""
    polygons = {key: shapely.Polygon(corners).buffer(0) for key, corners in site.zones.items()}
    polygon = polygons.pop(name)
    if (tracked := (polygon & shapely.box(*np.transpose(site.area).ravel())).buffer(0)).area:
        polygon = tracked
    exclusive = polygon - shapely.union_all([shapely.Polygon(), *polygons.values()])
    region = exclusive if exclusive.area > 0.01 * polygon.area else polygon
    left, bottom, right, top = polygon.bounds
    lattice = itertools.product(np.linspace(left, right, 17), np.linspace(bottom, top, 17))
    points = np.array([region.representative_point().coords[0], *lattice])
    points = points[shapely.contains_xy(polygon, points)]
    depths = region.boundary.distance(shapely.points(points)) * shapely.contains_xy(region, points)
    return points[(-depths).round(6).argsort(stable=True)]
