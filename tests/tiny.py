"""The real configs, downscaled, on a few rendered steps. --data may be any directory."""

import os
import subprocess
import sys
from pathlib import Path

from mvbev import api
from mvbev.configs import dir, transtrack_angle_ce
from mvbev.datasets.rendered_scenes import make_demo_scene
from mvbev.datasets.roads import make_road_scene

api.register_dataset("room", lambda _: make_demo_scene(step_count=20))
api.register_dataset("crossing", lambda _: make_road_scene(1, 1, frame_count=3), aerial=True)

SHARED = {
    "pretrained": "",
    "steps": 4,
    "checkpoint_every": 2,
    "batch_size": 3,
    "micro_batch_size": 1,
}
ROOM = {"image_size": (48, 32), "cell": 0.4, "model.channels": 8}
CROSSING = {"crop": 64, "tile": 256, "model.width": 32, "model.decoder_layers": 1}


def get_config(dataset="room"):
    config = (dir if dataset == "room" else transtrack_angle_ce).get_config()
    config.update_from_flattened_dict(SHARED | (ROOM if dataset == "room" else CROSSING))
    config.dataset = dataset
    return config


def start_training(workdir, *flags, dataset="room", **environment):
    """Runs the training command in a subprocess."""
    root = Path(__file__).parents[1]
    command = [
        sys.executable,
        "-m",
        "mvbev.main",
        f"--config={__file__}:{dataset}",
        f"--data={root}",
    ]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command += [f"--workdir={workdir}", *flags]
    return subprocess.Popen(command, cwd=root, env=os.environ | environment, **output)


def wait_for_success(process):
    output, _ = process.communicate(timeout=900)
    assert process.returncode == 0, output
    return output
