"""Builds a scene's camera from intrinsics and a pose, or from floor points, and checks it."""

import functools
import pickle
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from mvbev.geometry.cameras import Camera
from mvbev.geometry.floor_points import (
    FloorFit,
    Lens,
    are_collinear,
    fit_floor_points,
)
from mvbev.geometry.grid import Area
from mvbev.geometry.lenses import pack_distortion
from mvbev.geometry.people import project_person_boxes
from mvbev.readers.camera_files import read_camera_file
from mvbev.readers.images import Size
from mvbev.readers.yaml_files import normalize_keyword
from mvbev.scenes.schema import MAX_CAMERAS, CalibrationSettings, CameraSettings

# Normalized names of lens models in OpenCV, ROS, Kalibr, COLMAP and ORB-SLAM.
FISHEYE_MODELS = "fisheye equidistant equi opencvfisheye kannalabrandt kannalabrandt8 kb4"
PINHOLE_MODELS = (
    "pinhole plumbbob rational rationalpolynomial radtan radialtangential brownconrady opencv "
    "fullopencv perspective standard none"
)
MAX_TANGENTIAL = 0.02  # of p1 and p2, where 4 coefficients could also be a fisheye's
MAX_PRINCIPAL_POINT_OFFSET = 0.13  # from the image's centre, as a fraction of its size
MAX_FLOOR_POINTS = 200
MIN_CAMERA_HEIGHT_M, MAX_CAMERA_HEIGHT_M = 0.5, 100
MIN_PERSON_HEIGHT_PX = 10  # at some position in the area


def merge_calibration_files(
    settings: CameraSettings, scene_path: Path, camera_name: str
) -> CalibrationSettings:
    """Values in the scene override those in its files, and later files override earlier ones."""
    files = [read_camera_file(path, camera_name) for path in settings.calibration]
    values: dict = {}
    for layer in (*(file.values for file in files), settings.model_extra or {}):
        if layer.keys() & {"rvec", "R"}:
            values = {key: value for key, value in values.items() if key not in ("rvec", "R")}
        values |= layer
    if "distortion" not in values:
        for file in files:
            file.check_unknown_keys()
    is_unused = {  # such values are not validated
        "rvec": "R" in values,
        "calibrated_size": "K" not in values,
        "resize_mode": not {"K", "calibrated_size"} <= values.keys(),
    }
    return CalibrationSettings.parse(
        {key: value for key, value in values.items() if not is_unused.get(key)},
        scene_path,
        camera_name,
    )


def select_image_size(settings: CalibrationSettings, sizes: tuple[Size, ...]) -> Size:
    """Returns the size whose aspect ratio K was calibrated for, or the first if there is no K."""
    if settings.K is None:
        return sizes[0]
    extent = settings.K[:2, 2] if settings.calibrated_size is None else settings.calibrated_size
    return min(sizes, key=lambda size: abs(size[0] * extent[1] - size[1] * extent[0]))


def make_posed_camera(
    settings: CalibrationSettings, lens: Lens, size: Size, metres_per_unit: float
) -> Camera | None:
    """Returns None if `settings` give no pose."""
    has_rotation = settings.rvec is not None or settings.R is not None
    if not has_rotation and settings.tvec is None:
        return None
    if lens.intrinsics is None or settings.floor_points is not None:
        settings.reject("give either K, rvec (or R) and tvec, or floor_points")
    if not has_rotation or settings.tvec is None:
        settings.reject(f"{'tvec' if has_rotation else 'rvec'} must be three numbers")
    pose = np.c_[_make_rotation(settings).as_matrix(), settings.tvec * metres_per_unit]
    return lens.create_camera(pose, size)


def make_lens(settings: CalibrationSettings, size: Size) -> Lens:
    model = settings.distortion_model
    is_fisheye = normalize_keyword(model) in FISHEYE_MODELS.split()
    if model and not is_fisheye and normalize_keyword(model) not in PINHOLE_MODELS.split():
        settings.reject(
            f"the lens model {model!r} is not supported. Calibrate with OpenCV's pinhole, rational "
            "or fisheye model, and set distortion_model to that name"
        )
    if settings.K is None:
        if settings.distortion is not None:
            settings.reject("distortion needs its K. Add K, or remove distortion")
        return Lens(is_fisheye=is_fisheye)
    distortion = np.zeros(5) if settings.distortion is None else settings.distortion
    if distortion[5:].any() and len(distortion) not in (8, 12, 14):
        settings.reject(
            f"distortion must be OpenCV's 4, 5, 8, 12 or 14 coefficients, and has {len(distortion)}"
        )
    if not model and len(distortion) == 4 and distortion.any():
        problem = (
            "4 distortion coefficients may be k1, k2, p1, p2, or k1 to k4 from cv2.fisheye. Set "
            "distortion_model to fisheye or pinhole"
        )
        if np.abs(distortion[2:]).max() > MAX_TANGENTIAL:
            settings.reject(problem)
        settings.report(f"{problem}. They are read as pinhole")
    try:
        pack_distortion(distortion, is_fisheye)
    except ValueError as error:
        settings.reject(f"{error}. Check distortion and distortion_model")
    return Lens(
        _rescale_intrinsics(settings, settings.K, size),
        np.pad(distortion, (0, 12))[:12],
        is_fisheye,
    )


def _rescale_intrinsics(
    settings: CalibrationSettings, intrinsics: Float[np.ndarray, "3 3"], size: Size
) -> Float[np.ndarray, "3 3"]:
    """Returns K for images of `size`."""
    calibrated_size = np.clip(
        size if settings.calibrated_size is None else settings.calibrated_size, 1, None
    )
    _check_principal_point(settings, intrinsics[:2, 2], calibrated_size)
    if settings.calibrated_size is None:
        return intrinsics
    scale, shift = size / calibrated_size, np.zeros(2)
    if _is_cropped(settings, intrinsics, calibrated_size, size):
        scale = np.full(2, scale.max())
        shift = (size - scale * calibrated_size) / 2
    return Camera.create(intrinsics, np.eye(3, 4), size).rescale(scale, shift).intrinsics


def _check_principal_point(
    settings: CalibrationSettings, point: Float[np.ndarray, "2"], size: Float[np.ndarray, "2"]
) -> None:
    """A principal point far from the centre usually means that K is for another image size."""
    offset = np.abs(point / size - 0.5).max()
    if offset <= MAX_PRINCIPAL_POINT_OFFSET:
        return
    width, height = np.rint(2 * point).clip(1)
    is_rescaled = abs(np.log(width / height * size[1] / size[0])) < 0.1
    is_plausible_size = is_rescaled or 0.5 < width / height < 2
    is_size_stated = settings.calibrated_size is not None
    problem = (
        f"K seems to be for images of about {width:.0f} x {height:.0f}, and "
        f"{'calibrated_size is' if is_size_stated else 'these are'} {size[0]:g} x {size[1]:g}. "
        "Set calibrated_size: [width, height] to those that K is for"
    )
    if offset > 0.5 or (is_plausible_size and not is_size_stated):
        settings.reject(problem)
    if is_rescaled:
        settings.report(problem)


def _is_cropped(
    settings: CalibrationSettings,
    intrinsics: Float[np.ndarray, "3 3"],
    calibrated_size: Float[np.ndarray, "2"],
    size: Size,
) -> bool:
    """Returns whether the frames show the calibrated image cropped, rather than stretched."""
    if (mode := normalize_keyword(settings.resize_mode)) not in ("", "crop", "stretch"):
        settings.reject(f"resize_mode must be crop or stretch, not {mode!r}")
    calibrated_ratio, ratio = calibrated_size[0] / calibrated_size[1], size[0] / size[1]
    stretch = np.log(ratio / calibrated_ratio)
    # A stretch that makes the pixels square is the display size of anamorphic footage.
    residual = abs(np.log(intrinsics[0, 0] / intrinsics[1, 1]) + stretch)
    if not mode and abs(stretch) > 0.01 and residual > min(0.03, abs(stretch) / 2):
        settings.reject(
            f"K is for {calibrated_size[0]:g} x {calibrated_size[1]:g} (aspect ratio "
            f"{calibrated_ratio:.2f}), and the frames are {size[0]} x {size[1]} ({ratio:.2f}). Set "
            "resize_mode: crop if they show the centre of that image, or resize_mode: stretch if "
            "they show all of it. Otherwise calibrate at this size"
        )
    return mode == "crop"


def _make_rotation(settings: CalibrationSettings) -> Rotation:
    if settings.R is None:
        return Rotation.from_rotvec(settings.rvec)
    if not np.allclose(settings.R @ settings.R.T, np.eye(3), atol=0.02):
        settings.reject("R is not a rotation. Check its numbers")
    if np.linalg.det(settings.R) < 0:
        settings.reject("R has mirrored axes. Use a right-handed world with z up")
    return Rotation.from_matrix(settings.R)


def solve_floor_points(
    settings: CalibrationSettings,
    lens: Lens,
    size: Size,
    metres_per_unit: float,
    height_m: float | None,
) -> FloorFit | None:
    """Returns None if `settings` have no `floor_points`. `check_floor_fit` judges the result."""
    if settings.floor_points is None:
        return None
    rows = np.unique(settings.floor_points, axis=0)
    pixels, positions = rows[:, :2].copy(), rows[:, 2:] * metres_per_unit
    if not lens.min_point_count <= len(rows) <= MAX_FLOOR_POINTS:
        settings.reject(
            f"give from {lens.min_point_count} to {MAX_FLOOR_POINTS} floor_points, spread over "
            f"the floor. It has {len(rows)}"
        )
    if (is_outside := (pixels < -1) | (pixels > size)).any():
        settings.reject(
            f"the floor point {rows[is_outside.any(1)][0].tolist()} is outside the {size[0]} x "
            f"{size[1]} image. Give its pixel first, then its floor position"
        )
    # One mistyped position, far from the rest, makes them look collinear.
    distances = np.linalg.norm(positions - np.median(positions, 0), axis=1)
    if are_collinear(pixels) or are_collinear(positions[distances <= 20 * np.median(distances)]):
        settings.reject("the floor_points lie on one line. Add points far from that line")
    if fit := _fit_pickled(pickle.dumps((pixels, positions, size, lens, height_m))):
        return fit
    settings.reject("no camera fits the floor_points. Check each pixel against its floor position")


@functools.lru_cache(MAX_CAMERAS)  # the editor reads the scene again after every edit
def _fit_pickled(arguments: bytes) -> FloorFit | None:
    return fit_floor_points(*pickle.loads(arguments))


def check_floor_fit(
    settings: CalibrationSettings, fit: FloorFit, lens: Lens, metres_per_unit: float
) -> None:
    """Reports the outliers, and rejects a fit that gives no reliable camera."""
    names = np.array(
        [format_row(row) for row in np.c_[fit.pixels, fit.positions / metres_per_unit]]
    )
    fix = "Check the pixel against the floor position"
    for name, error_m in zip(names[fit.is_outlier], fit.errors_m[fit.is_outlier], strict=True):
        problem = f"the floor point {name} is {error_m:.2f} m from where the others put it"
        if (~fit.is_outlier).sum() < lens.min_point_count:
            settings.reject(f"{problem}. {fix}")
        settings.report(f"{problem}, so it is not used. {fix}", outcome="repaired")
    suspects = f"the floor point {' or '.join(names[fit.is_suspect])} seems to be wrong"
    if not fit.is_consistent:
        settings.reject(
            f"no camera fits the floor_points{f', and {suspects}' * bool(fit.is_suspect.any())}. "
            "Check each pixel against its floor position"
        )
    if fit.is_suspect.any():
        settings.report(f"{suspects}. {fix}, or add a point nearby")
    if not fit.is_focal_length_known:
        settings.reject(
            "the floor_points do not determine the focal length, as the camera looks straight "
            "down or they cover too little of its view. Give the camera's height above the "
            "floor as height, or give K"
        )


def format_row(row: Iterable[float]) -> str:
    return f"[{', '.join(f'{value:.10g}' for value in row)}]"


def find_calibration_error(camera: Camera, area: Area | None, has_pose: bool) -> str:
    """Returns a message, or "". `has_pose` is false for a camera solved from floor points."""
    symptom = _find_symptom(camera, area)
    rotation, translation = camera.camera_from_world[:, :3], camera.camera_from_world[:, 3]
    corrected_poses = {
        "the pose seems to be camera-to-world. Give R transposed, and tvec = -(that R) tvec": (
            np.c_[rotation.T, -rotation.T @ translation]
        ),
        "tvec seems to be the camera's position. Give tvec = -R position": (
            np.c_[rotation, -rotation @ translation]
        ),
    }
    if has_pose and (symptom or not _is_upright(camera)):
        for cause, corrected_pose in corrected_poses.items():
            corrected = camera._replace(camera_from_world=corrected_pose)
            # From straight above, all interpretations are about equally upright.
            if not _find_symptom(corrected, area) and (
                corrected_pose[1, 2] < -0.5 or (symptom and _is_upright(corrected))
            ):
                return cause
    return symptom


def _find_symptom(camera: Camera, area: Area | None) -> str:
    height = camera.centre[2]
    if height < 0:
        return (
            f"the camera is {-height:.3g} m below the floor, so the axes are mirrored. Seen from "
            "above, y must be 90 degrees anticlockwise from x, and z up. Swap x and y"
        )
    if not MIN_CAMERA_HEIGHT_M <= height <= MAX_CAMERA_HEIGHT_M:
        return (
            f"the camera is {height:.3g} m above the floor, and must be "
            f"{MIN_CAMERA_HEIGHT_M} to {MAX_CAMERA_HEIGHT_M} m. Check units (m, cm or mm), and "
            "that the floor is z = 0"
        )
    if area is not None:
        boxes, is_visible = project_person_boxes(camera, area.sample_lattice())
        if not is_visible.any():
            return (
                "the camera sees none of the area. Check the area and its units, or remove the "
                "camera"
            )
        if boxes[is_visible, 3].max() < MIN_PERSON_HEIGHT_PX:
            return (
                f"people would be under {MIN_PERSON_HEIGHT_PX} pixels tall. Check units "
                "(m, cm or mm), and K"
            )
    return ""


def _is_upright(camera: Camera) -> bool:
    return bool(camera.camera_from_world[1, 2] < 0.3)
