import cv2
import numpy as np
import pytest

from mvbev.families.transtrack.examples import HistoryMaker, PairMaker
from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres, make_boxes
from mvbev.geometry.cameras import make_pixel_grid
from mvbev.records import Step, Vehicles
from mvbev.training.aerial_crops import Frame
from mvbev.training.config import load_config
from mvbev.training.derived_shapes import OrientedLabels


def render_frame(frame_index, ids, centres, headings):
    """Draws each vehicle as a red spot at its front and a green spot at its rear."""
    shapes, image = np.array([(h, 30, 12.0) for h in headings]), np.zeros((500, 500, 3))
    for channel, side in enumerate((15, -15)):
        for spot in centres + side * oriented.make_unit_vectors(shapes[:, 0]):
            image[..., channel] += np.exp(-((make_pixel_grid(500, 500) - spot) ** 2).sum(-1) / 8)
    vehicles = Vehicles(
        np.array(ids), make_boxes(centres, oriented.compute_hull_sizes(shapes)), shapes
    )
    step = Step(frame_index, frame_index / 2, ((255 * image).astype(np.uint8),), (), vehicles)
    return Frame(step, OrientedLabels(vehicles, np.array(ids) == 5))


@pytest.mark.parametrize("rotate", ["true", "false"])
@pytest.mark.parametrize("heading", [0, 0.2, 45, 90, 200, 359.8])
def test_targets_match_the_image_under_flips_rotations_and_crops(heading, rotate):
    pair = [render_frame(n, [5], np.array([[240.0 + 20 * n, 250]]), [heading]) for n in (0, 1)]
    maker = PairMaker(load_config("transtrack", {"recolour": "false", "rotate": rotate}), 3)
    headings = []
    for seed in range(30):
        images, targets = maker(pair, np.random.default_rng(seed))
        for image, present, (box, *_), (shape, *_), _ in zip(images, *targets, strict=True):
            assert present.tolist() == [(np.abs(get_centres(box) - 79.5) < 80).all(), False, False]
            if (np.abs(get_centres(box) - 79.5) < 50).all() and not image[..., 2].any():
                spots = (cv2.moments(image[..., channel].copy()) for channel in (0, 1))
                front, rear = (np.array([m["m10"], m["m01"]]) / m["m00"] for m in spots)
                np.testing.assert_allclose(get_centres(box), (front + rear) / 2, atol=0.1)
                np.testing.assert_allclose(
                    oriented.make_unit_vectors(shape[0]) * shape[1], front - rear, atol=0.2
                )
                headings.append(round(shape[0]) % 360)
    assert (
        len(set(headings)) > 4
        if rotate == "true"
        else set(headings) == {round(heading) % 360, round(180 - heading) % 360}
    )


def test_a_row_is_the_same_vehicle_in_both_frames():
    centres = np.array([[240.0, 250], [260, 230]])
    pair = render_frame(0, [5, 2], centres, [0, 90]), render_frame(1, [9, 5], centres, [90, 0])
    config = load_config("transtrack", {"crop": "1024"})
    _, targets = PairMaker(config, 4)(pair, np.random.default_rng(0))
    assert targets.present.tolist() == [[True, True, False, False], [False, True, True, False]]
    assert targets.directed.tolist() == [[False, True, False, False]] * 2


def test_histories_and_futures_stay_aligned_across_gaps():
    frames = [
        render_frame(n, [5 if n != 3 else 6], np.array([[20.0 * n, 50]]), [0]) for n in range(8)
    ]
    maker = HistoryMaker.create(
        load_config("transtrack", {"histories": "40", "zoom": "1,1"}), [frames]
    )
    for history, future in zip(*maker(0, np.random.default_rng(0)), strict=True):
        step_indices = np.r_[history[:, 4], history[0, 4] + np.arange(1, 6)]
        distances = np.linalg.norm(
            get_centres(np.r_[history[:, :4], future]) - get_centres(history[0, :4]), axis=1
        )
        assert (np.isfinite(distances) == np.isin(step_indices, [0, 1, 2, 4, 5, 6, 7])).all()
        assert np.nanmax(np.abs(distances - 20 * np.abs(step_indices - step_indices[0]))) < 4
