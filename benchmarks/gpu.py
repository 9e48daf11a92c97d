"""Compares a GPU's results with the CPU's, runs the timings, and trains TransTrack.

python -m benchmarks.gpu DATA [--updates=4725] [--pretrained=FILE]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks import speed
from benchmarks.timing import ON_GPU
from mvbev.training import run
from mvbev.training.config import load_config
from mvbev.training.initial_weights import InitialWeights

CONFIGS = ("dir", "multiview", "aerial")
LOSS_RTOL = 0.05  # bfloat16 has under three significant digits
MIN_GRADIENT_COSINE = 0.95


def compute_losses_and_gradients() -> dict[str, np.ndarray]:
    """Returns [loss, *gradient] per config, for its first rendered example and seeded weights."""
    results = {}
    for name in CONFIGS:
        config = load_config(name, {"pretrained": ""})
        stage = next(run.open_task(config, None)[0].iterate_stages())
        loss_and_gradient = jax.value_and_grad(
            lambda p, x, objective=stage.objective: objective.apply({"params": p}, *x)["loss"]
        )
        loss, gradients = jax.jit(loss_and_gradient)(
            InitialWeights(config).create_params(stage), stage.examples[0]
        )
        results[name] = np.concatenate([np.ravel(x) for x in (loss, *jax.tree.leaves(gradients))])
    return results


def compare_with_cpu() -> None:
    with tempfile.TemporaryDirectory() as directory:
        call = f"np.savez('{directory}/cpu', **compute_losses_and_gradients())"
        subprocess.run(
            [sys.executable, "-c", f"from benchmarks.gpu import *; {call}"],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            check=True,
        )
        cpu_results = dict(np.load(f"{directory}/cpu.npz"))
    for name, device_result in compute_losses_and_gradients().items():
        ((loss,), gradient), ((cpu_loss,), cpu_gradient) = (
            np.split(x, [1]) for x in (device_result, cpu_results[name])
        )
        cosine = gradient @ cpu_gradient / np.linalg.norm(gradient) / np.linalg.norm(cpu_gradient)
        print(f"{name}: loss {loss:.4f}, on the CPU {cpu_loss:.4f}; gradient cosine {cosine:.4f}")
        assert abs(loss / cpu_loss - 1) < LOSS_RTOL and cosine > MIN_GRADIENT_COSINE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--updates", type=int, default=4725, help="of the thesis-size TransTrack")
    parser.add_argument("--pretrained", default="timm/resnet50.tv_in1k")
    args = parser.parse_args()
    compare_with_cpu()
    speed.run_groups(args.data, ["networks", "live", "pulling", "feeding"])
    flags = [
        "--config=transtrack:kit_ais",
        "--config.size=thesis",
        f"--config.micro_batch_size={4 if ON_GPU else 1}",
        f"--config.steps={args.updates}",
        f"--config.pretrained={args.pretrained}",
        f"--data={args.data}/kit_ais",
        "--workdir=runs/thesis",
    ]
    sys.stdout.flush()
    # Replaces this process, to free the memory that the timings allocated.
    os.execv(sys.executable, [sys.executable, "-m", "mvbev.main", *flags])
