import dataclasses
import itertools

import numpy as np
import pytest
import shapely

from mvbev.analysis.summary import Summary
from mvbev.jobs.scene_outputs import SceneAnalysis, write_annotated_video
from mvbev.records import Step, Tracks
from mvbev.viz import annotations, scene_video
from mvbev.viz.maps import SiteMap
from mvbev.viz.text import rasterise_text
from tests.viz.sites import EASTWARD, LINES, ZONES, analyse_site, find_color, read_frames


def test_each_name_is_on_its_own_shape_and_no_labels_overlap(tmp_path):
    analysis, _ = analyse_site(tmp_path, [(0, EASTWARD)], range(9))
    site_map = SiteMap(analysis.scene, Summary.create(analysis), analysis.path_sample, None)
    picture = site_map.draw_paths()
    labels = picture.annotations.labels
    boxes = [shapely.box(*x.centre - x.size / 2, *x.centre + x.size / 2) for x in labels]
    assert len(labels) == 3 * len(LINES) + len(ZONES)
    assert all(shapely.box(0, 0, *picture.size).contains(boxes))
    assert not any(a.intersects(b) for a, b in itertools.combinations(boxes, 2))
    for label in labels[-len(ZONES) :]:
        polygon = shapely.Polygon(site_map.project(ZONES[label.series.name])[0])
        assert polygon.contains(shapely.Point(label.centre))
    xs = {x.text: x.centre[0] for x in labels}
    assert xs["out"] < site_map.project(LINES["door"])[0][0, 0] < xs["in"]


@pytest.mark.parametrize("characters", ["北门", "입구", "łő", "אב"])
def test_characters_of_other_scripts_have_glyphs(characters):
    first, second = (rasterise_text(x, 20) for x in characters)
    assert first.any() and not np.array_equal(first, second)  # two placeholders would be equal


def test_the_video_has_the_scenes_time_and_highlights_each_new_count(tmp_path):
    analysis, tracks = analyse_site(tmp_path, [(20, EASTWARD[:6])], range(20, 26), zones={})
    camera = analysis.scene.sources[0].camera
    image = np.full((*camera.size[::-1], 3), 150, np.uint8)
    steps = (Step(time, time, (image,), (camera,)) for time in range(20, 26))
    write_annotated_video(tmp_path, analysis, steps, tracks)
    frames = read_frames(tmp_path / "tracks.mp4")
    assert list(frames) == [0, *range(20, 26)] and frames[0].mean() < 10
    highlight_color = 0.85 * np.array(scene_video.HIGHLIGHT_COLOR) + 0.15 * 255
    assert [t for t, x in frames.items() if len(find_color(x, highlight_color)) > 300] == [23]


def test_lines_follow_the_ground_in_a_moving_drones_video(tmp_path):
    scene = analyse_site(tmp_path, [(0, EASTWARD)], range(9))[0].scene
    width, height = scene.sources[0].video.size
    lines = {"a": np.array([(width / 2, -50), (width / 2, height + 50)])}
    analysis = SceneAnalysis(dataclasses.replace(scene, is_aerial=True, zones={}, lines=lines))
    no_rows = {"places": np.zeros((0, 4)), "ids": np.zeros(0, int), "time": np.zeros(0)}
    tracks = Tracks.from_frames({0: no_rows})
    analysis.add_steps(tracks, range(3))
    image = np.full((2 * height, 2 * width, 3), 128, np.uint8)
    poses = {
        0: np.eye(3),
        1: np.array([[1, 0, 30], [0, 1, 0], [0, 0, 1]]),
        2: np.full((3, 3), np.nan),
    }
    write_annotated_video(
        tmp_path, analysis, (Step(n, n, (image,), ()) for n in poses), tracks, poses
    )
    frames = read_frames(tmp_path / "tracks.mp4").values()
    xs = [find_color(x[height // 3 : height // 2], annotations.LINE_COLORS[0]) for x in frames]
    assert [xs[0].mean(), xs[1].mean()] == pytest.approx([width, width - 60], abs=1)
    assert not len(xs[2])
