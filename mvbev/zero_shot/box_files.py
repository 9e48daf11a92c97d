"""Reads a camera's `detections` file, and checks its image size and the time that it covers."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.geometry.people import project_person_boxes, unproject_to_floor
from mvbev.pipeline.tracking import find_frame_spacing
from mvbev.readers.frame_numbers import FrameNumbers
from mvbev.readers.images import Size
from mvbev.readers.mapped_tracks import count_rows, iterate_chunks, list_distinct
from mvbev.readers.track_files import read_detections
from mvbev.records import Tracks
from mvbev.scenes.scene import Scene, Source
from mvbev.scenes.timeline import SynchronizedFrames
from mvbev.zero_shot.box_likelihood import ScoredBoxes
from mvbev.zero_shot.fusion import Fusion
from mvbev.zero_shot.options import FusionOptions

PERSON_CLASSES = "person persons people pedestrian pedestrians human man woman child adult"
MIN_CONFIDENT_SCORE = 0.5
# Seconds without rows, at either end of the footage, that are tolerated: in one file, and in all.
MAX_UNLISTED_S, MAX_UNCOVERED_S = 5, 2
MIN_CONFLICT_STEPS = 10  # with people in view and no rows, that show a file to be incomplete

SCALES = (1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 4 / 3, 3 / 2, 2, 3, 4)
COMMON_SIDES_PX = (320, 416, 640, 960, 1280, 1920, 2560, 3840)  # of an image's longer side
SQUARE_SIDES_PX = (416, 640)  # of detectors' inputs
SAMPLE_STEP_COUNT, MAX_SINGLE_FILE_COUNT = 12, 4
# Fractions of a file's boxes that fit a person: below which it is suspect, and that confirm a size.
SUSPECT_MATCH_RATE, CONFIRMED_MATCH_RATE = 0.35, 0.6
MAX_OUTSIDE_RATE = 0.02
MAX_SAMPLE_ROW_COUNT = 20_000


class BoxFile:
    """As a container, holds the frame numbers that steps may use: every nth, if it lists those."""

    def __init__(self, path: Path, size: Size, frame_numbers: FrameNumbers | None = None) -> None:
        self._rows = rows = read_detections(path, size, frame_numbers)
        # A large file is memory-mapped, so no whole column may be copied.
        if (
            not rows.are_boxes
            or 0 < max(x.places[:, 3].max(initial=0) for x in iterate_chunks(rows)) <= 1
        ):
            raise InputError(f"{path} needs boxes in pixels: frame,left,top,width,height.")
        self.path, self.size, (self._frames, self.stride) = path, size, find_frame_spacing(rows)
        self.first_frame, self.last_frame = int(self._frames[0]), int(self._frames[-1])
        self._other_classes = _find_other_classes(rows, path)
        self._max_score = max(
            self._select_people(x).columns["score"].max(initial=1e-9) for x in iterate_chunks(rows)
        )
        stride = len(rows.ids) // MAX_SAMPLE_ROW_COUNT + 1
        self.sample = Tracks.concatenate(
            [
                self._select_people(x.where(np.arange(0, len(x.ids), stride)))
                for x in iterate_chunks(rows)
            ]
        )

    def __contains__(self, number: Any) -> bool:
        if self.stride:
            return (number - self.first_frame) % self.stride == 0
        is_in_range = self.first_frame <= number <= self.last_frame
        return not is_in_range or self._frames[self._frames.searchsorted(number)] == number

    def get_boxes(self, number: int) -> ScoredBoxes | None:
        """Returns None outside the file's range of frames, where the detector may not have run."""
        return self._read_boxes(number) if self.first_frame <= number <= self.last_frame else None

    def _read_boxes(self, number: int) -> ScoredBoxes:
        rows = self._select_people(self._rows.where(self._rows.get_frame_slice(number)))
        return np.c_[rows.places, rows.columns["score"].clip(0) / self._max_score]

    def _select_people(self, rows: Tracks) -> Tracks:
        if not len(self._other_classes):
            return rows
        return rows.where(~np.isin(rows.columns["class"], self._other_classes))

    def count_interior_people(self, number: int, camera: Camera, area: Area) -> int:
        """Counts confident boxes in a frame that are clear of the image's and the area's edges."""
        boxes = self._read_boxes(number)
        corners, sizes = boxes[:, :2], boxes[:, 2:4]
        is_interior = camera.contains(corners - sizes / 4)
        is_interior &= camera.contains(corners + 1.25 * sizes)
        is_interior &= area.expand(-0.5).contains(
            unproject_to_floor(camera, corners + sizes * (0.5, 1))
        )
        return int((is_interior & (boxes[:, 4] >= MIN_CONFIDENT_SCORE)).sum())


class CoverageCheck:
    """Tells a file that starts late or ends early from one whose camera had no person in view.

    The evidence is that other cameras find people in its view, or that several people appear or
    disappear at once in the area's interior.
    """

    def __init__(
        self, files: Sequence[BoxFile | None], cameras: Sequence[Camera], area: Area
    ) -> None:
        self._files, self._cameras, self._area = files, dict(zip(files, cameras, strict=True)), area
        # By file, and whether after its end: each step's time, whether people were in that
        # camera's view, and whether no camera had boxes.
        self._unlisted_steps = collections.defaultdict[tuple[BoxFile, bool], list](list)

    def add_step(
        self,
        frame_set: SynchronizedFrames,
        boxes: Sequence[ScoredBoxes | None],
        positions: Float[np.ndarray, "people 2"],
    ) -> None:
        # With an offset, one camera's recording may outlast the others', which is no gap.
        frame_count = sum(frame is not None for frame in frame_set.camera_frames)
        is_uncovered = frame_count >= min(len(boxes), 2) and all(x is None for x in boxes)
        for file, frame, camera_boxes in zip(
            self._files, frame_set.camera_frames, boxes, strict=True
        ):
            if file and frame and camera_boxes is None:
                has_conflict = project_person_boxes(self._cameras[file], positions)[1].any()
                steps = self._unlisted_steps[file, frame.number > file.last_frame]
                steps.append((frame_set.time, has_conflict, is_uncovered))

    def report_gaps(self) -> list[tuple[float, float]]:
        """Reports each incomplete file. Returns the time ranges that no camera covers."""
        uncovered_ranges_s = set()
        for (file, is_end), steps in self._unlisted_steps.items():
            times, conflicts, uncovered = map(np.array, zip(*steps, strict=True))
            uncovered_times, range_s = times[uncovered], None
            is_uncovered = uncovered.any() and np.ptp(uncovered_times) > MAX_UNCOVERED_S
            if not is_uncovered and np.ptp(times) <= MAX_UNLISTED_S:
                continue
            number = file.last_frame if is_end else file.first_frame
            people_count = file.count_interior_people(number, self._cameras[file], self._area)
            is_incomplete = people_count > 1 or conflicts.sum() >= MIN_CONFLICT_STEPS
            if not is_incomplete and not (people_count and is_uncovered):
                continue
            if is_incomplete and is_uncovered:
                range_s = round(float(uncovered_times[0]), 3), round(float(uncovered_times[-1]), 3)
                uncovered_ranges_s.add(range_s)
            report_diagnostic(
                "skipped" if is_incomplete else "note",
                file.path,
                f"its rows {'end early' if is_end else 'start late'}, at frame {number}, so it has "
                f"no boxes from {times[0]:.1f} to {times[-1]:.1f} s. "
                f"{'No camera covers' if is_uncovered else 'Only the other cameras cover'} "
                f"{'the end' if is_end else 'the start'}. Run the detector on the whole recording. "
                f"If no person was in view, add a row with only the {'last' if is_end else 'first'}"
                " frame's number.",
                range_s,
            )
        return sorted(uncovered_ranges_s)


def _find_other_classes(rows: Tracks, path: Path) -> Sequence[str]:
    """Returns the values of the `class` column that are neither a person's nor empty."""
    if "class" not in rows.columns:
        return []
    names = list_distinct(rows, lambda chunk: chunk.columns["class"]).tolist()
    classes = [name.strip().lower() for name in names]
    named_classes = [name for name in classes if name not in ("", "-1")]
    person_classes = set(named_classes) & set(PERSON_CLASSES.split())
    if len(named_classes) < 2:
        if named_classes and not person_classes and named_classes[0] not in ("0", "1"):
            report_diagnostic(
                "note", path, f"its only class, {named_classes[0]!r}, is taken to be people."
            )
        return []
    # A person is class 0 in YOLO's numbering, and class 1 in COCO's and MOTChallenge's.
    person_classes = person_classes or set(sorted({"0", "1"} & set(named_classes))[:1])
    if not person_classes:
        raise InputError(
            f"{path} has no class for people among {', '.join(named_classes[:20])}. Name that "
            "class person, or remove the class column to use every row."
        )
    other_names = [
        name for name, x in zip(names, classes, strict=True) if x not in (*person_classes, "", "-1")
    ]
    if other_count := count_rows(rows, lambda chunk: np.isin(chunk.columns["class"], other_names)):
        report_diagnostic(
            "repaired",
            path,
            f"class {', '.join(sorted(person_classes))} is taken to be people, and "
            f"{other_count} rows of other classes are ignored.",
        )
    return other_names


def check_box_sizes(files: Sequence[BoxFile | None], scene: Scene) -> None:
    """Rejects files whose boxes fit the calibration only when rescaled, or miss the image."""
    nonempty_files = [file for file in files if file and len(file.sample.ids)]
    candidates = {file: _list_candidate_sizes(file) for file in nonempty_files}
    if any(candidates.values()):
        _search_sizes(files, _sample_steps(files, scene.sources), candidates, scene)
    for file in nonempty_files:
        if (file.sample.places[:, :2] > file.size).any(1).mean() > MAX_OUTSIDE_RATE:
            (width, height), (right, bottom) = file.size, _compute_extent(file)
            raise InputError(
                f"{file.path}: its boxes reach x = {right:.0f} and y = {bottom:.0f}, and the "
                f"frames are {width} x {height}. They seem to be for another image size. Rescale "
                "them, or run the detector on this camera's source."
            )


def _search_sizes(
    files: Sequence[BoxFile | None],
    steps: list[list[ScoredBoxes | None]],
    candidates: dict[BoxFile, set[Size]],
    scene: Scene,
) -> None:
    min_view_count, (cameras, area) = min(len(candidates), 2), scene.get_rig()
    # With free heights, boxes at too small a scale would pass for children.
    options = FusionOptions(short_cost=np.inf)

    def match_boxes(group: Sequence[BoxFile], size: Size) -> tuple[dict, float]:
        """Returns each file's match rate, and the evidence, with `group` read as for `size`."""
        scales = [np.divide(f.size, size) if f and f in group else (1, 1) for f in files]
        (matched_counts, box_counts), total_evidence = np.zeros((2, len(files))), 0.0
        fusion = Fusion(cameras, area.expand(options.margin_m), options)
        for step in steps:
            detections = fusion(
                [
                    None if boxes is None else boxes * (*scale, *scale, 1)
                    for boxes, scale in zip(step, scales, strict=True)
                ]
            )
            has_box = fusion.box_indices >= 0
            is_confirmed = has_box.sum(1) >= min_view_count
            matched_counts += has_box[is_confirmed].sum(0)
            box_counts += [0 if boxes is None else len(boxes) for boxes in step]
            total_evidence += detections.scores[is_confirmed] @ has_box[is_confirmed].sum(1)
        rates = np.where(box_counts >= SAMPLE_STEP_COUNT / 2, matched_counts, np.nan)
        return dict(zip(files, rates / box_counts.clip(1), strict=True)), total_evidence

    rates, best_evidence = match_boxes((), (1, 1))
    suspects = [file for file in candidates if rates[file] < SUSPECT_MATCH_RATE]
    best = None
    for size in sorted({size for file in suspects for size in candidates[file]}):
        eligible = tuple(file for file in suspects if size in candidates[file])
        for group in dict.fromkeys([eligible, *zip(eligible[:MAX_SINGLE_FILE_COUNT])]):
            rates, evidence = match_boxes(group, size)
            group_rates = np.array([rates[file] for file in group])
            is_confirmed = group_rates.mean() > CONFIRMED_MATCH_RATE
            if is_confirmed and group_rates.min() > SUSPECT_MATCH_RATE and evidence > best_evidence:
                best, best_evidence = (group, size), evidence
    if best:
        group, (width, height) = best
        frame_sizes = dict.fromkeys("{} x {}".format(*file.size) for file in group)
        raise InputError(
            f"{' and '.join(str(file.path) for file in group)}: the boxes seem to be for an image "
            f"size of {width} x {height}, and the frames are {' and '.join(frame_sizes)}. Rescale "
            "them, or run the detector on each camera's source."
        )


def _compute_extent(file: BoxFile) -> Float[np.ndarray, "2"]:
    """Returns the largest right and bottom coordinates, without outliers."""
    return np.quantile(file.sample.places[:, :2] + file.sample.places[:, 2:4], 0.99, axis=0)


def _list_candidate_sizes(file: BoxFile) -> set[Size]:
    """Returns the other image sizes that would contain the boxes, without being far too large."""
    size, extent = np.array(file.size), _compute_extent(file)
    scales = [*SCALES, *(side / size.max() for side in COMMON_SIDES_PX)]
    sizes = np.r_[np.outer(scales, size), np.outer(SQUARE_SIDES_PX, (1, 1))].round()
    occupancy = (extent / sizes).max(1)
    is_candidate = (occupancy > 0.5) & (occupancy < 1.1) & (np.abs(sizes / size - 1).max(1) > 0.15)
    if (extent <= size).all():
        is_candidate &= (sizes < size).any(1)
    return {(int(width), int(height)) for width, height in sizes[is_candidate]}


def _sample_steps(
    files: Sequence[BoxFile | None], sources: Sequence[Source]
) -> list[list[ScoredBoxes | None]]:
    """Returns each camera's confident boxes at times with people, assuming constant frame rates."""
    pairs = list(zip(files, sources, strict=True))
    row_times = np.concatenate(
        [file.sample.frames / source.video.fps + source.offset_s for file, source in pairs if file]
    )

    def get_boxes(file: BoxFile, source: Source, time: float) -> ScoredBoxes | None:
        number = round((time - source.offset_s) * source.video.fps)
        boxes = file.get_boxes(number) if number in file else None
        return None if boxes is None else boxes[boxes[:, 4] >= MIN_CONFIDENT_SCORE]

    times = np.quantile(row_times, np.linspace(0, 1, SAMPLE_STEP_COUNT), method="nearest")
    return [
        [get_boxes(file, source, time) if file else None for file, source in pairs]
        for time in np.unique(times).tolist()
    ]
