import numpy as np

from mvbev.datasets.rendered_scenes import make_demo_scene, make_look_at_camera, make_wildtrack_twin
from mvbev.datasets.renderer import Renderer
from tests.datasets.test_multi_camera import compute_foot_errors

CAMERA = make_look_at_camera(np.array([0, -5, 1.5]), np.array([0, 0, 1]))


def render_people(people):
    ids, positions = np.array(list(people), int), np.reshape(list(people.values()), (-1, 2))
    renderer = Renderer((CAMERA,), {0: (ids, positions)})
    return renderer.render_image(0, 0), renderer.compute_labels(0)


def compute_person_mask(people):
    return (render_people(people)[0] != render_people({})[0]).any(-1)


def test_box_bounds_the_rendered_person():
    left, top, width, height = render_people({3: (1, 0)})[1].boxes[0, 0]
    y, x = np.nonzero(compute_person_mask({3: (1, 0)}))
    drawn_bounds = [x.min(), y.min(), x.max(), y.max()]
    np.testing.assert_allclose(drawn_bounds, [left, top, left + width, top + height], atol=3)


def test_nearer_person_occludes_and_has_another_color():
    near, far, chest = {1: (0, 0)}, {2: (0, 1)}, (115, 191)
    for people in (near | far, far | near):
        assert render_people(people)[0][chest].tolist() == render_people(near)[0][chest].tolist()
    assert (
        compute_person_mask(far)[chest]
        and render_people(far)[0][chest].tolist() != render_people(near)[0][chest].tolist()
    )


def test_person_behind_the_camera_has_no_pixels_or_box():
    assert not compute_person_mask({1: (0, -8)}).any()
    assert np.isnan(render_people({1: (0, -8)})[1].boxes).all()


def test_demo_test_split_has_new_ids():
    scene = make_demo_scene()
    train, test = (
        {person for frame in scene.frames(split) for person in scene.labels[frame].ids}
        for split in ("train", "test")
    )
    assert len(test - train) > len(test) / 2
    assert max(compute_foot_errors(scene.cameras, scene.labels.values())) < 4


def test_twin_has_wildtrack_trajectories(real_data):
    twin = make_wildtrack_twin(real_data / "wildtrack")
    assert sum(len(twin.labels[frame].ids) for frame in twin.frames("test")) == 952
    assert max(compute_foot_errors(twin.cameras, twin.labels.values())) < 10  # of 540 rows
