"""Scores a model on the validation split while it trains."""

from mvbev.evaluation.split import PREFETCH, Split
from mvbev.metrics import scores
from mvbev.model_file import Model
from mvbev.pipeline.detector import LiveTracker
from mvbev.records import Tracks

METRICS = ("moda", "modp", "precision", "recall", "mota", "idf1", "hota")


def compute_validation_metrics(model: Model, split: Split) -> dict[str, float]:
    """Returns the online tracks' `METRICS` that the labels define. `moda` is always present."""
    counts = {}
    for name, steps in split.sequences.items():
        label_rows, track_rows = {}, {}
        for step, _, tracked in LiveTracker(model, split.area).run(steps.to_iter_dataset(PREFETCH)):
            track_rows[step.frame] = tracked.rows()
            if step.labels is not None:
                label_rows[step.frame] = step.labels.rows()
        pair = Tracks.from_frames(label_rows), Tracks.from_frames(track_rows)
        counts[name] = scores.count_detections(*pair) | scores.count_tracks(*pair)
    metrics = scores.summarise_counts(counts)["overall"]
    return {"moda": 0.0} | {key: metrics[key] for key in METRICS if metrics[key] is not None}
