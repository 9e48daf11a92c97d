"""Tracks made-up objects, and reports which ids each one got."""

import collections

import numpy as np

from mvbev.pipeline.tracking import DetectedStep, Pipeline
from mvbev.records import Detections


def track_objects(get_objects, duration_s, fps, area=None, noise_std=0.0, get_fields=None):
    """Returns the online tracks' and the refined tracks' set of ids for each object.

    `get_objects(time)` maps names to a point or box, or to None if the object is not detected.
    `get_fields(names)` gives further fields of `Detections`.
    """
    rng, pipeline, names_by_score = np.random.default_rng(0), Pipeline(0.5, area), {}
    steps = [(time, get_objects(time)) for time in np.arange(0, duration_s, 1 / fps)]
    width = next(len(x) for _, objects in steps for x in objects.values() if x)
    for frame, (time, objects) in enumerate(steps):
        names = [name for name, geometry in objects.items() if geometry]
        geometry = np.reshape([objects[name] for name in names], (-1, width)).astype(float)
        geometry += rng.normal(0, noise_std, geometry.shape)
        scores = 0.9 + 1e-3 * rng.random(len(names))  # distinct, so they identify the rows
        names_by_score |= dict(zip(scores, names, strict=True))
        detections = Detections(geometry, scores, geometry[:, :0])
        detections = detections._replace(**get_fields(names) if get_fields else {})
        pipeline.add_steps([DetectedStep(frame, time, detections)])
    results = []
    for tracks in (pipeline.get_online_tracks(), pipeline.refine_tracks()):
        results.append(ids := collections.defaultdict(set))
        for track_id, score in zip(tracks.ids.tolist(), tracks.columns["score"], strict=True):
            if np.isfinite(score):
                ids[names_by_score[score]].add(track_id)
    return results


def has_one_id_each(ids, object_count):
    return [len(x) for x in ids.values()] == [1] * object_count and (
        len(set().union(*ids.values())) == object_count
    )
