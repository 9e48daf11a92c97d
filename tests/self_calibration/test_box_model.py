import numpy as np
import pytest

from benchmarks.made_up_rigs import Walks, make_camera, render_boxes
from mvbev.self_calibration import bundle_adjustment
from mvbev.self_calibration.box_model import invert_symmetric, locate_people
from tests.self_calibration.rigs import CAMERAS, render_rows


@pytest.mark.parametrize("camera", [*CAMERAS, make_camera((4, 2.9, 6), (4, 3, 0), 100)])
def test_a_box_gives_its_person_s_position_from_any_direction(camera):
    rng, times = np.random.default_rng(0), np.arange(60)
    walks = Walks.sample(rng, (8, 6), 1, 60)
    rows = render_boxes(camera, walks, times, rng, noise=0)
    states, _ = locate_people(camera, rows[:, 1:], walks.heights[0])
    errors = states[:, :2] - walks.get_positions(times)[rows[:, 0].astype(int), 0]
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.08


def test_the_inverse_equals_lapack_s():
    factors = np.random.default_rng(0).normal(size=(20, 3, 5))
    matrices = factors @ factors.mT
    np.testing.assert_allclose(invert_symmetric(matrices), np.linalg.inv(matrices), rtol=1e-8)


@pytest.mark.parametrize("index", range(8))
def test_the_jacobian_equals_finite_differences(index):
    camera, free = bundle_adjustment.update_lens(CAMERAS[0], 0, 0), np.ones(9, bool)
    boxes = render_rows(camera, 10)[:, 1:]
    states = locate_people(camera, boxes, 1.7)[0] + 0.1
    arguments = boxes, states, np.zeros((len(boxes), 2)), free
    residuals, _, jacobians = bundle_adjustment._linearize(camera, *arguments)
    moved_camera = bundle_adjustment._update_camera(camera, 1e-5 * np.eye(9)[index])
    expected = (bundle_adjustment._linearize(moved_camera, *arguments)[0] - residuals) / 1e-5
    np.testing.assert_allclose(jacobians[..., index], expected, atol=0.02 * np.abs(expected).max())
