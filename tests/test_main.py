"""The training command, on a downscaled real config."""

import dataclasses
import json
import shutil

import cv2
import jax
import numpy as np
import pytest
import safetensors.numpy

from mvbev import api
from mvbev.datasets.rendered_scenes import make_demo_scene
from mvbev.errors import InputError
from mvbev.evaluation.scoring import score_files
from mvbev.families.multiview.detector import MultiViewDetector
from mvbev.files import acquire_lock
from mvbev.main import main
from mvbev.model_file import Model
from mvbev.readers.track_files import read_tracks
from mvbev.tfds_builders import BUILDERS
from tests import downloads

TINY_FLAGS = [
    "--config=configs/dir.py",
    "--config.pretrained=",
    "--config.image_size=96,64",
    "--config.cell=0.25",
    "--config.model.channels=16",
    "--config.model.frozen_stages=0",
    "--config.encoder_rate=0.5",
    "--config.steps=100",
    "--config.batch_size=2",
    "--config.checkpoint_every=90",
]


@pytest.fixture(scope="module")
def finished_workdir(tmp_path_factory, optimize_compilation):
    workdir = tmp_path_factory.mktemp("a run é")
    main([*TINY_FLAGS, f"--workdir={workdir}"])
    return workdir


@pytest.fixture
def workdir(finished_workdir, tmp_path):
    return shutil.copytree(finished_workdir, tmp_path / "run")


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())["overall"]


def list_modification_times(directory):
    paths = [path for path in directory.rglob("*") if "detection_cache" not in path.parts]
    return {path: path.stat().st_mtime_ns for path in paths}


def test_a_run_learns_and_leaves_its_files(finished_workdir):
    assert read_metrics(finished_workdir / "eval")["moda"] > 30
    assert (
        (finished_workdir / "eval/demo.csv")
        .read_text()
        .startswith("frame,id,x,y,time,score,speed\n")
    )
    assert cv2.imread(str(finished_workdir / "eval/demo.png")).std() > 20
    assert cv2.imread(str(finished_workdir / "eval/demo_trajectories.png")).std() > 20
    assert (
        cv2.VideoCapture(str(finished_workdir / "eval/demo.mp4")).get(cv2.CAP_PROP_FRAME_COUNT)
        == 100
    )
    assert b"train/supcon" in next((finished_workdir / "logs").glob("events.*")).read_bytes()


def test_score_reproduces_the_evaluation(finished_workdir):
    output_directory, expected = finished_workdir / "eval", read_metrics(finished_workdir / "eval")
    detection = score_files(output_directory / "labels", output_directory / "detections")["overall"]
    tracking = score_files(output_directory / "labels", output_directory)["overall"]
    for name, value in expected.items():
        is_detection = name.startswith(("mod", "detection", "precision", "recall"))
        assert (detection if is_detection else tracking)[name] == value, name


def test_a_live_loop_gives_the_evaluations_tracks_and_metrics(finished_workdir):
    sequences, area = api.load_test_split("dir")
    live, steps = api.LiveTracker(api.load_model(finished_workdir), area), list(sequences["demo"])
    tracks = api.Tracks.from_frames({step.frame: live.update(step).rows() for step in steps})
    written = read_tracks(finished_workdir / "eval/demo.csv")
    np.testing.assert_array_equal(tracks.ids, written.ids)
    np.testing.assert_allclose(tracks.places, written.places, atol=1e-4)
    labels = api.Tracks.from_frames({step.frame: step.labels.rows() for step in steps})
    assert (
        api.score_tracks(labels, tracks)["mota"] == read_metrics(finished_workdir / "eval")["mota"]
    )
    assert api.draw(steps[9], tracks, area).std() > 20
    with pytest.raises(InputError, match="needs an area"):
        api.LiveTracker(api.load_model(finished_workdir))


def test_a_workdir_in_use_is_rejected(workdir):
    with acquire_lock(workdir), pytest.raises(SystemExit, match="Another process is writing"):
        main([*TINY_FLAGS, f"--workdir={workdir}"])


def test_resuming_ends_with_the_same_weights(finished_workdir, workdir):
    (workdir / "model.safetensors").unlink()
    shutil.rmtree(workdir / "checkpoints/100")
    checkpoint_times = list_modification_times(workdir / "checkpoints/90")
    main([*TINY_FLAGS, f"--workdir={workdir}"])
    resumed, uninterrupted = Model.load(workdir), Model.load(finished_workdir)
    jax.tree.map(np.testing.assert_array_equal, resumed.params, uninterrupted.params)
    assert resumed.threshold == uninterrupted.threshold
    assert list_modification_times(workdir / "checkpoints/90") == checkpoint_times


def test_a_finished_run_only_evaluates(finished_workdir, workdir, capsys):
    shutil.rmtree(workdir / "eval")
    main([*TINY_FLAGS, f"--workdir={workdir}"])
    output = capsys.readouterr()
    assert "Training" not in output.err and "rendered" in output.err
    assert f"{read_metrics(finished_workdir / 'eval')['moda']:.1f}" in output.out
    assert read_metrics(workdir / "eval") == read_metrics(finished_workdir / "eval")


def test_eval_mode_takes_the_stored_config_and_other_cameras(finished_workdir, tmp_path):
    times_before, command = (
        list_modification_times(finished_workdir),
        ["--config=dir", "--mode=eval", f"--workdir={finished_workdir}"],
    )
    main([*command, f"--out={tmp_path}", "--config.threshold", "0.99"])
    assert read_metrics(tmp_path)["recall"] == 0
    main([*command, f"--out={tmp_path}", "--config.eval_cameras=4,1,2"])
    assert 0 < read_metrics(tmp_path)["recall"] != read_metrics(finished_workdir / "eval")["recall"]
    assert list_modification_times(finished_workdir) == times_before


def test_camera_order_and_the_worlds_origin_do_not_change_the_detections(finished_workdir):
    model, builder = Model.load(finished_workdir), BUILDERS["demo"]()
    area, shift = builder.recording.area, np.array([500_000, -4_000_000])
    expected = next(MultiViewDetector(model, area).detect(builder.steps([350], [0, 1, 2, 3])))
    step = builder.steps([350], [2, 0, 3, 1])[0]
    step = dataclasses.replace(step, cameras=[c.shift_origin(-shift) for c in step.cameras])
    detections = next(
        MultiViewDetector(model, type(area)(*(np.add(area, shift[:, None])))).detect([step])
    )
    assert len(expected.scores) > 2
    for actual, expected_values in zip(
        detections._replace(places=detections.places - shift)[:3], expected[:3], strict=True
    ):
        np.testing.assert_allclose(actual, expected_values, atol=1e-4)


def test_init_from_starts_at_the_earlier_weights(finished_workdir, tmp_path):
    flags = [
        f"--config.init_from={finished_workdir}",
        "--config.steps=1",
        "--config.learning_rate=1e-9",
    ]
    main([*TINY_FLAGS, *flags, f"--workdir={tmp_path}"])
    model = Model.load(tmp_path)
    for actual, expected_values in zip(
        *map(jax.tree.leaves, (model.params, Model.load(finished_workdir).params)), strict=True
    ):
        np.testing.assert_allclose(actual, expected_values, atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.seed=3"], "another run: seed is 0 there and 3 here"),
        (["--config=no_dir"], "another run: method is 'dir' there"),
        (["--mode=eval", "--config.cell=0.1"], "cell is 0.25 there.*can only change"),
        (["--mode=eval", "--config=dir:terrace"], "dataset is 'demo' there"),
        (["--config.eval_cameras=0,1"], "numbers from 1 to 4"),
    ],
)
def test_another_run_is_rejected_and_nothing_is_touched(finished_workdir, flags, message):
    times_before = list_modification_times(finished_workdir)
    with pytest.raises(SystemExit, match=message):
        main([*TINY_FLAGS, f"--workdir={finished_workdir}", *flags])
    assert list_modification_times(finished_workdir) == times_before


def test_checkpoints_are_validated_and_can_be_evaluated(finished_workdir, workdir):
    log = next((workdir / "logs").glob("events.*")).read_bytes()
    for tag in ["learning_rate", "gradient_norm", "parameter_norm", "examples_per_second"]:
        assert f"train/{tag}".encode() in log
    assert b"validation/idf1" in log and b"heatmaps/ground" in log
    scores = json.loads((workdir / "validation.json").read_text())
    assert scores.keys() == {"90", "100"} and max(scores.values()) > 0

    models = {name: api.load_model(workdir, name) for name in (90, 100, "best", None)}
    best_step = 90 if scores["90"] > scores["100"] else 100
    jax.tree.map(np.testing.assert_array_equal, models["best"].params, models[best_step].params)
    jax.tree.map(np.testing.assert_array_equal, models[100].params, models[None].params)
    (workdir / "model.safetensors").unlink()  # as while it trains
    main(["--config=dir", "--mode=eval", f"--workdir={workdir}", "--checkpoint=90"])
    assert 0 < read_metrics(workdir / "eval_90")["modp"] != read_metrics(workdir / "eval")["modp"]
    with pytest.raises(InputError, match=r"no checkpoint 50\. It has 90, 100, best"):
        api.load_model(workdir, 50)


def test_a_model_is_evaluated_on_another_dataset(workdir, tmp_path, monkeypatch):
    monkeypatch.setitem(BUILDERS, "other", None)
    recording = make_demo_scene(step_count=20)
    api.register_dataset("other", lambda _: recording)
    metrics = read_metrics(workdir / "eval")
    result = api.evaluate("dir", {"eval_dataset": "other"}, workdir=workdir, data=tmp_path)
    label_count = sum(len(recording.labels[frame].ids) for frame in recording.frames("test"))
    scores = result.scores["sequences"]["other"]
    assert scores["detection_tp"] + scores["detection_fn"] == label_count and scores["recall"] > 30
    assert (workdir / "eval_other/other.csv").exists() and read_metrics(workdir / "eval") == metrics


def test_other_data_is_another_run(workdir):
    run = json.loads((workdir / "run.json").read_text())
    (workdir / "run.json").write_text(json.dumps(run | {"fingerprint": "0"}))
    with pytest.raises(SystemExit, match=r"its data .* had other content"):
        main([*TINY_FLAGS, f"--workdir={workdir}"])


@pytest.mark.parametrize("name", ["model.safetensors", "metrics.json", "labels/demo.csv"])
def test_foreign_files_are_kept(finished_workdir, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    evaluate = ["--mode=eval", f"--workdir={finished_workdir}", f"--out={tmp_path}"]
    with pytest.raises(SystemExit, match="Choose another"):
        main([*TINY_FLAGS, *([f"--workdir={tmp_path}"] if "model" in name else evaluate)])
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config=dir:terrace"], "needs --data"),
        (["--config=dir:terrace", "--data=absent"], "absent: no such directory"),
        (["--config=dir:terrace", "--data=short"], "no labels from frame 2525"),
        (["--config=dir", "--data=short"], "needs its dataset named"),
        (["--config=dir", "--config.stpes=1"], "not a config key"),
        (["--config=dir", "--config.cell=0.001"], "exceeds the limit"),
        (["--config=dir", "--config.pretrained=absent.safetensors"], "no such weights file"),
        (["--config=dir", "--config.init_from=absent"], "no such model"),
        (["--config=dir", "--mode=eval"], "holds no run"),
        (["--config=dir", "--config.eval_dataset=terrace"], "needs --mode=eval"),
    ],
)
def test_bad_input_stops_before_a_workdir_is_made(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    downloads.write_terrace(tmp_path / "short", [25, 50])
    with pytest.raises(SystemExit, match=message):
        main(flags)
    assert not (tmp_path / "runs").exists()


def test_a_damaged_or_newer_model_file_is_rejected(workdir):
    path = workdir / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        Model.load(workdir)
    safetensors.numpy.save_file({}, path, {"format_version": "2"})
    with pytest.raises(InputError, match="newer mvbev"):
        Model.load(path)
