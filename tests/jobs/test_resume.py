"""A run that is stopped, repeated or changed detects only what the cache lacks."""

import dataclasses
import os

import av
import numpy as np
import pytest
import yaml

from benchmarks.scenes import write_mp4, write_yaml
from mvbev import api
from mvbev.datasets.roads import make_road_scene
from mvbev.jobs import step_spool
from mvbev.readers.images import decode_image
from mvbev.readers.video import VideoFile
from mvbev.registry import FAMILIES
from mvbev.scenes.scene import open_scene
from mvbev.zero_shot import view_detector
from mvbev.zero_shot.person_detector import PersonDetector
from mvbev.zero_shot.view_detector import ViewDetector
from tests.box_scenes import FRAME_COUNT, get_positions, write_scene


class StubDetector(api.Detector):
    """From above, its boxes depend on the two previous steps, as a real detector's may."""

    frames, stop_frame = [], None

    def __init__(self, model, area):
        super().__init__(model, area)
        self.is_cacheable = True

    def detect(self, steps):
        history = []
        for step in steps:
            if step.frame == StubDetector.stop_frame:
                raise KeyboardInterrupt
            StubDetector.frames.append(step.frame)
            history = [*history[-2:], step.images[0].mean() / 255]
            places = get_positions(step.frame)
            if self.model.is_aerial:
                places = np.c_[40 * places + sum(history), np.full((2, 2), 20)]
            detections = api.Detections(places, np.array([0.9, 0.4]), np.zeros((2, 0)))
            yield detections.where(detections.scores >= self.model.threshold)


@pytest.fixture
def run_track(tmp_path, monkeypatch):
    """Returns the text of tracks.csv, and the frames that the detector was run on."""
    for name in ("ground", "aerial"):
        monkeypatch.setitem(FAMILIES, name, api.Family(object, StubDetector, name == "aerial"))

    def run(scene, out="out", stop_frame=None, weights=0, **arguments):
        StubDetector.frames, StubDetector.stop_frame = [], stop_frame
        config = {"family": "ground" if "cameras" in scene else "aerial", "tracker": "ours"}
        model = api.Model(config, {"kernel": np.array([weights])}, 0.5, 2, 0.1)
        write_yaml(scene, tmp_path / "scene.yaml")
        arguments = {"no_video": True} | arguments
        api.track(tmp_path / "scene.yaml", out=tmp_path / out, model=model, **arguments)
        return (tmp_path / out / "tracks.csv").read_text(), StubDetector.frames

    return run


@pytest.fixture
def ground_scene(tmp_path):
    return yaml.safe_load(write_scene(tmp_path).read_text())


@pytest.fixture
def aerial_scene(tmp_path):
    """The camera pans by 4 pixels a frame."""
    image = decode_image(make_road_scene(1, 0, frame_count=1).shots[0].encoded_image(), "")
    images = (image[:192, 4 * n : 4 * n + 256].copy() for n in range(FRAME_COUNT))
    write_mp4(tmp_path / "v.mp4", images, 2)
    return {"source": "v.mp4", "gsd": 0.1}


@pytest.mark.parametrize("kind", ["ground_scene", "aerial_scene"])
def test_a_stopped_run_resumes_and_ends_with_the_same_tracks(tmp_path, run_track, request, kind):
    scene = request.getfixturevalue(kind)
    expected, _ = run_track(scene, "whole")
    with pytest.raises(api.InputError, match=r"Stopped.*same command to resume"):
        run_track(scene, stop_frame=17)
    for path in (tmp_path / "out/detection_cache").iterdir():  # as after a kill during a write
        path.write_bytes(path.read_bytes()[:-5])
    assert run_track(scene) == (expected, list(range(14, FRAME_COUNT)))
    assert run_track(scene) == (expected, [])
    assert not (tmp_path / "out/tracks.mp4").exists()


@pytest.mark.parametrize("kind", ["ground_scene", "aerial_scene"])
def test_spooled_images_replace_a_second_decoding(tmp_path, run_track, request, monkeypatch, kind):
    scene, read_frames, decoded_frames = request.getfixturevalue(kind), VideoFile.read_frames, []

    def record_frames(*arguments):
        for frame in read_frames(*arguments):
            decoded_frames.append(frame.number)
            yield frame

    def draw_video(max_bytes):
        monkeypatch.setattr(step_spool, "MAX_BYTES", max_bytes)
        decoded_frames.clear()
        run_track(scene, str(max_bytes), no_video=False)
        with av.open(tmp_path / f"{max_bytes}/tracks.mp4") as video:
            images = [frame.to_ndarray(format="gray") for frame in video.decode(video=0)]
        return np.float32(images), decoded_frames.count(FRAME_COUNT - 1)

    monkeypatch.setattr(VideoFile, "read_frames", record_frames)
    expected_images, pass_count = draw_video(0)
    assert len(expected_images) == FRAME_COUNT
    for max_bytes, expected_pass_count in ((1, pass_count), (2**30, pass_count / 2)):
        images, actual_pass_count = draw_video(max_bytes)
        assert actual_pass_count == expected_pass_count
        assert np.abs(images - expected_images).mean((1, 2)).max() < 2


@pytest.mark.slow
def test_only_a_change_to_the_detections_inputs_misses_the_cache(tmp_path, run_track, ground_scene):
    scene, camera = ground_scene, ground_scene["cameras"][1]
    tracks, _ = run_track(scene, end=2)
    scene["lines"] = {"middle": [[3, 0], [3, 5]]}
    assert run_track(scene, end=2) == (tracks, [])
    more_tracks, frames = run_track(scene, end=2, threshold=0.3, online=True)
    assert not frames and len(more_tracks) > 1.5 * len(tracks)
    assert run_track(scene, end=2, weights=1)[1]
    for change in (
        lambda: camera.update(offset=0.5),
        lambda: camera["tvec"].append(camera["tvec"].pop() + 1e-3),
        lambda: scene["area"].update(y=[0, 5.5]),
        lambda: scene.update(ignore=[[[0, 0], [1, 0], [1, 1]]]),
        lambda: os.utime(tmp_path / "frames/1.png", (0, 0)),
    ):
        change()
        assert run_track(scene, end=2)[1] == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ground_scene", "aerial_scene"])
def test_a_part_keeps_the_recordings_frames_times_and_origin(run_track, request, kind):
    scene = request.getfixturevalue(kind)
    whole, part = (
        np.genfromtxt(run_track(scene, online=True, **x)[0].splitlines(), delimiter=",", names=True)
        for x in ({}, {"start": "0:04", "duration": 5})
    )
    assert np.unique(part["frame"]).tolist() == list(range(8, 18))
    for name in ("time", "x", "y"):
        np.testing.assert_allclose(part[name][4:], whole[name][12:18], atol=0.15)


def test_self_calibration_costs_no_second_detection(tmp_path, monkeypatch, ground_scene):
    """The calibrated scene has other offsets, so its nearest frames are not the cached ones."""
    images = []
    monkeypatch.setattr(
        PersonDetector, "__call__", lambda _, x: images.append(x) or np.zeros((0, 5))
    )
    monkeypatch.setattr(view_detector, "has_changed", lambda *_: True)
    for camera in ground_scene["cameras"]:
        del camera["detections"]
    write_yaml(ground_scene | {"fps": 12}, tmp_path / "scene.yaml")
    scene = open_scene(tmp_path / "scene.yaml")
    bare_sources = tuple(dataclasses.replace(x, camera=None) for x in scene.sources)
    first, second, third = scene.sources
    sources = (
        first,
        dataclasses.replace(second, offset_s=1 / 12),
        dataclasses.replace(third, offset_s=-5 / 12),
    )
    for variant in (bare_sources, sources):
        views = ViewDetector(dataclasses.replace(scene, sources=variant), "", tmp_path / "cache")
        for frame_set in views.iterate_timeline(3):
            views(frame_set.camera_frames)
        assert 0 <= len(images) - 3 * FRAME_COUNT / 4 <= 2  # a camera's last frame may be new
