"""A scene's video: its tracks, with its zones, lines, running counts and clock."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from mvbev.analysis.summary import Summary
from mvbev.geometry.cameras import Camera
from mvbev.geometry.polygons import Points
from mvbev.readers.images import Image, Size
from mvbev.records import Step, Tracks
from mvbev.tracking.registration import Homography, apply_homography
from mvbev.viz import annotations, video
from mvbev.viz.annotations import Annotations
from mvbev.viz.drawing import BACKGROUND_COLOR, Color, draw_dashed_line, draw_line
from mvbev.viz.text import format_timestamp, rasterise_text

MAX_LEAD_IN_S = 300
HIGHLIGHT_DURATION_S, HIGHLIGHT_COLOR, TEXT_COLOR = 1.0, (255, 214, 10), (20, 20, 20)
LABEL_OPACITY = 0.85
VIEW_FONT_SIZE_PX, BEV_FONT_SIZE_PX = 12, 15


def get_video_start(summary: Summary) -> float:
    """Returns the scene's time at the video's time 0.

    After a short lead-in, a player's position equals the scene's time.
    """
    first_s = float(summary.step_times[0])
    return 0 if 0 <= first_s <= MAX_LEAD_IN_S else first_s


def write_scene_video(
    path: Path,
    summary: Summary,
    steps: Iterable[Step],
    tracks: Tracks,
    poses: Mapping[int, Homography] | None = None,
) -> None:
    """`poses` lead from each aerial frame's pixels to the first frame's, at the footage's size."""
    video.encode_video(path, _SceneRenderer(summary, tracks, poses or {}).render_steps(steps))


class _SceneRenderer:
    def __init__(self, summary: Summary, tracks: Tracks, poses: Mapping[int, Homography]) -> None:
        self._summary, self._tracks, self._poses = summary, tracks, poses
        self._extent = annotations.compute_map_extent(summary.site)
        self._event_times = {
            series: np.array([event.time for event in events])
            for series, events in summary.events_by_series.items()
        }
        self._layouts: dict[bytes, Annotations] = {}

    def render_steps(self, steps: Iterable[Step]) -> Iterator[tuple[float, Image]]:
        site, start_s = self._summary.site, get_video_start(self._summary)
        for index, step in enumerate(steps):
            image = video.draw_with_history(step, self._tracks, self._extent)
            if index == 0 and step.time - start_s >= video.TIME_BASE_S:
                lead_in, text = np.zeros_like(image), format_timestamp(site, step.time)
                centre = np.divide(image.shape[1::-1], 2)
                _draw_label(lead_in, f"No footage before {text}", 20, centre, BACKGROUND_COLOR)
                yield start_s, lead_in
            annotate = self._annotate_overview if step.cameras else self._annotate_aerial_frame
            panel, font_size_px = annotate(image, step)
            text = format_timestamp(site, step.time)
            centre = (
                np.add(rasterise_text(text, font_size_px).shape[::-1], (font_size_px + 4, 6)) / 2
            )
            _draw_label(panel, text, font_size_px, centre, TEXT_COLOR, BACKGROUND_COLOR)
            yield step.time, image

    def _annotate_overview(self, image: Image, step: Step) -> tuple[Image, int]:
        """Returns the panel and the font size for the clock."""
        layout = video.OverviewLayout.create(
            step.images[0].shape[1::-1], len(step.images), self._extent
        )
        for index, camera in enumerate(step.cameras):
            if step.images[index].any():
                view_annotations = self._lay_out_view(camera, layout.view_size)
                self._draw_annotations(layout.get_view(image, index), view_annotations, step.time)
        project = annotations.make_affine_projection(layout.bev_scale, layout.bev_shift)
        bev = image[:, layout.bev_left :]
        self._draw_annotations(
            bev, self._lay_out(b"", project, layout.bev_size, BEV_FONT_SIZE_PX), step.time
        )
        return bev, BEV_FONT_SIZE_PX

    def _annotate_aerial_frame(self, image: Image, step: Step) -> tuple[Image, int]:
        """Returns the panel and the font size for the clock."""
        size = image.shape[1::-1]
        scale, font_size_px = size / self._summary.site.area.extent, max(max(size) // 75, 10)
        project = annotations.make_affine_projection(scale, np.zeros(2))
        layout = self._lay_out(b"", project, size, font_size_px)
        if np.isfinite(pose := self._poses.get(step.frame, np.eye(3))).all():
            resize = np.diag([*scale, 1])
            transform = functools.partial(apply_homography, resize @ np.linalg.inv(resize @ pose))
            self._draw_annotations(image, layout, step.time, transform)
        return image, font_size_px

    def _lay_out_view(self, camera: Camera, size: Size) -> Annotations:
        key = b"".join(np.asarray(field).tobytes() for field in camera)
        project = annotations.make_camera_projection(camera, size)
        return self._lay_out(key, project, size, VIEW_FONT_SIZE_PX, has_counts=False)

    def _lay_out(
        self,
        key: bytes,
        project: annotations.Projection,
        size: Size,
        font_size_px: int,
        has_counts: bool = True,
    ) -> Annotations:
        """Caches the result by `key`."""
        if key not in self._layouts:
            self._layouts[key] = annotations.lay_out_annotations(
                self._summary, project, size, font_size_px, has_counts
            )
        return self._layouts[key]

    def _draw_annotations(
        self,
        image: Image,
        layout: Annotations,
        time: float,
        transform: Callable[[Points], Points] = np.asarray,
    ) -> None:
        """A count is highlighted just after it has changed."""
        outlines, labels, font_size_px = layout
        for kind, color, pixels in outlines:
            width = max(round(font_size_px / (6 if kind == "line" else 9)), 1)
            draw_line(image, transform(pixels), BACKGROUND_COLOR, width + (kind != "zone"))
            (draw_dashed_line if kind == "zone" else draw_line)(
                image, transform(pixels), color, width
            )
        for label in labels:
            draw_line(image, transform(np.array([label.anchor, label.centre])), label.color, 1)
        for text, series, color, centre, _, _ in labels:
            colors = (
                (BACKGROUND_COLOR, color)
                if series and series.direction
                else (color, BACKGROUND_COLOR)
            )
            if series:
                time_range_s = [time - HIGHLIGHT_DURATION_S, time + 1e-3]
                earlier_count, count = self._event_times[series].searchsorted(time_range_s)
                text = f"{text}  {count:,}"
                colors = (TEXT_COLOR, HIGHLIGHT_COLOR) if count > earlier_count else colors
            _draw_label(image, text, font_size_px, transform(centre[None])[0], colors[1], colors[0])


def _draw_label(
    image: Image,
    text: str,
    font_size_px: int,
    centre: Float[np.ndarray, "2"],
    fill_color: Color,
    text_color: Color = TEXT_COLOR,
) -> None:
    padding = round(annotations.LABEL_PADDING * font_size_px / 2) - 1
    opacity = np.pad(rasterise_text(text, font_size_px), [(0, 0), (padding, padding)])[..., None]
    label = (opacity * text_color + (1 - opacity) * fill_color).astype(np.uint8)
    size = np.array(label.shape[1::-1])
    cv2.rectangle(label, (0, 0), (size - 1).tolist(), text_color)
    corner = np.rint(centre - size / 2).astype(int)
    (left, top), (right, bottom) = np.clip([corner, corner + size], 0, image.shape[1::-1])
    if right > left and bottom > top:
        rows, columns = (
            slice(top - corner[1], bottom - corner[1]),
            slice(left - corner[0], right - corner[0]),
        )
        region = image[top:bottom, left:right]
        region[:] = LABEL_OPACITY * label[rows, columns] + (1 - LABEL_OPACITY) * region
