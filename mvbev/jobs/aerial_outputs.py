"""Projects the tracks of a view from above to the ground, and writes their outputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.ndimage

from mvbev.analysis.georeference import Georeference
from mvbev.diagnostics import report_diagnostic
from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres, make_boxes
from mvbev.geometry.cameras import scale_pixels
from mvbev.jobs.result_writer import ResultWriter
from mvbev.readers.images import Size
from mvbev.records import CLASS_INDEX, Rows, Tracks
from mvbev.tracking.options import DEFAULT_OPTIONS, TrackerOptions
from mvbev.tracking.refinement import estimate_velocities
from mvbev.tracking.registration import Homography, apply_homography, stack_poses


def write_aerial_outputs(
    writer: ResultWriter,
    tracks: Tracks,
    drawn_tracks: Tracks,
    poses: Sequence[Homography | None],
    pose_image_size: Size,
    online: bool,
    options: TrackerOptions = DEFAULT_OPTIONS,
) -> None:
    """`tracks` are in the footage's pixels. `poses` is empty with no scale and no shapes."""
    scene, centres = writer.scene, get_centres(tracks.places)
    if not poses:
        writer.write_outputs(tracks, drawn_tracks, {}, centres)
        return
    resize = make_resize_transform(pose_image_size, scene.sources[0].video.size)
    step_poses = resize @ _make_pose_array(writer, poses) @ np.linalg.inv(resize)
    row_poses = step_poses[tracks.steps]
    pixels = apply_homography(row_poses, centres)
    if scene.gsd:
        positions = pixels * scene.gsd
        velocities = estimate_velocities(
            tracks.ids, tracks.columns["time"], positions, online, options
        )
        speeds = np.linalg.norm(velocities, axis=1)
        columns = {**tracks.columns, "x": positions[:, 0], "y": positions[:, 1], "speed": speeds}
        if "heading" in columns:
            fronts = centres + oriented.make_unit_vectors(columns["heading"])
            directions = apply_homography(row_poses, fronts) - pixels
            columns["course"] = oriented.compute_headings(directions)
            columns |= _measure_vehicles(tracks, scene.gsd * np.linalg.norm(directions, axis=1))
        if scene.control_points is not None:
            coordinates = Georeference.fit(scene.control_points).project_pixels(pixels)
            columns["longitude"], columns["latitude"] = coordinates.T
        tracks = dataclasses.replace(tracks, columns=columns)
    writer.write_outputs(
        tracks, drawn_tracks, {}, pixels, dict(zip(writer.get_frames(), step_poses, strict=False))
    )


def _measure_vehicles(tracks: Tracks, row_gsds: np.ndarray) -> Rows:
    """Returns each track's median size in metres. `row_gsds` is NaN where the pose is unknown."""
    ids, indices = np.unique_inverse(tracks.ids)
    columns = {}
    for name, pixel_name in (("vehicle_length", "length"), ("vehicle_width", "breadth")):
        sizes, medians = tracks.columns[pixel_name] * row_gsds, np.full(len(ids), np.nan)
        if (is_known := np.isfinite(sizes)).any():
            known = np.unique(indices[is_known])
            medians[known] = scipy.ndimage.median(sizes[is_known], indices[is_known], known)
        columns[name] = medians[indices]
    return columns


def name_classes(tracks: Tracks, class_names: Sequence[str]) -> Tracks:
    """Replaces the `CLASS_INDEX` column by `class`."""
    columns = dict(tracks.columns)
    if (indices := columns.pop(CLASS_INDEX, None)) is not None:
        columns["class"] = np.array([*class_names, ""])[indices.astype(int)]
    return dataclasses.replace(tracks, columns=columns)


def scale_tracks(tracks: Tracks, from_size: Size, to_size: Size) -> Tracks:
    scale = np.divide(to_size, from_size)
    columns = {
        name: values * (scale.mean() if name in ("length", "breadth") else 1)
        for name, values in tracks.columns.items()
    }
    boxes = make_boxes(
        scale_pixels(get_centres(tracks.places), scale), tracks.places[:, 2:] * scale
    )
    return dataclasses.replace(tracks, places=boxes, columns=columns)


def make_resize_transform(from_size: Size, to_size: Size) -> Homography:
    scale = np.divide(to_size, from_size)
    return np.r_[np.c_[np.diag(scale), scale_pixels(np.zeros(2), scale)], [[0, 0, 1]]]


def check_camera_motion(writer: ResultWriter) -> None:
    times = writer.get_times()[1:]
    failed_times = [t for t, x in zip(times, writer.camera_motions[1:], strict=False) if x is None]
    is_unknown = len(failed_times) == len(times)
    if failed_times:
        report_diagnostic(
            "note",
            writer.scene.path,
            f"the camera's motion could not be estimated in {len(failed_times)} of {len(times)} "
            f"steps, from {failed_times[0]:.1f} to {failed_times[-1]:.1f} s. The results assume "
            f"that it {'is fixed' if is_unknown else 'continued as before'}. If not, ids may "
            "change there.",
        )


def _make_pose_array(writer: ResultWriter, poses: Sequence[Homography | None]) -> np.ndarray:
    """An unknown pose is NaN, unless the footage has no features (see `check_camera_motion`)."""
    if all(x is None for x in (*poses[1:], *writer.camera_motions)):
        return np.tile(np.eye(3), (len(poses), 1, 1))
    if unknown_count := sum(pose is None for pose in poses):
        report_diagnostic(
            "skipped",
            writer.scene.path,
            f"{unknown_count} of {len(poses)} steps could not be registered to the first frame, so "
            "they have no x, y, speed or course, and no zone or line counts them.",
        )
    return stack_poses(poses)
