import itertools

import jax
import numpy as np
import pytest

from benchmarks.scenes import write_mp4
from mvbev.datasets.rendered_scenes import make_look_at_camera
from mvbev.geometry.boxes import get_centres
from mvbev.geometry.grid import Area
from mvbev.geometry.people import project_person_boxes
from mvbev.models.resnet import IMAGENET_MEAN, IMAGENET_STD
from mvbev.readers.images import decode_image
from mvbev.scenes.scene import open_scene
from mvbev.zero_shot import person_detector
from mvbev.zero_shot.person_detector import PERSON_CLASS, Detr
from mvbev.zero_shot.view_detector import ViewDetector
from tests.sites import ROOM

REPOSITORY = "facebook/detr-resnet-50"


@pytest.mark.torch
def test_equals_transformers_on_the_published_weights():
    import torch
    import transformers

    image = decode_image(ROOM.encoded_images(0)[0], "")[None, :250, :330]
    pixels = torch.tensor((image / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        expected = transformers.DetrForObjectDetection.from_pretrained(REPOSITORY).eval()(pixels)
    scores, boxes = jax.jit(Detr().apply)(
        {"params": person_detector.load_detr_params(REPOSITORY)["detr"]}, image
    )
    assert scores.max() > 0.5
    np.testing.assert_allclose(scores, expected.logits.softmax(-1)[..., PERSON_CLASS], atol=2e-3)
    np.testing.assert_allclose(
        np.c_[get_centres(boxes), boxes[..., 2:]], expected.pred_boxes, atol=2e-3
    )


@pytest.fixture
def input_shapes(monkeypatch):
    """The mock network detects white blobs that are at least 45 pixels tall."""
    from scipy import ndimage

    shapes = []

    def detect_blobs(_, images):
        shapes.append(images.shape[1:3])
        slices = ndimage.find_objects(ndimage.label(images[0, ..., 0] > 127)[0])
        boxes = np.reshape(
            [(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in slices], (-1, 4)
        )
        return 1.0 * (boxes[None, :, 3] >= 45), boxes[None] / np.tile(images.shape[2:0:-1], 2)

    monkeypatch.setattr(person_detector, "_predict_people", detect_blobs)
    monkeypatch.setattr(person_detector, "load_detr_params", lambda _: {"detr": None})
    return shapes


def test_tiling_detects_each_small_person_exactly_once(input_shapes):
    camera = make_look_at_camera(np.array([0, 0, 6]), np.array([0, 14, 0])).rescale(np.full(2, 8))
    boxes = project_person_boxes(
        camera,
        np.array([(x * y / 10, y) for x, y in [(-4, 29), (0, 25), (3, 27), (-2, 18), (1.5, 9)]]),
    )[0]
    image = np.zeros((*camera.size[::-1], 3), np.uint8)
    for left, top, width, height in boxes.astype(int):
        image[top : top + height, left : left + width] = 255
    detections = person_detector.PersonDetector(REPOSITORY, camera, Area((-12, 12), (7, 30)))(image)
    np.testing.assert_allclose(
        detections[detections[:, 0].argsort(), :4], boxes[boxes[:, 0].argsort()], atol=7
    )


def test_a_small_area_with_large_people_gets_a_small_input(input_shapes):
    camera = make_look_at_camera(np.array([0, 0, 3]), np.array([0, 6, 0])).rescale(np.full(2, 4))
    area = Area((-3, -2), (5, 6))
    for box in project_person_boxes(camera, np.array([[-3, 5], [-2, 6.0]]))[0].astype(int):
        image = np.zeros((*camera.size[::-1], 3), np.uint8)
        image[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = 255
        detections = person_detector.PersonDetector(REPOSITORY, camera, area)(image)
        np.testing.assert_allclose(detections[:, :4], [box], atol=4)
    assert len(input_shapes) == 2 and np.prod(input_shapes[0]) < 150_000


def test_only_changed_images_are_detected_and_a_resumed_run_skips_the_same(tmp_path, input_shapes):
    """Over sensor noise, a person appears in frame 3, and moves by 4 pixels in frame 6."""
    rng = np.random.default_rng(0)
    images = rng.normal(60, 4, (9, 360, 640, 3)).clip(0, 100).astype(np.uint8)
    images[3:6, 100:160, 200:220] = images[6:, 100:160, 204:224] = 255
    write_mp4(tmp_path / "v.mp4", images, 3)
    scene = open_scene(tmp_path / "v.mp4")
    for step_count in (5, 9):
        views = ViewDetector(scene, REPOSITORY, tmp_path / "cache")
        frame_sets = itertools.islice(views.iterate_timeline(3), step_count)
        lefts = [views(x.camera_frames)[0].boxes[:, 0].round(0).tolist() for x in frame_sets]
    assert len(input_shapes) == 3 and lefts[:3] == [[]] * 3
    np.testing.assert_allclose(lefts[3:], [[200]] * 3 + [[204]] * 3, atol=1)
