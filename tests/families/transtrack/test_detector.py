import numpy as np
import pytest

from mvbev.families.transtrack.detector import (
    TILE_MARGIN_PX,
    compute_tile_corners,
    crop_tile,
    suppress_seam_duplicates,
)
from mvbev.geometry.boxes import make_boxes

TILE_SIZE = 256


@pytest.mark.parametrize("shape", [(1, 1), (100, 256), (257, 90), (377, 1284), (1000, 901)])
def test_tiles_cover_the_frame_and_overlap_by_two_margins(shape):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    rebuilt = np.zeros((shape[0] + TILE_SIZE, shape[1] + TILE_SIZE, 3), np.uint8)
    corners = compute_tile_corners(image.shape, TILE_SIZE)
    for left, top in corners:
        rebuilt[top : top + TILE_SIZE, left : left + TILE_SIZE] = crop_tile(
            image, (left, top), TILE_SIZE
        )
    np.testing.assert_array_equal(rebuilt[: shape[0], : shape[1]], image)
    assert all(
        (np.diff(np.unique(starts)) <= TILE_SIZE - 2 * TILE_MARGIN_PX).all() for starts in corners.T
    )


@pytest.mark.parametrize("seed", range(3))
def test_each_of_thousands_of_vehicles_is_kept_once(seed):
    rng = np.random.default_rng(seed)
    positions = np.stack(np.meshgrid(np.arange(5, 1500, 37), np.arange(5, 1100, 19)), -1).reshape(
        -1, 2
    )
    corners = compute_tile_corners((1100, 1500), TILE_SIZE)
    tile_positions = positions - corners[:, None]
    tile_indices, vehicles = np.nonzero(
        ((tile_positions >= 0) & (tile_positions < TILE_SIZE)).all(-1)
    )
    noisy = positions[vehicles] + rng.uniform(-1.5, 1.5, (len(vehicles), 2))
    boxes = make_boxes(noisy, np.tile([32.0, 14], (len(noisy), 1)))
    keep = suppress_seam_duplicates(
        boxes, rng.random(len(boxes)), tile_indices, corners + (TILE_SIZE - 1) / 2
    )
    assert len(positions) > 2000 and sorted(vehicles[keep]) == list(range(len(positions)))
