"""Data parallelism: parameters are replicated, and batches are sharded over the devices."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from mvbev.errors import InputError

BATCH_AXIS = "batch"
REPLICATED, SHARDED = PartitionSpec(), PartitionSpec(BATCH_AXIS)

MAX_PENDING_BATCHES = 3


def initialize_distributed(coordinator: str, process_count: int, process_index: int) -> None:
    """Disables cluster detection, so that only the `coordinator` address is contacted."""
    jax.distributed.initialize(
        coordinator,
        process_count,
        process_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )


def make_mesh(devices: Sequence[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), BATCH_AXIS)


def jit_on_local_devices(function: Callable) -> Callable:
    """Jits `function(static_args, params, *batches)`. A batch has one item per local device."""

    @functools.partial(jax.jit, static_argnames="static_args")
    def run_sharded(static_args: Any, params: Any, *batches: Any) -> Any:
        return jax.shard_map(
            lambda params, batches: function(static_args, params, *batches),
            mesh=make_mesh(jax.local_devices()),
            in_specs=(REPLICATED, SHARDED),
            out_specs=SHARDED,
            check_vma=False,
        )(params, batches)

    return run_sharded


def stack_for_devices(items: Sequence[Any]) -> Any:
    """Stacks `items` into one batch, repeating the last item for the remaining devices."""
    if jax.local_device_count() == 1:  # with no copy
        return jax.tree.map(lambda x: np.asarray(x)[None], items[0])
    padding = [items[-1]] * (jax.local_device_count() - len(items))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *items, *padding)


def replicate(tree: Any, devices: Sequence[jax.Device]) -> Any:
    """Copies `tree` to each of `devices`. Every process must pass the same values."""
    sharding = jax.NamedSharding(make_mesh(devices), REPLICATED)
    return jax.make_array_from_process_local_data(sharding, jax.device_get(tree))


def map_steps(
    prepare: Callable[[Any], Any],
    network: Callable[[Any], Any],
    decode: Callable[[Any, Any], Any],
    items: Iterable[Any],
) -> Iterator[Any]:
    """Yields `decode(inputs, outputs)` for each of `items`, in order.

    A batch has one item per local device. The host prepares and decodes batches while the devices
    run others. If iterating over `items` raises, the preceding results are yielded first.
    """

    def run_batch(batch: tuple[Any, ...]) -> list[Any]:
        inputs = list(map(prepare, batch))
        outputs = jax.device_get(network(stack_for_devices(inputs)))
        item_outputs = (
            jax.tree.map(operator.itemgetter(index), outputs) for index in range(len(batch))
        )
        return list(map(decode, inputs, item_outputs))

    def read_items() -> Iterator[Any]:
        try:
            yield from items
        except (InputError, OSError) as error:
            read_errors.append(error)

    pending, read_errors = collections.deque[Future](), list[Exception]()
    with ThreadPoolExecutor(MAX_PENDING_BATCHES) as pool:
        for batch in itertools.batched(read_items(), jax.local_device_count(), strict=False):
            pending.append(pool.submit(run_batch, batch))
            if len(pending) == MAX_PENDING_BATCHES:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
    if read_errors:
        raise read_errors[0]
