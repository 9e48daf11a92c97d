"""Tracks a file's detections with the times and camera motion of their footage."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mvbev.diagnostics import collect_diagnostics, report_diagnostic
from mvbev.errors import InputError
from mvbev.geometry.polygons import is_inside_polygons
from mvbev.jobs.aerial_outputs import (
    check_camera_motion,
    make_resize_transform,
    write_aerial_outputs,
)
from mvbev.jobs.aerial_scene import prepare_aerial_scene
from mvbev.jobs.detections import load_detections
from mvbev.jobs.options import TrackOptions
from mvbev.jobs.outputs import TrackResult
from mvbev.jobs.result_writer import ResultWriter, open_result_writer
from mvbev.pipeline.tracking import list_step_frames, track_detections
from mvbev.readers.mapped_tracks import count_rows, iterate_chunks, list_distinct, store_tracks
from mvbev.records import Tracks
from mvbev.scenes import timeline
from mvbev.scenes.scene import Scene
from mvbev.tracking.camera_motion import estimate_camera_motion
from mvbev.tracking.registration import Homography, Registration

REGISTRATION_SIZE_PX = 960  # along the longer side


def track_detected_footage(scene: Scene, path: Path, options: TrackOptions) -> TrackResult:
    """`options.sampling_rate_hz` is only compared with the footage's frame rate."""
    scene = prepare_aerial_scene(scene, None) if scene.is_aerial else scene
    video, fps, online = scene.sources[0].video, options.sampling_rate_hz, options.online
    if fps and abs(fps / video.fps - 1) > 0.01:
        report_diagnostic(
            "note",
            scene.path,
            f"--fps is not used: times come from the footage, at {video.fps:.4g} frames a second. "
            "To correct that rate, give --source_fps, or fps in a scene.",
        )
    detections, threshold, threshold_summary = load_detections(
        path, options.threshold, video.size, video.get_frame_numbers()
    )
    if detections.are_boxes != scene.is_aerial:
        raise InputError(
            f"{path} does not match {scene.path}. Give boxes with a video or a directory, and "
            "points on the floor with a scene. A camera's boxes go under its `detections` in the "
            "scene."
        )
    if not scene.is_aerial:
        area, ignored = scene.get_rig()[1].expand(1), scene.ignore.values()
        if len(detections.ids) and not count_rows(detections, lambda x: area.contains(x.places)):
            raise InputError(f"{path} has no point in {scene.path}'s area. Give x and y in metres.")
        chunks = iterate_chunks(detections)
        detections = store_tracks(x.where(~is_inside_polygons(x.places, ignored)) for x in chunks)
    elif scene.gsd:
        scene.get_gsd()  # validates it

    with open_result_writer(scene, options, path) as writer:
        writer.summary_lines.append(threshold_summary)
        poses = _read_footage(writer, list_step_frames(detections))
        _check_coverage(writer, path, detections)
        frames, times = writer.get_frames(), writer.get_times()
        tracks = track_detections(
            detections, frames, times, threshold, online, writer.camera_motions
        )
        if scene.is_aerial:
            check_camera_motion(writer)
            write_aerial_outputs(
                writer, tracks, tracks, poses, _compute_registration_size(scene), online
            )
        else:
            writer.write_outputs(tracks, tracks, {})
    return writer.get_result()


def _compute_registration_size(scene: Scene) -> tuple[int, int]:
    width, height = scene.sources[0].video.size
    factor = min(REGISTRATION_SIZE_PX / max(width, height), 1)
    return max(round(width * factor), 1), max(round(height * factor), 1)


def _read_footage(writer: ResultWriter, frames: np.ndarray) -> list[Homography | None]:
    """Records the time and camera motion of each of `frames`, and returns any registered poses."""
    scene, (start_s, end_s) = writer.scene, writer.scene.time_range_s
    needs_poses = scene.gsd or scene.zones or scene.lines or scene.ignore
    size, registration, poses, previous_image = (
        _compute_registration_size(scene),
        Registration(),
        [],
        None,
    )
    full_from_small = make_resize_transform(size, writer.image_size)
    if scene.is_aerial and needs_poses:
        scene = dataclasses.replace(scene, time_range_s=(-np.inf, end_s))
    with (
        writer.defer_failure(),
        contextlib.closing(timeline.iterate_timeline(scene, np.inf)) as frame_sets,
    ):
        for frame_set in tqdm(frame_sets, "Reading", frames[-1] + 1, unit="frame"):
            number, motion, pose = frame_set.frame_number, None, None
            is_listed = number == frames[frames.searchsorted(number, "right") - 1]
            is_selected = is_listed and frame_set.time >= start_s
            # Poses refer to the footage's first frame, which may precede the first detection.
            is_needed = is_listed or (needs_poses and number < frames[0])
            if scene.is_aerial and is_needed and (frame := frame_set.camera_frames[0]):
                image = frame.load_image(size)
                if previous_image is not None:
                    motion = estimate_camera_motion(previous_image, image)
                pose = registration.locate_frame(image, motion) if needs_poses else None
                previous_image = image
            if is_selected:
                if motion is not None:
                    motion = np.r_[motion, [[0, 0, 1]]]
                    motion = (full_from_small @ motion @ np.linalg.inv(full_from_small))[:2]
                poses.append(pose)
                writer.add_step(number, frame_set.time, motion)
            if number >= frames[-1]:
                break
    return poses if needs_poses else []


def _check_coverage(writer: ResultWriter, path: Path, detections: Tracks) -> None:
    """Frames may be missing from damaged footage. Otherwise the file is for other footage."""
    frames, missing_frames = writer.get_frames(), list_distinct(detections, lambda x: x.frames)
    if np.isfinite(writer.scene.time_range_s).any():
        if not len(frames):
            raise InputError(f"{path} has no frames between --start and --end.")
        missing_frames = missing_frames[slice(*missing_frames.searchsorted(frames[[0, -1]]))]
    missing_frames = np.setdiff1d(missing_frames, frames)
    if writer.failure or (len(frames) and not len(missing_frames)):
        return
    with collect_diagnostics() as diagnostics:
        is_truncated = any(item.uncovered_range_s for item in diagnostics)
    first_frame, last_frame = list_step_frames(detections)[[0, -1]]
    is_outside = not len(frames) or missing_frames[0] < 0 or missing_frames[-1] > frames[-1]
    if not len(frames) or (is_outside and not is_truncated):
        raise InputError(
            f"{path} has frames {first_frame} to {last_frame}, and {writer.scene.path} lacks some "
            "of them. Count its frames from 0, or from 1 in MOTChallenge's format."
        )
    row_count = count_rows(detections, lambda x: np.isin(x.frames, missing_frames))
    report_diagnostic(
        "skipped",
        path,
        f"{row_count:,} rows are in frames that {writer.scene.path} lacks.",
    )
