import numpy as np
import pytest
import yaml

from benchmarks.made_up_rigs import FPS, SIZE, make_camera, write_scene
from benchmarks.scenes import write_mp4, write_yaml
from benchmarks.self_calibration import compare_cameras
from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.jobs import rig
from mvbev.jobs.track import track
from mvbev.scenes.scene import read_scene
from mvbev.self_calibration.sampling import Window
from mvbev.zero_shot import view_detector
from mvbev.zero_shot.view_detector import ViewDetector
from tests.self_calibration import rigs
from tests.self_calibration.rigs import AREA, CAMERAS, FLOOR_POINTS, render_rows, splice_rows

PIXELS = [camera.project_unbounded(FLOOR_POINTS)[0] for camera in CAMERAS]


def prepare_scene(path, output_directory=None):
    """Returns the completed scene, and the text of the diagnostics."""
    scene = read_scene(path)
    with collect_diagnostics() as diagnostics:
        scene = rig.prepare_rig(scene, ViewDetector(scene), FPS, output_directory)
    return scene, "\n".join(map(str, diagnostics))


def update_camera(path, index, **settings):
    values = yaml.safe_load(path.read_text())
    values["cameras"][index] |= settings
    write_yaml(values, path)


def test_bare_cameras_are_calibrated_and_an_unrelated_one_is_named(tmp_path):
    rows = [render_rows(CAMERAS[0]), render_rows(CAMERAS[1], offset_s=2.1)]
    path = write_scene(tmp_path, [None] * 3, [*rows, render_rows(CAMERAS[2], seed=1)])
    scene, text = prepare_scene(path, tmp_path / "out")
    assert "skipped: camera c2: it cannot be placed" in text and "% off" in text
    assert (tmp_path / "out/preview.html").exists()
    written = read_scene(tmp_path / "out/scene.yaml")
    errors_m, (slope, _) = compare_cameras(written.get_rig()[0], CAMERAS[:2], PIXELS[:2])
    assert errors_m.max() < 0.1 and abs(slope) == pytest.approx(1, abs=0.07)
    assert [x.offset_s for x in written.sources] == pytest.approx([0, 2.1], abs=0.05)
    assert written.area == scene.area
    assert written.area.contains(
        rigs.locate_floor_points(written.get_rig()[0][0], CAMERAS[0])
    ).all()
    assert prepare_scene(written.path)[1] == ""


@pytest.mark.slow
@pytest.mark.parametrize("key", ["known_length", "height"])
def test_one_measurement_fixes_the_scale(tmp_path, key):
    """The room is enlarged by a quarter, people included, so their height misleads."""
    path = write_scene(tmp_path, [None] * 3, [render_rows(x) for x in CAMERAS], units="cm")
    if key == "height":
        update_camera(path, 1, height=125 * float(CAMERAS[1].centre[2]))
    else:
        length = {"camera": "c1", "pixels": PIXELS[1][:2].ravel().tolist(), "length": 125 * 4}
        write_yaml(yaml.safe_load(path.read_text()) | {key: length}, path)
    prepare_scene(path, tmp_path / "out")
    cameras = read_scene(tmp_path / "out/scene.yaml").get_rig()[0]
    assert 1 / abs(compare_cameras(cameras, CAMERAS, PIXELS)[1][0]) == pytest.approx(1.25, rel=0.02)


def test_a_calibrated_camera_anchors_the_others_and_a_given_lens_is_kept(tmp_path):
    path = write_scene(tmp_path, [None, CAMERAS[1], None], [render_rows(x) for x in CAMERAS])
    update_camera(path, 2, K=CAMERAS[2].intrinsics.tolist())
    cameras = prepare_scene(path)[0].get_rig()[0]
    assert max(map(rigs.compute_floor_error, cameras, CAMERAS)) < 0.12
    np.testing.assert_allclose(
        cameras[1].camera_from_world, CAMERAS[1].camera_from_world, atol=1e-9
    )
    np.testing.assert_array_equal(cameras[2].intrinsics, CAMERAS[2].intrinsics)


def test_one_bare_camera_works_and_no_edited_or_foreign_file_is_replaced(tmp_path):
    path = write_scene(tmp_path, [None], [render_rows(CAMERAS[0])])
    content = path.read_bytes()
    scene, text = prepare_scene(path, tmp_path)
    assert "No second camera confirms" in text
    assert compare_cameras(scene.get_rig()[0], CAMERAS[:1], PIXELS[:1])[0] < 0.3
    first_result = (tmp_path / "scene-2.yaml").read_text()
    prepare_scene(path, tmp_path)
    assert not (tmp_path / "scene-3.yaml").exists()
    (tmp_path / "scene-2.yaml").write_text(edited := first_result + "interval: 60\n")
    prepare_scene(path, tmp_path)
    assert path.read_bytes() == content and (tmp_path / "scene-2.yaml").read_text() == edited
    assert (tmp_path / "scene-3.yaml").read_text() == first_result


def test_a_person_who_stands_still_calibrates_nothing(tmp_path):
    rows = np.array([[step, 300, 100, 40, 120] for step in range(30)])
    with pytest.raises(InputError, match="too few who walk"):
        prepare_scene(write_scene(tmp_path, [None, None], [rows, rows]))


@pytest.mark.slow
def test_a_move_in_a_long_recording_is_located_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(rig, "CHECK_WINDOW", Window(60, 0, 60))
    monkeypatch.setattr(rig, "PROBE_COUNT", 6)
    moved_camera = make_camera(rigs.CENTRES[0], (4.6, 2.6, 0.9), 60, -0.1, 2)
    rows = [render_rows(camera, 1500) for camera in CAMERAS[:2]]
    rows[0] = splice_rows(rows[0], render_rows(moved_camera, 1500), 1000)
    calls, detect = [], ViewDetector.__call__
    monkeypatch.setattr(ViewDetector, "__call__", lambda *x: calls.append(1) or detect(*x))
    scene, text = prepare_scene(write_scene(tmp_path, CAMERAS[:2], rows, area=AREA))
    ((time, camera),) = scene.sources[0].moves
    assert time == pytest.approx(1000 / FPS, abs=1) and not scene.sources[1].moves
    assert rigs.compute_floor_error(camera, moved_camera) < 0.1
    assert text.startswith("repaired: camera c0: it moved at 33") and len(calls) < 600


@pytest.mark.slow
def test_bare_cameras_are_tracked_across_a_move(tmp_path):
    moved_camera = make_camera(rigs.CENTRES[1], (4.6, 3.6, 0.9), 95, -0.05, -3)
    rows = [render_rows(camera, 180) for camera in CAMERAS]
    rows[1] = splice_rows(rows[1], render_rows(moved_camera, 180), 60)
    result = track(write_scene(tmp_path, [None] * 3, rows), out=tmp_path / "out", no_video=True)
    assert "camera c1: it moved at 20 s" in "".join(map(str, result.diagnostics))
    assert len(result.tracks.ids) == pytest.approx(4 * 180, rel=0.05)
    assert min(row[-1] for row in result.tables["cameras"][1:]) > 0.7


@pytest.mark.slow
def test_videos_alone_and_their_written_scene_detect_each_frame_once(tmp_path, monkeypatch):
    """The videos have two frames a step, and the offset is an odd number of frames."""
    image, detected_frames, rows = np.full((*SIZE[::-1], 3), 99, np.uint8), [], {}
    for name, camera, offset_s in zip("ab", CAMERAS, (0, 1.5), strict=False):
        write_mp4(tmp_path / f"{name}.mp4", [image] * 180, 2 * FPS)
        rows[name] = [render_rows(camera, 90, offset_s + x / (2 * FPS)) for x in (0, 1)]

    def detect_boxes(self, frame):
        detected_frames.append((self.source.name, frame.number))
        frame_rows = rows[self.source.name][frame.number % 2]
        boxes = frame_rows[frame_rows[:, 0] == frame.number // 2, 1:]
        return image, np.c_[boxes, np.ones(len(boxes))]

    monkeypatch.setattr(view_detector._CameraDetector, "_detect_if_changed", detect_boxes)
    first = track([tmp_path / "a.mp4", tmp_path / "b.mp4"], out=tmp_path / "out", no_video=True)
    path, first_count = tmp_path / "out/scene.yaml", len(detected_frames)
    path.write_text(path.read_text() + "lines: {middle: [[-2, 7], [2, 7]]}\n")
    second = track(path, out=tmp_path / "out", no_video=True)
    # The few extra frames are those after the first camera has ended, where the steps differ.
    assert len(detected_frames) == first_count <= 2 * 90 + 4 and len(second.tables["cameras"]) == 3
    assert len(second.tracks.ids) == pytest.approx(len(first.tracks.ids), abs=3)
    assert sum(second.tables["lines"][1][1:]) > 0
