"""Times each code path against its peer implementation, and prints a table and JSON.

python -m benchmarks.speed DATA [GROUP ...]

DATA holds `terrace`, `wildtrack`, `kit_ais` and `scored`. Use an idle machine.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import jax
from tabulate import tabulate

from benchmarks import aerial, crowds, feeding, footage, multiview, scaling

GROUPS = {
    "networks": multiview.time_networks,
    "live": multiview.time_live_tracker,
    "pulling": multiview.time_pulling,
    "aerial": aerial.time_aerial_detectors,
    "tracker": crowds.time_tracker,
    "scoring": crowds.time_scoring,
    "feeding": feeding.time_input_pipeline,
    "startup": feeding.time_startup,
    "scaling": scaling.measure_scaling,
    "cameras": footage.time_camera_tracking,
    "drone": footage.time_drone_tracking,
}
COLUMNS = ("path", "seconds", "peer", "peer seconds", "ratio", "compile", "peer compile", "note")


def run_groups(data_directory: Path, groups: list[str]) -> None:
    logging.disable(logging.WARNING)
    rows = []
    for row in (row for name in groups for row in GROUPS[name](data_directory)):
        print(row, file=sys.stderr)
        rows.append(row)
    print(
        tabulate([list(map(row.get, COLUMNS)) for row in rows], COLUMNS, "github", floatfmt=".3g")
    )
    print(
        json.dumps({"device": jax.devices()[0].device_kind, "jax": jax.__version__, "rows": rows})
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("groups", nargs="*", choices=GROUPS, help="default: all")
    args = parser.parse_args()
    run_groups(args.data, args.groups or list(GROUPS))
