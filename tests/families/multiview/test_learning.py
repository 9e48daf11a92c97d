"""The accuracy of multi-view training on the rendered demo scene."""

import json

import jax
import numpy as np
import pytest

from mvbev.families.multiview.detector import MultiViewDetector
from mvbev.families.multiview.examples import ExampleMaker
from mvbev.families.multiview.loss import MultiViewLoss
from mvbev.families.multiview.network import MultiViewNet
from mvbev.families.multiview.views import make_network_input
from mvbev.geometry.grid import Grid
from mvbev.main import main
from mvbev.model_file import Model
from mvbev.models.pretrained import copy_pretrained_weights, load_weights
from mvbev.tfds_builders import BUILDERS
from mvbev.training import loop
from mvbev.training.config import load_config
from mvbev.training.task import Stage, stream_examples

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo_workdir(tmp_path_factory, optimize_compilation):
    workdir = tmp_path_factory.mktemp("demo")
    main(["--config=configs/dir.py", f"--workdir={workdir}"])
    return workdir


def test_the_demo_tracks_unseen_steps(demo_workdir):
    scores = json.loads((demo_workdir / "eval/metrics.json").read_text())["overall"]
    assert scores["moda"] > 95 and scores["mota"] > 90 and scores["idf1"] > 80


def test_training_improves_retrieval_of_unseen_identities(demo_workdir):
    model, builder = Model.load(demo_workdir), BUILDERS["demo"]()
    scene, network = builder.recording, MultiViewNet(**model.config["model"])
    grid = Grid.covering(scene.area, model.config["cell"])
    steps = list(builder.steps(scene.frames("test")[::4], range(4)))
    views = [
        make_network_input(step, model.config["image_size"], scene.area.corner) for step in steps
    ]
    ids = np.concatenate([step.labels.ids for step in steps])
    frames = np.concatenate([[step.frame] * len(step.labels.ids) for step in steps])
    is_unseen = ~np.isin(ids, [scene.labels[frame].ids for frame in scene.frames("train")])
    is_query = is_unseen & (np.bincount(ids)[ids] > 1)
    embed = jax.jit(lambda p, x: network.apply({"params": p}, x, grid)[0].embeddings)

    def compute_retrieval_accuracy(params):
        embeddings = []
        for step, x in zip(steps, views, strict=True):
            column, row = (step.labels.positions // grid.cell).astype(int).T
            embeddings.extend(np.asarray(embed(params, x))[row, column])
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        nearest = np.where(frames == frames[:, None], -1, embeddings @ embeddings.T).argmax(1)
        return (ids[nearest] == ids)[is_query].mean()

    untrained = jax.jit(network.init, static_argnums=2)(jax.random.key(0), views[0], grid)["params"]
    untrained = copy_pretrained_weights(untrained, load_weights(model.config["pretrained"]))
    assert is_query.sum() > 50
    assert compute_retrieval_accuracy(model.params) > compute_retrieval_accuracy(untrained) + 0.2


@pytest.mark.long
@pytest.mark.parametrize("method", ["dir", "dir_axis", "no_dir"])
def test_each_variant_overfits_one_step(tmp_path, method):
    overrides = {"steps": "80", "zoom": "1,1", "image_size": "96,64", "model.frozen_stages": "0"}
    config, builder = load_config(method, overrides), BUILDERS["demo"]()
    steps = builder.steps([10], range(4))
    maker = ExampleMaker.create(config, builder.recording, [10])
    objective = MultiViewLoss(MultiViewNet(**config.model), maker.grid, len(maker.classes))
    example = maker(steps[0], np.random.default_rng(0))
    params = jax.jit(objective.init)(jax.random.key(0), *example)["params"]
    stage = Stage("", objective, stream_examples(steps, maker, config))
    params = loop.train(stage, params, config, tmp_path)

    model = Model(config.to_dict(), params["network"], 0.3)
    detections = next(MultiViewDetector(model, builder.recording.area).detect(steps))
    distances = np.linalg.norm(steps[0].labels.positions[:, None] - detections.places, axis=-1)
    assert distances.shape == (7, 7) and distances.min(1).max() < 0.05
