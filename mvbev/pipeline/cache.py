"""Caches a trained model's detections, so that another run or tracker needs no network."""

import collections
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import jax
import numpy as np

from mvbev.model_file import Model
from mvbev.models.layers import get_feature_dtype
from mvbev.pipeline.detector import Detector, detect_steps
from mvbev.readers.cache_file import CacheFile
from mvbev.records import Detections, Step
from mvbev.scenes.timeline import SynchronizedFrames

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Config keys that the detections do not depend on.
IGNORED_KEYS = (
    *("tracker", "tracker_options", "threshold", "heading_weight"),
    *("eval_every", "eval_dataset", "checkpoint_every", "keep_checkpoints"),
)
MAX_SCORE_FLOOR = 0.05  # low enough that one cache serves both trackers, and most thresholds
WARM_UP_STEP_COUNT = 2  # earlier steps on which a detector's result may depend


def compute_model_key(model: Model) -> object:
    """Covers the weights, the config, the arithmetic and this package's source code."""
    digest = hashlib.sha256()
    for weights in jax.tree.leaves(model.params):
        digest.update(np.ascontiguousarray(weights))
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    config = {key: value for key, value in model.config.items() if key not in IGNORED_KEYS}
    return digest.hexdigest(), config, jax.default_backend(), np.dtype(get_feature_dtype()).name


def detect_with_cache(
    detector: Detector,
    cache: CacheFile,
    frame_sets: Iterable[SynchronizedFrames],
    load_step: Callable[[SynchronizedFrames], Step],
    needs_images: bool = False,
) -> Iterator[tuple[Step, Detections]]:
    """Like `detect_steps`. A step with cached detections has no images, unless `needs_images`."""
    frame_sets = iter(frame_sets)
    recent = collections.deque[SynchronizedFrames](maxlen=WARM_UP_STEP_COUNT + 1)
    for frame_set in frame_sets:
        recent.append(frame_set)
        if not (record := cache.load_record(frame_set.frame_number)):
            break
        empty_step = Step(frame_set.frame_number, frame_set.time, (), ())
        yield load_step(frame_set) if needs_images else empty_step, Detections(**record)
    else:
        return
    steps = map(load_step, itertools.chain(recent, frame_sets))
    for step, detections in itertools.islice(detect_steps(detector, steps), len(recent) - 1, None):
        cache.append_record(step.frame, detections._asdict())
        yield step, detections


class DetectionCache:
    """For evaluation: one file per model, data and sequence, with one record for all its steps."""

    def __init__(self, directory: Path, model: Model, data_fingerprint: str) -> None:
        self._directory, self._key = directory, (compute_model_key(model), data_fingerprint)

    def load_detections(self, sequence: str, min_score: float) -> list[Detections] | None:
        """Returns each step's detections, if they were stored down to `min_score` or lower."""
        record = CacheFile(self._directory, (self._key, sequence)).load_record(0)
        if not record or record.pop("min_score") > min_score:
            return None
        steps = collections.defaultdict[int, dict](dict)
        for name, values in record.items():
            index, field = name.split("/")
            steps[int(index)][field] = values
        return [Detections(**steps[index]) for index in range(len(steps))]

    def save_detections(self, sequence: str, min_score: float, steps: list[Detections]) -> None:
        arrays = {f"{i}/{k}": x for i, step in enumerate(steps) for k, x in step._asdict().items()}
        cache = CacheFile(self._directory, (self._key, sequence))
        cache.append_record(0, arrays | {"min_score": np.array(min_score)})
