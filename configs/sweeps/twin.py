"""Our multi-view model beside the paper's on WILDTRACK's rendered twin, and on its unseen rigs.

python -m mvbev.sweep --sweep=configs/sweeps/twin.py --data=DIR --workdir=runs/twin
"""

from collections.abc import Iterator

STEPS = {"multiview": 1000, "dir": 625}  # these take a CPU about the same time
RIGS = {"all": ("", ""), "2456": ("2,4,5,6", "1,3,5,7"), "1357": ("1,3,5,7", "2,4,5,6")}
NOTES = ("A name that ends in 2456 is trained on those cameras, and tested on 1, 3, 5 and 7.",)


def get_sweep() -> Iterator[dict]:
    for rig, (train_cameras, eval_cameras) in RIGS.items():
        for method, steps in STEPS.items():
            run = {"name": f"{method}_{rig}", "config": f"{method}:wildtrack_twin", "steps": steps}
            yield run | {"train_cameras": train_cameras, "eval_cameras": eval_cameras}
