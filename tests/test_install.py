"""The package works away from its checkout, though two of its subpackages are outside mvbev/."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHORT = ["--config=dir", "--config.steps=3", "--config.pretrained=", "--config.image_size=48,32"]
SHORT += ["--config.cell=0.4", "--config.model.frozen_stages=3", "--config.validation_share=0"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["wheel", *(pytest.param(name, marks=pytest.mark.long) for name in ("git", "zip"))]
)
def test_an_installed_copy_runs_a_shortened_demo(tmp_path, source):
    checkout, site_directory = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(
        ROOT,
        checkout,
        ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"),
    )
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, checkout)  # by way of an sdist
        requirement = next(tmp_path.glob("*.whl"))
    else:
        git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run(*git, *command)
        requirement = f"git+{checkout.as_uri()}"
    if source == "zip":  # as GitHub makes it
        requirement = tmp_path / "main.zip"
        run(*git, "archive", "--prefix=mvbev-main/", "--output", requirement, "HEAD")
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", site_directory, requirement
    )
    shutil.rmtree(checkout)

    variables = {"PYTHONPATH": str(site_directory), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    outside_checkout = {"cwd": tmp_path, "env": os.environ | variables}
    locate_packages = (
        "import mvbev.configs.dir as a, mvbev.tfds_builders as b; print(a.__file__, b.__file__)"
    )
    assert (
        run(sys.executable, "-c", locate_packages, **outside_checkout).count(str(site_directory))
        == 2
    )
    for file in (
        "weights/aerial.safetensors",
        "editor/static/leaflet/leaflet.js",
        "editor/editor.html",
        "viz/report.js",
        "viz/report.html",
    ):
        assert 0 < (site_directory / "mvbev" / file).stat().st_size < 10**7
    assert "MODA" in run(sys.executable, "-m", "mvbev.main", *SHORT, **outside_checkout)
    scores = json.loads((tmp_path / "runs/dir_demo/eval/metrics.json").read_text())["overall"]
    assert scores["detection_tp"] + scores["detection_fn"] == 700
