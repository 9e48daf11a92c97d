"""Calibration files from OpenCV, ROS, Kalibr, PETS and users' scripts, in XML, YAML or JSON."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.files import read_text
from mvbev.geometry.cameras import Camera
from mvbev.readers.yaml_files import normalize_keyword, parse_yaml, read_small_text

# For each key of a scene's camera, a pattern of its normalized names in other tools' files.
KEY_PATTERNS = {
    "K": r"k|mtx|cam(era)?mat(rix)?|(camera)?intrinsics?(matrix)?",
    "distortion": r"d|coef+(icient)?s|(lens)?dist(ortion)?(coef+(icient)?s?|param(eter)?s|s)?",
    "rvec": r"rvec|rotationvector",
    "R": r"r|rotation(matrix)?",
    "tvec": r"t|tvec|translation(vector)?",
    "calibrated_size": r"resolution|dim|(image|img|frame|calibrated)size",
}
KEY_REGEX = re.compile("|".join(f"(?P<{key}>{pattern})" for key, pattern in KEY_PATTERNS.items()))
SCALAR_KEYS = {"fx": "K", "k1": "distortion"}  # these imply a value given as separate numbers
# These keys may name a product, so they count only if their value matches LENS_MODEL_PATTERN.
GENERIC_MODEL_KEYS = ("cameramodel", "lensmodel", "modeltype", "model", "type", "lens")
LENS_MODEL_PATTERN = r"(opencv)?fisheye|equidistant|kannalabrandt8?|kb4|omni|mei|eucm|ds|fov"
FISHEYE_FLAGS = ("fisheyemodel", "fisheye", "isfisheye", "usefisheye")
COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4")
MAX_XML_TAGS = 2000  # OpenCV's parser is recursive
MAX_XML_ITEMS = 100  # read from a sequence, as `FileNode.at` takes linear time. Ours have up to 14
MAX_NOTES = 5

Entries = dict[str, Any]


class CameraFile(NamedTuple):
    path: Path
    values: Entries  # under the keys of a scene's camera
    unknown_entries: Entries

    def check_unknown_keys(self) -> None:
        """For a camera with no `distortion`: rejects or notes the keys that may hold it."""
        notes = []
        for key, value in self.unknown_entries.items():
            problem = (
                f"{key!r} is an unknown key, and no distortion coefficients were found. "
                "Rename it to distortion, or set distortion for this camera in the scene."
            )
            is_distortion = re.search("(?i)distor|coef|radial|tangential|kappa", key) and re.search(
                r"\.\d*[1-9]", str(value)
            )
            numbers = _parse_numbers(value)
            is_small_vector = len(numbers) in (4, 5, 8, 14) and 0 < np.abs(numbers).max() < 100
            if is_distortion or (is_small_vector and len(numbers) > 4):
                raise InputError(f"{self.path}: {problem}")
            if is_small_vector:
                notes.append(problem)
        for note in notes[:MAX_NOTES]:
            report_diagnostic("note", self.path, note)


def read_camera_file(path: Path, camera_name: str) -> CameraFile:
    """`camera_name` selects the section of a file that has several cameras."""
    entries = _flatten_sections(_read_entries(path), path, camera_name)
    normalized_entries = {_normalize_key(key): value for key, value in entries.items()}
    values, unknown_entries = _assemble_scalars(normalized_entries), {}
    source_keys: dict[str, str] = {}
    for key, value in entries.items():
        if not (target := _get_scene_key(key, value)):
            unknown_entries[key] = value
            continue
        numbers = _parse_numbers(value)
        if not np.isfinite(numbers).all():
            raise InputError(f"{path}: {key} must be a list or matrix of finite numbers.")
        if target == "K" and len(numbers) == 4:
            numbers = _make_intrinsics(*numbers)
        target = "rvec" if target == "R" and len(numbers) == 3 else target
        if target in source_keys and not np.array_equal(values[target], numbers):
            raise InputError(
                f"{path}: {source_keys[target]} and {key} both give {target}. Remove one."
            )
        values[target], source_keys[target] = numbers.tolist(), key
    if not values.keys() - {"calibrated_size"}:
        raise InputError(
            f"{path} has no camera_matrix, distortion_coefficients, rvec, R or tvec. Use those "
            f"names in it. Its keys are: {', '.join(list(entries)[:20]) or 'none'}."
        )
    if model := _get_lens_model(normalized_entries):
        values["distortion_model"] = model
    if "p" in normalized_entries and "tvec" not in values:
        values.pop("R", None)  # beside P, it is ROS's stereo rectification, and not a pose
    _fix_size_order(values)
    _apply_ros_roi(values, normalized_entries.get("roi"))
    return CameraFile(path, values, unknown_entries)


def _read_entries(path: Path) -> Entries:
    """Returns the file's top-level mapping. Its leaves are text or numbers."""
    text = read_small_text(path).rstrip()
    if text.lstrip().startswith("<"):
        entries = _parse_opencv_xml(text.lstrip(), path)
    else:
        # OpenCV's first line is not valid YAML, nor are // comments. The rest is, and so is JSON.
        text = re.sub(r"(?m)^ *(%YAML|//).*", "", text).expandtabs(2)
        entries = parse_yaml(text, path, is_stream=True)
    if not isinstance(entries, dict):
        raise InputError(f"{path} is a broken calibration: it must be XML, YAML or JSON with keys.")
    return entries


def _parse_numbers(value: Any) -> Float[np.ndarray, "_n"]:
    """Flattens a number, nested lists or an OpenCV matrix. Anything else becomes NaN."""
    if isinstance(value, dict):
        return _parse_numbers(value.get("data"))
    if isinstance(value, list):
        return np.concatenate([[], *map(_parse_numbers, value)])
    try:
        return np.array([value], float)
    except ValueError:
        return np.array([np.nan])


def _normalize_key(key: str) -> str:
    """Drops case, separators and ORB-SLAM's prefix: `Camera.dist_coeffs` becomes `distcoeffs`."""
    return normalize_keyword(key.removeprefix("Camera."))


def _parse_opencv_xml(text: str, path: Path) -> Any:
    def convert_node(node: cv2.FileNode) -> Any:
        if node.isMap():
            return {key: convert_node(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
        if node.isSeq():
            return [
                convert_node(node.at(index)) for index in range(min(node.size(), MAX_XML_ITEMS))
            ]
        return node.real() if node.isReal() or node.isInt() else node.string()

    if text.count("<") > MAX_XML_TAGS:
        raise InputError(f"{path} is a broken calibration: over the limit of {MAX_XML_TAGS} tags.")
    storage = cv2.FileStorage()
    try:
        storage.open(f"{text}\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return convert_node(storage.root())
    except (cv2.error, RecursionError, UnicodeError):
        raise _make_calibration_error(path, "OpenCV cannot parse it") from None


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and "data" not in value


def _get_scene_key(key: str, value: Any) -> str | None:
    if not isinstance(value, list | dict) or _is_section(value) or not value:
        return None
    match = KEY_REGEX.fullmatch(_normalize_key(key))
    return match.lastgroup if match else None


def _find_scene_keys(key: str, value: Any) -> set[str | None]:
    """Returns the calibration keys that an entry gives, at any depth."""
    if _is_section(value):
        return set().union(*(_find_scene_keys(*entry) for entry in value.items()))
    scene_key = SCALAR_KEYS.get(_normalize_key(key)) or _get_scene_key(key, value)
    return {scene_key} - {None, "calibrated_size"}


def _flatten_sections(entries: Entries, path: Path, camera_name: str) -> Entries:
    """Merges the nested sections that describe this camera into their parent."""
    sections = {
        key: scene_keys
        for key, value in entries.items()
        if _is_section(value) and (scene_keys := _find_scene_keys(key, value))
    }
    flattened = {key: value for key, value in entries.items() if key not in sections}
    if sum(map(len, sections.values())) > len(set().union(*sections.values())):
        if camera_name not in sections:
            raise InputError(
                f"{path} has several cameras: {', '.join(sections)}. Set the name of camera "
                f"{camera_name} in the scene to one of those."
            )
        sections = {camera_name: sections[camera_name]}
    for key in sections:
        flattened |= _flatten_sections(entries[key], path, camera_name)
    return flattened


def _assemble_scalars(normalized_entries: Entries) -> Entries:
    """Returns the values that the file gives one number at a time, such as fx, fy, cx, cy."""

    def get_scalars(*names: str) -> list[float]:
        return [
            float(np.r_[_parse_numbers(normalized_entries.get(name, 0)), np.nan][0])
            for name in names
        ]

    values: Entries = {}
    if {"fx", "fy", "cx", "cy"} <= normalized_entries.keys():
        values["K"] = _make_intrinsics(*get_scalars("fx", "fy", "cx", "cy")).tolist()
    if "k1" in normalized_entries and not isinstance(normalized_entries["k1"], list | dict):
        if normalized_entries.keys() & {"k4", "k5", "p1"} == {"k4"}:
            values.update(
                distortion=get_scalars("k1", "k2", "k3", "k4"), distortion_model="fisheye"
            )
        else:
            values["distortion"] = get_scalars(*COEFFICIENT_NAMES)
    for prefix in ("", "image"):
        if {f"{prefix}width", f"{prefix}height"} <= normalized_entries.keys():
            values["calibrated_size"] = get_scalars(f"{prefix}width", f"{prefix}height")
    return values


def _make_intrinsics(fx: float, fy: float, cx: float, cy: float) -> Float[np.ndarray, "9"]:
    return np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1])


def _get_lens_model(normalized_entries: Entries) -> str:
    """Returns the most specific model that the file names, or an empty string."""

    def get_texts(*keys: str) -> list[str]:
        return [str(normalized_entries[key]) for key in keys if key in normalized_entries]

    names = [
        *(
            name
            for name in get_texts(*GENERIC_MODEL_KEYS)
            if re.fullmatch(LENS_MODEL_PATTERN, _normalize_key(name))
        ),
        *(
            "fisheye" if flag.lower() in ("1", "1.0", "true", "yes") else "pinhole"
            for flag in get_texts(*FISHEYE_FLAGS)
        ),
        *get_texts("distortionmodel", "distortiontype"),
    ]
    return min(names, key=lambda name: name == "pinhole", default="")


def _fix_size_order(values: Entries) -> None:
    """Scripts often save an array's shape, (height, width). The principal point shows which."""
    if len(values.get("K", ())) == 9 and len(values.get("calibrated_size", ())) in (2, 3):
        size, centred_size = values["calibrated_size"][:2], 2 * np.take(values["K"], [2, 5])
        is_reversed = np.allclose(size[::-1], centred_size, 0.1) and not np.allclose(
            size, centred_size, 0.2
        )
        values["calibrated_size"] = size[::-1] if is_reversed else size


def _apply_ros_roi(values: Entries, roi: Any) -> None:
    """With a region of interest, a ROS camera publishes only that part of the calibrated image."""
    if isinstance(roi, dict) and len(values.get("K", ())) == 9:
        region = _parse_numbers(
            [roi.get(key) for key in ("x_offset", "y_offset", "width", "height")]
        )
        if len(region) == 4 and np.isfinite(region).all() and region[2:].all():
            values["K"][2] -= region[0]
            values["K"][5] -= region[1]
            values["calibrated_size"] = region[2:].tolist()


def read_opencv_camera(
    intrinsic_file: Path, extrinsic_file: Path, size: tuple[int, int], metres_per_unit: float
) -> Camera:
    intrinsics = _read_opencv_numbers(intrinsic_file, "camera_matrix", 9).reshape(3, 3)
    if min(intrinsics[0, 0], intrinsics[1, 1]) <= 0 or list(intrinsics[2]) != [0, 0, 1]:
        raise _make_calibration_error(
            intrinsic_file, "camera_matrix needs positive focal lengths, and 0 0 1 last"
        )
    distortion = _read_opencv_numbers(intrinsic_file, "distortion_coefficients", 5)
    pose = np.c_[
        Rotation.from_rotvec(_read_opencv_numbers(extrinsic_file, "rvec", 3)).as_matrix(),
        _read_opencv_numbers(extrinsic_file, "tvec", 3) * metres_per_unit,
    ]
    return Camera.create(intrinsics, pose, size, distortion)


def read_tsai_camera(path: Path, size: tuple[int, int]) -> Camera:
    """Reads a PETS-style file, in mm, for images that have been resized to `size`."""
    try:
        elements = ElementTree.fromstring(read_text(path))
        parameters = {key: float(text) for node in elements for key, text in node.attrib.items()}
        if not np.isfinite(list(parameters.values())).all():
            raise ValueError("a value is not a finite number")
        if min(parameters[key] for key in ("focal", "sx", "dpx", "dpy", "width", "height")) <= 0:
            raise ValueError("focal, sx, dpx, dpy, width and height must be positive")
        pose = np.c_[
            Rotation.from_euler("xyz", [parameters[f"r{axis}"] for axis in "xyz"]).as_matrix(),
            [parameters[f"t{axis}"] / 1000 for axis in "xyz"],
        ]
        focal, kappa, cx, cy = (parameters[key] for key in ("focal", "kappa1", "cx", "cy"))
    except KeyError as error:
        raise _make_calibration_error(path, f"it has no {error}") from None
    except (ElementTree.ParseError, ValueError) as error:
        raise _make_calibration_error(path, error) from None

    fx, fy = focal * parameters["sx"] / parameters["dpx"], focal / parameters["dpy"]
    width, height = parameters["width"], parameters["height"]
    # Tsai's polynomial undistorts and OpenCV's distorts, so fit one to the other over the image.
    max_radius = np.hypot(max(cx, width - cx) / fx, max(cy, height - cy) / fy)
    distorted = np.linspace(0, max_radius, 100)
    undistorted = distorted * (1 + kappa * (distorted * focal) ** 2)
    k1, k2, k3 = np.linalg.lstsq(undistorted[:, None] ** [3, 5, 7], distorted - undistorted)[0]
    camera = Camera.create(
        _make_intrinsics(fx, fy, cx, cy).reshape(3, 3),
        pose,
        (round(width), round(height)),
        (k1, k2, 0, 0, k3),
    )
    return camera.rescale(np.divide(size, camera.size))


def _read_opencv_numbers(path: Path, name: str, count: int) -> Float[np.ndarray, "count"]:
    numbers = _parse_numbers(_read_entries(path).get(name))
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise _make_calibration_error(path, f"{name} must be {count} finite numbers")
    return numbers


def _make_calibration_error(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is a broken calibration: {cause}. Restore or correct it.")
