"""What each part of our aerial model adds, on KIT AIS.

python -m mvbev.sweep --sweep=configs/sweeps/aerial_parts.py --data=DIR --workdir=runs/aerial_parts
"""

from collections.abc import Iterator

FIGURES = ("mota", "idf1", "fp", "fn", "id_switches", "angle_error")


def get_sweep() -> Iterator[dict]:
    baseline = {"config": "aerial:kit_ais", "steps": 2000}
    yield {"name": "aerial", **baseline}
    yield {"name": "no_rotations", **baseline, "rotate": False}
    yield {"name": "one_frame", **baseline, "model.previous_frame": False}
    yield {"name": "papers_tracker", "evaluate": "aerial", "tracker": "paper"}
