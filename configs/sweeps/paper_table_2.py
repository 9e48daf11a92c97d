"""The multi-view paper's Table 2: each variant is trained on one rig, and tested on both.

python -m mvbev.sweep --sweep=configs/sweeps/paper_table_2.py --data=DIR --workdir=runs/table_2
"""

from collections.abc import Iterator

from mvbev.configs.sweeps import paper_table_1

FIGURES = ("moda", "modp", "precision", "recall")
PUBLISHED = {  # on the cameras trained on, then on the other rig
    ("no_dir", "2456"): ((86.4, 80.0, 95.8, 90.4), (76.5, 80.1, 95.4, 80.4)),
    ("dir", "2456"): ((86.9, 79.8, 96.1, 90.6), (78.8, 79.9, 96.4, 81.8)),
    ("dir_axis", "2456"): ((86.2, 79.6, 95.6, 90.4), (77.9, 79.3, 95.9, 81.4)),
    ("no_dir", "1357"): ((83.8, 80.9, 94.9, 88.6), (75.8, 78.5, 91.9, 83.1)),
    ("dir", "1357"): ((85.3, 79.7, 95.5, 89.6), (77.5, 77.7, 92.0, 84.8)),
    ("dir_axis", "1357"): ((85.3, 80.7, 95.9, 89.1), (76.1, 78.4, 92.0, 83.3)),
}
NOTES = (
    "dir_2456_on_1357 is dir.py, trained on cameras 2, 4, 5, 6 and tested on 1, 3, 5, 7.",
    *paper_table_1.NOTES,
)


def get_sweep(dataset: str = "wildtrack") -> Iterator[dict]:
    for (method, rig), published in PUBLISHED.items():
        name, other_rig = f"{method}_{rig}", "1357" if rig == "2456" else "2456"
        train = {"name": name, "config": f"{method}:{dataset}", "train_cameras": ",".join(rig)}
        test = {
            "name": f"{name}_on_{other_rig}",
            "evaluate": name,
            "eval_cameras": ",".join(other_rig),
        }
        for run, values in zip((train, test), published, strict=True):
            yield run | {"published": dict(zip(FIGURES, values, strict=True))}
