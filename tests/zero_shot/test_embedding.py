import numpy as np

from mvbev.datasets.rendered_scenes import make_demo_scene
from mvbev.readers.images import decode_image
from mvbev.zero_shot.embedding import embed_boxes
from mvbev.zero_shot.fusion import Fusion

ROOM = make_demo_scene(step_count=12)


def detect_people(fusion, frame, edit_image=lambda image: image):
    """Returns the true id and the embedding of each person who has an embedding."""
    labels = ROOM.labels[frame]
    boxes = [x[np.isfinite(x[:, 0])] for x in labels.boxes.swapaxes(0, 1)]
    images = [edit_image(decode_image(x, frame)) for x in ROOM.encoded_images(frame)]
    scored_boxes = [np.c_[x, np.ones(len(x))] for x in boxes]
    detections = fusion(scored_boxes, embeddings=list(map(embed_boxes, images, boxes)))
    detections = detections.where(detections.embeddings.any(1) & (detections.scores > 0.5))
    distances = np.linalg.norm(detections.places[:, None] - labels.positions, axis=2)
    return labels.ids[distances.argmin(1)], detections.embeddings


def test_the_nearest_embedding_two_seconds_earlier_is_the_same_persons():
    fusion = Fusion(ROOM.cameras, ROOM.area)
    steps, is_correct = [detect_people(fusion, frame) for frame in range(12)], []
    for (earlier_ids, earlier), (later_ids, later) in zip(steps[3:], steps[7:], strict=False):
        nearest_ids = earlier_ids[(later @ earlier.T).argmax(1)]
        is_correct.extend((nearest_ids == later_ids)[np.isin(later_ids, earlier_ids)])
    assert len(is_correct) > 20 and np.mean(is_correct) > 0.8


def test_grey_images_give_equal_embeddings():
    _, embeddings = detect_people(Fusion(ROOM.cameras, ROOM.area), 0, lambda x: 0 * x + 99)
    assert len(embeddings) > 1
    np.testing.assert_allclose(embeddings @ embeddings.T, 1)


def test_no_boxes_and_a_box_outside_the_image_give_the_same_embedding_size():
    image = np.zeros((9, 9, 3), np.uint8)
    empty, outside = (embed_boxes(image, x) for x in (np.zeros((0, 4)), np.full((1, 4), 50)))
    assert empty.shape == (0, outside.shape[1]) and np.isfinite(outside).all()
