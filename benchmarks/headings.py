"""The headings of KIT AIS's boxes in each split, as a Markdown table: the thesis's Figure 5.4.

python -m benchmarks.headings KIT_AIS_DIR
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from tabulate import tabulate

from mvbev.tfds_builders import KitAis
from mvbev.training.derived_shapes import complete_shapes

SECTOR_DEG = 30


def print_heading_histogram(directory: Path) -> None:
    builder, counts = KitAis(directory), {}
    for split in ("train", "test"):
        sequences = builder.sequences(builder.recording.frames(split)).values()
        frames = [frame for steps in sequences for frame in complete_shapes(list(steps))]
        headings = np.concatenate(
            [vehicles.shapes[has_heading, 0] for vehicles, has_heading in frames]
        )
        sectors = np.rint(headings / SECTOR_DEG).astype(int) % (360 // SECTOR_DEG)
        counts[split] = np.bincount(sectors, minlength=360 // SECTOR_DEG)
    counts["all"] = counts["train"] + counts["test"]
    columns = {"heading": [f"{angle}°" for angle in range(0, 360, SECTOR_DEG)]} | {
        f"{split} ({values.sum()})": [
            f"{'█' * round(40 * n / values.sum())} {n}".strip() for n in values
        ]
        for split, values in counts.items()
    }
    print(tabulate(columns, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the KIT AIS download")
    print_heading_histogram(parser.parse_args().directory)
