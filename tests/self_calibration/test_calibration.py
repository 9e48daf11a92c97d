import numpy as np
import pytest

from benchmarks import made_up_rigs
from benchmarks.self_calibration import run_rig_pass
from tests.self_calibration.rigs import CENTRES, render_rows


@pytest.mark.parametrize("fields_of_view", [(70, 70, 70), (55, 95, 75)])
def test_only_similar_lenses_are_fitted_as_one(tmp_path, fields_of_view):
    cameras = [
        made_up_rigs.make_camera(centre, (4, 3, 0.9), degrees)
        for centre, degrees in zip(CENTRES, fields_of_view, strict=True)
    ]
    path = made_up_rigs.write_scene(tmp_path, [None] * 3, list(map(render_rows, cameras)))
    fitted = run_rig_pass(path)[0].get_rig()[0]
    ratios = [a.intrinsics[0, 0] / b.intrinsics[0, 0] for a, b in zip(fitted, cameras, strict=True)]
    assert np.ptp(np.log(ratios)) < (0.007 if len(set(fields_of_view)) == 1 else 0.05)
