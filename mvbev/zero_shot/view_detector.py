"""Each camera's person boxes and their embeddings, through the detection cache."""

import copy
import math
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from mvbev.readers.cache_file import CacheFile
from mvbev.readers.images import Frame, Image
from mvbev.scenes import timeline
from mvbev.scenes.scene import Scene, Source
from mvbev.zero_shot.box_files import BoxFile
from mvbev.zero_shot.box_likelihood import ScoredBoxes
from mvbev.zero_shot.embedding import EMBEDDING_VERSION, embed_boxes
from mvbev.zero_shot.person_detector import PersonDetector, has_changed

OFFSET_RECORD = -1  # every other record's number is a frame's


class ViewBoxes(NamedTuple):
    boxes: ScoredBoxes  # in the pixels of `source.video.size`
    embeddings: Float[np.ndarray, "n d"]


class ViewDetector:
    """Detects in each frame once, however many passes or runs read it. Needs no calibration.

    `weights` is the person detector's repository ID or directory.
    """

    def __init__(self, scene: Scene, weights: str = "", cache_directory: Path | None = None):
        self.scene = scene
        self._cameras = [_CameraDetector(scene, x, weights, cache_directory) for x in scene.sources]

    def __call__(self, camera_frames: Sequence[Frame | None]) -> list[ViewBoxes | None]:
        """A camera gives None if it has no frame, or its `detections` file does not cover it."""
        pairs = zip(self._cameras, camera_frames, strict=True)
        return [frame and camera.detect_boxes(frame) for camera, frame in pairs]

    @property
    def files(self) -> list[BoxFile | None]:
        return [camera.file for camera in self._cameras]

    def with_scene(self, scene: Scene) -> Self:
        """Returns the same detections for a `scene` with other offsets, or a subset of cameras."""
        detector, cameras = copy.copy(self), {x.source.name: x for x in self._cameras}
        detector.scene, detector._cameras = scene, [cameras[x.name] for x in scene.sources]
        return detector

    def iterate_timeline(self, sampling_rate_hz: float) -> Generator[timeline.SynchronizedFrames]:
        """Uses only the frames for which a camera's `detections` file may have rows.

        After a change of offset, the steps use the cached frames, if those are near enough.
        """
        first_source = self.scene.sources[0]
        step_s = timeline.compute_stride(self.scene, sampling_rate_hz) / first_source.video.fps
        shifts_s = [
            camera.compute_shift(source.offset_s - first_source.offset_s, step_s)
            for camera, source in zip(self._cameras, self.scene.sources, strict=True)
        ]
        return timeline.iterate_timeline(self.scene, sampling_rate_hz, self.files, shifts_s)


class _CameraDetector:
    def __init__(
        self, scene: Scene, source: Source, weights: str, cache_directory: Path | None
    ) -> None:
        self.source, self.file, video = source, None, source.video
        self._reference_frame: Frame | None = None
        self._reference_thumbnail: Image | None = None
        self._reference_boxes = np.zeros((0, 5))

        def open_cache(detector_key: object) -> CacheFile:
            key = source.name, video.get_cache_key(), detector_key, EMBEDDING_VERSION
            return CacheFile(cache_directory, key)

        if path := source.detections_path:
            self.file = BoxFile(path, video.size, video.get_frame_numbers())
            self._cache = open_cache("file")  # each record is compared with the file's rows
            return
        self._detector = PersonDetector(weights, None, None, video.size)
        self._cache = open_cache(self._detector.get_cache_key())
        # Boxes from before the calibration was known are kept: its area is where they were found.
        if source.camera and scene.area and not self._cache.load_record(OFFSET_RECORD):
            self._detector = PersonDetector(weights, source.camera, scene.area, video.size)
            self._cache = open_cache(("calibrated", self._detector.get_cache_key()))

    def compute_shift(self, offset_s: float, step_s: float) -> float:
        """Returns the time from a step to the frame that the first pass's offset selected."""
        if self.file:
            return 0
        if not (record := self._cache.load_record(OFFSET_RECORD)):
            self._cache.append_record(OFFSET_RECORD, record := {"offset_s": np.array(offset_s)})
        shift_s = math.remainder(offset_s - record["offset_s"], step_s)
        return shift_s if abs(shift_s) <= timeline.SYNC_TOLERANCE_S else 0

    def detect_boxes(self, frame: Frame) -> ViewBoxes | None:
        boxes = self.file and self.file.get_boxes(frame.number)
        if self.file and boxes is None:
            return None
        record = self._cache.load_record(frame.number)
        if not record or not (boxes is None or np.array_equal(boxes, record["boxes"])):
            record = self._compute_record(frame, boxes)
            self._cache.append_record(frame.number, record)
        if not self.file and not record["is_reused"] and self._reference_frame is not frame:
            self._reference_frame, self._reference_thumbnail = frame, None
            self._reference_boxes = record["boxes"]
        return ViewBoxes(record["boxes"], record["embeddings"].astype(np.float32))

    def _compute_record(self, frame: Frame, boxes: ScoredBoxes | None) -> dict[str, np.ndarray]:
        size = self.source.video.size
        if boxes is None:
            image, boxes = self._detect_if_changed(frame)
        else:
            image = frame.load_image(timeline.compute_working_size(size))
        embeddings = embed_boxes(image, boxes[:, :4] * (image.shape[1] / size[0]))
        is_reused = np.array(self._reference_frame is not frame)
        return {"boxes": boxes, "embeddings": embeddings.astype(np.float16), "is_reused": is_reused}

    def _detect_if_changed(self, frame: Frame) -> tuple[Image, ScoredBoxes]:
        """Reuses the boxes of the last image that the network saw, if this one looks the same."""
        size, reference = self.source.video.size, self._reference_thumbnail
        if reference is None and self._reference_frame:  # whose boxes came from the cache
            reference = self._detector.compute_thumbnail(self._reference_frame.load_image(size))
        thumbnail = self._detector.compute_thumbnail(image := frame.load_image(size))
        if reference is None or has_changed(thumbnail, reference):
            self._reference_boxes = self._detector(image)
            self._reference_frame, reference = frame, thumbnail
        self._reference_thumbnail = reference
        return image, self._reference_boxes
