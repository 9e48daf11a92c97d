import math

import numpy as np
import pytest

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.readers.footage import VideoSource
from mvbev.scenes.datasets import FrameSeeker, select_frames
from mvbev.scenes.scene import Scene, Source
from mvbev.scenes.timeline import count_steps, iterate_timeline
from tests.readers.recordings import read_index, truncate_video, write_video

TIMES_WITH_GAP = np.r_[0:20, 50:60] / 10


def make_scene(*paths, offsets=(0, 0)):
    sources = [
        Source(path.stem, VideoSource.open([path], None, ""), offset)
        for path, offset in zip(paths, offsets, strict=False)
    ]
    return Scene(paths[0].parent, tuple(sources), is_aerial=len(paths) == 1)


def list_steps(scene, rate, numbers=()):
    return [
        (frames.frame_number, *(frame and frame.number for frame in frames.camera_frames))
        for frames in iterate_timeline(scene, rate, numbers)
    ]


@pytest.mark.parametrize("rate", [10, math.inf])
def test_full_rate_takes_every_jittered_frame(tmp_path, rate):
    times = np.arange(60) / 10 + np.tile([0, 0.04, -0.04], 20)
    scene = make_scene(write_video(tmp_path / "a.mp4", times=times))
    assert [frames.time for frames in iterate_timeline(scene, rate)] == pytest.approx(times)


def test_other_cameras_cover_a_gap_of_the_first(tmp_path):
    first = write_video(tmp_path / "a.mp4", times=TIMES_WITH_GAP)
    scene = make_scene(first, write_video(tmp_path / "b.mp4"))
    with collect_diagnostics() as diagnostics:
        steps = list_steps(scene, 1)
    assert steps == [(0, 0, 0), (10, 10, 10), *((n, None, n) for n in (20, 30, 40)), (50, 20, 50)]
    assert [(x.source, x.uncovered_range_s) for x in diagnostics] == [("camera a", None)]
    assert [frame.number for frame in FrameSeeker(scene)(50).camera_frames] == [20, 50]


def test_other_cameras_cover_a_gap_in_the_first_cameras_detections(tmp_path):
    scene = make_scene(*[write_video(tmp_path / "a.mp4")] * 2)
    steps = list_steps(scene, 1, [{0, 50}, None])
    assert steps == [(0, 0, 0), *((n, None, n) for n in (10, 20, 30)), (50, 50, 50)]


def test_steps_start_with_the_earliest_camera(tmp_path):
    scene = make_scene(*[write_video(tmp_path / "a.mp4", 30)] * 2, offsets=(2, 0))
    expected = [(-20, None, 0), (-10, None, 10), (0, 0, 20), (10, 10, 29), (20, 20, None)]
    assert list_steps(scene, 1) == expected
    assert count_steps(scene, 1) == 5


@pytest.mark.parametrize("rate", [0.2, 3, math.inf])
@pytest.mark.parametrize(("camera_count", "expected"), [(1, (2, 5)), (2, (3, 5))])
def test_time_that_no_camera_covers_is_reported(tmp_path, rate, camera_count, expected):
    paths = write_video(tmp_path / "a.mp4", times=TIMES_WITH_GAP), tmp_path / "b.mp4"
    write_video(paths[1], 30)
    with collect_diagnostics() as diagnostics:
        list_steps(make_scene(*paths[:camera_count]), rate)
    assert [x.uncovered_range_s for x in diagnostics if x.uncovered_range_s] == [expected]


@pytest.mark.parametrize("order", [1, -1])
def test_truncated_camera_fails_only_if_no_other_covers_its_end(tmp_path, order):
    truncated = truncate_video(write_video(tmp_path / "a.avi", codec="mjpeg"), 20)
    with collect_diagnostics() as diagnostics:
        steps = list_steps(make_scene(*[truncated, write_video(tmp_path / "b.mp4")][::order]), 1)
    assert steps[-1] == (50, *(None, 50)[::order])
    (diagnostic,) = diagnostics
    assert "a.avi is truncated" in diagnostic.message and not diagnostic.uncovered_range_s
    with pytest.raises(InputError, match=r"a\.avi is truncated"):
        list_steps(make_scene(*[truncated, write_video(tmp_path / "b.mp4", 30)][::order]), 1)


def test_labelled_frames_are_selected_by_time_stamp(tmp_path):
    times = np.r_[np.arange(30) / 10, 3 + np.arange(30) / 4]
    scene = make_scene(write_video(tmp_path / "a.mp4", times=times))
    selected_times, first_test_frame = select_frames(
        scene, np.array([20, 40, 50, 54]), 0.5, 2, needs_previous_step=True
    )
    assert first_test_frame == 50
    assert selected_times == pytest.approx({n: times[n] for n in (15, 20, 38, 40, 48, 50, 52, 54)})
    assert read_index(FrameSeeker(scene)(52).camera_frames[0]) == 52
