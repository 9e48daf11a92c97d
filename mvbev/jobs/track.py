"""Validates the arguments of `mvbev.track` and `api.track`, and runs the job that they select."""

import argparse
import contextlib
import dataclasses
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.flags import DEFAULT_DETECTOR, parse_positive_float
from mvbev.geometry.cameras import compute_gsd
from mvbev.jobs.detections import track_file
from mvbev.jobs.options import LIVE_STATE_FILE, TrackOptions

if TYPE_CHECKING:
    from mvbev.model_file import Model
    from mvbev.scenes.scene import Scene

PathLike = str | Path


def track(
    source: PathLike | Sequence[PathLike] | None = None,
    *,
    out: PathLike,
    model: "PathLike | Model | None" = None,
    detections: PathLike | None = None,
    fps: float | None = None,
    source_fps: float | None = None,
    gsd: float | None = None,
    scale: str | Sequence[float] | None = None,
    threshold: float | None = None,
    online: bool = False,
    detector: PathLike = DEFAULT_DETECTOR,
    ground: bool = False,
    start: float | str | None = None,
    end: float | str | None = None,
    duration: float | str | None = None,
    no_video: bool = False,
    iterate: bool = False,
) -> Any:
    """Does what `python -m mvbev.track` does, with its flags as arguments, and writes to `out`.

    Returns a `TrackResult`. With `iterate`, a scene of streams gives an iterator of `LiveUpdate`s
    instead, which tracks while it is being consumed.
    """
    if model and detections:
        raise InputError("Give --model or --detections, not both.")
    if gsd is not None and scale is not None:
        raise InputError("Give --gsd or --scale, not both.")
    gsd = _parse_positive("gsd", gsd) if scale is None else _parse_scale(scale)
    fps, source_fps = _parse_positive("fps", fps), _parse_positive("source_fps", source_fps)
    threshold, out = _parse_positive("threshold", threshold), Path(out).expanduser()
    time_range_s = _parse_time_range(start, end, duration)
    detections_path = Path(detections).expanduser() if detections else None
    sources = [source] if isinstance(source, str | os.PathLike) else list(source or ())

    with collect_diagnostics() as diagnostics:
        scene, fps = _open_sources(sources, fps, source_fps, gsd, ground) if source else (None, fps)
        options = TrackOptions(out, fps, threshold, online, not no_video)
        # Imported late: a file alone needs no video library, and only a detector needs JAX.
        if scene and scene.sources[0].video.is_stream:
            from mvbev.jobs.live import LiveRun

            if detections or start is not None or end is not None:
                raise InputError("--detections, --start and --end need recordings, not streams.")
            run = LiveRun(scene, model, str(detector), options, time_range_s[1])
            if iterate:
                return run.iterate_updates()
            result = run.run_to_end()
        elif iterate:
            raise InputError("--jsonl and iterate=True need a scene whose sources are streams.")
        elif (out / LIVE_STATE_FILE).exists():
            raise InputError(f"{out} holds the results of live streams. Choose another --out.")
        elif scene and detections_path:
            from mvbev.jobs.detected_footage import track_detected_footage

            result = track_detected_footage(
                _select_time(scene, time_range_s), detections_path, options
            )
        elif scene:
            from mvbev.jobs.footage import track_footage

            result = track_footage(_select_time(scene, time_range_s), model, str(detector), options)
        elif not detections_path:
            raise InputError("Give a source, or --detections.")
        elif gsd or source_fps or ground:
            raise InputError("--gsd, --scale, --ground and --source_fps need a source.")
        else:
            result = track_file(detections_path, options, time_range_s)
    return result._replace(diagnostics=tuple(diagnostics))


def _parse_positive(flag: str, value: float | str | None) -> float | None:
    with contextlib.suppress(TypeError, ValueError, argparse.ArgumentTypeError):
        return None if value is None else parse_positive_float(str(value))
    raise InputError(f"--{flag} must be a positive number, not {value}.")


def _parse_scale(scale: str | Sequence[float]) -> float:
    """Returns the ground sample distance."""
    with contextlib.suppress(TypeError, ValueError, argparse.ArgumentTypeError):
        numbers = map(float, scale.split(",") if isinstance(scale, str) else scale)
        return parse_positive_float(str(compute_gsd(*numbers)))
    raise InputError(f"--scale must be X1,Y1,X2,Y2,METRES with a positive distance, not {scale}.")


def _parse_time_range(
    start: float | str | None, end: float | str | None, duration: float | str | None
) -> tuple[float, float]:
    if end is not None and duration is not None:
        raise InputError("Give --end or --duration, not both.")
    start_s, end_s = _parse_time("start", start, -math.inf), _parse_time("end", end, math.inf)
    end_s = min(end_s, max(start_s, 0) + _parse_time("duration", duration, math.inf))
    if end_s <= max(start_s, 0):
        raise InputError("--end must be later than --start, and --duration must be positive.")
    return start_s, end_s


def _parse_time(flag: str, value: float | str | None, default: float) -> float:
    if value is None:
        return default
    if not re.fullmatch(r"\d+(:[0-5]\d){0,2}(\.\d*)?", str(value)):
        raise InputError(f"--{flag} must be seconds, M:SS or H:MM:SS, not {value}.")
    return sum(float(x) * 60**index for index, x in enumerate(str(value).split(":")[::-1]))


def _select_time(scene: "Scene", time_range_s: tuple[float, float]) -> "Scene":
    end_s = max(x.offset_s + (x.video.duration_s or math.inf) for x in scene.sources)
    if time_range_s[0] >= end_s:
        raise InputError(f"{scene.path} ends at {end_s:.1f} s, before --start.")
    return dataclasses.replace(scene, time_range_s=time_range_s)


def _open_sources(
    sources: Sequence[PathLike],
    fps: float | None,
    source_fps: float | None,
    gsd: float | None,
    is_ground: bool,
) -> "tuple[Scene, float | None]":
    """Returns the scene, and `fps` unless that is the frame rate of a directory."""
    from mvbev.readers.stream import redact_url
    from mvbev.scenes.scene import open_scene
    from mvbev.scenes.schema import STREAM_PATTERN

    if url := next((str(x) for x in sources if re.fullmatch(STREAM_PATTERN, str(x))), None):
        raise InputError(
            f"{redact_url(url)} is a stream, so its camera must be calibrated. Track a recording "
            "of each camera first, and then make the streams the `source`s of the scene.yaml that "
            "this writes."
        )
    paths = [Path(source).expanduser() for source in sources]
    scene_path = next((x for x in paths if x.suffix.lower() in (".yaml", ".yml")), None)
    if scene_path and len(paths) > 1:
        raise InputError(f"Give either {scene_path} or videos. A scene lists its own videos.")
    if scene_path and source_fps:
        raise InputError(f"--source_fps is for a video or a directory. Set fps in {scene_path}.")
    if any(map(Path.is_dir, paths)) and not source_fps:
        source_fps, fps = fps, None
    is_bare = len(paths) > 1 or (is_ground and not scene_path)
    scene = _make_bare_scene(paths, source_fps) if is_bare else open_scene(paths[0], source_fps)
    if is_ground and scene.is_aerial:
        raise InputError(f"{scene.path} is a view from above. For --ground, it needs `cameras`.")
    if gsd and not scene.is_aerial:
        raise InputError(
            f"{scene.path} has cameras. --gsd and --scale are for one view from above. List a "
            "flight's files as the `source` of a scene.yaml."
        )
    if scene.is_aerial and scene.sources[0].video.is_stream:
        raise InputError(f"{scene.path}: a view from above must be a recording, not a stream.")
    return dataclasses.replace(scene, gsd=gsd or scene.gsd), fps


def _make_bare_scene(paths: Sequence[Path], fps: float | None) -> "Scene":
    """Returns one uncalibrated camera per path, named by as much of the path as is distinct."""
    from mvbev.readers.footage import VideoSource
    from mvbev.scenes.scene import Scene, Source

    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A video is given twice. Give each camera's video once.")
    candidates = (
        [path.absolute().stem for path in paths],
        [path.absolute().parent.name for path in paths],
        [f"{path.stem}_{number}" for number, path in enumerate(paths, 1)],
    )
    names = next(names for names in candidates if len(set(names)) == len(paths))
    sources = tuple(
        Source(
            unicodedata.normalize("NFC", name),
            VideoSource.open([path], fps, "--fps" if path.is_dir() else "--source_fps"),
        )
        for name, path in zip(names, paths, strict=True)
    )
    return Scene(Path(", ".join(path.name for path in paths)), sources, is_aerial=False)
