"""What users stored must keep opening. Never remake tests/stored: add files for each new version.

Each archive is a finished workdir on a dataset of tests/tiny.py, with the outputs that its release
gave. Its weights repeat a pattern, so that it compresses well.
"""

import hashlib
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mvbev import api
from mvbev.readers.track_files import read_tracks
from mvbev.training.config import load_config
from mvbev.training.run import open_task
from tests import tiny  # noqa: F401 (registers its datasets)

STORED_DIRECTORY = Path(__file__).with_name("stored")

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("archive", ["v1_room", "v1_crossing", "v1_multiview", "v1_aerial"])
def test_a_stored_run_opens_resumes_and_gives_the_recorded_outputs(tmp_path, archive):
    shutil.unpack_archive(STORED_DIRECTORY / f"{archive}.tar.xz", tmp_path, filter="data")
    stored_model = api.load_model(tmp_path)
    config = json.loads((tmp_path / "run.json").read_text())["config"]
    (tmp_path / "model.safetensors").unlink()
    spec, overrides = f"{config['method']}:{config['dataset']}", flatten_dict(config, sep=".")
    api.train(spec, overrides, data=tmp_path, workdir=tmp_path)
    params = api.load_model(tmp_path).params
    jax.tree.map(np.testing.assert_array_equal, params, stored_model.params)

    # These are an earlier tracker's choice among noisy peaks, so all the network's are compared.
    is_subset = archive == "v1_aerial"
    if is_subset:
        api.evaluate(spec, {"tracker": "paper", "threshold": 0.05}, data=tmp_path, workdir=tmp_path)
    detections = read_tracks(next(tmp_path.glob("eval/detections/*")))
    expected = read_tracks(tmp_path / "detections.csv")
    distances = np.abs(detections.places[:, None] - expected.places).max(-1)
    assert len(expected.ids) > 10
    assert is_subset or len(detections.ids) == pytest.approx(len(expected.ids), 0.1)
    assert np.quantile(distances.min(0), 0.9) < 0.01  # rounding may change a few near a threshold
    if (tmp_path / "tracks.csv").exists() and not is_subset:
        tracks_path = tmp_path / "eval" / next(tmp_path.glob("eval/labels/*")).name
        assert api.score_files(tmp_path / "tracks.csv", tracks_path)["overall"]["idf1"] > 95


def hash_parameter_shapes(spec, overrides):
    shapes = []
    for stage in open_task(load_config(spec, overrides), Path())[0].iterate_stages():
        variables = jax.eval_shape(stage.objective.init, jax.random.key(0), *stage.examples[0])
        shapes += sorted(
            (path, leaf.shape)
            for path, leaf in flatten_dict({"params": variables["params"]}).items()
        )
    return hashlib.sha256(repr(shapes).encode()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("spec", "overrides", "expected"),
    [
        ("no_dir:room", {}, "c48a661edd3e"),
        ("transtrack_bilstm:crossing", {"model.reid": True}, "d34151616000"),
        ("transtrack_lstm:crossing", {"size": "thesis", "model.decoder_layers": 1}, "661cb8851252"),
    ],
)
def test_other_variants_keep_the_parameter_names_of_version_1(spec, overrides, expected):
    assert hash_parameter_shapes(spec, overrides) == expected
