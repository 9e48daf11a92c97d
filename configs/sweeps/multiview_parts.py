"""What each part of our multi-view model adds, and the paper's variants, on Terrace's unseen rig.

python -m mvbev.sweep --sweep=configs/sweeps/multiview_parts.py --data=DIR --workdir=runs/parts
"""

from collections.abc import Iterator

PAPER_METHODS = ("dir", "dir_axis", "no_dir", "dir_homography", "dir_visible_mean")
VARIANTS: dict[str, dict] = {
    "multiview": {},
    "fixed_rig": {"move_rig": False},
    "none_dropped": {"view_dropout": 0.0},
    "plain_images": {"recolour": False},
    "mean_fusion": {"model.fusion": ""},
    **{method: {"config": f"{method}:terrace"} for method in PAPER_METHODS},
}
NOTES = ("All are trained on cameras 1 and 2, and tested on 3 and 4.",)


def get_sweep() -> Iterator[dict]:
    rigs = {"train_cameras": "1,2", "eval_cameras": "3,4"}
    for name, changes in VARIANTS.items():
        yield {"name": name, "config": "multiview:terrace", "steps": 1000, **rigs} | changes
    yield {"name": "papers_tracker", "evaluate": "multiview", "tracker": "paper"}
