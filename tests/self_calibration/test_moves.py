import numpy as np
import pytest

from benchmarks.made_up_rigs import FPS, make_camera
from mvbev.self_calibration.clocks import refine_offsets, synchronize_views
from mvbev.self_calibration.moves import find_best_range, find_moves
from tests.self_calibration import rigs
from tests.self_calibration.rigs import CAMERAS, make_views, render_rows, splice_rows

TURNED_CAMERA = make_camera(rigs.CENTRES[1], (4.3, 3.5, 0.8), 95, -0.05, -3)
CARRIED_CAMERA = make_camera((9, 8, 3), (4, 3, 0.9), 95, -0.05)


@pytest.mark.parametrize("offsets_s", [(0, 0, 0), (0, 0.12, -7.5), (4.2, 0, 0)])
def test_offsets_are_found_to_a_fraction_of_a_frame_and_no_move_is(offsets_s):
    rows = [render_rows(x, offset_s=offset) for x, offset in zip(CAMERAS, offsets_s, strict=True)]
    views, clock_changes = find_moves(synchronize_views(make_views(CAMERAS, rows)))
    assert not clock_changes
    assert all(view.camera is camera for view, camera in zip(views, CAMERAS, strict=True))
    np.testing.assert_allclose([x.offset_s for x in refine_offsets(views)], offsets_s, atol=0.03)


@pytest.mark.parametrize(
    ("camera_count", "moved_camera"), [(2, TURNED_CAMERA), (3, TURNED_CAMERA), (3, CARRIED_CAMERA)]
)
def test_a_move_is_found_and_no_offset_is(camera_count, moved_camera):
    rows = [render_rows(camera, 180) for camera in CAMERAS[:camera_count]]
    rows[1] = splice_rows(rows[1], render_rows(moved_camera, 180), 70)
    views, clock_changes = find_moves(synchronize_views(make_views(CAMERAS[:camera_count], rows)))
    (moved_view,) = (view for view in views if view.camera is not CAMERAS[view.source_index])
    assert moved_view.source_index == 1 and not clock_changes
    assert moved_view.frame_times[[0, -1]] * FPS == pytest.approx([70, 179], abs=1.5)
    assert rigs.compute_floor_error(moved_view.camera, moved_camera) < 0.1
    assert not any(view.offset_s for view in refine_offsets(views))


def test_lost_frames_are_not_taken_for_a_move():
    rows = [render_rows(camera, 180) for camera in CAMERAS]
    rows[2] = splice_rows(rows[2], render_rows(CAMERAS[2], 180, offset_s=1.5), 110)
    views, (change,) = find_moves(synchronize_views(make_views(CAMERAS, rows)))
    assert all(view.camera is CAMERAS[view.source_index] for view in views)
    assert change.view.source_index == 2
    assert change.new_view.offset_s == pytest.approx(1.5, abs=0.1)


def test_the_best_range_equals_that_of_an_exhaustive_search():
    for values in np.random.default_rng(0).normal(size=(20, 9)):
        expected = max(values[start:stop].sum() for start in range(9) for stop in range(10))
        assert values[find_best_range(values)].sum() == pytest.approx(expected)
