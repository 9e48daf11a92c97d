"""Detects a scene's people with no training: a person detector in each view, then fusion."""

from mvbev.errors import InputError
from mvbev.pipeline.tracking import Pipeline
from mvbev.records import Detections
from mvbev.scenes.scene import Scene
from mvbev.scenes.timeline import SynchronizedFrames
from mvbev.zero_shot.box_files import CoverageCheck, check_box_sizes
from mvbev.zero_shot.fusion import Fusion
from mvbev.zero_shot.options import FusionOptions
from mvbev.zero_shot.view_detector import ViewDetector

NO_AGREEMENT_MESSAGE = (
    "the cameras show people, but never agree on a position in the area. The area may be wrong, a "
    "source may have another camera's calibration, the recordings may be far out of sync, or their "
    "detections may be for another image size. Check them with mvbev.preview."
)


class ZeroShotDetector:
    """For one pass over `scene`, whose sources are those of `view_detector`."""

    threshold = FusionOptions.threshold

    def __init__(self, scene: Scene, view_detector: ViewDetector) -> None:
        cameras, self.area = scene.get_rig()
        self._scene, self._view_detector = scene, view_detector
        self._fusion = Fusion(cameras, self.area)
        check_box_sizes(view_detector.files, scene)
        self._coverage = CoverageCheck(view_detector.files, cameras, self.area)
        self._has_box = self._has_strong_detection = False
        self.uncovered_ranges_s: list[tuple[float, float]] = []  # set by `finish`

    def create_pipeline(self) -> Pipeline:
        return Pipeline(self.threshold, self.area)

    def detect(self, frame_set: SynchronizedFrames) -> Detections:
        time, views = frame_set.time, self._view_detector(frame_set.camera_frames)
        frame_times = [frame.time if frame else time for frame in frame_set.camera_frames]
        self._fusion.cameras = [
            source.get_camera(frame_time) or camera
            for source, frame_time, camera in zip(
                self._scene.sources, frame_times, self._fusion.cameras, strict=True
            )
        ]
        boxes = [view and view.boxes for view in views]
        detections = self._fusion(
            boxes, time, frame_times, [view and view.embeddings for view in views]
        )
        strong_positions = detections.places[detections.scores >= self.threshold]
        self._coverage.add_step(frame_set, boxes, strong_positions)
        self._has_box |= any(view and len(view.boxes) for view in views)
        self._has_strong_detection |= len(strong_positions) > 0
        return detections

    def finish(self) -> None:
        """Reports incomplete `detections` files. Raises `InputError` if there was no person."""
        self.uncovered_ranges_s = self._coverage.report_gaps()
        if not self._has_box:
            raise InputError(
                f"{self._scene.path}: no person was detected in any camera. Check that people are "
                "in view, upright, and not tiny or in the dark."
            )
        if not self._has_strong_detection:
            raise InputError(f"{self._scene.path}: {NO_AGREEMENT_MESSAGE}")
