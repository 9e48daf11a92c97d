"""A scene as edited so far: its views, its problems, and what the page shows of them."""

import base64
import collections
import functools
import hashlib
import mimetypes
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from mvbev.diagnostics import collect_diagnostics, report_diagnostic
from mvbev.editor import overlays, views
from mvbev.editor.items import NAMED_KINDS, SHAPE_KINDS, TOP_VIEW, Item
from mvbev.errors import InputError
from mvbev.files import list_files
from mvbev.geometry.grid import Area
from mvbev.readers.footage import VideoSource
from mvbev.readers.images import Image, encode_image
from mvbev.readers.stream import redact_url
from mvbev.scenes import calibration, schema
from mvbev.scenes.scene import Scene, Source, make_scene
from mvbev.tracking.camera_motion import estimate_camera_motion

PLAN_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp")
MAX_LISTED_PLANS = 100


class VideoCache:
    """Opens each source once, as a draft is made after every edit. Errors are cached too."""

    def __init__(self) -> None:
        self._results: dict[tuple, VideoSource | InputError] = {}

    def open_video(
        self, paths: Sequence[Path | str], fps: float | None, *arguments: Any
    ) -> VideoSource:
        """Footage with no frame rate is shown at 1 fps."""
        result = self._open_cached(tuple(paths), fps, *arguments)
        if isinstance(result, InputError) and not fps and isinstance(paths[0], Path):
            error, result = result, self._open_cached(tuple(paths), 1, *arguments)
            if isinstance(result, VideoSource):
                report_diagnostic("note", paths[0].name, str(error))
        if isinstance(result, InputError):
            raise result.with_traceback(None)
        return result

    def _open_cached(self, *arguments: Any) -> VideoSource | InputError:
        if arguments not in self._results:
            try:
                self._results[arguments] = VideoSource.open(*arguments)
            except InputError as error:
                self._results[arguments] = error
        return self._results[arguments]


class Draft:
    def __init__(
        self, path: Path, values: dict[str, Any], items: list[Item], videos: VideoCache
    ) -> None:
        """`values` is the scene file with the finished `items` in it. It may be invalid."""
        self.items, self.scene = items, Scene(path, (), is_aerial=False)
        with schema.collect_errors() as self.errors, collect_diagnostics() as self._diagnostics:
            with schema.recover_from_error():
                self.scene = make_scene(values, path, videos.open_video)
            if self.scene.gsd:
                with schema.recover_from_error("scale" if self._has_scale() else "gsd"):
                    self.scene.get_gsd()
            self._source_views = views.make_source_views(self.scene)
            self.views = {view.id: view for view in self._source_views}
            if self.scene.sources and not self.scene.is_aerial:
                self._add_floor_views()

    def _has_scale(self) -> bool:
        return any(item.kind == "scale" and item.is_finished for item in self.items)

    def _add_floor_views(self) -> None:
        self.views[TOP_VIEW] = views.make_top_view(self.scene, self._source_views, self.items)
        with schema.recover_from_error("floor_plan", "image"):
            if path := self.scene.floor_plan_path:
                if path.suffix.lower() not in PLAN_SUFFIXES or not path.is_file():
                    raise InputError(f"{path}: no such floor plan. Choose a PNG or JPEG image.")
                view = views.make_plan_view(path, self.items)
                self.views[view.id] = view

    def describe(self) -> dict[str, Any]:
        """Returns everything that the page shows, except the images."""
        scene, details = self.scene, {item.id: self._describe_item(item) for item in self.items}
        sources = scene.sources
        return {
            "views": [self._describe_view(view, details) for view in self.views.values()],
            "details": details,
            "problems": self._list_problems(details),
            "is_aerial": scene.is_aerial,
            "unit": self._unit,
            "start_s": min((x.offset_s for x in sources), default=0),
            "end_s": max((x.offset_s + x.video.duration_s for x in sources), default=0),
            "frame_interval_s": 1 / max((x.video.fps for x in sources), default=1),
        }

    def list_plan_images(self) -> list[str]:
        paths = list_files(self.scene.path.parent, PLAN_SUFFIXES)
        return [path.name for path in paths[:MAX_LISTED_PLANS] if path.name.isprintable()]

    @property
    def _unit(self) -> str:
        units = {metres: unit for unit, metres in schema.METRES_PER_UNIT.items()}
        return units[self.scene.metres_per_unit]

    def _describe_view(self, view: views.View, details: dict[str, dict]) -> dict[str, Any]:
        layers, scale = [], self.scene.metres_per_unit
        if view.is_calibrated and not self.scene.is_aerial:
            area = views.find_visible_floor(self.views[TOP_VIEW])
            area = Area(*np.divide(self.scene.area, scale)) if self.scene.area else area
            layers = overlays.make_grid_overlays(view, self._source_views, area, scale)
        for item in self.items:
            if item.kind in SHAPE_KINDS and item.points:
                layers.append(overlays.make_shape_overlay(view, item))
            elif item.kind == "floor_points" or view.id in item.pixels:
                residuals = details[item.id]["residuals"]
                state = next((x["state"] for x in residuals if x["view"] == view.id), "")
                state = state if view.source else details[item.id]["state"]
                layers.append(
                    overlays.make_mark_overlay(view, item, details[item.id]["value"], state)
                )
        # The page loads an image again when this changes.
        image_inputs = view.image_path, view.bounds, [x.camera for x in self._source_views]
        image_key = pickle.dumps(image_inputs[: 3 if view.id == TOP_VIEW else 2])
        return {
            "id": view.id,
            "title": view.title,
            "caption": view.caption,
            "bounds": np.transpose(view.bounds).tolist(),
            "is_footage": view.source is not None,
            "image_key": hashlib.sha256(image_key).hexdigest(),
            "overlays": [vars(layer) for layer in layers],
        }

    def _describe_item(self, item: Item) -> dict[str, Any]:
        """`value` is the item's value as text, with its unit."""
        value = ", ".join(f"{x + 0:.10g} {self._unit}" for x in item.value or ())
        if item.kind == "control_points" and item.value:
            longitude, latitude = item.value
            value = f"{abs(latitude):.10g}° {'NS'[latitude < 0]}, "
            value += f"{abs(longitude):.10g}° {'EW'[longitude < 0]}"
        residuals = self._list_residuals(item) if item.kind == "floor_points" else []
        return {
            "value": value,
            "is_finished": item.is_finished,
            "residuals": residuals,
            "state": min((x["state"] for x in residuals if x["state"]), default=""),
        }

    def _list_residuals(self, point: Item) -> list[dict[str, Any]]:
        residuals = []
        for view in self._source_views:
            fit = view.source and view.source.floor_fit
            if not (fit and point.value and point.pixels.get(view.id)):
                continue
            row = [*point.pixels[view.id][0], *point.value]
            rows = np.c_[fit.pixels, fit.positions / self.scene.metres_per_unit]
            index = np.abs(rows - row).sum(1).argmin()
            state = "outlier" if fit.is_outlier[index] else "suspect" * bool(fit.is_suspect[index])
            error_m = float(fit.errors_m[index]) if np.isfinite(fit.errors_m[index]) else None
            residuals.append(
                {
                    "view": view.id,
                    "error_m": error_m,
                    "state": state,
                    "row": calibration.format_row(row),
                }
            )
        return residuals

    def _list_problems(self, details: dict[str, dict]) -> list[dict[str, str]]:
        """Each problem has the `id` of its item, if it has one. An `error` prevents tracking."""
        ids: dict[tuple[str, ...], str] = {}  # by the keys of the item's value in the file
        problems = []
        name_counts = collections.Counter((x.kind, x.name) for x in self.items)
        for item in self.items:
            if item.kind in ("area", "scale", "known_length", "setting"):
                ids.setdefault((item.name or item.kind,), item.id)
            elif item.name:
                ids.setdefault((item.kind, item.name), item.id)
            if item.kind in NAMED_KINDS and name_counts[item.kind, item.name] > 1:
                problems.append(("error", item.id, f"The name {item.name} is already in use."))
            is_path = item.is_pending and len(item.points) > 1
            if is_path and not shapely.LineString(item.points).is_simple:
                problems.append(
                    ("error", item.id, "An edge may not cross the shape's other edges.")
                )
        for keys, message in self.errors.items():
            problems.append(("error", ids.get(keys) or ids.get(keys[:1], ""), message))
        problems += [("note", "", f"{x.source}: {x.message}") for x in self._diagnostics]
        described = []
        for severity, item_id, message in problems:
            for point_id, detail in details.items():  # name a point as the list of items does
                for row in (x["row"] for x in detail["residuals"] if x["row"] in message):
                    item_id, message = point_id, message.replace(row, f"({detail['value']})")
            message = format_message(message, self.scene.path)
            described.append({"severity": severity, "id": item_id, "message": message})
        return described

    def locate_pixel(self, view_id: str, pixel: tuple[float, float]) -> list[float]:
        """Returns the position that `pixel` shows, to the millimetre, or to 0.1 px for a drone."""
        view = self._get_view(view_id)
        if not view.is_calibrated:
            raise InputError(f"{view.title} is {view.caption}. Draw in another view.")
        (position,) = view.unproject(np.array([pixel], float))
        if not (np.abs(position) < schema.MAX_MAGNITUDE).all():
            raise InputError("That pixel is not on the floor. Click below the horizon.")
        decimals = 1 if self.scene.is_aerial else round(3 + np.log10(self.scene.metres_per_unit))
        return position.round(decimals).tolist()

    def render_image(self, view_id: str, time_s: float) -> dict[str, str]:
        """Returns the view's image at the scene's `time_s` as a data `url`, and its `caption`."""
        view = self._get_view(view_id)
        if view.image_path:
            media_type = mimetypes.guess_type(view.image_path)[0]
            return {"url": _make_data_url(view.image_path.read_bytes(), media_type), "caption": ""}
        if view.source:
            number, image = _load_frame(view.source, time_s)
            caption = f"frame {number}"
            if self.scene.is_aerial and number:
                image, caption = _align_frame(image, _load_frame(view.source, 0)[1], caption)
        else:
            caption = ""
            image = views.render_mosaic(
                view, self._source_views, lambda source: _load_frame(source, time_s)[1]
            )
        return {
            "url": _make_data_url(encode_image(image, ".jpg"), "image/jpeg"),
            "caption": caption,
        }

    def _get_view(self, view_id: str) -> views.View:
        if view_id not in self.views:
            raise InputError("This view is no longer in the scene file. Reload the page.")
        return self.views[view_id]


def format_message(message: str, scene_path: Path) -> str:
    """Drops the scene's path. Masks passwords, also in a mistyped URL that was read as a path."""
    message = re.sub(rf"^{re.escape(str(scene_path))}[,:] ", "", message)
    message = re.sub(r"[^\s'\"]*[?=]\S*", lambda match: redact_url(match[0]), message)
    # A file name may contain surrogates, which JSON cannot.
    return re.sub(r":\S.*@", ":***@", message).encode(errors="replace").decode()


def _load_frame(source: Source, time_s: float) -> tuple[int, Image]:
    return _decode_frame(source.video, max(time_s - source.offset_s, 0))


@functools.lru_cache(8)  # a camera's view and the top view need the same frame
def _decode_frame(video: VideoSource, time_s: float) -> tuple[int, Image]:
    frame = video.read_frame_at(time_s)
    return frame.number, frame.load_image(video.size)


def _align_frame(image: Image, first_image: Image, caption: str) -> tuple[Image, str]:
    """A drone's shapes are in pixels of its first frame."""
    if (motion := estimate_camera_motion(image, first_image)) is None:
        return image, f"{caption} cannot be aligned with the first frame: do not draw on it"
    return cv2.warpAffine(image, motion, image.shape[1::-1]), f"{caption}, aligned with the first"


def _make_data_url(content: bytes, media_type: str | None) -> str:
    return f"data:{media_type or 'image/png'};base64,{base64.b64encode(content).decode()}"
