import dataclasses
import functools

import numpy as np

from mvbev.datasets.kit_ais import read_kit_ais
from mvbev.datasets.roads import make_road_scene
from mvbev.geometry import oriented
from mvbev.readers.images import decode_image
from mvbev.records import Step
from mvbev.training.derived_shapes import complete_shapes


def load_steps(shots):
    images = (decode_image(shot.encoded_image(), "") for shot in shots)
    return [Step(s.frame, s.time, (i,), (), s.labels) for s, i in zip(shots, images, strict=True)]


def compute_derivation_errors(steps):
    fill_nan = functools.partial(np.full_like, fill_value=np.nan)
    shapeless_steps = [
        dataclasses.replace(s, labels=s.labels._replace(shapes=fill_nan(s.labels.shapes)))
        for s in steps
    ]
    vehicles, directed = zip(*complete_shapes(shapeless_steps), strict=True)
    _, boxes, shapes = map(np.concatenate, zip(*vehicles, strict=True))
    expected = np.concatenate([step.labels.shapes for step in steps])
    angles = oriented.compute_angle_difference(shapes[:, 0], expected[:, 0])
    return (
        angles,
        oriented.compute_oriented_iou(boxes, shapes, boxes, expected),
        np.concatenate(directed),
    )


def test_derived_shapes_match_rendered_shapes_under_camera_motion():
    angles, ious, directed = compute_derivation_errors(load_steps(make_road_scene(1, 0).shots))
    assert 0.3 < directed.mean() < 0.8  # the others are stationary
    assert angles[directed].max() < 3 and np.median(ious) > 0.85
    assert np.median(np.minimum(angles, 180 - angles)[~directed]) < 5


def test_derived_shapes_are_near_the_real_labels_and_never_replace_them(real_data):
    shots = read_kit_ais(real_data / "kit_ais").shots
    steps = load_steps([shot for shot in shots if shot.sequence == "MunichCrossroad01"])
    angles, ious, directed = compute_derivation_errors(steps)
    assert directed.sum() > 100 and angles[directed].mean() < 5 and np.median(ious) > 0.85
    for step, (vehicles, directed) in zip(steps, complete_shapes(steps), strict=True):
        assert (vehicles.shapes == step.labels.shapes).all() and directed.all()
