"""A labelled scene as a dataset: cameras' frames, a flight's frames, or stills with YOLO labels."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from mvbev.datasets.recording import Flights, Recording, Shot
from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.geometry.boxes import get_centres, make_boxes
from mvbev.geometry.cameras import scale_pixels
from mvbev.geometry.grid import Area
from mvbev.geometry.people import project_person_boxes
from mvbev.geometry.polygons import is_inside_polygons
from mvbev.readers.frame_numbers import list_frame_files
from mvbev.readers.image_directory import ImageDirectory, list_images, read_image, read_image_size
from mvbev.readers.images import Frame, encode_image, resize_image
from mvbev.readers.track_files import read_tracks
from mvbev.readers.yolo import read_class_names, read_yolo
from mvbev.records import MODEL_LABELLED_COLUMN, UNCERTAIN_ID, Labels, Tracks, Vehicles
from mvbev.scenes import timeline
from mvbev.scenes.scene import Scene, read_scene

MODEL_GSD = 0.14  # metres per pixel, about that of KIT AIS and of the rendered roads
MIN_SIDE_PX, MAX_SIDE_PX = 32, 7700  # at the model's ground sample distance
STILL_INTERVAL_S = 60  # long enough that no still is used as another's previous frame
MAX_TRACKED_GAP_S = 2  # shorter gaps between test labels are filled with unlabelled steps


def get_uncertain_labels_path(labels_path: Path) -> Path:
    return labels_path.with_name(f"{labels_path.stem}.unsure.csv")


def read_camera_scene(path: Path, test_fraction: float) -> Recording:
    """The last `test_fraction` of the labelled frames are the test split."""
    scene = read_scene(path)
    cameras, area = timeline.get_working_cameras(scene), scene.get_rig()[1]
    tracks, uncertain_tracks = _read_labels(scene)
    assert tracks.listed_frames is not None
    times, first_test_frame = select_frames(
        scene, tracks.listed_frames, test_fraction, timeline.GROUND_RATE_HZ
    )

    def make_labels(frame: int) -> Labels:
        rows, uncertain_rows = (
            x.where(x.get_frame_slice(frame)) for x in (tracks, uncertain_tracks)
        )
        positions = np.r_[rows.places, uncertain_rows.places]
        boxes = [
            np.where(is_visible[:, None], view_boxes, np.nan)
            for view_boxes, is_visible in (
                project_person_boxes(camera, positions) for camera in cameras
            )
        ]
        return Labels(
            np.r_[rows.ids, np.full(len(uncertain_rows.ids), UNCERTAIN_ID)],
            positions,
            np.stack(boxes, 1),
        )

    seeker, labelled_frames = FrameSeeker(scene), set(tracks.listed_frames.tolist())
    return Recording(
        cameras,
        area,
        scene.sources[0].video.fps,
        {frame: make_labels(frame) if frame in labelled_frames else None for frame in times},
        first_test_frame,
        lambda frame: [
            encode_image(image, ".jpg") for image in timeline.decode_images(scene, seeker(frame))
        ],
        _list_source_files(scene),
        settings=(
            *scene.ignore.values(),
            *((source.offset_s, source.video.fps) for source in scene.sources),
        ),
        is_model_labelled=MODEL_LABELLED_COLUMN in tracks.columns,
        times=times,
    )


def _read_labels(scene: Scene) -> tuple[Tracks, Tracks]:
    """Returns the labels, and the positions that `mvbev.label` marked as uncertain."""
    if not scene.labels_path:
        raise InputError(
            f"{scene.path} needs `labels: labels.csv`. mvbev.label can write that file."
        )
    tracks = read_tracks(scene.labels_path, (MODEL_LABELLED_COLUMN,))
    if tracks.are_boxes or not len(tracks.ids):
        raise InputError(f"{scene.labels_path} needs people, as rows of frame,id,x,y in metres.")
    if Area(*scene.get_rig()[1]).expand(1).contains(tracks.places).mean() < 0.5:
        raise InputError(
            f"Most of {scene.labels_path} lies outside the area. Give x and y in metres, "
            "whatever the scene's units."
        )
    tracks = tracks.where(~is_inside_polygons(tracks.places, scene.ignore.values()))
    uncertain_path = get_uncertain_labels_path(scene.labels_path)
    has_uncertain = MODEL_LABELLED_COLUMN in tracks.columns and uncertain_path.exists()
    return tracks, read_tracks(uncertain_path) if has_uncertain else tracks.where(slice(0))


def compute_model_size(
    scene: Scene, size: tuple[int, int] | None = None, model_gsd: float | None = None
) -> tuple[int, int]:
    """Returns `size`, by default that of the scene's frames, rescaled to `model_gsd`."""
    size, model_gsd = size or scene.sources[0].video.size, model_gsd or MODEL_GSD
    width, height = (round(side * scene.get_gsd() / model_gsd) for side in size)
    if not MIN_SIDE_PX <= min(width, height) <= max(width, height) <= MAX_SIDE_PX:
        raise InputError(
            f"At this scale {scene.path} shows {width * model_gsd:.0f} x {height * model_gsd:.0f} "
            f"m, and the limits are {MIN_SIDE_PX * model_gsd:.0f} to "
            f"{MAX_SIDE_PX * model_gsd:.0f} m a side. Check the scale, or crop the images."
        )
    return width, height


def read_aerial_scene(path: Path, test_fraction: float, gsd: float = MODEL_GSD) -> Flights:
    """Resamples to `gsd`. The last `test_fraction` of the labelled frames are the test split."""
    scene = read_scene(path)
    compute_model_size(scene, model_gsd=gsd)
    if not scene.labels_path:
        raise InputError(f"{path} needs labels: a file of boxes, or a directory of YOLO files.")
    paths = [Path(part.path) for part in scene.sources[0].video.parts]
    if all(map(Path.is_dir, [scene.labels_path, *paths])):
        files = tuple(file for directory in paths for file in list_images(directory))
        shots = _read_stills(scene, files, scene.labels_path, test_fraction, gsd)
    else:
        files = _list_source_files(scene)
        shots = _read_flight(scene, scene.labels_path, test_fraction, gsd)
    if not any(shot.labels and len(shot.labels.ids) for shot in shots):
        raise InputError(
            f"{scene.labels_path} has no vehicle in any of the images. Check the path."
        )
    return Flights(tuple(shots), files, (1000 * scene.get_gsd(),))


def _read_flight(scene: Scene, labels_path: Path, test_fraction: float, gsd: float) -> list[Shot]:
    video, size = scene.sources[0].video, compute_model_size(scene, model_gsd=gsd)
    tracks = read_tracks(labels_path, (), video.size, video.get_frame_numbers())
    if not tracks.are_boxes or not len(tracks.ids) or (tracks.places[:, 2:] <= 1).any():
        raise InputError(f"{labels_path} needs boxes in pixels, as frame,id,left,top,width,height.")
    labelled_frames = (
        np.unique(tracks.frames) if tracks.listed_frames is None else tracks.listed_frames
    )
    times, first_test_frame = select_frames(
        scene, labelled_frames, test_fraction, timeline.AERIAL_RATE_HZ, needs_previous_step=True
    )
    seeker, scale = FrameSeeker(scene), np.divide(size, video.size)

    def load_jpeg(frame: int) -> bytes:
        (video_frame,) = seeker(frame).camera_frames
        assert video_frame
        return encode_image(video_frame.load_image(size), ".jpg")

    def get_vehicles(frame: int) -> Vehicles:
        rows = tracks.where(tracks.get_frame_slice(frame))
        shapes = np.c_[rows.shapes[:, 0] % 360, rows.shapes[:, 1:] * scale.mean()]
        shapes[np.isnan(shapes).any(1)] = np.nan
        return Vehicles(
            rows.ids,
            make_boxes(scale_pixels(get_centres(rows.places), scale), rows.places[:, 2:] * scale),
            shapes,
        )

    names = read_class_names(labels_path) if labels_path.is_dir() else {}
    classes = [names.get(x, x) for x in map(str, tracks.columns.get("class", ()))]
    return [
        Shot(
            "scene",
            "test" if frame >= first_test_frame else "train",
            frame,
            time,
            gsd,
            get_vehicles(frame) if frame in labelled_frames else None,
            functools.partial(load_jpeg, frame),
            tuple(classes[tracks.get_frame_slice(frame)]),
        )
        for frame, time in times.items()
    ]


def _read_stills(
    scene: Scene, files: Sequence[Path], labels_directory: Path, test_fraction: float, gsd: float
) -> list[Shot]:
    label_paths = {path.stem.lower(): path for path in list_frame_files(labels_directory)}
    class_names = read_class_names(labels_directory)
    if unmatched_stems := label_paths.keys() - {path.stem.lower() for path in files}:
        report_diagnostic(
            "skipped",
            scene.labels_path,
            f"{len(unmatched_stems)} of {len(label_paths)} label files, such as "
            f"{label_paths[min(unmatched_stems)].name}, have no image of the same name.",
        )
    first_test_frame = len(files) - math.ceil(len(files) * test_fraction)

    def make_shot(frame: int, path: Path) -> Shot:
        size = compute_model_size(scene, original_size := read_image_size(path), gsd)
        vehicles, classes = read_yolo(label_paths.get(path.stem.lower()), size, original_size)
        split = "test" if frame >= first_test_frame else "train"
        if split == "test":  # these shapes have no front, so no heading may be scored on them
            vehicles = vehicles._replace(shapes=vehicles.shapes * np.nan)
        return Shot(
            "scene",
            split,
            frame,
            frame * STILL_INTERVAL_S,
            gsd,
            vehicles,
            lambda: encode_image(resize_image(read_image(path), size), ".jpg"),
            tuple(class_names.get(name, name) for name in classes),
        )

    return list(itertools.starmap(make_shot, enumerate(files)))


def select_frames(
    scene: Scene,
    labelled_frames: Int[np.ndarray, "frames"],
    test_fraction: float,
    rate_hz: float,
    needs_previous_step: bool = False,
) -> tuple[dict[int, float], int]:
    """Returns the selected frames' times by frame number, and the first test frame.

    Times are seconds after the first camera's first frame. Training labels less than half a step
    apart are redundant, and are dropped.
    """
    fps, stride = scene.sources[0].video.fps, timeline.compute_stride(scene, rate_hz)
    numbers, times = _read_frame_times(scene, labelled_frames[0], labelled_frames[-1])
    labelled_indices = np.flatnonzero(np.isin(numbers, labelled_frames))
    if missing_count := len(labelled_frames) - len(labelled_indices):
        report_diagnostic(
            "skipped",
            scene.labels_path,
            f"{missing_count} labelled frames are missing from the recording.",
        )
    # Times in frame intervals. At a constant rate these are the frame numbers exactly.
    positions = np.round(times * fps, 6)

    def find_indices(targets: np.ndarray) -> Int[np.ndarray, "targets"]:
        return (positions.searchsorted(targets, "right") - 1).clip(0)

    train_indices, test_indices = np.split(
        labelled_indices, [len(labelled_indices) - math.ceil(len(labelled_indices) * test_fraction)]
    )
    train_indices = train_indices[
        np.unique(positions[train_indices].round() // math.ceil(stride / 2), return_index=True)[1]
    ]
    gap_indices = [
        find_indices(np.linspace(start, end, round((end - start) / stride), endpoint=False))
        for start, end in itertools.pairwise(positions[test_indices])
        if end - start <= MAX_TRACKED_GAP_S * fps
    ]
    selected_indices = np.unique(np.concatenate([train_indices, test_indices, *gap_indices]))
    if needs_previous_step:
        isolated_indices = selected_indices[
            np.diff(positions[selected_indices], prepend=-1) > 2 * stride
        ]
        selected_indices = np.union1d(
            selected_indices, find_indices(positions[isolated_indices] - stride)
        )
    return (
        dict(
            zip(numbers[selected_indices].tolist(), times[selected_indices].tolist(), strict=True)
        ),
        int(numbers[test_indices[0]] if len(test_indices) else labelled_frames[-1] + 1),
    )


def _read_frame_times(
    scene: Scene, first_labelled: int, last_labelled: int
) -> tuple[Int[np.ndarray, "frames"], Float[np.ndarray, "frames"]]:
    """Returns the scene's frame numbers up to `last_labelled`, and their times."""
    source, first_number = scene.sources[0], timeline.get_first_number(scene)
    frame_count = timeline.count_steps(scene, source.video.fps) + first_number
    max_number = 1.1 * frame_count + 1  # headers are approximate
    if source.video.has_constant_rate():
        is_past_end = frame_count > 0 and last_labelled > max_number
        numbers = np.arange(first_number, 0 if is_past_end else last_labelled + 1)
        times = numbers / source.video.fps
    else:
        reader, ticks = timeline.FrameReader(source), []
        for number, time, _ in timeline.iterate_ticks(scene, reader):
            ticks.append((number, time - source.offset_s))
            if number >= last_labelled or (reader.has_ended and number > max_number):
                break
        numbers, times = map(np.array, zip(*ticks, strict=True))
        if is_past_end := int(numbers[-1]) < last_labelled:
            if reader.error:
                raise reader.error
            frame_count = frame_count if len(scene.sources) > 1 else int(numbers[-1]) + 1
    if first_labelled < first_number or is_past_end:
        raise InputError(
            f"{scene.labels_path} has frames {first_labelled} to {last_labelled}, and the "
            f"recording has about {frame_count}. Count the first camera's frames from 0."
        )
    return numbers, times


def _list_source_files(scene: Scene) -> tuple[Path, ...]:
    return tuple(
        file
        for source in scene.sources
        for part in source.video.parts
        for file in (part.index.files if isinstance(part, ImageDirectory) else [Path(part.path)])
    )


class FrameSeeker:
    """Returns the cameras' frames at a frame number. Seeking backward decodes from the start."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._number = scene, math.inf
        self._readers: list[timeline.FrameReader] = []
        self._ticks: Iterator[tuple[int, float, Frame | None]] = iter(())

    def __call__(self, number: int) -> timeline.SynchronizedFrames:
        if number <= self._number:
            self._readers = list(map(timeline.FrameReader, self._scene.sources))
            self._ticks = timeline.iterate_ticks(self._scene, self._readers[0])
        first_reader, *other_readers = self._readers
        self._number, time, frame = next(
            (tick for tick in self._ticks if tick[0] >= number), (math.inf, math.inf, None)
        )
        # A neighbour replaces a damaged frame, as it does for the other cameras.
        if (self._number - number) * first_reader.interval_s <= timeline.SYNC_TOLERANCE_S:
            frames = (frame, *(reader.find_nearest(time) for reader in other_readers))
            if any(frames):
                return timeline.SynchronizedFrames(number, time, frames)
        raise first_reader.error or InputError(
            f"{self._scene.labels_path} needs frame {number}, which is damaged, missing or past "
            "the recording's end. Count the first camera's frames from 0, or remove the labels "
            "there."
        )
