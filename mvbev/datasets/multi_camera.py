"""Reads WILDTRACK, MultiviewX and Terrace, whose downloads share one directory layout."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from mvbev.datasets.recording import Recording
from mvbev.errors import InputError
from mvbev.files import list_files, read_text
from mvbev.geometry.assignment import solve_max_cardinality_assignment
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.readers.camera_files import read_opencv_camera, read_tsai_camera
from mvbev.readers.images import decode_image
from mvbev.records import UNKNOWN_ID, Labels

WILDTRACK_CAMERAS = ("CVLab1", "CVLab2", "CVLab3", "CVLab4", "IDIAP1", "IDIAP2", "IDIAP3")
WILDTRACK_AREA = Area(x=(-3, 9), y=(-9, 27))
WILDTRACK_FPS = 10
WILDTRACK_FIRST_TEST_FRAME = 1800
LABEL_DIRECTORY = "annotations_positions"


def read_wildtrack_annotations(
    data_directory: Path,
) -> tuple[tuple[Camera, ...], dict[int, Labels]]:
    labels = _read_labels(data_directory, len(WILDTRACK_CAMERAS), WILDTRACK_AREA, cell_size_m=0.025)
    # The images are already undistorted, hence intrinsic_zero.
    return _read_opencv_cameras(data_directory, "intrinsic_zero", WILDTRACK_CAMERAS, 0.01), labels


def read_wildtrack(data_directory: Path) -> Recording:
    cameras, labels = read_wildtrack_annotations(data_directory)
    return _validate_label_coverage(
        _make_recording(
            data_directory,
            cameras,
            WILDTRACK_AREA,
            WILDTRACK_FPS,
            labels,
            WILDTRACK_FIRST_TEST_FRAME,
        ),
        data_directory,
    )


def read_multiviewx(data_directory: Path) -> Recording:
    area, names = Area(x=(0, 25), y=(0, 16)), tuple(f"Camera{n}" for n in range(1, 7))
    labels = _read_labels(data_directory, len(names), area, cell_size_m=0.025)
    # The generator pairs label file 00001 with image 0000.
    if [frame - 1 for frame in labels] == list(_find_images(data_directory, view=0)):
        labels = {frame - 1: people for frame, people in labels.items()}
    # The world is left-handed, which the files express as negative depth. Negating the pose keeps
    # every pixel and the published coordinates, and puts the scene in front of the camera.
    cameras = tuple(
        camera._replace(camera_from_world=-camera.camera_from_world)
        for camera in _read_opencv_cameras(data_directory, "intrinsic", names, metres_per_unit=1)
    )
    first_test_frame = list(labels)[len(labels) * 9 // 10]
    return _validate_label_coverage(
        _make_recording(data_directory, cameras, area, 2, labels, first_test_frame), data_directory
    )


def read_terrace(data_directory: Path) -> Recording:
    area, first_test_frame = Area(x=(-0.5, 7), y=(-1.5, 9.5)), 2525
    labels = _read_labels(data_directory, 4, area, cell_size_m=0.25, cell_offset=0.5)
    cameras = tuple(
        read_tsai_camera(data_directory / "calibrations" / f"terrace-tsai-c{view}.xml", (360, 288))
        for view in range(4)
    )
    # EPFL labelled every 25th frame. The others have no valid ids, and x is half a cell too low.
    # Training frames are corrected, from training frames only. Test positions are unchanged.
    train_labels = {frame: people for frame, people in labels.items() if frame < first_test_frame}
    for frame in [frame for frame in labels if frame % 25]:
        people = labels[frame]._replace(ids=np.full_like(labels[frame].ids, UNKNOWN_ID))
        if frame in train_labels:
            people = people._replace(positions=people.positions + np.array([0.125, 0]))
            previous, following = (
                train_labels.get(frame // 25 * 25 + offset) for offset in (0, 25)
            )
            if previous and following:
                people = _interpolate_ids(people, previous, following, frame % 25 / 25)
        labels[frame] = people
    recording = _make_recording(data_directory, cameras, area, 25, labels, first_test_frame)
    unscored_frames = [frame for frame in recording.frames("test") if frame % 25 not in (0, 10)]
    return dataclasses.replace(recording, labels=recording.labels | dict.fromkeys(unscored_frames))


def _interpolate_ids(
    people: Labels, previous: Labels, following: Labels, fraction: float
) -> Labels:
    """Assigns each position within 0.5 m of an interpolated labelled position that label's id."""
    common_ids, i, j = np.intersect1d(previous.ids, following.ids, return_indices=True)
    expected_positions = (1 - fraction) * previous.positions[i] + fraction * following.positions[j]
    distances = cdist(people.positions, expected_positions)
    rows, columns = np.nonzero(distances < 0.5)
    is_matched = solve_max_cardinality_assignment(rows, columns, distances[rows, columns])
    ids = people.ids.copy()
    ids[rows[is_matched]] = common_ids[columns[is_matched]]
    return people._replace(ids=ids)


def _read_opencv_cameras(
    data_directory: Path, intrinsic_directory: str, names: tuple[str, ...], metres_per_unit: float
) -> tuple[Camera, ...]:
    return tuple(
        read_opencv_camera(
            data_directory / "calibrations" / intrinsic_directory / f"intr_{name}.xml",
            data_directory / "calibrations" / "extrinsic" / f"extr_{name}.xml",
            (1920, 1080),
            metres_per_unit,
        )
        for name in names
    )


def _validate_label_coverage(recording: Recording, data_directory: Path) -> Recording:
    """Rejects gaps in the labels, which would change the scores. Final images may lack labels."""
    last_frame = max(frame for frame, labels in recording.labels.items() if labels is not None)
    if gaps := [frame for frame, x in recording.labels.items() if x is None and frame < last_frame]:
        raise InputError(
            f"{data_directory / LABEL_DIRECTORY} has no file for frame {gaps[0]}. "
            "Restore it from the download."
        )
    return recording


def _read_labels(
    directory: Path, view_count: int, area: Area, cell_size_m: float, cell_offset: float = 0
) -> dict[int, Labels]:
    """Returns labels by frame. A `positionID` is the row-major index of a cell of `area`."""
    column_count, row_count = np.rint(area.extent / cell_size_m).astype(int)
    labels = {}
    for frame, path in _index_numbered_files(directory / LABEL_DIRECTORY, (".json",)).items():
        try:
            people = json.loads(read_text(path))
            if not isinstance(people, list):
                raise ValueError("it is not a list of people")
            numbers = np.array([(p["personID"], p["positionID"]) for p in people], float)
            if not ((np.abs(numbers) < 2**53) & (numbers == numbers.round())).all():
                raise ValueError("a personID or positionID is not an integer")
            ids, cells = numbers.reshape(-1, 2).T.astype(int)
            if ((cells < 0) | (cells >= column_count * row_count)).any():
                raise ValueError(f"a positionID is outside 0 to {column_count * row_count - 1}")
            corners = np.array([_parse_corners(person, view_count) for person in people], float)
            if not np.isfinite(corners).all():
                raise ValueError("a box has a value that is not a number")
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(
                f"{path} is an invalid label file: {cause}. Restore it from the download."
            ) from None
        corners = corners.reshape(len(people), view_count, 4)
        corners[(corners == -1).all(-1)] = np.nan
        boxes = np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)
        positions = (
            area.corner
            + (np.c_[cells % column_count, cells // column_count] + cell_offset) * cell_size_m
        )
        labels[frame] = Labels(ids, positions, boxes)
    return labels


def _find_images(data_directory: Path, view: int) -> dict[int, Path]:
    """Maps frame numbers to the image files of `view`, which counts from 0."""
    return _index_numbered_files(
        data_directory / "Image_subsets" / f"C{view + 1}", (".png", ".jpg", ".jpeg")
    )


def _make_recording(
    directory: Path,
    cameras: tuple[Camera, ...],
    area: Area,
    fps: float,
    labels: dict[int, Labels],
    first_test_frame: int,
) -> Recording:
    """Finds every step's images. A step that has images and no labels is unlabelled."""
    files = [_find_images(directory, view) for view in range(len(cameras))]
    frames = sorted(set(labels).union(*files))
    for view_files in files:
        if missing_frames := [frame for frame in frames if frame not in view_files]:
            view_directory = next(iter(view_files.values())).parent
            raise InputError(
                f"{view_directory} has no image for frame {missing_frames[0]} "
                f"({len(missing_frames)} missing in total). Restore it from the download."
            )
    for frame, people in labels.items():
        if (np.unique_counts(people.ids[people.ids >= 0]).counts > 1).any():
            raise InputError(
                f"{directory / LABEL_DIRECTORY}: frame {frame} has a duplicate personID. "
                "Restore it from the download."
            )
    _validate_calibrations(directory, cameras, list(labels.values()))
    return Recording(
        cameras,
        area,
        fps,
        {frame: labels.get(frame) for frame in frames},
        first_test_frame,
        functools.partial(_read_validated_images, files, cameras),
        tuple(view[frame] for frame in frames for view in files),
    )


def _validate_calibrations(
    directory: Path, cameras: tuple[Camera, ...], labels: list[Labels]
) -> None:
    """Detects a wrong or swapped calibration by projecting the labels to their boxes."""
    _, positions, boxes = map(np.concatenate, zip(*labels, strict=True))
    for view, camera in enumerate(cameras):
        pixels, is_in_front = camera.project_unbounded(np.c_[positions, np.zeros(len(positions))])
        corners, sizes = boxes[:, view, :2], boxes[:, view, 2:]
        errors = np.linalg.norm(pixels - corners - sizes * (0.5, 1), axis=1)
        if (is_in_front & (errors < sizes[:, 1] / 4)).sum() < np.isfinite(errors).sum() / 2:
            raise InputError(
                f"{directory / 'calibrations'}: camera {view + 1} (C{view + 1}) projects most "
                "labels far from their boxes. Restore its calibration from the download."
            )


def _read_validated_images(
    files: list[dict[int, Path]], cameras: tuple[Camera, ...], frame: int
) -> list[bytes]:
    encoded = [view[frame].read_bytes() for view in files]
    for view, camera, data in zip(files, cameras, encoded, strict=True):
        height, width, _ = decode_image(data, view[frame]).shape
        if (width, height) != camera.size:
            raise InputError(
                f"{view[frame]} is {width} x {height}, but its calibration and labels are for "
                f"{camera.size[0]} x {camera.size[1]}. Use the original images."
            )
    return encoded


def _parse_corners(person: dict, view_count: int) -> list[list[float]]:
    boxes = {box["viewNum"]: box for box in person["views"]}
    if set(boxes) != set(range(view_count)):
        raise ValueError(f"a person does not have views 0 to {view_count - 1}")
    return [
        [boxes[view][key] for key in ("xmin", "ymin", "xmax", "ymax")] for view in range(view_count)
    ]


def _index_numbered_files(directory: Path, suffixes: tuple[str, ...]) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for path in list_files(directory, suffixes) if directory.is_dir() else []:
        if path.stem.isdecimal() and files.setdefault(int(path.stem), path) != path:
            raise InputError(f"{path} and {files[int(path.stem)]} are the same frame. Remove one.")
    if not files:
        raise InputError(
            f"{directory} is missing, or has no numbered {' or '.join(suffixes)} files. "
            "Set --data to the download's root directory."
        )
    return dict(sorted(files.items()))
