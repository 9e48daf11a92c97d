import cv2
import numpy as np
import pytest
import shapely
from shapely import affinity

from mvbev.geometry import oriented
from mvbev.geometry.boxes import compute_giou, compute_iou, get_centres, make_boxes


def make_polygon(centre, shape):
    heading, length, breadth = shape
    rectangle = shapely.box(-length / 2, -breadth / 2, length / 2, breadth / 2)
    return affinity.translate(affinity.rotate(rectangle, heading), *centre)


def sample_boxes(rng, count, is_integer):
    """With `is_integer`, many edges and corners coincide."""
    centres = rng.uniform(-8, 8, (count, 2))
    shapes = rng.uniform([-360, 2, 2], [720, 30, 14], (count, 3))
    if is_integer:
        centres, shapes = (centres / 4).round() * 4, (shapes / [90, 4, 4]).round() * [90, 4, 4]
    return make_boxes(centres, oriented.compute_hull_sizes(shapes)), shapes


@pytest.mark.parametrize("is_integer", [False, True])
def test_oriented_iou_equals_shapely(is_integer):
    rng = np.random.default_rng(0)
    a, b = sample_boxes(rng, 500, is_integer), sample_boxes(rng, 500, is_integer)
    first, second = (
        list(map(make_polygon, get_centres(boxes), shapes)) for boxes, shapes in (a, b)
    )
    expected = shapely.area(shapely.intersection(first, second, grid_size=1e-9))
    expected /= shapely.area(first) + shapely.area(second) - expected
    assert (expected == 0).any() and (expected > 0.5).any()
    np.testing.assert_allclose(oriented.compute_oriented_iou(*a, *b), expected, atol=1e-7)
    np.testing.assert_allclose(oriented.compute_oriented_iou(*a, *a), 1)
    np.testing.assert_allclose(
        np.c_[a[0][:, :2], a[0][:, :2] + a[0][:, 2:]], shapely.bounds(first), atol=1e-9
    )


def test_iou_and_giou_equal_shapely():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 20, (2, 300, 4))
    first, second = (shapely.box(*x[:, :2].T, *(x[:, :2] + x[:, 2:]).T) for x in (a, b))
    union = shapely.union(first, second)
    expected = shapely.area(shapely.intersection(first, second)) / shapely.area(union)
    np.testing.assert_allclose(compute_iou(a, b), expected, atol=1e-9)
    hull_coverage = shapely.area(union) / shapely.area(shapely.envelope(union))
    np.testing.assert_allclose(compute_giou(a, b), expected - 1 + hull_coverage, atol=1e-9)


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("degrees", [0, 1, 37, 90, 180, 270, 359])
def test_transformed_boxes_match_transformed_corners(degrees, mirror):
    boxes, shapes = sample_boxes(np.random.default_rng(degrees), 50, is_integer=False)
    shapes[:4, 0] = 0, 360, 0.01, 359.99
    boxes = make_boxes(get_centres(boxes), oriented.compute_hull_sizes(shapes))
    affine = cv2.getRotationMatrix2D((5, 9), degrees, 1.3) * [mirror, 1, 1]
    expected_corners = cv2.transform(oriented.compute_corners(get_centres(boxes), shapes), affine)
    boxes, shapes = oriented.transform_boxes(affine, boxes, shapes)
    np.testing.assert_allclose(
        boxes, np.c_[expected_corners.min(1), np.ptp(expected_corners, axis=1)], atol=1e-9
    )
    front = get_centres(boxes) + oriented.make_unit_vectors(shapes[:, 0]) * shapes[:, 1:2] / 2
    np.testing.assert_allclose(front, expected_corners[:, :2].mean(1), atol=1e-9)


def test_90_degree_rotation_preserves_a_box_that_differs_from_its_hull():
    box, shape = np.array([[0.0, 0, 41, 17]]), np.array([[10.0, 30, 12]])
    rotated, _ = oriented.transform_boxes(np.array([[0, -2, 0], [2, 0, 0]]), box, shape)
    np.testing.assert_allclose(rotated, [[-34, 0, 34, 82]], atol=1e-9)


def test_angle_difference_wraps_at_360():
    a, b = np.array([[1, 359], [359, 1], [0, 360], [90, 270], [350, 100], [-10, 725]]).T
    assert oriented.compute_angle_difference(a, b).tolist() == [2, 2, 0, 180, 110, 15]
