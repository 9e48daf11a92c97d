"""The labelled steps on which a model is scored."""

import os
from typing import NamedTuple

import grain

from mvbev.geometry.grid import Area
from mvbev.records import Step

THREAD_COUNT = min(os.cpu_count() or 1, 16)
PREFETCH = grain.ReadOptions(num_threads=THREAD_COUNT, prefetch_buffer_size=max(THREAD_COUNT, 4))

Sequences = dict[str, grain.MapDataset[Step]]


class Split(NamedTuple):
    sequences: Sequences
    area: Area | None = None
    is_model_labelled: bool = False
