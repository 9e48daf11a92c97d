"""colab/mvbev.ipynb: its installation cell, and all of it on downscaled data."""

import importlib.util
import json
import subprocess
from pathlib import Path

import pytest

from tests import tiny

ROOT = Path(__file__).parents[1]
NOTEBOOK_PATH = ROOT / "colab/mvbev.ipynb"

# The notebook's own datasets, with fewer steps.
SHORTENING_PROGRAM = f"""
from mvbev.datasets import rendered_scenes, roads
from mvbev.tfds_builders import Demo, Roads

Demo.render = staticmethod(lambda: rendered_scenes.make_demo_scene(step_count=20))
Roads.render = staticmethod(lambda: roads.make_road_scene(1, 1, frame_count=3))
PEOPLE = {tiny.SHARED | tiny.ROOM | {"steps": 2, "batch_size": 1, "model.frozen_stages": 3}}
PEOPLE |= dict(validation_share=0)
VEHICLES |= dict(steps=1, crop=64, batch_size=1)
"""


@pytest.fixture
def install_source(tmp_path, monkeypatch):
    """Runs the installation cell where mvbev is absent, and returns what it asks pip for."""
    cells = json.loads(NOTEBOOK_PATH.read_text())["cells"]
    (cell,) = (cell for cell in cells if "install" in cell["metadata"].get("tags", ()))
    monkeypatch.chdir(tmp_path)

    def install(source):
        with monkeypatch.context() as patch:
            patch.setattr(importlib.util, "find_spec", lambda _: None)
            patch.setattr(subprocess, "run", lambda x, **_: subprocess.CompletedProcess(x, 0))
            exec("".join(cell["source"]), namespace := {"SOURCE": source})
        return namespace["process"].args[-1]

    return install


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (" https://example.org/a/mvbev ", "git+https://example.org/a/mvbev"),
        ("git+https://example.org/a/mvbev.git@v1", "git+https://example.org/a/mvbev.git@v1"),
        ("git@example.org:a/mvbev.git", "git+ssh://git@example.org/a/mvbev.git"),
        ("https://example.org/a/main.zip", "https://example.org/a/main.zip"),
    ],
)
def test_a_url_is_installed(install_source, source, expected):
    assert install_source(source) == expected


def test_an_uploaded_archive_or_the_checkout_is_installed(install_source, tmp_path, monkeypatch):
    (tmp_path / "mvbev (1).zip").touch()
    assert install_source("mvbev (1).zip") == str(tmp_path.resolve() / "mvbev (1).zip")
    monkeypatch.chdir(NOTEBOOK_PATH.parent)
    assert install_source("") == str(ROOT.resolve())


@pytest.mark.parametrize("source", ["", "absent.zip"])
def test_any_other_source_gets_a_message(install_source, source):
    with pytest.raises(SystemExit, match="neither a git URL nor an uploaded archive"):
        install_source(source)


@pytest.mark.slow
def test_the_notebook_runs_shortened(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    notebook = nbformat.read(NOTEBOOK_PATH, 4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    settings.source += SHORTENING_PROGRAM
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    displays = [output.get("data", {}) for output in outputs]
    assert sum("image/png" in data for data in displays) == 7
    assert sum("<video" in data.get("text/html", "") for data in displays) == 2
    assert "\nvariance       MODA" in "".join(output.get("text", "") for output in outputs)
    run = json.loads((tmp_path / "runs/variance_demo/run.json").read_text())
    assert run["config"]["model"]["fusion"] == "variance"
