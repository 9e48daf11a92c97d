"""Detects and tracks objects in a recording, through the detection cache."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mvbev.errors import InputError
from mvbev.jobs.aerial_outputs import (
    check_camera_motion,
    name_classes,
    scale_tracks,
    write_aerial_outputs,
)
from mvbev.jobs.aerial_scale import resolve_scale
from mvbev.jobs.aerial_scene import prepare_aerial_scene
from mvbev.jobs.options import TrackOptions
from mvbev.jobs.outputs import TrackResult
from mvbev.jobs.result_writer import ResultWriter, open_result_writer
from mvbev.jobs.rig import make_camera_tables, prepare_rig
from mvbev.model_file import PACKAGED_MODEL_PATH, Model
from mvbev.pipeline.cache import MAX_SCORE_FLOOR, compute_model_key, detect_with_cache
from mvbev.pipeline.detector import Detector, create_pipeline, open_detector
from mvbev.pipeline.tracking import DetectedStep
from mvbev.readers.cache_file import CACHE_DIRECTORY_NAME, CacheFile
from mvbev.readers.images import Size
from mvbev.records import Step
from mvbev.scenes import timeline
from mvbev.scenes.datasets import MODEL_GSD, compute_model_size
from mvbev.scenes.scene import Scene
from mvbev.tracking.camera_motion import estimate_camera_motion
from mvbev.tracking.registration import Registration, stack_poses
from mvbev.zero_shot.detector import ZeroShotDetector
from mvbev.zero_shot.view_detector import ViewDetector

NO_TRACKS_MESSAGE = "No track was found. Check the area and the calibration with mvbev.preview."
NO_VEHICLES_MESSAGE = "No vehicle was found. For a fixed camera that sees people, give --ground."


def track_footage(
    scene: Scene, model: str | Path | Model | None, zero_shot_weights: str, options: TrackOptions
) -> TrackResult:
    model, rate_hz = select_model(scene, model, options)
    if model and scene.is_aerial:
        scene = prepare_aerial_scene(scene, lambda x: resolve_scale(x, model))
    cache_directory = options.output_directory / CACHE_DIRECTORY_NAME
    with open_result_writer(enable_frame_cache(scene, cache_directory), options) as writer:
        if not model:
            _track_zero_shot(writer, zero_shot_weights, rate_hz, cache_directory)
        elif scene.is_aerial:
            _track_vehicles(writer, model, rate_hz, cache_directory)
        else:
            _track_people(writer, model, rate_hz, cache_directory)
    return writer.get_result()


def select_model(
    scene: Scene, source: str | Path | Model | None, options: TrackOptions
) -> tuple[Model | None, float]:
    """Returns the model, or None for the zero-shot detector, and the sampling rate in Hz."""
    source = source or (PACKAGED_MODEL_PATH if scene.is_aerial else None)
    model = Model.load(Path(source).expanduser()) if isinstance(source, str | Path) else source
    if model and model.is_aerial != scene.is_aerial:
        name = "`model`" if model is source else source
        scene_kind = "a view from above" if model.is_aerial else "a scene.yaml with cameras"
        raise InputError(f"{name} is a model for {scene_kind}, and {scene.path} is not.")
    if options.threshold and not (model and options.threshold < 1):
        raise InputError(
            "--threshold must be below 1, and needs a trained --model or --detections."
        )
    model = model and dataclasses.replace(model, threshold=options.threshold or model.threshold)
    default_rate_hz = timeline.AERIAL_RATE_HZ if scene.is_aerial else timeline.GROUND_RATE_HZ
    return model, options.sampling_rate_hz or (model and model.sampling_rate_hz) or default_rate_hz


def enable_frame_cache(scene: Scene, directory: Path) -> Scene:
    sources = (
        dataclasses.replace(x, video=dataclasses.replace(x.video, cache_directory=directory))
        for x in scene.sources
    )
    return dataclasses.replace(scene, sources=tuple(sources))


def open_zero_shot_detector(
    scene: Scene,
    weights: str,
    rate_hz: float,
    cache_directory: Path,
    output_directory: Path,
    max_step_count: int | None = None,
) -> tuple[ZeroShotDetector, ViewDetector]:
    """The view detector's `scene` has the calibration and the offsets that the boxes imply."""
    views = ViewDetector(scene, weights, cache_directory)
    scene = prepare_rig(scene, views, rate_hz, output_directory, max_step_count)
    return ZeroShotDetector(scene, views.with_scene(scene)), views.with_scene(scene)


def detect_zero_shot(
    detector: ZeroShotDetector, frame_sets: Iterable[timeline.SynchronizedFrames]
) -> Iterator[DetectedStep]:
    for frame_set in frame_sets:
        yield DetectedStep(frame_set.frame_number, frame_set.time, detector.detect(frame_set))
    detector.finish()


def _track_zero_shot(
    writer: ResultWriter, weights: str, rate_hz: float, cache_directory: Path
) -> None:
    detector, views = open_zero_shot_detector(
        writer.scene, weights, rate_hz, cache_directory, writer.options.output_directory
    )
    writer.scene = views.scene
    steps = detect_zero_shot(detector, views.iterate_timeline(rate_hz))
    tracks = writer.collect_tracks(steps, detector.create_pipeline(), rate_hz)
    writer.summary_lines += [] if len(tracks.ids) else [NO_TRACKS_MESSAGE]
    writer.write_outputs(tracks, tracks, make_camera_tables(writer.scene))


def _track_people(
    writer: ResultWriter, model: Model, rate_hz: float, cache_directory: Path
) -> None:
    scene = writer.scene
    cameras, area = scene.get_rig()
    detector = open_detector(model, area, MAX_SCORE_FLOOR)
    key = cameras, [x.offset_s for x in scene.sources], area, list(scene.ignore.values())

    def detect_steps() -> Iterator[DetectedStep]:
        for step, detections in detect_with_cache(
            detector,
            CacheFile(*_locate_cache(scene, detector, cache_directory, key)),
            timeline.iterate_timeline(scene, rate_hz),
            lambda frame_set: timeline.load_step(scene, frame_set),
        ):
            writer.store_images(step)
            yield DetectedStep(step.frame, step.time, detections)

    pipeline = create_pipeline(detector, model.threshold)
    tracks = writer.collect_tracks(detect_steps(), pipeline, rate_hz)
    writer.summary_lines += [] if len(tracks.ids) else [NO_TRACKS_MESSAGE]
    writer.write_outputs(tracks, tracks, make_camera_tables(scene))


def _track_vehicles(
    writer: ResultWriter, model: Model, rate_hz: float, cache_directory: Path
) -> None:
    scene, (start_s, end_s) = writer.scene, writer.scene.time_range_s
    writer.image_size = size = compute_model_size(scene, model_gsd=model.gsd or MODEL_GSD)
    detector = open_detector(model, None, MAX_SCORE_FLOOR)
    # A step's detections also depend on which frames the earlier steps have.
    key = size, timeline.compute_stride(scene, rate_hz), start_s
    directory, cache_key = _locate_cache(scene, detector, cache_directory, key)
    # Registration's state is its keyframes, so an unfinished run registers every step again.
    pose_cache = CacheFile(directory, (cache_key, end_s))
    record = pose_cache.load_record(0)
    poses = [None if np.isnan(x).any() else x for x in record["poses"]] if record else []

    def detect_steps() -> Iterator[DetectedStep]:
        registration = None if record else _register_skipped_time(scene, size, rate_hz)
        for step, detections in detect_with_cache(
            detector,
            CacheFile(directory, cache_key),
            timeline.iterate_timeline(scene, rate_hz),
            lambda frame_set: _load_aerial_step(frame_set, size),
            needs_images=not record,
        ):
            writer.store_images(step)
            if registration:
                poses.append(registration.locate_frame(step.images[0], detections.camera_motion))
            yield DetectedStep(step.frame, step.time, detections)
        if registration:
            pose_cache.append_record(0, {"poses": stack_poses(poses)})

    pipeline = create_pipeline(detector, model.threshold)
    drawn_tracks = writer.collect_tracks(detect_steps(), pipeline, rate_hz)
    del poses[len(writer.get_times()) :]  # after a signal
    if detector.estimates_camera_motion:
        check_camera_motion(writer)
    writer.summary_lines += [] if len(drawn_tracks.ids) else [NO_VEHICLES_MESSAGE]
    tracks = scale_tracks(drawn_tracks, size, scene.sources[0].video.size)
    tracks, drawn_tracks = (name_classes(x, detector.class_names) for x in (tracks, drawn_tracks))
    write_aerial_outputs(
        writer, tracks, drawn_tracks, poses, size, writer.options.online, pipeline.options
    )


def _locate_cache(
    scene: Scene, detector: Detector, directory: Path, key: object
) -> tuple[Path | None, object]:
    """Returns the arguments of `CacheFile`. `key` has what else the detections depend on."""
    video_keys = [source.video.get_cache_key() for source in scene.sources]
    model_key = compute_model_key(detector.model), detector.model.threshold
    return directory if detector.is_cacheable else None, (model_key, video_keys, key)


def _load_aerial_step(frame_set: timeline.SynchronizedFrames, size: Size) -> Step:
    images = tuple(frame.load_image(size) for frame in frame_set.camera_frames if frame)
    return Step(frame_set.frame_number, frame_set.time, images, ())


def _register_skipped_time(scene: Scene, size: Size, rate_hz: float) -> Registration:
    """Zones and positions refer to the recording's first frame, even if --start is later."""
    registration, previous_image = Registration(), None
    if (start_s := scene.time_range_s[0]) > 0:
        skipped = dataclasses.replace(scene, time_range_s=(-math.inf, start_s))
        with contextlib.closing(timeline.iterate_timeline(skipped, rate_hz)) as frame_sets:
            for frame_set in frame_sets:
                (image,) = _load_aerial_step(frame_set, size).images
                has_previous = previous_image is not None
                motion = estimate_camera_motion(previous_image, image) if has_previous else None
                registration.locate_frame(image, motion)
                previous_image = image
    return registration
