"""What the page draws on a view, in that view's pixels. The page computes no geometry itself."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from mvbev.editor.items import NAMED_KINDS, TOP_VIEW, Item
from mvbev.editor.views import View
from mvbev.geometry.grid import Area
from mvbev.geometry.people import PERSON_HEIGHT_M
from mvbev.geometry.polygons import Points

MAX_GRID_LINES = 25  # along each side
POST_INTERVAL = 3  # in grid lines


@dataclasses.dataclass
class Overlay:
    kind: str  # of the item, or `grid`, `post` or `camera`
    id: str = ""  # of the item
    state: str = ""  # `pending`, `outlier`, `suspect` or `predicted`
    fills: list = dataclasses.field(default_factory=list)  # rings
    strokes: list = dataclasses.field(default_factory=list)  # polylines
    # Each marker has a `pixel`. A handle has the `index` of its vertex, and a midpoint has the
    # index that a new vertex would get. An arrow has an `angle` in degrees, and `text`.
    markers: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def add_marker(self, role: str, pixel: Points, **fields: Any) -> None:
        if np.isfinite(pixel).all():
            self.markers.append({"role": role, "pixel": np.round(pixel, 2).tolist(), **fields})


def make_grid_overlays(
    view: View, views: Sequence[View], area: Area, metres_per_unit: float
) -> list[Overlay]:
    """A grid over `area`, with labelled posts of a person's height, and the cameras from above."""
    spacings = np.outer(10.0 ** np.arange(14), (1, 2, 5)).ravel() / metres_per_unit
    spacing = spacings[np.argmax(area.extent.max() / spacings <= MAX_GRID_LINES)]
    xs, ys = (
        spacing * np.arange(np.ceil(low / spacing), high // spacing + 1) for low, high in area
    )
    lines = [*(np.c_[[x, x], area.y] for x in xs), *(np.c_[area.x, [y, y]] for y in ys)]
    grid, posts, cameras = Overlay("grid"), Overlay("post"), Overlay("camera")
    grid.strokes = view.project_geometry(shapely.MultiLineString(lines))
    for position in np.array([(x, y) for x in xs for y in ys]):
        if (np.rint(position / spacing) % POST_INTERVAL).any():
            continue
        foot, head = (view.project(position, z / metres_per_unit) for z in (0, PERSON_HEIGHT_M))
        if view.bounds.contains(foot):
            posts.add_marker("label", foot, text=", ".join(f"{x + 0:.10g}" for x in position))
            posts.strokes += [[foot.tolist(), head.tolist()]] * bool(np.isfinite(head[0]))
    for other in views:
        if other.camera and not view.camera:
            centre, axis = other.camera.centre[:2], other.camera.camera_from_world[2, :2]
            _add_arrow(cameras, view, centre, axis / metres_per_unit, other.title)
    return [grid, posts, cameras]


def make_shape_overlay(view: View, item: Item) -> Overlay:
    overlay, points = (
        Overlay(item.kind, item.id, "pending" * item.is_pending),
        np.array(item.points),
    )
    for index, pixel in enumerate(view.project(points)):
        overlay.add_marker("handle", pixel, index=index)
    if len(points) < 2:
        return overlay
    is_closed = item.kind != "lines" and not item.is_pending
    if item.kind == "area":
        outline = shapely.LineString(shapely.get_coordinates(shapely.box(*points.ravel())))
    else:
        outline = shapely.LineString(np.r_[points, points[:1]] if is_closed else points)
    overlay.strokes = view.project_geometry(outline)
    if item.kind not in NAMED_KINDS or item.is_pending:
        return overlay
    if is_closed and len(points) > 2:
        polygon = shapely.make_valid(shapely.Polygon(points), method="structure")
        overlay.fills = view.project_geometry(polygon)
        for index, pixel in enumerate(view.project((points + np.roll(points, -1, 0)) / 2), 1):
            overlay.add_marker("midpoint", pixel, index=index)
    if rings := [ring for ring in overlay.fills if len(ring) > 3]:
        visible = shapely.make_valid(max(map(shapely.Polygon, rings), key=shapely.area))
        overlay.add_marker("label", _find_label_pixel(visible), text=item.name)
    elif overlay.strokes:
        path = shapely.LineString(overlay.strokes[0])
        start, middle = shapely.get_coordinates(path.interpolate([0.25, 0.65], normalized=True))
        overlay.add_marker("label", start, text=item.name)
        if item.kind == "lines":
            _add_direction_arrows(overlay, view, item, view.unproject(middle))
    return overlay


def _find_label_pixel(region: shapely.Geometry) -> Points:
    """The centre of the largest inscribed circle is inside any shape, unlike the centroid."""
    is_polygon = region.area > 0 and region.geom_type != "GeometryCollection"
    point = shapely.maximum_inscribed_circle(region) if is_polygon else region.point_on_surface()
    return shapely.get_coordinates(point)[0]


def _add_direction_arrows(overlay: Overlay, view: View, line: Item, position: Points) -> None:
    """Left is as seen from the first point: from above on the floor, or in a drone's image."""
    dx, dy = np.subtract(line.points[1], line.points[0])
    is_y_up = view.camera is not None or np.linalg.det(view.pixels_from_floor[:, :2]) < 0  # type: ignore[index]
    left = np.array([-dy, dx]) * (1 if is_y_up else -1)
    for direction, name, default in zip(
        (left, -left), line.directions, ("left", "right"), strict=True
    ):
        _add_arrow(overlay, view, position, direction, name or default)


def _add_arrow(
    overlay: Overlay, view: View, position: Points, direction: Points, text: str
) -> None:
    start, end = view.project(np.array([position, position + direction / 1000]))
    if np.isfinite(angle := np.degrees(np.arctan2(*(end - start)[::-1]))):
        overlay.add_marker("arrow", start, angle=round(float(angle), 1), text=text)


def make_mark_overlay(view: View, item: Item, label: str, state: str) -> Overlay:
    """A floor point also shows its residual: a line to where its position projects."""
    overlay = Overlay(item.kind, item.id, state or "pending" * (not item.is_finished))
    pixels = path = np.reshape(item.pixels.get(view.id, []), (-1, 2))
    if item.kind == "floor_points" and item.value:
        projected = view.project(np.array([item.value]))
        path = np.r_[pixels, projected[np.isfinite(projected[:, 0])]]
        if view.id == TOP_VIEW or view.image_path:
            pixels = path
        elif not len(pixels):
            overlay.state = "predicted"
            overlay.add_marker("prediction", projected[0])
    overlay.strokes = [path.tolist()] * (len(path) > 1)
    for index, pixel in enumerate(pixels):
        overlay.add_marker("handle", pixel, index=index)
    if len(pixels) and label:
        overlay.add_marker("label", pixels.mean(0), text=label)
    return overlay
