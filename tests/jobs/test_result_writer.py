"""Results in an output directory survive failures, signals and other runs."""

import signal

import av
import numpy as np
import pytest

from benchmarks.scenes import write_mp4, write_yaml
from mvbev import track
from mvbev.errors import exit_with_message
from mvbev.jobs import result_writer
from mvbev.jobs.options import TrackOptions
from mvbev.pipeline.tracking import DetectedStep, Pipeline
from mvbev.readers.track_files import read_tracks
from mvbev.records import Detections
from mvbev.scenes.scene import open_scene


def read_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def scene_path(tmp_path):
    """A blank video of 10 frames, in which one of two boxes is ignored and one crosses a line."""
    write_mp4(tmp_path / "v.mp4", [np.full((64, 128, 3), 99, np.uint8)] * 10, 2)
    rows = [f"{frame},{10 * frame},{top},10,8" for frame in range(10) for top in (5, 45)]
    (tmp_path / "boxes.csv").write_text("\n".join(["frame,left,top,width,height", *rows]))
    shapes = {
        "lines": {"middle": [[50, 0], [50, 64]]},
        "ignore": [[[0, 40], [128, 40], [128, 64], [0, 64]]],
    }
    write_yaml({"source": "v.mp4", **shapes}, tmp_path / "scene.yaml")
    return tmp_path / "scene.yaml"


def test_a_file_of_detections_keeps_a_scenes_outputs(tmp_path, scene_path):
    flags = [f"--detections={tmp_path / 'boxes.csv'}", f"--out={tmp_path / 'out'}"]
    track.main([str(scene_path), "--gsd=0.2", *flags])
    assert set(read_tracks(tmp_path / "out/tracks.csv").places[:, 1]) == {5}
    before = read_files(tmp_path / "out")
    assert before["lines.csv"].endswith(b"middle,0,1\n")
    assert b"motion could not be estimated in 9 of 9 steps" in before["report.html"]
    track.main(flags)
    after = read_files(tmp_path / "out")
    assert before.keys() == after.keys()
    assert {name for name in before if before[name] != after[name]} == {"tracks.csv", "tracks.txt"}


def track_steps(scene_path, output_directory, error=None):
    def generate_results():
        for frame in range(10):
            if error and frame == 4:
                raise error
            detections = Detections(np.array([[frame, 5, 9, 9.0]]), np.ones(1), np.zeros((1, 0)))
            yield DetectedStep(frame, frame / 2, detections)

    options = TrackOptions(output_directory)
    with result_writer.open_result_writer(open_scene(scene_path), options) as writer:
        tracks = writer.collect_tracks(generate_results(), Pipeline(0.5), 2)
        writer.write_outputs(tracks, tracks, {}, tracks.places[:, :2])
    return str(writer.get_result())


def test_an_interrupted_rerun_keeps_both_results(tmp_path, scene_path):
    track_steps(scene_path, tmp_path / "out")
    before = read_files(tmp_path / "out")
    with pytest.raises(result_writer.InputError, match=r"Stopped\. Up to 1\.5 s.*partial-1"):
        track_steps(scene_path, tmp_path / "out", KeyboardInterrupt)
    assert before.items() < read_files(tmp_path / "out").items()
    assert len(read_tracks(tmp_path / "out/partial-1/tracks.csv").ids) == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_the_tracker_keeps_its_step(tmp_path, scene_path, monkeypatch, number):
    update = Pipeline.update

    def interrupt_update(pipeline, time, detections):
        if time == 2:
            signal.raise_signal(number)
        return update(pipeline, time, detections)

    monkeypatch.setattr(Pipeline, "update", interrupt_update)
    with pytest.raises(SystemExit, match=r"Up to 2\.0 s"), exit_with_message():
        track_steps(scene_path, tmp_path / "out")
    with av.open(tmp_path / "out/tracks.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) == 5
