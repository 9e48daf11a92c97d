"""Stopping, failing and resuming, on a straight-line fit."""

import resource
import shutil
import signal

import grain
import numpy as np
import pytest
from ml_collections import ConfigDict

from mvbev.components import COMPONENTS
from mvbev.errors import InputError, Stopped, exit_with_message
from mvbev.training import loop, step
from mvbev.training.task import Stage
from tests.training.test_step import Regression

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 2000)).astype(np.float32), RNG.normal(size=60).astype(np.float32)
SETTINGS = {"steps": 12, "batch_size": 5, "micro_batch_size": 5, "checkpoint_every": 4}
SETTINGS |= {"learning_rate": 1e-3, "max_gradient_norm": 1.0, "encoder_rate": 1.0, "seed": 0}


def train(workdir, y=Y, validate=None, **changes):
    examples = grain.MapDataset.source(list(zip(X, y, strict=True)))
    params = {"line": {"kernel": np.zeros((2000, 1), np.float32)}}
    return loop.train(
        Stage("", Regression(), examples), params, ConfigDict(SETTINGS | changes), workdir, validate
    )["line"]["kernel"]


def list_checkpoints(workdir):
    return {path.name for path in (workdir / "checkpoints").iterdir()}


def run_before_update(monkeypatch, number, action):
    numbers, apply = iter(range(1, 1000)), step.apply_gradients

    def apply_after_action(*arguments):
        if next(numbers) == number:
            action()
        return apply(*arguments)

    monkeypatch.setattr(step, "apply_gradients", apply_after_action)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("uninterrupted")
    return workdir, train(workdir)


@pytest.mark.parametrize("micro_batch_size", [2, 8])
def test_passes_that_do_not_divide_the_batch_give_the_same_weights(
    uninterrupted, tmp_path, micro_batch_size
):
    np.testing.assert_allclose(
        train(tmp_path, micro_batch_size=micro_batch_size), uninterrupted[1], atol=1e-6
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_and_says_how_to_resume(
    uninterrupted, tmp_path, monkeypatch, capsys, number
):
    run_before_update(monkeypatch, 6, lambda: signal.raise_signal(number))
    with pytest.raises(SystemExit) as exit_info, exit_with_message():
        train(tmp_path)
    assert exit_info.value.code == 128 + number and list_checkpoints(tmp_path) == {"4", "6"}
    assert f"Saved step 6 in {tmp_path}. Run the same command to resume." in capsys.readouterr().err
    np.testing.assert_array_equal(train(tmp_path), uninterrupted[1])


def test_a_second_ctrl_c_stops_at_once(tmp_path, monkeypatch):
    run_before_update(
        monkeypatch, 6, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]
    )
    with pytest.raises(KeyboardInterrupt) as exit_info:
        train(tmp_path)
    assert not isinstance(exit_info.value, Stopped) and list_checkpoints(tmp_path) == {"4"}


def truncate_files(checkpoint, pattern="*"):
    files = [path for path in checkpoint.rglob(pattern) if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("pattern", ["*", "d/*", "manifest.ocdbt"])
def test_a_truncated_checkpoint_falls_back_to_the_previous(
    uninterrupted, tmp_path, caplog, pattern
):
    caplog.set_level("INFO", "mvbev")
    workdir = shutil.copytree(uninterrupted[0], tmp_path / "run")
    truncate_files(workdir / "checkpoints/12", pattern)
    np.testing.assert_array_equal(train(workdir), uninterrupted[1])
    log = caplog.text
    assert (
        "12 is damaged" in log
        and "Resuming from step 8" in log
        and list_checkpoints(workdir) == {"8", "12"}
    )


def test_with_no_good_checkpoint_nothing_is_removed(uninterrupted, tmp_path):
    workdir = shutil.copytree(uninterrupted[0], tmp_path / "run")
    truncate_files(workdir / "checkpoints")
    with pytest.raises(InputError, match="No checkpoint"):
        train(workdir)
    assert list_checkpoints(workdir) == {"8", "12"}


@pytest.mark.parametrize(
    ("params", "difference"),
    [
        ({"line": {"kernel": np.zeros((9, 1))}}, r"line/kernel is \(2000, 1\) there and \(9, 1\)"),
        ({"renamed": {"kernel": np.zeros((2000, 1))}}, "renamed/kernel is absent there"),
    ],
)
def test_a_checkpoint_of_another_network_is_not_called_damaged(
    uninterrupted, caplog, params, difference
):
    with pytest.raises(InputError, match=f"another network.*{difference}") as error:
        loop.train(Stage("", Regression(), None), params, ConfigDict(SETTINGS), uninterrupted[0])
    assert "remove" not in str(error.value) and "damaged" not in caplog.text
    assert list_checkpoints(uninterrupted[0]) == {"8", "12"}


def test_the_best_checkpoint_outlives_newer_ones_and_a_restart(tmp_path, monkeypatch):
    scores = iter([1, 9, 2, 3, 4, 5])
    options = {"validate": lambda _: {"moda": next(scores)}, "eval_every": 2}
    run_before_update(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped):
        train(tmp_path, **options)
    train(tmp_path, **options)
    assert list_checkpoints(tmp_path) == {"4", "10", "12"}


def test_the_optimizer_schedule_and_augmentations_follow_the_config(tmp_path, monkeypatch):
    def scale_target(example, rng, factor):
        return example[0], factor * example[1]

    monkeypatch.setitem(COMPONENTS["augmentation"], "scale", scale_target)
    kernel = train(
        tmp_path,
        steps=2,
        max_gradient_norm=1e9,
        optimizer="sgd(momentum=0.5)",
        schedule="constant",
        augmentations="scale(factor=2), scale(factor=-3)",
    )
    expected, velocity = np.zeros(2000), 0
    for x, y in ((X[:5], Y[:5]), (X[5:10], Y[5:10])):
        velocity = 0.5 * velocity + 2 * x.T @ (x @ expected + 6 * y) / 5
        expected = expected - 1e-3 * velocity
    np.testing.assert_allclose(kernel[:, 0], expected, atol=1e-6)


def test_a_nan_is_never_saved(tmp_path):
    with pytest.raises(InputError, match="not finite by step 8"):
        train(tmp_path, np.where(np.arange(60) == 39, np.nan, Y))
    assert list_checkpoints(tmp_path) == {"4"}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # pending writes
def test_a_checkpoint_that_does_not_fit_keeps_the_last_good_one(
    uninterrupted, tmp_path, monkeypatch
):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    run_before_update(
        monkeypatch, 8, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    )
    try:
        with pytest.raises(InputError, match=r"(?s)Cannot write .*8: .* resume from step 4"):
            train(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list_checkpoints(tmp_path) == {"4"}
    np.testing.assert_array_equal(train(tmp_path), uninterrupted[1])
