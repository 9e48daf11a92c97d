"""Writes a self-calibrated scene as an ordinary scene file."""

import hashlib
import itertools
import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mvbev.files import write_atomically
from mvbev.readers.video import VideoFile
from mvbev.readers.yaml_edits import update_yaml
from mvbev.readers.yaml_files import parse_yaml, read_small_text
from mvbev.scenes.scene import Scene, Source

PATH_KEYS = ("source", "detections", "calibration", "labels", "floor_plan", "image")
LENS_KEYS = ("K", "distortion", "distortion_model", "calibrated_size", "resize_mode")
DIGEST_PREFIX = b"# mvbev replaces this file only until you edit it. Checksum: "


def write_scene_file(original: Scene, scene: Scene, directory: Path, comment: str) -> Path:
    """Writes the file of `original`, with what `scene` adds. Returns its path.

    That is the first of scene.yaml, scene-2.yaml and so on that is neither a user's nor edited.
    """
    text = ""
    if original.path.suffix.lower() in (".yaml", ".yml"):
        values = parse_yaml(text := read_small_text(original.path), original.path)
        values = _rebase_paths(values, original.path.parent, directory)
    else:
        values = {"cameras": [_describe_video(x, directory) for x in original.sources]}
    sources, entries = {source.name: source for source in scene.sources}, []
    for old, entry in zip(original.sources, values[_find_key(values, "cameras")], strict=True):
        if source := sources.get(old.name):
            entry = _rebase_paths(entry, original.path.parent, directory) if text else entry
            entries.append(_update_camera(entry, old, source, scene.metres_per_unit))
    _set_values(values, cameras=entries)
    if scene.area and scene.area != original.area:
        x, y = np.divide(scene.area, scene.metres_per_unit).tolist()
        _set_values(values, area={"x": x, "y": y})
    if original.known_length:  # it has served its purpose, and its camera may be gone
        _set_values(values, known_length=None)
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    content = (header + update_yaml(text, values, original.path)).encode()
    names = itertools.chain(["scene.yaml"], (f"scene-{x}.yaml" for x in itertools.count(2)))
    path = next(directory / x for x in names if _is_replaceable(directory / x, original.path))
    write_atomically(path, _make_digest_line(content) + b"\n" + content)
    return path


def _describe_video(source: Source, directory: Path) -> dict[str, Any]:
    part = source.video.parts[0]
    has_own_rate = isinstance(part, VideoFile) and part.time_scale == 1
    entry = {"name": source.name, "source": _make_relative(Path(part.path), directory)}
    return entry | ({} if has_own_rate else {"fps": part.fps})


def _update_camera(
    entry: dict[str, Any], old: Source, source: Source, metres_per_unit: float
) -> dict[str, Any]:
    if unicodedata.normalize("NFC", str(entry.get(_find_key(entry, "name")))) != source.name:
        _set_values(entry, name=source.name)  # a default name is its position, which may change
    if source.offset_s != old.offset_s:
        _set_values(entry, offset=source.offset_s)
    if (camera := source.camera) and not old.camera:
        if not old.lens:
            _set_values(entry, **dict.fromkeys(LENS_KEYS))
            entry |= {"K": camera.intrinsics.round(3), "distortion": camera.distortion.round(6)}
        _set_values(
            entry,
            rvec=Rotation.from_matrix(camera.camera_from_world[:, :3]).as_rotvec().round(6),
            tvec=(camera.camera_from_world[:, 3] / metres_per_unit).round(5),
        )
    return entry


def _find_key(values: dict[str, Any], key: str) -> str:
    """Keys may have any letter case."""
    return next((x for x in values if x.lower() == key.lower()), key)


def _set_values(values: dict[str, Any], **changes: Any) -> None:
    """None removes a key."""
    for key, value in changes.items():
        if value is None:
            values.pop(_find_key(values, key), None)
        else:
            values[_find_key(values, key)] = value


def _rebase_paths(values: dict[str, Any], old_base: Path, new_base: Path) -> dict[str, Any]:
    def rebase(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(rebase, value))
        if isinstance(value, dict):
            return _rebase_paths(value, old_base, new_base)
        if not value or value == "null" or value.startswith("~") or Path(value).is_absolute():
            return value
        return _make_relative(old_base / value.replace("\\", "/"), new_base)

    return {key: rebase(x) if key.lower() in PATH_KEYS else x for key, x in values.items()}


def _make_relative(path: Path, directory: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, directory.resolve())).as_posix()


def _is_replaceable(path: Path, input_path: Path) -> bool:
    if not path.exists(follow_symlinks=False):
        return True
    if path.is_symlink() or not path.is_file() or path.resolve() == input_path.resolve():
        return False
    first_line, _, content = path.read_bytes().partition(b"\n")
    return first_line == _make_digest_line(content)


def _make_digest_line(content: bytes) -> bytes:
    return DIGEST_PREFIX + hashlib.sha256(content).hexdigest()[:16].encode()
