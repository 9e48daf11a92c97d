"""Interleaved timing of a code path and its peer implementation."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import torch

ON_GPU = jax.default_backend() == "gpu"
DEVICE = "cuda" if ON_GPU else "cpu"  # PyTorch's
MIN_ROUND_COUNT, MAX_ROUND_COUNT, TIME_BUDGET_S = 2, 50, 2

Row = dict[str, Any]  # a `path` and its measurements


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def time_interleaved(functions: dict[str, Callable[[], object]]) -> tuple[dict, dict]:
    """Returns each function's median seconds, and its compile time: the first call's excess.

    Calls are interleaved, so that all functions run under the same system load.
    """
    first_call_seconds = {name: time_call(function) for name, function in functions.items()}
    rounds: list[list[float]] = []
    while len(rounds) < MIN_ROUND_COUNT or (
        len(rounds) < MAX_ROUND_COUNT and sum(map(sum, rounds)) < TIME_BUDGET_S
    ):
        rounds.append([time_call(function) for function in functions.values()])
    medians = dict(zip(functions, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return medians, {name: max(first_call_seconds[name] - medians[name], 0) for name in functions}


def make_comparison_row(path: str, seconds: float, peer: str, peer_seconds: float) -> Row:
    return {
        "path": path,
        "seconds": seconds,
        "peer": peer,
        "peer seconds": peer_seconds,
        "ratio": peer_seconds / seconds,
    }
