"""Trains TransTrack's configs on the rendered roads, and checks the results."""

import dataclasses
import itertools
import json
import logging
import shutil

import cv2
import jax
import numpy as np
import pytest
from flax import linen as nn

from mvbev import api
from mvbev.diagnostics import collect_diagnostics
from mvbev.evaluation.scoring import score_files
from mvbev.families.transtrack.decoder import DecoderOutput
from mvbev.families.transtrack.detector import TransTrackDetector
from mvbev.families.transtrack.network import TransTrack
from mvbev.geometry.boxes import compute_iou, get_centres
from mvbev.main import main
from mvbev.model_file import Model
from mvbev.readers.track_files import read_tracks
from mvbev.tfds_builders import Roads
from mvbev.tracking.options import TrackerOptions
from mvbev.training import optimizers, step
from mvbev.training.config import load_config
from mvbev.training.initial_weights import InitialWeights
from mvbev.training.run import open_task

pytestmark = pytest.mark.slow

# All heads in one run, since compilation and training dominate the test time.
HEADS = {"model.angle": "focal", "model.reid": "true", "crop": "128"}
FLAGS = [f"--config.{key}={value}" for key, value in HEADS.items()]


@pytest.fixture(scope="module")
def trained_workdir(tmp_path_factory, optimize_compilation):
    workdir = tmp_path_factory.mktemp("roads")
    main(["--config=transtrack_lstm", *FLAGS, "--config.steps=600", f"--workdir={workdir}"])
    return workdir


@pytest.fixture(scope="module")
def steps():
    builder = Roads()
    return list(builder.sequences(builder.recording.frames("test"))["roads26"])


def load_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def detect_and_match(model, steps):
    """Yields each step's detections, and a dict from detected vehicle ID to detection row."""
    for labelled, detections in zip(steps, map(TransTrackDetector(model), steps), strict=True):
        ious = compute_iou(labelled.labels.boxes[:, None], detections.places)
        is_detected = ious.max(1) > 0.5
        yield (
            detections,
            dict(zip(labelled.labels.ids[is_detected], ious.argmax(1)[is_detected], strict=True)),
        )


def test_tracks_unseen_roads_and_scoring_reproduces_the_metrics(trained_workdir):
    eval_directory = trained_workdir / "eval"
    scores = load_metrics(eval_directory)
    assert list(scores["sequences"]) == ["roads25", "roads26", "roads27"]
    assert scores["overall"]["mota"] > 75 and scores["overall"]["angle_error"] < 15
    assert score_files(eval_directory / "labels", eval_directory / "refined") == scores.pop(
        "refined"
    )
    assert score_files(eval_directory / "labels", eval_directory) == scores
    header = "frame,id,left,top,width,height,time,score,heading,length,breadth\n"
    assert (eval_directory / "roads25.csv").read_text().startswith(header)
    table, text = (read_tracks(eval_directory / f"roads25.{kind}") for kind in ("csv", "txt"))
    np.testing.assert_equal(dataclasses.astuple(text)[:3], dataclasses.astuple(table)[:3])
    assert cv2.imread(str(eval_directory / "roads25.png")).shape[1:] == (448, 3)


def test_tracking_decoder_beats_the_last_box_on_moving_vehicles(trained_workdir, steps):
    results, ious = list(detect_and_match(Model.load(trained_workdir), steps)), []
    for (previous, rows), (current, _), labelled in zip(
        results, results[1:], steps[1:], strict=False
    ):
        for vehicle, box in zip(*labelled.labels[:2], strict=True):
            if vehicle in rows:
                ious.append(
                    compute_iou(
                        box, np.array([previous.places, current.tracking_boxes])[:, rows[vehicle]]
                    )
                )
    last, predicted = np.array([pair for pair in ious if pair[0] < 0.5]).T
    assert len(last) > 50 and predicted.mean() > last.mean() + 0.3


@pytest.mark.parametrize("motion", ["lstm", pytest.param("bilstm", marks=pytest.mark.long)])
def test_lstm_forecast_beats_the_last_box_on_the_same_detections(
    trained_workdir, steps, tmp_path, motion
):
    workdir = trained_workdir
    if motion == "bilstm":
        workdir, start = tmp_path, [f"--config.init_from={trained_workdir}", "--config.steps=400"]
        main(["--config=transtrack_bilstm", *FLAGS, *start, f"--workdir={workdir}"])
    detections = [
        directory / "eval/detections/roads25.csv" for directory in (trained_workdir, workdir)
    ]
    assert detections[0].read_text() == detections[1].read_text()

    tracks = {}
    for labelled in steps:
        for vehicle, box in zip(*labelled.labels[:2], strict=True):
            tracks.setdefault(vehicle, []).append([*box, labelled.frame, labelled.time + 1.8e9])
    segments = np.array([rows[3::-1] for rows in tracks.values() if len(rows) > 3])
    segments = segments[compute_iou(segments[:, 0, :4], segments[:, 1, :4]) < 0.5]
    histories = np.pad(segments[:, 1:], [(0, 0), (0, 8), (0, 0)], constant_values=np.nan)
    association = TransTrackDetector(Model.load(workdir)).create_paper_association(TrackerOptions())
    predicted = association.forecast(histories)[:, 0]
    last, predicted = (
        compute_iou(segments[:, 0, :4], boxes).mean() for boxes in (segments[:, 1, :4], predicted)
    )
    assert len(segments) > 5 and predicted > last + 0.3


def test_training_improves_embedding_retrieval(trained_workdir):
    config, (sequences, _) = load_config("transtrack", HEADS), api.load_test_split("transtrack")

    def compute_embeddings(network, images, boxes):
        pyramid = network.backbone(images)
        memory = network.transformer([x[1:] for x in pyramid], [x[:1] for x in pyramid])
        return network.identity(
            DecoderOutput(np.zeros((1, len(boxes), 128)), None, boxes[None]), memory
        )[0]

    embed = jax.jit(nn.apply(compute_embeddings, TransTrack(**config.model)))

    def compute_error_rate(params):
        """Retrieves each labelled vehicle among those of each of the next six frames."""
        errors = []
        for steps in sequences.values():
            results = []
            for previous, current in itertools.pairwise(steps):
                (ids, boxes, _), images = current.labels, np.stack(previous.images + current.images)
                padded = np.pad(boxes, [(0, 40 - len(ids)), (0, 0)], constant_values=9999)
                results.append(
                    (ids, np.asarray(embed({"params": params}, images, padded))[: len(ids)])
                )
            for index, (ids, embeddings) in enumerate(results):
                for later_ids, later in results[index + 1 : index + 7]:
                    errors.extend(
                        (later_ids[(embeddings @ later.T).argmax(1)] != ids)[
                            np.isin(ids, later_ids)
                        ]
                    )
        assert len(errors) > 1000
        return np.mean(errors)

    untrained = InitialWeights(config).create_params(
        next(open_task(config, None)[0].iterate_stages())
    )["network"]
    assert compute_error_rate(Model.load(trained_workdir).params) < 0.9 * compute_error_rate(
        untrained
    )


def test_any_frame_size_runs_without_recompilation_or_a_detection_limit(
    trained_workdir, steps, caplog
):
    model, image = Model.load(trained_workdir), steps[0].images[0]
    single = TransTrackDetector(model)(steps[0])
    caplog.set_level(logging.WARNING, "jax")
    with jax.log_compiles():
        large = TransTrackDetector(model)(
            dataclasses.replace(steps[0], images=(np.tile(image, (7, 6, 1)),))
        )
        # With no threshold, most queries lie in the tile's padding.
        small = TransTrackDetector(dataclasses.replace(model, threshold=0))(
            dataclasses.replace(steps[0], images=(image[:37, :21],))
        )
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
    assert len(large.scores) > 500 and len(large.scores) == pytest.approx(
        42 * len(single.scores), 0.1
    )
    assert len(small.scores) and (get_centres(small.places) < (21, 37)).all()


def test_query_saturation_is_reported_once(trained_workdir, steps):
    model = Model.load(trained_workdir)
    model.params["detection"]["class_embed_1"]["bias"] += 100
    with collect_diagnostics() as diagnostics:
        list(TransTrackDetector(model).detect(steps[:2]))
    assert len(diagnostics) == 1 and "of the 392 queries" in diagnostics[0].message


def test_heading_weight_changes_association_at_evaluation(trained_workdir, tmp_path):
    flags = ["--mode=eval", "--config.heading_weight=50", f"--out={tmp_path}"]
    main(["--config=transtrack_lstm", f"--workdir={trained_workdir}", *flags])
    weighted, unweighted = (
        load_metrics(directory)["overall"] for directory in (tmp_path, trained_workdir / "eval")
    )
    assert (
        weighted["moda"] == unweighted["moda"]
        and weighted["id_switches"] > unweighted["id_switches"]
    )


def test_both_stages_resume(trained_workdir, tmp_path):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    (workdir / "model.safetensors").unlink()
    shutil.rmtree(workdir / "motion/checkpoints/600")
    main(["--config=transtrack_lstm", *FLAGS, "--config.steps=600", f"--workdir={workdir}"])
    jax.tree.map(
        np.testing.assert_array_equal, *(Model.load(w).params for w in (workdir, trained_workdir))
    )


def test_variant_loads_baseline_weights_and_initializes_its_extra_modules(
    trained_workdir, tmp_path
):
    model = Model.load(trained_workdir)
    baseline = {
        k: v for k, v in model.params.items() if k not in ("identity", "orientation", "motion")
    }
    dataclasses.replace(model, params=baseline).save(tmp_path / "model.safetensors")
    config = load_config("transtrack", HEADS | {"init_from": str(tmp_path)})
    stage = next(open_task(config, None)[0].iterate_stages())
    params = InitialWeights(config).create_params(stage)["network"]
    assert params.keys() - baseline.keys() == {"identity", "orientation"}
    jax.tree.map(np.testing.assert_array_equal, {name: params[name] for name in baseline}, baseline)
    with pytest.raises(SystemExit, match="another network"):
        main(
            [
                "--config=transtrack_lstm",
                f"--config.init_from={trained_workdir}",
                f"--workdir={tmp_path}/w",
            ]
        )


@pytest.mark.long
def test_updates_reduce_the_loss_at_thesis_size():
    config = load_config("transtrack", {"size": "thesis", "crop": "256", "tile": "256"})
    stage = next(open_task(config, None)[0].iterate_stages())
    optimizer = optimizers.make_optimizer(lambda _: 2e-5, 0.1, 0.1, 1e-4)
    state, total = step.initialize_state(optimizer, InitialWeights(config).create_params(stage))
    batch, losses = stage.examples[:1].batch(1)[0], []
    assert batch[1].present.any()
    for _ in range(3):
        total, terms, _ = step.add_gradients(
            step.Objective(stage.objective), state.params, total, (batch, np.ones(1))
        )
        state, total = step.apply_gradients(optimizer, state, total)
        losses.append(float(terms["loss"]))
    assert losses[2] < losses[1] < losses[0]
