"""Orbax checkpoints, of which the newest readable one is never lost."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict

from mvbev.diagnostics import logger
from mvbev.errors import InputError
from mvbev.files import write_atomically
from mvbev.training.step import Params, TrainState

SCORES_FILE = "validation.json"


class Checkpoints:
    """Keeps the newest `keep_count`, and the best on validation.

    Every process must make the same calls, except to `record_score`.
    """

    def __init__(self, directory: Path, keep_count: int) -> None:
        self.directory, self._keep_count = directory.resolve(), keep_count
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        self._manager = ocp.CheckpointManager(self.directory, options=options)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Implements Orbax's `PreservationPolicy`."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept_steps = [*sorted(steps)[-self._keep_count :], _find_best_step(self.directory, steps)]
        return [step in kept_steps for step in steps]

    def record_score(self, step: int, score: float) -> None:
        """Call before `save`."""
        scores = _read_scores(self.directory) | {step: score}
        write_atomically(self.directory.with_name(SCORES_FILE), json.dumps(scores).encode())

    def restore(self, initial_state: TrainState) -> tuple[TrainState, int]:
        """Returns the newest readable state and its step, or `initial_state` and 0."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        for index, step in enumerate(steps):
            path, reader = _locate_checkpoint(self.directory, step), _make_reader()
            try:
                metadata = reader.metadata(path).item_metadata
                _validate_shapes(path, metadata.tree["params"], initial_state.params)
                state = reader.restore(path, args=ocp.args.StandardRestore(initial_state))
            except InputError:
                raise
            except Exception:  # each of Orbax's files fails with another type
                logger.warning("%s is damaged, so it is skipped.", self.directory / str(step))
                continue
            for damaged_step in steps[:index]:
                self._manager.delete(damaged_step)
            logger.info("Resuming from step %d.", step)
            return state, step
        if steps:
            raise InputError(
                f"No checkpoint in {self.directory} can be read. Restore one, or remove that "
                "directory to train from the start."
            )
        return initial_state, 0

    def save(self, step: int, state: TrainState) -> None:
        last_step = self._manager.latest_step() or 0
        try:
            self._manager.save(step, args=ocp.args.StandardSave(state), force=True)
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            for partial_path in self.directory.glob(f"{step}.*"):
                shutil.rmtree(partial_path, ignore_errors=True)
            reason = "the disk is full" if "No space left" in str(error) else str(error)[:300]
            raise InputError(
                f"Cannot write {self.directory / str(step)}: {reason}. Fix that, and run the same "
                f"command to resume from step {last_step}."
            ) from None


def load_checkpoint_params(directory: Path, name: int | str) -> Params:
    """`name` is a step, or `best`. Changes nothing, so training may be running."""
    steps = sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())
    best_step = _find_best_step(directory, steps)
    choices = {str(step): step for step in steps} | ({"best": best_step} if best_step else {})
    if str(name) not in choices:
        raise InputError(
            f"{directory} has no checkpoint {name}. It has {', '.join(choices) or 'none'}. A run "
            "keeps the newest config.keep_checkpoints, and the best if validation_share is above 0."
        )
    path = _locate_checkpoint(directory.resolve(), choices[str(name)])
    try:
        # As NumPy arrays, so that the devices that wrote it need not exist.
        shapes = _make_reader().metadata(path).item_metadata.tree
        template = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
        return _make_reader().restore(path, args=ocp.args.StandardRestore(template))["params"]
    except Exception:  # each of Orbax's files fails with another type
        raise InputError(f"{path} is damaged. Choose another checkpoint.") from None


def _make_reader() -> ocp.Checkpointer:
    return ocp.Checkpointer(ocp.StandardCheckpointHandler())


def _locate_checkpoint(directory: Path, step: int) -> Path:
    path = directory / str(step)
    return path / "default" if (path / "default").exists() else path  # version 1 has none


def _read_scores(directory: Path) -> dict[int, float]:
    path = directory.with_name(SCORES_FILE)
    scores = json.loads(path.read_text()) if path.exists() else {}
    return {int(step): score for step, score in scores.items()}


def _find_best_step(directory: Path, steps: Sequence[int]) -> int | None:
    """The later step wins a tie."""
    scores = _read_scores(directory)
    return max(scores.keys() & steps, key=lambda step: (scores[step], step), default=None)


def _validate_shapes(path: Path, stored_params: Params, params: Params) -> None:
    """An intact checkpoint of another network must not be treated as damaged."""
    stored_shapes, shapes = (
        {name: tuple(leaf.shape) for name, leaf in flatten_dict(tree, sep="/").items()}
        for tree in (stored_params, params)
    )
    if differences := [
        f"{name} is {stored_shapes.get(name, 'absent')} there and {shapes.get(name, 'absent')} here"
        for name in sorted(stored_shapes | shapes)
        if stored_shapes.get(name) != shapes.get(name)
    ]:
        raise InputError(
            f"{path} is a checkpoint of another network. {len(differences)} parameters differ: "
            f"{'; '.join(differences[:3])}. Restore the model's code to resume it, or choose "
            "another --workdir."
        )
