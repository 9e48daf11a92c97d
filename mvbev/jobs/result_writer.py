"""Collects a recording's tracks step by step, and writes all outputs that derive from them."""

import array
import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mvbev.analysis import counting
from mvbev.errors import RESUME_HINT, InputError, defer_signals
from mvbev.geometry.polygons import is_inside_polygons
from mvbev.jobs import outputs, scene_outputs
from mvbev.jobs.options import TrackOptions
from mvbev.jobs.step_spool import StepSpool
from mvbev.jobs.walking_speed import check_walking_speed
from mvbev.pipeline.tracking import DetectedStep, Pipeline
from mvbev.readers.mapped_tracks import iterate_chunks, release_pages, store_tracks
from mvbev.records import Step, Tracks
from mvbev.result_directory import StagedResults
from mvbev.scenes import timeline
from mvbev.scenes.scene import Scene
from mvbev.tracking.camera_motion import CameraMotion
from mvbev.tracking.registration import Homography
from mvbev.viz.video import get_drawing_size


class ResultWriter:
    def __init__(
        self, scene: Scene, results: StagedResults, options: TrackOptions, spool: StepSpool
    ) -> None:
        self.scene, self.options, self._results, self._spool = scene, options, results, spool
        self._frames, self._times = array.array("q"), array.array("d")
        self.camera_motions: list[CameraMotion | None] = []
        self.summary_lines: list[str] = []
        self.failure: BaseException | None = None
        self.image_size = scene.sources[0].video.size  # of an aerial video's images

    @contextlib.contextmanager
    def defer_failure(self) -> Iterator[None]:
        """Once a step has been read, a failure or a signal leaves partial results."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if not self._times:
                raise
            self.failure, self._results.is_partial = self.failure or error, True

    def add_step(self, frame: int, time: float, camera_motion: CameraMotion | None) -> None:
        self._frames.append(frame)
        self._times.append(time)
        self.camera_motions.append(camera_motion)

    def store_images(self, step: Step) -> None:
        """Optional. Call it for every step, in order."""
        if self.options.has_video:
            self._spool.append_step(step)

    def get_frames(self) -> np.ndarray:
        return np.array(self._frames)

    def get_times(self) -> np.ndarray:
        return np.array(self._times)

    def collect_tracks(
        self, steps: Iterable[DetectedStep], pipeline: Pipeline, sampling_rate_hz: float
    ) -> Tracks:
        """Runs `pipeline` on `steps`, in bounded memory."""
        step_count = timeline.count_steps(self.scene, sampling_rate_hz) or None
        progress = tqdm(steps, "Tracking", step_count, unit="step")
        return store_tracks(self._run_pipeline(progress, pipeline), self._results.directory)

    def write_outputs(
        self,
        tracks: Tracks,
        drawn_tracks: Tracks,
        extra_tables: Mapping[str, counting.Table],
        ground_positions: np.ndarray | None = None,
        poses: Mapping[int, Homography] | None = None,
    ) -> None:
        """`drawn_tracks` are `tracks` in the video's pixels.

        `ground_positions` are for a view from above, in its first frame's pixels, and `poses` lead
        there from each frame's.
        """
        scene, directory, ignored = self.scene, self._results.directory, self.scene.ignore.values()
        if ground_positions is not None:
            is_kept = ~is_inside_polygons(ground_positions, ignored)
            tracks, drawn_tracks = tracks.where(is_kept), drawn_tracks.where(is_kept)
            ground_positions = ground_positions[is_kept]
        else:
            if ignored:
                chunks = iterate_chunks(tracks)
                kept = (x.where(~is_inside_polygons(x.places, ignored)) for x in chunks)
                tracks = drawn_tracks = store_tracks(kept, directory)
            check_walking_speed(
                scene.path, next(iterate_chunks(tracks)), scene.sources[0].video.fps
            )
        self._tracks, self._analysis = tracks, self._analyse_tracks(tracks, ground_positions)
        notes, has_video = list(self.summary_lines), self.options.has_video
        if self.failure:
            notes.append(f"Tracking ended at {self._times[-1]:.1f} s. {self._describe_failure()}")
        outputs.write_track_files(directory, tracks)
        self._tables = scene_outputs.write_results(
            directory, self._analysis, notes, extra_tables, None, tracks if has_video else None
        )
        if has_video:
            with self.defer_failure():
                steps = tqdm(self._load_steps(), "Drawing", len(self._times), unit="step")
                scene_outputs.write_annotated_video(
                    directory, self._analysis, steps, drawn_tracks, poses
                )

    def get_result(self) -> outputs.TrackResult:
        """Call after the `open_result_writer` context has ended. Raises any deferred failure."""
        directory = self._results.directory
        location = outputs.describe_tracks(directory, len(self._analysis.track_totals))
        if not self.failure:
            names = " and ".join(
                x for x in (outputs.REPORT_FILE, outputs.VIDEO_FILE) if (directory / x).exists()
            )
            summary = "\n".join([*self.summary_lines, f"{location}, beside {names}."])
            return outputs.TrackResult(self._tracks, self._tables, directory, summary)
        location = f"Up to {self._times[-1]:.1f} s, {location}."
        if isinstance(self.failure, KeyboardInterrupt):
            location += f" {RESUME_HINT}"
        if isinstance(self.failure, InputError | OSError | KeyboardInterrupt):
            raise InputError(f"{self._describe_failure()} {location}")
        self.failure.add_note(location)
        raise self.failure

    def _run_pipeline(self, steps: Iterable[DetectedStep], pipeline: Pipeline) -> Iterator[Tracks]:
        refiner, chunk = pipeline.create_refiner(self.options.online), None
        below_count = detection_count = 0
        with self.defer_failure():
            for frame, time, detections in steps:
                with defer_signals():
                    scores = detections.scores[detections.scores >= pipeline.min_score]
                    below_count += int((scores < pipeline.threshold).sum())
                    detection_count += len(scores)
                    tracked = pipeline.update(time, detections)
                    self.add_step(frame, time, detections.camera_motion)
                    chunk = refiner.add_step(frame, time, tracked, detections.camera_motion)
                release_pages()  # of the cameras' `detections` files
                if chunk:
                    yield chunk
                    chunk = None
        if not self._times:
            raise InputError(f"{self.scene.path} has no frames between --start and --end.")
        self.summary_lines.append(
            outputs.describe_threshold(pipeline.threshold, below_count, detection_count)
        )
        yield from filter(None, [chunk, refiner.finish()])  # a signal may have left a chunk

    def _analyse_tracks(
        self, tracks: Tracks, positions: np.ndarray | None
    ) -> scene_outputs.SceneAnalysis:
        analysis, times = scene_outputs.SceneAnalysis(self.scene), self.get_times()
        row_index = step_index = 0
        for chunk in iterate_chunks(tracks):
            assert chunk.listed_frames is not None
            rows = slice(row_index, row_index := row_index + len(chunk.ids))
            steps = slice(step_index, step_index := step_index + len(chunk.listed_frames))
            analysis.add_steps(chunk, times[steps], None if positions is None else positions[rows])
        analysis.end_tracks()
        return analysis

    def _describe_failure(self) -> str:
        cause = "Stopped" if isinstance(self.failure, KeyboardInterrupt) else str(self.failure)
        return f"{cause.rstrip('.')}."

    def _load_steps(self) -> Iterator[Step]:
        """Decodes the source again only for the steps that the spool lacks."""
        numbers = iter(self._frames)
        yield from (step for step, _ in zip(self._spool.iterate_steps(), numbers, strict=False))
        sources = self.scene.sources
        max_side_px = max(get_drawing_size(sources[0].video.size, len(sources)))
        with contextlib.closing(timeline.iterate_timeline(self.scene, np.inf)) as frame_sets:
            for number in numbers:
                frame_set = next(x for x in frame_sets if x.frame_number >= number)
                if not self.scene.is_aerial:
                    yield timeline.load_step(self.scene, frame_set, max_side_px)
                elif frame := frame_set.camera_frames[0]:
                    yield Step(number, frame_set.time, (frame.load_image(self.image_size),), ())
                release_pages()


@contextlib.contextmanager
def open_result_writer(
    scene: Scene, options: TrackOptions, detections_path: Path | None = None
) -> Iterator[ResultWriter]:
    input_paths: Sequence[Path | None] = [
        detections_path,
        scene.labels_path,
        *(source.detections_path for source in scene.sources),
        *(Path(part.path) for source in scene.sources for part in source.video.parts),
    ]
    directory, keeps_scene_files = options.output_directory, bool(detections_path)
    with (
        outputs.stage_outputs(directory, input_paths, keeps_scene_files) as results,
        tempfile.TemporaryFile(dir=results.directory) as file,
    ):
        yield ResultWriter(scene, results, options, StepSpool(file, results.directory))
