"""Draws tracks over one step as an image, or over a sequence as an H.264 video."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from jaxtyping import Float

from mvbev.errors import InputError
from mvbev.files import open_atomically
from mvbev.geometry.boxes import get_centres
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.geometry.oriented import compute_corners
from mvbev.metrics.scores import TrackingErrors
from mvbev.readers.images import Image, Size, resize_view
from mvbev.records import Step, Tracks
from mvbev.viz.drawing import (
    BACKGROUND_COLOR,
    FOREGROUND_COLOR,
    add_legend,
    draw_badge,
    draw_line,
    draw_text,
    get_track_color,
    mark_errors,
)

TIME_BASE_S = Fraction(1, 1000)
ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "27", "g": "30"}  # key frames, for quick seeks
HISTORY_DURATION_S = 20  # of the tracks that each frame shows
BOX_TRAIL_DURATION_S = 2
VIEW_WIDTH_PX, SINGLE_COLUMN_WIDTH_PX, VIEW_BORDER_PX, MARGIN_PX = 400, 640, 2, 28
BEV_TRAIL_DURATION_S = 6
RING_ANGLES = np.linspace(0, 2 * np.pi, 25)
# In metres: a ring around the feet, and then the position of the badge.
PERSON_MARKER = np.r_[
    0.3 * np.c_[np.cos(RING_ANGLES), np.sin(RING_ANGLES), 0 * RING_ANGLES], [(0, 0, 1.9)]
]
GRID_COLOR = (225, 225, 225)


class OverviewLayout(NamedTuple):
    """Where a frame has each camera's view, and the bird's-eye view to their right."""

    view_size: Size
    view_origins: Float[np.ndarray, "views 2"]
    bev_left: int
    bev_size: Size
    bev_scale: Float[np.ndarray, "2"]  # from metres to the pixels of the bird's-eye view
    bev_shift: Float[np.ndarray, "2"]

    @classmethod
    def create(cls, image_size: Size, view_count: int, area: Area) -> "OverviewLayout":
        """`image_size` is the first camera's."""
        view_size = get_drawing_size(image_size, view_count)
        cell_size = np.add(view_size, 2 * VIEW_BORDER_PX)
        rows, columns = np.divmod(np.arange(view_count), _count_columns(view_count))
        origins = np.c_[columns, rows] * cell_size
        left, height = (origins.max(0) + cell_size).tolist()
        scale = min((3 * VIEW_WIDTH_PX, height - 2 * MARGIN_PX) / area.extent) * np.array([1, -1])
        size = round(area.extent[0] * scale[0]) + 2 * MARGIN_PX, height
        shift = (MARGIN_PX, height - MARGIN_PX) - area.corner * scale
        return cls(view_size, origins + VIEW_BORDER_PX, left, size, scale, shift)

    @property
    def size(self) -> Size:
        return self.bev_left + self.bev_size[0], self.bev_size[1]

    def get_view(self, frame: Image, index: int) -> Image:
        """Returns a writable slice of `frame`."""
        (left, top), (width, height) = self.view_origins[index], self.view_size
        return frame[top : top + height, left : left + width]


def draw(
    step: Step, tracks: Tracks, area: Area | None = None, errors: TrackingErrors | None = None
) -> Image:
    """Returns an RGB image: the views beside the floor's `area`, or an aerial frame with boxes."""
    current = tracks.where(tracks.frames == step.frame)
    current_errors = [rows.places[rows.frames == step.frame] for rows in errors or ()]
    if tracks.are_boxes:
        image = _draw_boxes(step, tracks, current, current_errors)
    elif area:
        image = _draw_overview(downscale_for_drawing(step), tracks, current, area, current_errors)
    else:
        raise InputError("Drawing tracks on the floor needs its area.")
    return add_legend(image) if errors else image


def draw_with_history(
    step: Step, tracks: Tracks, area: Area | None, errors: TrackingErrors | None = None
) -> Image:
    """Like `draw`, but reads only the last `HISTORY_DURATION_S` of `tracks`."""
    time_range_s = [step.time - HISTORY_DURATION_S, step.time + 1e-6]
    recent = tracks.where(slice(*tracks.columns["time"].searchsorted(time_range_s)))
    return draw(step, recent, area, errors)


def get_drawing_size(image_size: Size, view_count: int) -> Size:
    """Returns the size of each view in the video, given the first camera's `image_size`."""
    width = VIEW_WIDTH_PX if _count_columns(view_count) > 1 else SINGLE_COLUMN_WIDTH_PX
    return width, max(round(width * image_size[1] / image_size[0]), 4 * MARGIN_PX)


def downscale_for_drawing(step: Step) -> Step:
    if not step.cameras:
        return step
    size = get_drawing_size(step.images[0].shape[1::-1], len(step.images))
    views = [resize_view(*view, size) for view in zip(step.images, step.cameras, strict=True)]
    images, cameras = zip(*views, strict=True)
    return dataclasses.replace(step, images=images, cameras=cameras)


def write_video(
    path: Path,
    steps: Iterable[Step],
    tracks: Tracks,
    area: Area | None = None,
    errors: TrackingErrors | None = None,
) -> None:
    """Writes an MP4 file whose time stamps are the steps' times, from the first one."""
    encode_video(path, ((x.time, draw_with_history(x, tracks, area, errors)) for x in steps))


def encode_video(path: Path, timed_images: Iterable[tuple[float, Image]]) -> None:
    """The first image gets the time stamp 0."""
    with open_atomically(path) as file, av.open(file, "w", "mp4") as video:
        stream = video.add_stream("libx264", options=ENCODER_OPTIONS, time_base=TIME_BASE_S)
        start_s = None
        for time, image in timed_images:
            if len(image) % 2 or image.shape[1] % 2:  # H.264 needs even sides
                image = np.pad(
                    image, [(0, len(image) % 2), (0, image.shape[1] % 2), (0, 0)], "edge"
                )
            if start_s is None:
                start_s = time
                stream.codec_context.height, stream.codec_context.width, _ = image.shape
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = round((time - start_s) / TIME_BASE_S), TIME_BASE_S
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def _count_columns(view_count: int) -> int:
    return round(math.sqrt(view_count))


def _draw_boxes(
    step: Step, tracks: Tracks, current: Tracks, error_boxes: Sequence[Float[np.ndarray, "_n 4"]]
) -> Image:
    """Draws the front edge of an oriented box in white."""
    image, ages_s = step.images[0].copy(), step.time - tracks.columns["time"]
    recent = tracks.where((ages_s >= 0) & (ages_s <= BOX_TRAIL_DURATION_S))
    is_oriented = np.isfinite(current.shapes).all(1)
    axis_aligned = np.c_[np.zeros(len(current.ids)), current.places[:, 2:]]
    outlines = compute_corners(
        get_centres(current.places), np.where(is_oriented[:, None], current.shapes, axis_aligned)
    )
    for track_id, outline, has_heading in zip(current.ids, outlines, is_oriented, strict=True):
        draw_line(
            image, get_centres(recent.places[recent.ids == track_id]), get_track_color(track_id), 1
        )
        draw_line(image, outline[[0, 1, 2, 3, 0]], get_track_color(track_id), 2)
        if has_heading:
            draw_line(image, outline[:2], BACKGROUND_COLOR, 2)
        draw_badge(image, outline[outline.sum(1).argmin()] - 6, track_id)
    mark_errors(image, [get_centres(boxes) for boxes in error_boxes])
    return image


def _draw_overview(
    step: Step,
    tracks: Tracks,
    current: Tracks,
    area: Area,
    error_positions: Sequence[Float[np.ndarray, "_n 2"]],
) -> Image:
    """Draws the last `BEV_TRAIL_DURATION_S` of each track in full color, and the rest faded."""
    layout = OverviewLayout.create(step.images[0].shape[1::-1], len(step.images), area)
    image = np.full((*layout.size[::-1], 3), 255, np.uint8)
    for index, view in enumerate(zip(step.images, step.cameras, strict=True)):
        layout.get_view(image, index)[:] = _draw_view(*view, current, error_positions)
    image[:, layout.bev_left :] = _draw_bev(step, tracks, area, layout, error_positions)
    return image


def _draw_view(
    image: Image,
    camera: Camera,
    current: Tracks,
    error_positions: Sequence[Float[np.ndarray, "_n 2"]],
) -> Image:
    markers = PERSON_MARKER + (current.places @ np.eye(2, 3))[:, None]
    for track_id, pixels, is_valid in zip(
        current.ids, *camera.project_unbounded(markers), strict=True
    ):
        if is_valid.all():
            draw_line(image, pixels[:-1], get_track_color(track_id), 2)
            draw_badge(image, pixels[-1], track_id)
    if any(map(len, error_positions)):
        projections = (camera.project(np.pad(x, [(0, 0), (0, 1)])) for x in error_positions)
        mark_errors(image, [pixels[is_visible] for pixels, is_visible in projections])
    return image


def _draw_bev(
    step: Step,
    tracks: Tracks,
    area: Area,
    layout: OverviewLayout,
    error_positions: Sequence[Float[np.ndarray, "_n 2"]],
) -> Image:
    width, height = layout.bev_size
    image = np.full((height, width, 3), 255, np.uint8)

    def to_pixels(points: Float[np.ndarray, "*n 2"] | list) -> Float[np.ndarray, "*n 2"]:
        return points * layout.bev_scale + layout.bev_shift

    (left, right), (bottom, top) = area
    for line in (
        *([(x, bottom), (x, top)] for x in range(math.ceil(left), math.floor(right) + 1)),
        *([(left, y), (right, y)] for y in range(math.ceil(bottom), math.floor(top) + 1)),
    ):
        draw_line(image, to_pixels(line), GRID_COLOR, 1)
    draw_line(
        image,
        to_pixels([(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]),
        FOREGROUND_COLOR,
        1,
    )
    draw_text(image, f"frame {step.frame}, 1 m grid", (MARGIN_PX, height - 8), FOREGROUND_COLOR)

    pixels, ages_s = to_pixels(tracks.places), step.time - tracks.columns["time"]
    for track_id in np.unique(tracks.ids):
        faded_color = tuple(205 + channel // 5 for channel in get_track_color(track_id))
        draw_line(image, pixels[tracks.ids == track_id], faded_color, 1)
    for track_id in tracks.ids[tracks.frames == step.frame]:
        trail = (tracks.ids == track_id) & (ages_s >= 0) & (ages_s <= BEV_TRAIL_DURATION_S)
        draw_line(image, pixels[trail], get_track_color(track_id), 3)
    for row in np.flatnonzero(tracks.frames == step.frame):
        draw_badge(image, pixels[row], tracks.ids[row])
    mark_errors(image, [to_pixels(positions) for positions in error_positions])
    return image
