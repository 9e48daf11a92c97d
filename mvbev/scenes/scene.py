"""A scene: a site's cameras and floor area, or a drone's video, with its zones and lines."""

import dataclasses
import datetime
import functools
import itertools
import math
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.geometry.cameras import Camera, compute_gsd
from mvbev.geometry.floor_points import FloorFit
from mvbev.geometry.grid import Area, Floor
from mvbev.geometry.polygons import Points
from mvbev.readers.footage import VideoSource
from mvbev.readers.stream import StreamError
from mvbev.readers.yaml_files import parse_yaml, read_small_text
from mvbev.scenes import calibration, schema

MAX_AREA_M2 = 100_000
MIN_SIDE_M, MAX_SIDE_M = 1, 2000
MIN_GSD, MAX_GSD = 0.002, 0.5  # metres per pixel
MIN_EXTENT_M, MIN_EXTENT_PX = 0.1, 2

Shapes = dict[str, Points]
VideoOpener = Callable[..., VideoSource]  # like `VideoSource.open`


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    video: VideoSource
    offset_s: float = 0.0  # the scene's time at the video's first frame
    camera: Camera | None = None
    floor_error_m: float | None = None  # leave-one-out, if `camera` was solved from floor points
    detections_path: Path | None = None
    mounting_height_m: float | None = None
    moves: tuple[tuple[float, Camera], ...] = ()  # the calibration from each scene time on
    lens: Camera | None = None  # with an identity pose, if the scene gives K but no pose
    agreement: float | None = None  # of its boxes with the other cameras', from 0 to 1
    floor_fit: FloorFit | None = None

    def get_camera(self, time: float) -> Camera | None:
        return [self.camera, *(camera for start, camera in self.moves if start <= time)][-1]


class KnownLength(NamedTuple):
    """Two points on the floor in one camera's image, and their distance."""

    source_index: int
    pixels: Points
    length_m: float


@dataclasses.dataclass(frozen=True)
class Scene:
    """Shapes are in metres on the floor, or in pixels of a drone's first frame."""

    path: Path
    sources: tuple[Source, ...]
    is_aerial: bool
    area: Area | None = None
    gsd: float | None = None
    metres_per_unit: float = 1
    labels_path: Path | None = None
    zones: Shapes = dataclasses.field(default_factory=dict)
    lines: Shapes = dataclasses.field(default_factory=dict)
    ignore: Shapes = dataclasses.field(default_factory=dict)
    interval_s: float = schema.DEFAULT_INTERVAL_S  # of a row in movements.csv
    name: str = ""  # of the site
    start_time: datetime.datetime | None = None  # local clock time at the scene's time 0
    # By line: the names of a crossing to its left and to its right.
    line_directions: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    control_points: np.ndarray | None = None  # rows of pixel x, pixel y, longitude, latitude
    known_length: KnownLength | None = None
    time_range_s: tuple[float, float] = (-math.inf, math.inf)  # from --start and --end
    offline_urls: tuple[str, ...] = dataclasses.field(default=(), repr=False)  # omitted cameras
    floor_plan_path: Path | None = None

    def get_rig(self) -> tuple[tuple[Camera, ...], Area]:
        """Returns the cameras and the area, or raises `InputError` if one is missing."""
        if self.is_aerial:
            raise InputError(f"{self.path} is a view from above. This needs a scene with cameras.")
        for source in self.sources:
            if source.camera is None:
                raise InputError(
                    f"{self.path}, camera {source.name}: there is no calibration. Give K, rvec and "
                    "tvec, or click floor_points in mvbev.preview. Or run mvbev.track without "
                    "--model on a recording: it writes a calibrated scene.yaml to --out."
                )
        if self.area is None:
            raise InputError(f"{self.path} needs an area, such as area: {{x: [0, 8], y: [0, 6]}}.")
        return tuple(source.camera for source in self.sources if source.camera), self.area

    def get_gsd(self) -> float:
        """Returns metres per pixel, or raises `InputError` if that is missing or out of range."""
        if not self.is_aerial:
            raise InputError(f"{self.path} has cameras. This needs a scene from above: a `source`.")
        if self.gsd is None:
            raise InputError(
                f"{self.path} needs its scale. Give --gsd=METRES_PER_PIXEL, or --scale=X1,Y1,X2,Y2,"
                "METRES for two pixels and their distance, or set gsd or scale in a scene.yaml. "
                "If it is a fixed camera that sees people, give --ground."
            )
        if not MIN_GSD <= self.gsd <= MAX_GSD:
            raise InputError(
                f"{self.path}: a pixel of {self.gsd:.3g} m is outside the limits of {MIN_GSD} to "
                f"{MAX_GSD} m. Give the scale in metres, not centimetres."
            )
        return self.gsd


def open_scene(path: Path, fps: float | None = None) -> Scene:
    """Opens a scene file, or a video or image directory as an aerial scene with no `gsd`."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_scene(path)
    video = VideoSource.open([path], fps, "--fps" if path.is_dir() else "--source_fps")
    return Scene(path, (Source(path.stem, video),), is_aerial=True)


def read_scene(path: Path) -> Scene:
    return make_scene(parse_yaml(read_small_text(path), path), path)


def make_scene(values: Any, path: Path, open_video: VideoOpener = VideoSource.open) -> Scene:
    """`values` is a scene file as `parse_yaml` returns it. Its paths are relative to `path`.

    Inside `schema.collect_errors`, returns as much of an invalid scene as can be read.
    """
    if not isinstance(values, dict):
        raise InputError(f"{path}: a scene must be lines of `name: value`.")
    if schema.normalize_mapping(values).keys() & {"source", "cameras"} == {"source"}:
        return _make_aerial_scene(path, schema.AerialSceneSettings.parse(values, path), open_video)
    return _make_ground_scene(path, schema.GroundSceneSettings.parse(values, path), open_video)


def get_camera_name(values: dict[str, Any], index: int) -> str:
    """`values` is the entry of `cameras` at `index`."""
    return unicodedata.normalize(
        "NFC", str(schema.normalize_mapping(values).get("name", index + 1))
    )


def _make_aerial_scene(
    path: Path, settings: schema.AerialSceneSettings, open_video: VideoOpener
) -> Scene:
    with schema.recover_from_error("gsd"):
        if settings.gsd and settings.scale is not None:
            settings.reject("give gsd or scale, and not both")
    labels, paths = settings.labels, settings.source
    are_stills = not settings.fps and all(
        isinstance(x, Path) and x.is_dir() for x in (labels, *paths)
    )
    video = open_video(paths, 1 if are_stills else settings.fps, "fps", are_stills)
    shapes = _read_shapes(settings, 1)
    _check_shapes(settings, shapes, functools.partial(_check_shape_in_frame, size=video.size))
    return Scene(
        path,
        (Source(paths[0].stem if isinstance(paths[0], Path) else "stream", video),),
        is_aerial=True,
        gsd=settings.gsd if settings.scale is None else compute_gsd(*settings.scale),
        control_points=settings.control_points,
        **_read_common_fields(settings),
        **shapes,
    )


def _make_ground_scene(
    path: Path, settings: schema.GroundSceneSettings, open_video: VideoOpener
) -> Scene:
    scale, area, known_length = settings.metres_per_unit, None, None
    shapes = _read_shapes(settings, scale)
    with schema.recover_from_error("area"):
        area = _make_area(settings, shapes["ignore"])
    sources, offline_urls = _open_sources(path, settings, area, open_video)
    _check_shapes(settings, shapes, area and functools.partial(_check_shape_on_floor, area=area))
    with schema.recover_from_error("known_length"):
        known_length = _make_known_length(settings, sources)
    return Scene(
        path,
        tuple(sources),
        is_aerial=False,
        area=area,
        metres_per_unit=scale,
        known_length=known_length,
        offline_urls=offline_urls,
        floor_plan_path=settings.floor_plan.image if settings.floor_plan else None,
        **_read_common_fields(settings),
        **shapes,
    )


def _open_sources(
    path: Path, settings: schema.GroundSceneSettings, area: Area | None, open_video: VideoOpener
) -> tuple[list[Source], tuple[str, ...]]:
    """Returns the cameras, and the URLs of those that are omitted because they are offline."""
    cameras, scale = _parse_cameras(path, settings), settings.metres_per_unit
    sources, stream_errors = [], {}
    for name, camera in cameras.items():
        with schema.recover_from_error("cameras", name):
            try:
                video = open_video(camera.source, camera.fps or settings.fps, f"fps in {path}")
            except StreamError as error:
                stream_errors[name] = error
                continue
            source = Source(
                name,
                video,
                camera.offset,
                detections_path=camera.detections,
                mounting_height_m=camera.height and camera.height * scale,
            )
            sources.append(_calibrate_source(source, camera, path, scale, area))
    for name, stream_error in stream_errors.items():
        with schema.recover_from_error("cameras", name):
            if not sources:
                raise stream_error
            message = f"{stream_error} The other cameras are used until it returns."
            report_diagnostic("skipped", f"camera {name}", message)
    return sources, tuple(cameras[name].source[0] for name in stream_errors)


def _parse_cameras(
    path: Path, settings: schema.GroundSceneSettings
) -> dict[str, schema.CameraSettings]:
    cameras: dict[str, schema.CameraSettings] = {}
    for index, values in enumerate(settings.cameras):
        with schema.recover_from_error("cameras", name := get_camera_name(values, index)):
            if name in cameras:
                settings.reject(f"two cameras are called {name}. Rename one")
            camera = cameras[name] = schema.CameraSettings.parse(values, path, name)
            if camera.detections and isinstance(camera.source[0], str):
                camera.reject("a stream cannot have detections. Remove them, or use a recording")
    with schema.recover_from_error("cameras"):
        if len({isinstance(camera.source[0], str) for camera in cameras.values()}) > 1:
            settings.reject("the cameras mix streams and recordings. Use only one kind")
    return cameras


def _read_common_fields(settings: schema.SceneSettings) -> dict[str, Any]:
    return {
        "name": settings.name,
        "start_time": settings.start_time,
        "labels_path": settings.labels,
        "interval_s": settings.interval,
        "line_directions": {
            name: line.directions for name, line in settings.lines.items() if line.directions
        },
    }


def _make_known_length(
    settings: schema.GroundSceneSettings, sources: list[Source]
) -> KnownLength | None:
    if (known := settings.known_length) is None:
        return None
    names = [source.name for source in sources]
    if (name := unicodedata.normalize("NFC", known.camera)) not in names:
        if name in map(get_camera_name, settings.cameras, itertools.count()):  # it is offline
            return None
        settings.reject(f"camera must be one of {', '.join(names)}", "known_length")
    width, height = sources[index := names.index(name)].video.size
    if not Area((-1, width), (-1, height)).contains(known.pixels).all():
        settings.reject(f"pixels must be inside the {width} x {height} image", "known_length")
    return KnownLength(index, known.pixels, known.length * settings.metres_per_unit)


def _calibrate_source(
    source: Source, settings: schema.CameraSettings, path: Path, scale: float, area: Area | None
) -> Source:
    """`scale` is the scene's metres per unit."""
    with schema.recover_from_error("cameras", source.name):
        merged = calibration.merge_calibration_files(settings, path, source.name)
        # The two sizes differ if the pixels are not square.
        sizes = source.video.size, source.video.parts[0].stored_size
        size = calibration.select_image_size(merged, sizes)
        source = replace(source, video=replace(source.video, size=size))
        lens = calibration.make_lens(merged, size)
        camera = calibration.make_posed_camera(merged, lens, size, scale)
        fit = calibration.solve_floor_points(merged, lens, size, scale, source.mounting_height_m)
        if fit:
            source = replace(source, floor_fit=fit)
            calibration.check_floor_fit(merged, fit, lens, scale)
            camera, source = fit.camera, replace(source, floor_error_m=fit.mean_error_m)
        if camera:
            source = replace(source, camera=camera)
            if problem := calibration.find_calibration_error(camera, area, fit is None):
                settings.reject(problem)
        elif lens.intrinsics is not None:
            source = replace(source, lens=lens.create_camera(np.eye(3, 4), size))
    return source


def _make_area(settings: schema.GroundSceneSettings, ignored: Shapes) -> Area | None:
    if settings.area is None:
        return None
    ranges_m = np.sort([settings.area.x, settings.area.y]) * settings.metres_per_unit
    area = Floor(*map(tuple, ranges_m.tolist()))
    area.ignored, extent = tuple(ignored.values()), area.extent
    if extent.prod() > MAX_AREA_M2 or not MIN_SIDE_M <= min(extent) <= max(extent) <= MAX_SIDE_M:
        settings.reject(
            f"{extent[0]:g} x {extent[1]:g} m is outside the limits: sides of {MIN_SIDE_M} to "
            f"{MAX_SIDE_M} m, and {MAX_AREA_M2:,} square metres. Check units (m, cm or mm)",
            "area",
        )
    return area


def _read_shapes(settings: schema.SceneSettings, scale: float) -> dict[str, Any]:
    """Returns the `Shapes` of `zones`, `lines` and `ignore`, multiplied by `scale`."""
    lines = {name: line.points for name, line in settings.lines.items()}
    return {
        key: {name: points * scale for name, points in group.items()}
        for key, group in (("zones", settings.zones), ("lines", lines), ("ignore", settings.ignore))
    }


def _check_shapes(
    settings: schema.SceneSettings, shapes: dict[str, Shapes], check_position: Callable | None
) -> None:
    for key in shapes:
        for name, points in shapes[key].items():
            with schema.recover_from_error(key, name):
                if key != "lines" and not _has_defined_interior(points):
                    settings.reject(
                        f"the edges of {name} intersect or overlap. "
                        "List its corners in order around its perimeter",
                        key,
                    )
                if check_position:
                    check_position(settings, key, name, points)


def _check_shape_on_floor(
    settings: schema.GroundSceneSettings, key: str, name: str, points: Points, area: Area
) -> None:
    """Rejects a shape that lies outside `area`, or whose size implies another unit."""
    padded_area, surroundings = (Area(*area).expand(x * area.extent.max()) for x in (0.05, 0.5))
    scale, extent = settings.metres_per_unit, np.ptp(points, axis=0)
    # A shape with a corner near the origin overlaps the area in any unit.
    is_too_large = (extent > 5 * area.extent).all() and any(
        padded_area.contains(points / factor).all() and extent.min() / factor > 0.5
        for factor in (100, 1000)
    )
    is_too_small = extent.max() < MIN_EXTENT_M or (
        scale < 1 and extent.max() < 0.5 and padded_area.contains(points / scale).all()
    )
    if not (is_too_large or is_too_small) and _intersects(points, area):
        return
    problem = (
        f"{name} spans {_format_bounds(points / scale)}, and the area spans "
        f"{_format_bounds(np.transpose(area) / scale)}"
    )
    if is_too_large or is_too_small or not _intersects(points, surroundings):
        settings.reject(
            f"{problem}. It seems to be in other units. "
            f"Give floor positions in {settings.units}, not pixels",
            key,
        )
    if key != "ignore":
        settings.reject(
            f"{problem}. "
            "There are no tracks outside the area. Widen it, or check the shape's units",
            key,
        )
    settings.report(f"{problem}: no effect", key)


def _check_shape_in_frame(
    settings: schema.SceneSettings, key: str, name: str, points: Points, size: tuple[int, int]
) -> None:
    """Rejects a drone scene's shape that is not in pixels of its first frame, of `size`."""
    frame = Area((-0.5, size[0]), (-0.5, size[1]))
    is_too_small = np.ptp(points, axis=0).max() < MIN_EXTENT_PX
    if not is_too_small and _intersects(points, frame):
        return
    problem = f"{name} spans {_format_bounds(points)}, and the first frame is {size[0]} x {size[1]}"
    if is_too_small or not _intersects(points, frame.expand(max(size))):
        settings.reject(
            f"{problem}. It seems to be in other units. Give pixels of the first frame", key
        )
    settings.report(
        f"{problem}. Unless the drone flies there, it is for another image size or in other units",
        key,
    )


def _has_defined_interior(points: Points) -> bool:
    """Tolerates an outline that only touches itself, or has a loop of negligible area."""
    polygon = shapely.Polygon(points - points[0])
    even_odd_area = shapely.make_valid(polygon).area
    return abs(polygon.area - even_odd_area) < 0.01 * even_odd_area


def _intersects(points: Points, area: Area) -> bool:
    """A line may lie on the edge of `area`. A polygon must share some of its interior."""
    rectangle = shapely.box(*np.transpose(area).ravel())
    if len(points) == 2:
        return rectangle.intersects(shapely.LineString(points))
    return rectangle.intersection(shapely.make_valid(shapely.Polygon(points))).area > 0


def _format_bounds(points: Points) -> str:
    (left, bottom), (right, top) = points.min(0), points.max(0)
    return f"x {left:.10g} to {right:.10g}, y {bottom:.10g} to {top:.10g}"
