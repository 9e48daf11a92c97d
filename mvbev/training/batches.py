"""Splits each update's examples over passes, processes and devices."""

import math
from collections.abc import Iterator

import grain
import jax
import numpy as np
from ml_collections import ConfigDict

from mvbev.evaluation.split import PREFETCH
from mvbev.models.parallel import SHARDED, make_mesh


def compute_pass_shape(config: ConfigDict) -> tuple[int, int]:
    """Returns the passes of an update, and a device's examples in each pass."""
    examples_per_device = math.ceil(config.batch_size / jax.device_count())
    pass_count = math.ceil(examples_per_device / config.micro_batch_size)
    return pass_count, math.ceil(examples_per_device / pass_count)


def iterate_micro_batches(
    examples: grain.MapDataset[tuple], config: ConfigDict, start_step: int
) -> Iterator[tuple]:
    """Yields examples and their weights, for the updates after `start_step`.

    A batch that does not divide evenly is padded with its last example, at weight 0.
    """
    pass_count, pass_size = compute_pass_shape(config)
    slots = np.arange(pass_count * jax.device_count() * pass_size).reshape(
        pass_count, -1, pass_size
    )
    is_local = [device.process_index == jax.process_index() for device in jax.devices()]
    local_slots = slots[:, is_local].ravel().tolist()
    slot_count = len(local_slots)

    def load_example(index: int) -> tuple:
        update, slot = index // slot_count, local_slots[index % slot_count]
        example = examples[update * config.batch_size + min(slot, config.batch_size - 1)]
        return example, np.float32(slot < config.batch_size) / config.batch_size

    indices = grain.MapDataset.range(config.steps * slot_count)[start_step * slot_count :]
    sharding = jax.NamedSharding(make_mesh(jax.devices()), SHARDED)
    for batch in (
        indices.map(load_example).batch(slot_count // pass_count).to_iter_dataset(PREFETCH)
    ):
        yield jax.make_array_from_process_local_data(sharding, batch)
