"""Pasted vehicles and their targets, and the classes of a user's labels."""

import dataclasses

import numpy as np
import pytest
from ml_collections import ConfigDict

from benchmarks.scenes import write_yaml
from mvbev.families.aerial.examples import AugmentedCropMaker, CropMaker
from mvbev.families.aerial.pasting import Paster
from mvbev.geometry.boxes import get_centres
from mvbev.models.resnet import PADDING_COLOR
from mvbev.records import UNCERTAIN_ID, Step, Vehicles
from mvbev.scenes.datasets import read_aerial_scene
from mvbev.training.aerial_crops import Frame
from mvbev.training.derived_shapes import OrientedLabels
from tests.readers.recordings import write_images

SETTINGS = {"crop": 96, "zoom": (0.9, 1.1), "rotate": True, "recolour": False, "pasted_vehicles": 2}


def make_frame():
    """A white `long` vehicle, a black `short` one, and an uncertain label, on gray."""
    image = np.full((300, 300, 3), 120, np.uint8)
    image[140:156, 100:150], image[170:186, 150:180] = 255, 0
    boxes = np.array([[99.5, 139.5, 50, 16], [149.5, 169.5, 30, 16], [160, 110, 30, 16]])
    vehicles = Vehicles(np.array([1, 2, UNCERTAIN_ID]), boxes, np.c_[np.zeros(3), boxes[:, 2:]])
    labels = OrientedLabels(vehicles, np.zeros(3, bool))
    return Frame(Step(0, 0, (image,), (), vehicles), labels, None, "a", ("long", "short", "long"))


def test_every_target_lies_on_a_vehicle_of_its_class():
    frame, rng = make_frame(), np.random.default_rng(0)
    original = frame.step.images[0].copy()
    maker = AugmentedCropMaker(
        ConfigDict(SETTINGS), 8, ("long", "short"), Paster([frame], 0.11, rng)
    )
    counts, masked_count = [], 0
    for _ in range(60):
        image, _, (vehicles, class_indices, is_labelled) = maker(frame, rng)
        x, y = get_centres(vehicles.boxes[vehicles.present]).round().astype(int).clip(0, 95).T
        brightness, is_long = image[y, x, 0], class_indices[vehicles.present] == 0
        assert (brightness[is_long] > 160).all() and (brightness[~is_long] < 30).all()
        counts.append(len(x))
        masked_count += not is_labelled.all()
    assert max(counts) > 3 and 10 < masked_count < 60
    np.testing.assert_array_equal(frame.step.images[0], original)


@pytest.mark.parametrize("is_augmented", [False, True])
def test_a_roof_is_in_both_frames_and_covers_no_vehicle(is_augmented):
    frame, rng = make_frame(), np.random.default_rng(0)
    frame = frame._replace(previous=frame.step.images[0])
    frame.labels.vehicles.ids[2] = 3
    config = ConfigDict(SETTINGS | {"crop": 192, "pasted_vehicles": 0, "roof_probability": 1})
    maker = CropMaker(config, 3)
    if is_augmented:
        maker = AugmentedCropMaker(config, 3, (), Paster([frame], 0.11, rng))
    roof_count = 0
    for _ in range(30):
        image, previous, targets = maker(frame, rng)
        vehicles = targets.vehicles if is_augmented else targets
        x, y = get_centres(vehicles.boxes[vehicles.present]).round().astype(int).clip(0, 191).T
        assert np.isin(image[y, x], (0, 255, 120, *PADDING_COLOR)).all()
        masks = [~np.isin(x, (0, 255, 120, *PADDING_COLOR)).all(-1) for x in (image, previous)]
        assert (masks[0] != masks[1]).mean() < 0.05
        roof_count += masks[0].mean() > 0.1
    assert roof_count > 15


def test_vehicles_beyond_the_limit_are_not_negatives():
    frame, rng = make_frame(), np.random.default_rng(0)
    frame.labels.vehicles.ids[2] = 3
    config = ConfigDict(SETTINGS | {"pasted_vehicles": 0})
    maker = AugmentedCropMaker(config, 3, (), Paster([frame], 0.11, rng))
    for seed in range(20):
        full, limited = (
            x(frame, np.random.default_rng(seed))[2]
            for x in (maker, dataclasses.replace(maker, max_vehicles=1))
        )
        assert full.is_labelled.all()
        assert limited.is_labelled.all() == (full.vehicles.present.sum() <= 1)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("labels/classes.txt", "tram\r\nauto rickshaw\r\n", ("auto rickshaw", "tram")),
        ("data.yaml", "names: [tram, auto rickshaw]", ("auto rickshaw", "tram")),
        ("data.yaml", "names: {0: tram, 1: van/pickup}", ("van/pickup", "tram")),
        ("data.yaml", "nc: 2", ("1", "0")),
    ],
)
def test_stills_have_the_users_class_names(tmp_path, name, text, expected):
    write_images(tmp_path / "images", ["a.png"])
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("1 .2 .2 .2 .2\n0 .7 .7 .2 .2")
    (tmp_path / name).write_text(text)
    write_yaml({"source": "images", "labels": "labels", "gsd": 0.25}, tmp_path / "scene.yaml")
    (shot,) = read_aerial_scene(tmp_path / "scene.yaml", 0, 0.11).shots
    assert (shot.classes, shot.scale) == (expected, 0.11)
