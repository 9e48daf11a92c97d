"""`mvbev.label`, with boxes from files or from a stub detector."""

import os
from pathlib import Path

import numpy as np
import pytest
import yaml

from mvbev import label
from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.evaluation.scoring import score_files
from mvbev.jobs import labelling
from mvbev.jobs.track import track
from mvbev.readers.track_files import read_tracks, write_tracks
from mvbev.records import Tracks
from mvbev.zero_shot import view_detector
from tests.box_scenes import FRAME_COUNT, write_scene
from tests.sites import ROOM, STEPS, copy_site


@pytest.mark.parametrize("message", ["no person was detected", "never agree"])
def test_a_scene_with_no_consistent_boxes_writes_no_labels(tmp_path, message):
    path, rng = copy_site(tmp_path)[1](), np.random.default_rng(0)
    for view in range(4):
        count = 3 * (message == "never agree")
        boxes = {
            n: {"places": rng.uniform((0, 0, 9, 20), (350, 200, 60, 90), (count, 4))}
            for n in range(STEPS)
        }
        write_tracks(tmp_path / f"boxes{view}.csv", Tracks.from_frames(boxes), with_ids=False)
    with pytest.raises(SystemExit, match=message):
        label.main([str(path), f"--out={tmp_path / 'model_labels.csv'}"])
    assert not (tmp_path / "model_labels.csv").exists()


def test_labelling_resumes_and_its_labels_are_marked(tmp_path, monkeypatch):
    scene, save_scene = copy_site(tmp_path)
    for camera in scene["cameras"]:
        del camera["detections"]
    detected_frames = []

    def compute_record(camera, frame, _):
        detected_frames.append(frame.number)
        if len(detected_frames) == 41:
            raise KeyboardInterrupt
        boxes = ROOM.labels[frame.number].boxes[:, int(camera.source.name[-1]) - 1]
        boxes = np.pad(boxes[np.isfinite(boxes[:, 0])], [(0, 0), (0, 1)], constant_values=0.9)
        return original(camera, frame, boxes)

    original = view_detector._CameraDetector._compute_record
    monkeypatch.setattr(view_detector._CameraDetector, "_compute_record", compute_record)
    (tmp_path / "other.unsure.csv").touch()
    for name in ("labels", "other"):
        with pytest.raises(SystemExit, match=f"would replace .*{name}"):
            label.main([str(save_scene()), f"--out={tmp_path / name}.csv"])
    command = [str(save_scene()), f"--out={tmp_path / 'model_labels.csv'}"]
    with pytest.raises(SystemExit):
        label.main(command)
    label.main(command)
    assert len(detected_frames) == 4 * STEPS + 1
    scores = score_files(tmp_path / "model_labels.csv", tmp_path / "labels.csv")
    assert scores["model_labelled"] and scores["overall"]["moda"] > 95


def test_time_that_no_file_covers_is_reported_and_left_unlabelled(tmp_path):
    path = write_scene(tmp_path, lambda name, rows: rows[:20])
    with collect_diagnostics() as diagnostics:
        labelling.label_scene(path, tmp_path / "labels.csv", FRAME_COUNT, "")
    assert {item.uncovered_range_s for item in diagnostics} == {(5, 11.5)}
    assert read_tracks(tmp_path / "labels.csv").listed_frames.tolist() == list(range(10))


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_interrupted_write_leaves_no_labels_and_can_be_rerun(tmp_path, monkeypatch, is_killed):
    path, labels_path, replace = write_scene(tmp_path), tmp_path / "labels.csv", Path.replace

    def interrupt_commit(source, target):
        if target == labels_path:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt_commit)
        if is_killed:
            patch.setattr(labelling, "_roll_back_label_files", lambda _: None)
        labelling.label_scene(path, labels_path, 8, "")
    assert not labels_path.exists() and (tmp_path / "labels.unsure.csv").exists() == is_killed
    labelling.label_scene(path, labels_path, 8, "")
    assert len(read_tracks(labels_path).ids) == 16 and (tmp_path / "labels.unsure.csv").exists()


@pytest.mark.parametrize("change", ["offset", "tiles", "frame", "weights"])
def test_cached_boxes_are_reused_only_for_the_same_inputs(tmp_path, monkeypatch, change):
    path, weights_path, detected_frames = write_scene(tmp_path), tmp_path / "model.safetensors", []
    scene = yaml.safe_load(path.read_text())
    camera = scene["cameras"][0]
    del camera["detections"], scene["cameras"][1:]
    weights_path.touch()

    def detect_no_boxes(detector, _):
        detected_frames.append(len(detector.windows))
        return np.zeros((0, 5))

    def run_labelling():
        path.write_text(yaml.safe_dump(scene))
        with pytest.raises(InputError, match="no person was detected"):
            labelling.label_scene(path, tmp_path / "labels.csv", 2, str(tmp_path))

    monkeypatch.setattr(view_detector.PersonDetector, "__call__", detect_no_boxes)
    run_labelling()
    camera["offset"] = 1
    if change == "tiles":
        scene["area"] = {"x": [0, 60], "y": [0, 50]}
    if changed_path := {"frame": tmp_path / "frames/1.png", "weights": weights_path}.get(change):
        os.utime(changed_path, (0, 0))
    run_labelling()
    assert len(detected_frames) == (1 if change == "offset" else 2)  # the frames are equal
    assert (detected_frames[-1] > 1) == (change == "tiles")


def test_labels_equal_the_refined_tracks_of_the_same_scene(tmp_path):
    def drop_rows(name, rows):
        """The second person is undetected in one frame, and from frame 20 on."""
        return rows[(np.arange(len(rows)) % 2 == 0) | ((rows[:, 0] != 12) & (rows[:, 0] < 20))]

    path = write_scene(tmp_path, drop_rows)
    label.main([str(path), f"--out={tmp_path / 'labels.csv'}"])
    labels, tracks = read_tracks(tmp_path / "labels.csv"), track(path, out=tmp_path / "out").tracks
    assert labels.ids.tolist() == tracks.ids.tolist() and len(labels.ids) == FRAME_COUNT + 20
    np.testing.assert_allclose(labels.places, tracks.places, atol=1e-3)
