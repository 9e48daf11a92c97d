"""Complete runs in subprocesses: on several devices and hosts, killed, and concurrent."""

import functools
import json
import socket
import struct
import time

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from mvbev.model_file import Model
from mvbev.readers.track_files import read_tracks
from tests.tiny import start_training, wait_for_success

pytestmark = pytest.mark.slow
long = functools.partial(pytest.param, marks=pytest.mark.long)

# Barely trained, so that something is detected and scored only at a low threshold.
FLAGS = {
    "room": ["--config.threshold=0.12", "--config.learning_rate=1e-4"],
    "crossing": ["--config.threshold=0.012", "--config.learning_rate=1e-4"],
}


@pytest.fixture(scope="module")
def get_reference_run(tmp_path_factory):
    @functools.cache
    def run(dataset):
        workdir = tmp_path_factory.mktemp(dataset)
        wait_for_success(start_training(workdir, *FLAGS[dataset], dataset=dataset))
        return workdir

    return run


def read_losses(workdir):
    (path,), losses = (workdir / "logs").iterdir(), []
    content = path.read_bytes()
    while content:  # TFRecords: a length, a checksum, an event and another checksum
        (size,) = struct.unpack("Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        losses += [value.simple_value for value in event.summary.value if value.tag == "train/loss"]
    return losses


def load_flat_weights(workdir):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(Model.load(workdir).params)])


@pytest.mark.parametrize(
    ("dataset", "processes", "devices"),
    [
        ("room", 2, 2),
        *(long(dataset, *shape) for dataset in FLAGS for shape in ((1, 2), (1, 8), (2, 1))),
    ],
)
def test_the_result_does_not_depend_on_devices_or_processes(
    get_reference_run, tmp_path, dataset, processes, devices
):
    with socket.create_server(("127.0.0.1", 0)) as server:
        hosts = [f"--coordinator=127.0.0.1:{server.getsockname()[1]}", f"--processes={processes}"]
    flags, expected = FLAGS[dataset] + hosts * (processes > 1), get_reference_run(dataset)
    runs = [
        start_training(
            tmp_path,
            *flags,
            f"--process={index}",
            dataset=dataset,
            JAX_NUM_CPU_DEVICES=str(devices),
        )
        for index in range(processes)
    ]
    assert ["MOTA" in wait_for_success(run) for run in runs] == [True] + [False] * (processes - 1)

    assert len(read_losses(expected)) == 2 and read_losses(tmp_path) == pytest.approx(
        read_losses(expected), 1e-4
    )
    # Adam amplifies rounding errors to a full step wherever a gradient is about zero.
    assert (
        np.abs(load_flat_weights(tmp_path) - load_flat_weights(expected)).mean() < 3e-7
    )  # of about 1e-4 moved
    actual, reference = (
        json.loads((path / "eval/metrics.json").read_text()) for path in (tmp_path, expected)
    )
    assert reference["overall"]["detection_fp"] > 0
    for key in ("modp", "motp"):  # 0.2 points are 1 mm of mean distance, or 2 mm
        assert actual["overall"].pop(key) == pytest.approx(reference["overall"].pop(key), abs=0.2)
    assert actual["overall"] == pytest.approx(reference["overall"], abs=0.01)
    actual, reference = (
        read_tracks(next(path.glob("eval/detections/*"))) for path in (tmp_path, expected)
    )
    np.testing.assert_allclose(np.sort(actual.places, 0), np.sort(reference.places, 0), atol=0.02)


def kill_when(process, condition, delay_s):
    """Returns False if the process exited first."""
    while process.poll() is None and not condition():
        time.sleep(0.001)
    time.sleep(delay_s)
    process.kill()
    process.communicate()
    return process.returncode == -9


@pytest.mark.parametrize(("steps", "random_kills"), [(4, 0), long(120, 8)])
def test_killed_runs_resume_to_the_same_weights_bit_for_bit(
    get_reference_run, tmp_path, steps, random_kills
):
    flags, workdir, data_directory = (
        [f"--config.steps={steps}", *FLAGS["room"]],
        tmp_path / "run",
        tmp_path / "data",
    )
    expected, rng = get_reference_run("room"), np.random.default_rng(0)
    if steps != 4:
        wait_for_success(start_training(expected := tmp_path / "uninterrupted", *flags))
    run = functools.partial(start_training, workdir, *flags, TFDS_DATA_DIR=str(data_directory))

    assert kill_when(run(), lambda: any(data_directory.glob("*/*/incomplete.*")), 0)
    assert kill_when(run(), lambda: any(workdir.glob("checkpoints/4.*tmp*")), 0)
    assert any(workdir.glob("checkpoints/4.*tmp*"))
    for _ in range(random_kills):
        before = set(workdir.glob("checkpoints/*"))
        assert kill_when(
            run(), lambda old=before: set(workdir.glob("checkpoints/*")) - old, rng.uniform(0, 1.5)
        )
    assert "Resuming from step" in wait_for_success(run())
    np.testing.assert_array_equal(load_flat_weights(workdir), load_flat_weights(expected))
    assert not any(data_directory.glob("*/*/incomplete.*")) and not any(
        workdir.glob("checkpoints/*tmp*")
    )


@pytest.mark.long
def test_runs_may_prepare_one_dataset_at_once_but_not_share_a_workdir(tmp_path):
    runs = [start_training(tmp_path / name, TFDS_DATA_DIR=str(tmp_path / "data")) for name in "aab"]
    outputs = [run.communicate()[0] for run in runs]
    assert sorted(run.returncode for run in runs[:2]) == [0, 1] and runs[2].returncode == 0, outputs
    assert "".join(outputs).count("Another process is writing") == 1
    assert sum("Preparing" in output for output in outputs) == 1
    np.testing.assert_array_equal(
        load_flat_weights(tmp_path / "a"), load_flat_weights(tmp_path / "b")
    )
